"""Keeps a view of the cluster up to date from watches."""

import asyncio
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Final

import msgspec

from webhook.cluster.client import ApiError, Client
from webhook.cluster.decoding import decode
from webhook.cluster.paths import path_of
from webhook.cluster.watches import Watch
from webhook.decisions.view import KINDS, View
from webhook.model.objects import Resource
from webhook.model.pods import Pod
from webhook.model.shapes import known_pod

CATCH_UP: Final = 2.0
GRACE_CHECK_EVERY: Final = 0.25

_any: Final = msgspec.json.Decoder(Resource)


class Mirror:
    def __init__(self, client: Client, view: View) -> None:
        self.view = view
        # The resourceVersion of the newest pod event. Unlike a list's, every watch reaches it.
        self.newest_pod = 0
        # Called with a pod's uid and resourceVersion, once the view has that version.
        self.on_pod: Callable[[str, int], None] = lambda uid, version: None
        self.watches: dict[type[Resource], Watch[Any]] = {
            kind: Watch(client, kind, view.put, partial(self._remove, kind)) for kind in KINDS
        }
        self.pods = self.watches[Pod] = Watch(
            client, Pod, self._put_pod, self._remove_pod, held=self._pod_names
        )
        self.synced = asyncio.Event()
        self._client = client

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            self.view.advance(time.time())
            for watch in self.watches.values():
                tasks.create_task(watch.run())
                await watch.synced.wait()
            self.synced.set()
            while True:
                self.view.advance(time.time())
                await asyncio.sleep(GRACE_CHECK_EVERY)

    async def fetch(self, kind: type[Resource], namespace: str, name: str) -> Resource | None:
        """An object's metadata as it is stored now. Raises ApiError."""
        body = await self._client.get(path_of(kind.__name__, namespace, name))
        return None if body is None else await decode(_any, body)

    async def catch_up(self, kind: type[Resource], name: str) -> bool:
        """Waits for the view to have a cluster-scoped object as it is now. False if it has not."""
        try:
            async with asyncio.timeout(CATCH_UP):
                found = await self.fetch(kind, "", name)
                return found is None or await self.watches[kind].reach(
                    found.metadata.version, CATCH_UP
                )
        except (ApiError, TimeoutError):
            return False

    def _remove(self, kind: type[Resource], namespace: str, name: str, _: object) -> None:
        self.view.remove(kind, namespace, name)

    def _pod_names(self) -> dict[str, Iterable[str]]:
        return {name: space.pods for name, space in self.view.namespaces.items()}

    def _put_pod(self, pod: Pod) -> None:
        metadata = pod.metadata
        version = metadata.version
        known = self.view.pod(metadata.namespace, metadata.name)
        if known is None or known.version != version:
            self.view.put_pod(known_pod(pod))
        self._seen(metadata.uid, version)

    def _remove_pod(self, namespace: str, name: str, last: Pod | None) -> None:
        self.view.remove(Pod, namespace, name)
        if last is not None:
            self._seen(last.metadata.uid, last.metadata.version)

    def _seen(self, uid: str, version: int) -> None:
        self.newest_pod = max(self.newest_pod, version)
        self.on_pod(uid, version)
