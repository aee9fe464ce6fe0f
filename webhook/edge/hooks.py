"""Sends each request to the code that decides it."""

from collections.abc import Awaitable
from typing import Any

from webhook.cluster.replica import Replica
from webhook.edge.disruptions import DisruptionHooks
from webhook.edge.objects import ObjectHooks
from webhook.edge.pods import PodHooks
from webhook.model.requests import Request, Verdict


class Hooks:
    def __init__(self, replica: Replica) -> None:
        self._pods = PodHooks(replica)
        self._objects = ObjectHooks(replica)
        self._disruptions = DisruptionHooks(replica)

    def decide(self, mutating: bool, request: Request[Any]) -> Awaitable[Verdict]:
        """The objects of a request about a pod are pods. All others, evictions too, are raw."""
        if request.resource.resource != "pods":
            return self._objects.mutate(request) if mutating else self._objects.validate(request)
        if mutating:
            return self._pods.mutate(request)
        if self._disruptions.concerns(request):
            return self._disruptions.validate(request)
        return self._pods.validate(request)
