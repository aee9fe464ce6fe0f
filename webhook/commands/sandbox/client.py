"""A small synchronous JSON client for the sandbox's API server. Threads may share one."""

from __future__ import annotations

import builtins
import copy
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import urllib3

from webhook.commands.sandbox.waiting import SandboxError, wait_until

Json = dict[str, Any]
# An object, or its kind and name: "Pod/train-7".
Target = Json | str

PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
    "apply": "application/apply-patch+yaml",
}
DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
# Above the 60 s after which the API server itself gives up on a request.
TIMEOUT = 70


class Unreachable(SandboxError):
    """The request got no HTTP reply."""


@dataclass(frozen=True, repr=False)
class Reply:
    """An HTTP reply. It is true if the request succeeded."""

    status: int
    text: str
    headers: urllib3.HTTPHeaderDict

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def body(self) -> Json:
        is_json = self.headers.get("Content-Type", "").startswith("application/json")
        return json.loads(self.text) if is_json else {}

    @property
    def message(self) -> str:
        """Why the request failed; empty if it did not."""
        return "" if self.ok else self.body.get("message", self.text)

    @property
    def warnings(self) -> list[str]:
        quoted = (header.partition('"')[2][:-1] for header in self.headers.getlist("Warning"))
        # HTTP libraries read headers as Latin-1; the API server writes UTF-8.
        return [re.sub(r"\\(.)", r"\1", text).encode("latin-1").decode() for text in quoted]

    def check(self) -> Json:
        """The body of a success. Raises for anything else."""
        if not self.ok:
            raise SandboxError(f"HTTP {self.status}: {self.message}")
        return self.body

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return f"Reply({self.status}, {self.message!r}, warnings={self.warnings})"


class Client:
    """Writes return a Reply and are never retried. Reads return objects, and raise on an error."""

    def __init__(self, url: str, ca_file: Path | None = None, token: str | None = None) -> None:
        self.url = url
        self.namespace = "default"
        self._pool = urllib3.PoolManager(
            maxsize=256, retries=False, ca_certs=str(ca_file) if ca_file else None
        )
        self._headers = urllib3.HTTPHeaderDict({"User-Agent": "tierguard-sandbox"})
        if token:
            self._headers["Authorization"] = f"Bearer {token}"
        self._resources: dict[tuple[str | None, str], tuple[str, str, bool]] = {}

    def within(self, namespace: str) -> Client:
        """A client for which `namespace` holds every object that names no other."""
        client = copy.copy(self)
        client.namespace = namespace
        return client

    def as_user(self, user: str, groups: Sequence[str] = ()) -> Client:
        """A client that impersonates `user`, with only that user's rights."""
        client = copy.copy(self)
        client._headers = self._headers.copy()
        client._headers["Impersonate-User"] = user
        client._headers.discard("Impersonate-Group")
        client._headers.extend([("Impersonate-Group", group) for group in groups])
        return client

    def create(self, obj: Json, *, dry_run: bool = False) -> Reply:
        return self.request("POST", self.path(obj, named=False), obj, dry_run=dry_run)

    def apply(self, obj: Json, *, dry_run: bool = False) -> Reply:
        """Server-side apply."""
        return self.request(
            "PATCH",
            f"{self.path(obj)}?fieldManager=tierguard-sandbox&force=true",
            obj,
            headers={"Content-Type": PATCH_TYPES["apply"]},
            dry_run=dry_run,
        )

    def replace(self, obj: Json, subresource: str = "", *, dry_run: bool = False) -> Reply:
        return self.request("PUT", self.path(obj, subresource), obj, dry_run=dry_run)

    def patch(
        self,
        target: Target,
        patch: object,
        subresource: str = "",
        *,
        type: str = "merge",
        dry_run: bool = False,
    ) -> Reply:
        path, headers = self.path(target, subresource), {"Content-Type": PATCH_TYPES[type]}
        return self.request("PATCH", path, patch, headers=headers, dry_run=dry_run)

    def post(self, target: Target, subresource: str, body: Json, *, dry_run: bool = False) -> Reply:
        """Creates a subresource, such as an eviction, a binding or a token."""
        return self.request("POST", self.path(target, subresource), body, dry_run=dry_run)

    def delete(self, target: Target, *, dry_run: bool = False, **options: object) -> Reply:
        """`options` are DeleteOptions, such as gracePeriodSeconds=0. A bare kind deletes all."""
        options |= {"dryRun": ["All"]} if dry_run else {}
        return self.request("DELETE", self.path(target), options)

    def get(self, target: Target) -> Json | None:
        """The stored object, or None if there is none."""
        reply = self.request("GET", self.path(target))
        return None if reply.status == 404 else reply.check()

    def list(self, kind: str, *, everywhere: bool = False, **query: str) -> builtins.list[Json]:
        """The objects of this namespace, or of all. `query` is labelSelector or fieldSelector."""
        path = (self.within("") if everywhere else self).path(kind)
        found = self.request("GET", f"{path}?{urlencode(query)}").check()
        return [{"apiVersion": found["apiVersion"], "kind": kind} | item for item in found["items"]]

    def watch(self, kind: str, **query: str) -> Iterator[Json]:
        """Events from all namespaces, the existing objects first, until the server ends them."""
        url = f"{self.url}{self.within('').path(kind)}?{urlencode(query | {'watch': 'true'})}"
        try:
            with self._pool.request(
                "GET",
                url,
                headers=self._headers,
                preload_content=False,
                timeout=urllib3.Timeout(connect=TIMEOUT, read=None),
            ) as response:
                if response.status != 200:
                    raise SandboxError(f"watching {kind}: HTTP {response.status}")
                yield from map(json.loads, response)
        except urllib3.exceptions.HTTPError as error:
            raise Unreachable(f"watching {kind}: {error}") from error

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        headers: dict[str, str] | None = None,
        dry_run: bool = False,
    ) -> Reply:
        """Any request. A body of bytes is sent as it is, and any other as JSON."""
        if dry_run:
            path += "&dryRun=All" if "?" in path else "?dryRun=All"
        merged = self._headers.copy()
        merged.update({"Content-Type": "application/json"} | (headers or {}))
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        try:
            response = self._pool.request(
                method, self.url + path, body=data, headers=merged, timeout=TIMEOUT
            )
        except urllib3.exceptions.HTTPError as error:
            raise Unreachable(f"{method} {self.url}{path}: {error}") from error
        return Reply(response.status, response.data.decode(), response.headers)

    def answers(self, path: str) -> bool:
        """Whether the server is up and `path` succeeds."""
        try:
            return self.request("GET", path).ok
        except Unreachable:
            return False

    def path(self, target: Target, subresource: str = "", *, named: bool = True) -> str:
        if isinstance(target, str):
            kind, _, name = target.partition("/")
            api_version, namespace = None, self.namespace
        else:
            kind, api_version = target["kind"], target.get("apiVersion")
            name = target["metadata"]["name"] if named else ""
            namespace = target["metadata"].get("namespace", self.namespace)
        key = (api_version, kind)
        # A new CRD takes a moment to appear in discovery.
        root, plural, namespaced = self._resources.get(key) or wait_until(
            lambda: self._discover().get(key), f"the API server to serve the kind {kind}", 10
        )
        scope = f"namespaces/{namespace}" if namespaced and namespace else ""
        return "/".join(filter(None, [root, scope, plural, quote(name, safe=""), subresource]))

    def _discover(self) -> dict[tuple[str | None, str], tuple[str, str, bool]]:
        for root in ("/api", "/apis"):
            for group in self.request("GET", root, headers={"Accept": DISCOVERY}).check()["items"]:
                for version in group["versions"]:
                    name = f"{group['metadata'].get('name', '')}/{version['version']}".lstrip("/")
                    for resource in version.get("resources", ()):
                        kind = resource["responseKind"]["kind"]
                        namespaced = resource["scope"] == "Namespaced"
                        entry = (f"{root}/{name}", resource["resource"], namespaced)
                        self._resources[name, kind] = entry
                        self._resources.setdefault((None, kind), entry)
        return self._resources

    def close(self) -> None:
        self._pool.clear()
