"""Calls to the API server. The `kubernetes` package supplies credentials; bodies stay bytes."""

import os
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, Final, Self

import aiohttp
import msgspec
import yaml
from kubernetes.aio import config
from kubernetes.aio.client import Configuration
from kubernetes.aio.client.rest import RESTClientObject

TIMEOUT: Final = 5.0
# Bounds the chunks of a list, each of which is split into items with no review in between.
READ_AHEAD: Final = 1 << 16
JSON: Final = "application/json"
MERGE_PATCH: Final = "application/merge-patch+json"
STRATEGIC_PATCH: Final = "application/strategic-merge-patch+json"
APPLY_PATCH: Final = "application/apply-patch+yaml"
JSON_PATCH: Final = "application/json-patch+json"


class ApiError(Exception):
    """`status` is the HTTP status, or 0 if there was no answer and the outcome is unknown."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Status(msgspec.Struct):
    message: str = ""


class Client:
    """Use it as `async with await Client.connect(...) as client`."""

    def __init__(
        self,
        configuration: Configuration,
        namespace: str = "default",
        acting: Sequence[tuple[str, str]] = (),
    ) -> None:
        self.host = configuration.host
        # That of the kubeconfig's context.
        self.namespace = namespace
        self._configuration = configuration
        connector = aiohttp.TCPConnector(ssl=RESTClientObject(configuration).ssl_context, limit=0)
        self._session = aiohttp.ClientSession(
            connector=connector,
            read_bufsize=READ_AHEAD,
            headers=[
                ("User-Agent", "tierguard"),
                ("Accept", JSON),
                ("Accept-Encoding", "identity"),
                *acting,
            ],
        )

    @classmethod
    async def connect(cls, kubeconfig: str | None = None, context: str | None = None) -> Self:
        """With no file named: kubectl's own, or inside a pod its ServiceAccount."""
        configuration = Configuration()
        named = kubeconfig or os.environ.get("KUBECONFIG")
        try:
            if not named and "KUBERNETES_SERVICE_HOST" in os.environ:
                config.load_incluster_config(configuration)
                return cls(configuration)
            paths = named or os.path.expanduser("~/.kube/config")
            if not any(map(os.path.exists, paths.split(os.pathsep))):
                raise FileNotFoundError(f"there is no file {paths}; name one with --kubeconfig")
            loaded = await config.load_kube_config(
                paths, context, configuration, persist_config=False
            )
            namespace = loaded.current_context["context"].get("namespace") or "default"
            return cls(
                configuration, namespace, _impersonation(loaded._user.value if loaded._user else {})
            )
        except (config.ConfigException, OSError, TypeError, ValueError, yaml.YAMLError) as error:
            source = named or "the default kubeconfig"
            raise ApiError(0, f"cannot load credentials from {source}: {error}") from None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str] | None = None,
        content_type: str = JSON,
        timeout: float = TIMEOUT,
    ) -> bytes:
        """The body of a successful answer. Raises ApiError."""
        data = None if body is None else msgspec.json.encode(body)
        limit = aiohttp.ClientTimeout(total=timeout)
        async with self._request(method, path, query, limit, data, content_type) as response:
            return await response.read()

    async def get(self, path: str) -> bytes | None:
        """None if there is no such object."""
        try:
            return await self.call("GET", path)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def patch(self, path: str, body: object, content_type: str = MERGE_PATCH) -> bytes:
        return await self.call("PATCH", path, body, content_type=content_type)

    async def stream(
        self, path: str, query: Mapping[str, str], timeout: float
    ) -> AsyncGenerator[bytes]:
        """An answer in chunks, as they arrive. The first is empty, and comes with the headers."""
        limit = aiohttp.ClientTimeout(total=timeout, sock_connect=TIMEOUT)
        async with self._request("GET", path, query, limit, None, JSON) as response:
            yield b""
            async for chunk in response.content.iter_any():
                yield chunk

    @asynccontextmanager
    async def _request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        timeout: aiohttp.ClientTimeout,
        data: bytes | None,
        content_type: str,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        configuration: Any = self._configuration
        headers = {"Content-Type": content_type}
        if token := (await configuration.auth_settings()).get("BearerToken"):
            headers["Authorization"] = token["value"]
        try:
            async with self._session.request(
                method,
                self.host + path,
                params=query,
                data=data,
                headers=headers,
                timeout=timeout,
                proxy=configuration.proxy,
                server_hostname=configuration.tls_server_name,
            ) as response:
                if response.status >= 300:
                    raise ApiError(
                        response.status, _message(response.status, await response.read())
                    )
                yield response
        except (aiohttp.ClientError, OSError) as error:
            cause = str(error) or "timed out"
            raise ApiError(0, f"no answer from {self.host}: {cause}") from None


def _impersonation(user: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The `kubernetes` package ignores these fields, and would act with the user's own rights."""
    headers = [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
    return [("Impersonate-User", user["as"]), *headers] if user.get("as") else []


def _message(status: int, body: bytes) -> str:
    try:
        return msgspec.json.decode(body, type=_Status).message or f"HTTP {status}"
    except msgspec.DecodeError:
        return f"HTTP {status}"
