"""Sends each request to the code that decides it."""

from collections.abc import Awaitable
from typing import Any

from webhook.cluster.replica import Replica
from webhook.edge.objects import ObjectHooks
from webhook.edge.pods import PodHooks
from webhook.model.requests import Request, Verdict


class Hooks:
    def __init__(self, replica: Replica) -> None:
        self._pods = PodHooks(replica)
        self._objects = ObjectHooks(replica)

    def decide(self, mutating: bool, request: Request[Any]) -> Awaitable[Verdict]:
        """The objects of a request about a pod are pods. All others, evictions too, are raw."""
        if request.resource.resource != "pods":
            return self._objects.mutate(request) if mutating else self._objects.validate(request)
        if mutating:
            return self._pods.mutate(request)
        if request.operation == "DELETE" or request.sub_resource == "eviction":
            return _allow()
        return self._pods.validate(request)


async def _allow() -> Verdict:
    return Verdict()
