"""Keeps the budgets that steer the scheduler, for as long as a preemptor is being refused.

Every replica runs this, since any may get the scheduler's calls. One that refuses a call writes
the budgets, with a time of expiry, and all delete those that have expired. So a budget does not
depend on the life of the replica that wrote it, nor on a leader.
"""

import asyncio
import logging
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, Final

import msgspec
from msgspec import Struct

from webhook.cluster.client import JSON_PATCH, ApiError
from webhook.cluster.lists import list_all
from webhook.cluster.paths import path_of
from webhook.cluster.proofs import MARKER_POD
from webhook.cluster.replica import Replica
from webhook.cluster.waking import Alarm
from webhook.cluster.watches import Watch
from webhook.decisions.namespaces import NamespaceView
from webhook.decisions.preemptors import Preemptors
from webhook.decisions.steering import COVERED, covered, lifted, plan
from webhook.model.names import GROUP, STEERING_LABEL
from webhook.model.objects import ENFORCE, Resource
from webhook.model.shapes import KnownPod

NAME: Final = "tierguard-steering"
MANAGED_BY: Final = "app.kubernetes.io/managed-by"
OUR_BUDGETS: Final = {"labelSelector": f"{MANAGED_BY}=tierguard"}
_QUERY: Final = OUR_BUDGETS | {"fieldSelector": f"metadata.name={NAME}"}
EXPIRES: Final = f"{GROUP}/expires"
LIFETIME: Final = 15
RENEW_EVERY: Final = 5
# An expiry further ahead than this was written by a tenant, or by a replica with a wrong clock.
LONGEST_LIFE: Final = 45
CHECK_EVERY: Final = 0.5
# On a large cluster, planning takes no more than this share of a replica's time.
DUTY: Final = 0.1
CONCURRENT_WRITES: Final = 8
# Bounds a pass, so that a node that is cordoned meanwhile does not wait for a large namespace.
COVERS_PER_PASS: Final = 200
LEAVE_WITHIN: Final = 2.0
VERSION_EVERY: Final = 60
SPEC: Final = {
    "selector": {"matchLabels": {STEERING_LABEL: COVERED}},
    # Never met. `maxUnavailable: 0` would need each pod to have a controller that can scale.
    "minAvailable": 1_000_000,
    "unhealthyPodEvictionPolicy": "AlwaysAllow",
}
# Another writer came first, or the object has gone. The next pass sees what is left to do.
_OVERTAKEN: Final = (404, 409)

log = logging.getLogger(__name__)


class PodDisruptionBudget(Resource, frozen=True):
    spec: dict[str, Any] = {}

    def expires(self, now: float) -> int:
        text = self.metadata.annotations.get(EXPIRES, "")
        readable = text.isdecimal() and len(text) < 20
        return int(text) if readable and int(text) <= now + LONGEST_LIFE else 0


class Contender(Struct):
    pod: KnownPod
    until: float


class Steering:
    def __init__(self, replica: Replica) -> None:
        self.preemptors = Preemptors()
        # By namespace.
        self.budgets: dict[str, PodDisruptionBudget] = {}
        self._client, self._view = replica.client, replica.view
        self._view.pod_listeners.append(self.preemptors.changed)
        self._contenders: dict[str, Contender] = {}
        self._alarm = Alarm()
        self._writers = asyncio.Semaphore(CONCURRENT_WRITES)
        self._prompted = 0
        # Seconds of this pass.
        self._planning = 0.0

    def contend(self, preemptor: KnownPod) -> None:
        """Notes that a preemption for this pod has just been refused."""
        if preemptor.uid not in self._contenders:
            self._alarm.set()
        self._contenders[preemptor.uid] = Contender(preemptor, time.time() + LIFETIME)

    def covers(self, pod: KnownPod) -> bool:
        return covered(pod) and pod.namespace in self.budgets

    async def lift(self, pod: KnownPod) -> None:
        """Takes the pod out from under our budget, and keeps every replica from putting it back."""
        metadata = {"uid": pod.uid, "labels": {STEERING_LABEL: lifted(time.time())}}
        await self._attempt(self._patch_pod(pod, metadata))

    async def run(self) -> None:
        watch = Watch(self._client, PodDisruptionBudget, self._put, self._remove, query=_QUERY)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(watch.run())
            tasks.create_task(self._follow_version())
            await watch.synced.wait()
            try:
                while True:
                    self._planning = 0
                    await self._pass(time.time())
                    await asyncio.sleep(min(self._planning / DUTY, RENEW_EVERY))
                    await self._alarm.sleep(CHECK_EVERY)
            finally:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._attempt(self._leave()), LEAVE_WITHIN)

    async def _follow_version(self) -> None:
        while True:
            try:
                version = msgspec.json.decode(await self._client.call("GET", "/version"))
                # Some distributions write "32+".
                self.preemptors.minor = int(version["minor"].rstrip("+"))
            except (ApiError, KeyError, ValueError) as error:
                log.warning("cannot read the API server's version: %s", error)
            await asyncio.sleep(VERSION_EVERY)

    async def _leave(self) -> None:
        """This may be the last replica. If it is not, another writes the budgets again."""
        # The watch may not have shown one that was written a moment ago.
        stored = list_all(self._client, PodDisruptionBudget, query=_QUERY)
        paths = [_path(each.metadata.namespace, NAME) async for each in stored]
        await self._write([self._client.call("DELETE", path) for path in paths])

    def _put(self, budget: PodDisruptionBudget) -> None:
        self.budgets[budget.metadata.namespace] = budget

    def _remove(self, namespace: str, *_: object) -> None:
        self.budgets.pop(namespace, None)
        # It may be `tierguard off` that removed it, so only a new refusal brings it back.
        self._contenders.clear()

    async def _pass(self, now: float) -> None:
        expired = [each for each in self.budgets.values() if each.expires(now) <= now]
        await self._write([self._delete(each) for each in expired])
        if self._view.settings.max_mode != ENFORCE:
            return
        # A scheduler that has set a pod aside may not call again for minutes.
        refused = self.preemptors.refused()
        for pod in refused:
            self.contend(pod)
        self._contenders = {
            uid: each
            for uid, each in self._contenders.items()
            if each.until > now and self._waits(each.pod)
        }
        contenders = self._contenders.values()
        priority = max((each.pod.shape.priority for each in contenders), default=None)
        until = int(max((each.until for each in contenders), default=0))
        first, then = [], []
        for name in list(self._view.namespaces if contenders else self.budgets):
            if space := self._view.namespaces.get(name):
                writes, cover = self._steps(space, priority, until, now)
                first += writes
                then += cover
                await asyncio.sleep(0)
        # The scheduler picks the lowest pods first.
        then.sort(key=lambda pod: (pod.shape.priority, pod.uid))
        await self._write(first + [self._label(pod, COVERED) for pod in then[:COVERS_PER_PASS]])
        if refused and (turn := int(now / RENEW_EVERY)) != self._prompted:
            self._prompted = turn
            await self._attempt(self._prompt(turn))

    async def _prompt(self, turn: int) -> None:
        """The scheduler goes back to the pods that it has set aside when a bound pod is deleted."""
        namespace = self._view.settings.namespace
        # No node has this name, so the pod never runs.
        name = f"tierguard-prompt-{turn}"
        spec = {"schedulingGates": None, "nodeName": name, "terminationGracePeriodSeconds": 0}
        pod = {
            "metadata": {"name": name, "labels": MARKER_POD["metadata"]["labels"]},
            "spec": MARKER_POD["spec"] | spec,
        }
        await self._client.call("POST", path_of("Pod", namespace), pod)
        await self._client.call("DELETE", path_of("Pod", namespace, name))

    def _waits(self, pod: KnownPod) -> bool:
        now = self._view.pod(pod.namespace, pod.name)
        return now is not None and now.uid == pod.uid and not (now.node or now.charge_ends)

    def _steps(
        self, space: NamespaceView, priority: int | None, until: int, now: float
    ) -> tuple[list[Coroutine[Any, Any, object]], list[KnownPod]]:
        """The writes that a namespace needs at once, and its pods that are yet to be covered."""
        started = time.monotonic()
        steps, budget = plan(self._view, space, priority, now), self.budgets.get(space.name)
        self._planning += time.monotonic() - started
        if budget is None and not steps.contended:
            return [], []
        writes = [self._label(pod, None) for pod in steps.uncover]
        if budget is None:
            # Labels from an earlier contention must be right before they take effect again.
            due = not steps.uncover
        else:
            due = budget.spec != SPEC or budget.expires(now) + RENEW_EVERY <= until
        if due and steps.contended:
            writes.append(self._renew(space.name, until))
        return writes, steps.cover

    async def _write(self, writes: list[Coroutine[Any, Any, object]]) -> None:
        async def in_turn(write: Coroutine[Any, Any, object]) -> None:
            async with self._writers:
                await self._attempt(write)

        await asyncio.gather(*map(in_turn, writes))

    async def _attempt(self, write: Coroutine[Any, Any, object]) -> None:
        try:
            await write
        except ApiError as error:
            if error.status not in _OVERTAKEN and "is being terminated" not in str(error):
                log.warning("cannot steer the scheduler: %s", error)

    def _label(self, pod: KnownPod, value: str | None) -> Coroutine[Any, Any, object]:
        # With the version, so that this cannot undo a lift that the view has yet to show.
        metadata = {"resourceVersion": str(pod.version), "labels": {STEERING_LABEL: value}}
        return self._patch_pod(pod, metadata)

    async def _patch_pod(self, pod: KnownPod, metadata: object) -> None:
        await self._client.patch(path_of("Pod", pod.namespace, pod.name), {"metadata": metadata})

    async def _renew(self, namespace: str, until: int) -> None:
        metadata = {"labels": {MANAGED_BY: "tierguard"}, "annotations": {EXPIRES: str(until)}}
        fields = {f"/metadata/{key}": value for key, value in metadata.items()} | {"/spec": SPEC}
        patch = [{"op": "add", "path": path, "value": value} for path, value in fields.items()]
        try:
            await self._client.patch(_path(namespace, NAME), patch, JSON_PATCH)
        except ApiError as error:
            if error.status != 404:
                raise
            budget = {"metadata": {"name": NAME, **metadata}, "spec": SPEC}
            await self._client.call("POST", _path(namespace), budget)

    async def _delete(self, budget: PodDisruptionBudget) -> None:
        unrenewed = {"preconditions": {"resourceVersion": budget.metadata.resource_version}}
        await self._client.call("DELETE", _path(budget.metadata.namespace, NAME), unrenewed)


def _path(namespace: str, name: str = "") -> str:
    return path_of(PodDisruptionBudget.__name__, namespace, name)
