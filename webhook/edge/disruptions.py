"""Reviews of the scheduler's preemptions, and of evictions."""

import asyncio
import time
from contextlib import suppress
from typing import Any, Final

import msgspec
from msgspec import Raw, Struct

from webhook.cluster.decoding import decode
from webhook.cluster.events import Reference
from webhook.cluster.paths import path_of
from webhook.cluster.replica import Replica
from webhook.cluster.steering import Steering
from webhook.decisions import protection
from webhook.decisions.preemptors import marking_scheduler
from webhook.decisions.steering import covered, may_cover
from webhook.edge.recording import record, tell_owner
from webhook.model.names import DEFAULT_SCHEDULER
from webhook.model.objects import ENFORCE, Fields, Resource
from webhook.model.pods import Pod
from webhook.model.quantities import quote
from webhook.model.requests import Finding, Request, Verdict
from webhook.model.shapes import KnownPod, known_pod

# The scheduler nominates the preemptor just after its first call, and our watch shows that later
# still. A call that is held this long also keeps a scheduler under two calls a second.
NOMINATED_WITHIN: Final = 0.6
# A rule that is on trial must not slow the scheduler down.
NOMINATED_WITHIN_ON_TRIAL: Final = 0.1
# The hook's timeout is 5 s.
MERGE_EVERY: Final = 3.0
CALL_WITHIN: Final = 2.0
MAX_VICTIMS_REMEMBERED: Final = 10_000

_pod: Final = msgspec.json.Decoder(Pod)


class _DeleteOptions(Fields, frozen=True):
    dry_run: tuple[str, ...] | None = None


class _Eviction(Resource, frozen=True):
    delete_options: _DeleteOptions | None = None


class _Pace(Struct):
    """What a replica has told the scheduler about one victim."""

    next_call: float = 0
    steered: str = ""


class DisruptionHooks:
    def __init__(self, replica: Replica) -> None:
        self._replica, self._view = replica, replica.view
        self._steering = Steering(replica)
        self._paces: dict[str, _Pace] = {}
        replica.services.append(self._steering.run)

    def concerns(self, request: Request[Any]) -> bool:
        """For a request about a pod."""
        if request.operation == "DELETE" or request.sub_resource == "eviction":
            return True
        return request.sub_resource == "status" and self._from_scheduler(request)

    async def validate(self, request: Request[Any]) -> Verdict:
        if request.sub_resource == "eviction":
            return await self._eviction(request)
        if request.old is None or not self._from_scheduler(request):
            return Verdict()
        victim = known_pod(request.old)
        scheduler = marking_scheduler(victim)
        if request.new is not None:
            marked = known_pod(request.new)
            scheduler = marking_scheduler(marked)
            if scheduler is None or marked.standing.conditions == victim.standing.conditions:
                return Verdict()
        verdict = await self._preemption(victim, scheduler or DEFAULT_SCHEDULER, request.dry_run)
        self._report(request, verdict, request.old)
        return verdict

    def _report(self, request: Request[Any], verdict: Verdict, pod: Pod) -> None:
        record(self._replica, request, verdict, pod)
        tell_owner(self._replica, request, verdict, pod)

    def _from_scheduler(self, request: Request[Any]) -> bool:
        return request.caller.username in self._view.settings.scheduler_users

    async def _preemption(self, victim: KnownPod, scheduler: str, dry_run: bool) -> Verdict:
        preemptors = self._steering.preemptors

        def judge() -> tuple[KnownPod | None, bool, Verdict]:
            found, nominated = preemptors.find(victim, scheduler)
            priority = found.shape.priority if found else None
            verdict = protection.judge_preemption(self._view, victim, priority, time.time())
            return found, nominated, verdict

        against_anyone = protection.judge_preemption(self._view, victim, None, time.time())
        if not against_anyone.findings:
            return against_anyone
        preemptor, nominated, verdict = judge()
        # Never yield before the real preemptor has had time to show. A victim that has the mark
        # is being deleted after a call that did wait.
        if verdict.allowed:
            certain = marking_scheduler(victim) is not None
        else:
            certain = nominated or preemptors.quotes_refusals(scheduler)
        if not certain:
            on_trial = against_anyone.allowed
            await asyncio.sleep(NOMINATED_WITHIN_ON_TRIAL if on_trial else NOMINATED_WITHIN)
            preemptor, nominated, verdict = judge()
        if verdict.allowed or dry_run:
            return verdict
        if preemptor is not None:
            self._steering.contend(preemptor)
            self._tell(preemptor, verdict)
        # With no nominee, the scheduler either stands still while it waits, or is retrying for a
        # pod that has gone elsewhere. Neither should be asked to call again.
        verdict.retry_after = 0
        if preemptor and nominated:
            verdict.retry_after = await self._pause(victim, preemptor)
        return verdict

    async def _pause(self, victim: KnownPod, preemptor: KnownPod) -> int:
        """The Retry-After for a refusal. Given one, the scheduler retries up to ten times."""
        if len(self._paces) >= MAX_VICTIMS_REMEMBERED:
            self._paces.clear()
        pace = self._paces.setdefault(victim.uid, _Pace())
        if pace.steered != preemptor.uid and self._steering.covers(victim):
            # Have it choose again, now that it will choose otherwise if it can.
            pace.steered = preemptor.uid
            await asyncio.sleep(NOMINATED_WITHIN)
            return 0
        if time.monotonic() < pace.next_call:
            # Each pod that leaves the cluster starts one more series of retries, and a series that
            # ends starts the next. Only those that end at the same moment are merged into one.
            await asyncio.sleep(MERGE_EVERY - time.time() % MERGE_EVERY)
            return 0
        pace.next_call = time.monotonic() + 1
        return 1

    def _tell(self, preemptor: KnownPod, verdict: Verdict) -> None:
        about = Reference("v1", "Pod", preemptor.name, preemptor.uid, preemptor.namespace)
        why = next(each.message for each in verdict.findings if each.mode == ENFORCE)
        message = f"waiting for room, because preemption was refused: {why}"
        self._replica.events.send(about, "VictimProtected", message)

    async def _eviction(self, request: Request[Raw]) -> Verdict:
        eviction = msgspec.json.decode(request.new or b"{}", type=_Eviction)
        # An Eviction carries no pod, and the view may not show its newest labels and annotations.
        async with asyncio.timeout(CALL_WITHIN):
            body = await self._replica.client.get(path_of("Pod", request.namespace, request.name))
        if body is None:
            return Verdict()
        stored = await decode(_pod, body)
        pod = known_pod(stored)
        reason, now = eviction.metadata.annotations.get("reason", ""), time.time()
        verdict = protection.judge_eviction(self._view, pod, request.caller, reason, now)
        # The API server leaves this kind of dry run out of the request's own field.
        if eviction.delete_options and eviction.delete_options.dry_run:
            request = msgspec.structs.replace(request, dry_run=True)
        if verdict.allowed and self._view.settings.max_mode == ENFORCE:
            verdict.findings += await self._make_way(pod, request.dry_run, now)
        self._report(request, verdict, stored)
        return verdict

    async def _make_way(self, pod: KnownPod, dry_run: bool, now: float) -> list[Finding]:
        """Under our budget and one of its own, a pod's eviction would fail for good, with a 500."""
        steering = self._steering
        in_the_way = steering.covers(pod)
        # The label or the budget may have been written a moment ago, or be about to be.
        at_risk = pod.namespace in steering.budgets and may_cover(self._view, pod, now)
        if (covered(pod) or at_risk) and not dry_run:
            with suppress(TimeoutError):
                await asyncio.wait_for(steering.lift(pod), CALL_WITHIN)
        if not in_the_way:
            return []
        message = (
            f"pod {quote(pod.name)} is under a budget that only steers the scheduler, and that "
            "an eviction lifts; try again"
        )
        return [Finding("Tierguard", 0, "steering", ENFORCE, message)]
