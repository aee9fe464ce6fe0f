"""Reviews of pods: brings the view up to date where it must be, decides, and reserves the room."""

import asyncio
import time
from contextlib import suppress
from typing import Final

from webhook.cluster.client import ApiError
from webhook.cluster.replica import Replica
from webhook.decisions import admission, resolution, room
from webhook.decisions.admission import Assessment
from webhook.decisions.namespaces import NamespaceView
from webhook.edge.recording import record, tell_owner
from webhook.edge.resizes import Resizes
from webhook.ledger.escrow import Outcome
from webhook.ledger.reservations import Claim
from webhook.model.accounts import Charge
from webhook.model.objects import ENFORCE, MODES, Namespace, PriorityClass
from webhook.model.pods import Pod
from webhook.model.quantities import quote
from webhook.model.requests import Finding, Request, Verdict

# A pod that was just admitted shows in the watch within milliseconds, unless its create failed.
SETTLES_WITHIN: Final = 1.0
# The hook's timeout is 10 s.
ANSWER_WITHIN: Final = 8.5
_CONTROLLERS: Final = ("system:serviceaccount:kube-system:", admission.CONTROLLER_MANAGER)
_AGAIN: Final = "try again within 60 s"
PASSING_CAUSES: Final = {
    Outcome.FULL: room.IN_FLIGHT,
    Outcome.HELD_BY_OTHERS: "that is held by another replica, which has died or has requests "
    f"whose outcome is not known yet; {_AGAIN}",
    Outcome.HELD_BY_OWNER: "earlier pods of the same owner were admitted but have not appeared, "
    f"so something else may be refusing them; {_AGAIN}",
    Outcome.WATCH_LAGS: f"this replica's view of the pods lags, so it cannot be sure; {_AGAIN}",
    Outcome.RECORD_UNUSABLE: f"the ledger's record is being rebuilt; {_AGAIN}",
    Outcome.OUT_OF_TOUCH: f"this replica cannot reach the ledger, so it cannot be sure; {_AGAIN}",
}


class PodHooks:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._view, self._ledger = replica.view, replica.ledger
        self._resizes = Resizes(replica)

    async def mutate(self, request: Request[Pod]) -> Verdict:
        if request.operation != "CREATE" or request.sub_resource:
            return Verdict()
        pod = _pod_of(request)
        space = self._current(request, pod) or await self._catch_up(request, pod)
        if space is None:
            return self._unknown_namespace(request, pod)
        return admission.mutate(self._view, space, request.caller, pod)[1]

    async def validate(self, request: Request[Pod]) -> Verdict:
        pod = _pod_of(request)
        started = time.monotonic()
        space = self._current(request, pod) or await self._catch_up(request, pod)
        if space is None:
            return self._unknown_namespace(request, pod)
        known = space.pods.get(pod.metadata.name)
        if known and request.old is None and await self._exists(request, pod):
            return self._duplicate(request, pod)
        resized = request.sub_resource == "resize" and request.old
        if resized and (findings := await self._resizes.check(pod, resized, request.dry_run)):
            record(self._replica, request, verdict := Verdict(findings), pod)
            return verdict
        assessment = admission.assess(self._view, space, request.caller, pod, request.old)
        if min(assessment.shape.usage.values()) < 0:
            # The API server refuses such a pod before it asks us. Reserved, it would make room.
            raise ValueError("the pod asks for a negative amount")
        if not (assessment.verdict.allowed and self._reserve(request, pod, space, assessment)):
            assessment = await self._persevere(request, pod, space, assessment, started)
        verdict = assessment.verdict
        record(self._replica, request, verdict, pod, assessment=assessment)
        if verdict.findings:
            tell_owner(self._replica, request, verdict, pod)
        return verdict

    def _current(self, request: Request[Pod], pod: Pod) -> NamespaceView | None:
        """The pod's namespace, unless it or the pod's class may be newer than the view."""
        space = self._view.namespaces.get(request.namespace)
        if space is None or not space.known:
            return None
        if request.old is None:
            found = resolution.named_class(self._view, pod.spec.priority_class_name)
            if found is None or not resolution.agrees(pod.spec, found):
                return None
        return space

    async def _catch_up(self, request: Request[Pod], pod: Pod) -> NamespaceView | None:
        view, mirror = self._view, self._replica.mirror
        space = view.namespaces.get(request.namespace)
        if space is None or not space.known:
            await mirror.catch_up(Namespace, request.namespace)
        if pod.spec.priority_class_name and self._current(request, pod) is None:
            await mirror.catch_up(PriorityClass, pod.spec.priority_class_name)
        space = view.namespaces.get(request.namespace)
        if space and space.known:
            return space
        # Its labels matter only to our own objects.
        if not view.rules or view.settings.exempts(request.namespace):
            return space or NamespaceView(
                request.namespace, view.settings.exempts(request.namespace)
            )
        return None

    def _reserve(
        self, request: Request[Pod], pod: Pod, space: NamespaceView, assessment: Assessment
    ) -> bool:
        if request.dry_run:
            return True
        if request.old is not None:
            known = space.pods.get(pod.metadata.name)
            # An update of a version that is already replaced cannot be stored.
            outdated = known and known.version > request.old.metadata.version
            if outdated or assessment.shape == assessment.old_shape:
                return True
        return self._ledger.spend(_claim(request, pod, space, assessment), time.monotonic())

    async def _persevere(
        self,
        request: Request[Pod],
        pod: Pod,
        space: NamespaceView,
        assessment: Assessment,
        started: float,
    ) -> Assessment:
        """For a pod that is refused, or that needs a grant. Waits out what will pass at once."""
        outcome = Outcome.FULL
        if assessment.verdict.allowed:
            claim = _claim(request, pod, space, assessment)
            outcome = Outcome.OUT_OF_TOUCH
            with suppress(TimeoutError):
                async with asyncio.timeout(started + ANSWER_WITHIN - time.monotonic()):
                    outcome = await self._replica.keeper.wait(claim)
            if claim.open or outcome is Outcome.ADMITTED:
                return assessment
        elif not _short_by_reservations(assessment.charges):
            return assessment
        if outcome is Outcome.FULL:
            now = time.monotonic()
            until = min(self._ledger.reservations.newest + SETTLES_WITHIN, started + ANSWER_WITHIN)
            while now < until and _short_by_reservations(assessment.charges):
                await asyncio.sleep(0.005)
                now = time.monotonic()
        again = admission.assess(self._view, space, request.caller, pod, request.old)
        if not again.verdict.allowed or self._reserve(request, pod, space, again):
            return again
        if outcome is Outcome.FULL and time.monotonic() < started + ANSWER_WITHIN:
            return await self._persevere(request, pod, space, again, started)
        claim = _claim(request, pod, space, again)
        short = self._ledger.short(claim) or claim.binding()[:1]
        why = PASSING_CAUSES[outcome]
        again.verdict.findings += room.exceeded(self._view, space, again.shape, short, why)
        return again

    async def _exists(self, request: Request[Pod], pod: Pod) -> bool:
        settings = self._view.settings
        if settings.max_mode != ENFORCE or settings.exempts(request.namespace):
            return False
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(SETTLES_WITHIN):
                found = await self._replica.mirror.fetch(Pod, request.namespace, pod.metadata.name)
                return found is not None
        return False

    def _duplicate(self, request: Request[Pod], pod: Pod) -> Verdict:
        # The API server would say the same, but only after we had reserved room for the pod.
        message = f'pods "{pod.metadata.name}" already exists'
        verdict = Verdict([Finding("Tierguard", 0, "duplicate", ENFORCE, message)], code=409)
        record(self._replica, request, verdict, pod)
        return verdict

    def _unknown_namespace(self, request: Request[Pod], pod: Pod) -> Verdict:
        message = (
            f"this replica has not seen the namespace {quote(request.namespace)}, "
            f"so it cannot tell which rules apply; {_AGAIN}"
        )
        strictest = max((rule.mode for rule in self._view.rules.values()), key=MODES.index)
        verdict = Verdict([Finding("Tierguard", 0, "namespace", strictest, message)])
        record(self._replica, request, verdict, pod)
        return verdict


def _pod_of(request: Request[Pod]) -> Pod:
    if request.new is None:
        raise ValueError("the request has no object")
    return request.new


def _claim(request: Request[Pod], pod: Pod, space: NamespaceView, of: Assessment) -> Claim:
    owner, user = pod.metadata.controller, request.caller.username
    # Only a controller's word is taken for the owner, or a tenant could name a new one each time.
    controlled = owner is not None and user.startswith(_CONTROLLERS)
    return Claim(
        pod.metadata.uid,
        request.old.metadata.version if request.old else 0,
        owner.uid if owner and controlled else user,
        controlled,
        of.charges,
        (space, of.shape, of.old_shape, of.creator),
    )


def _short_by_reservations(charges: list[Charge]) -> bool:
    """Whether a pod fails to fit only because of pods that the watch has not shown yet."""
    short = [
        (account, amount) for account, amount in room.excesses(charges) if account.limit.enforced
    ]
    return bool(short) and room.only_reserved(short)
