"""Which stored pods may not be preempted or evicted, by whom, and until when.

Times are in seconds since the epoch.
"""

import math
import re
from datetime import UTC, datetime
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from webhook.decisions.policies import Policy, Threshold
from webhook.decisions.resolution import named_class
from webhook.decisions.view import View
from webhook.model.names import SYSTEM_CRITICAL
from webhook.model.objects import ENFORCE, MODES
from webhook.model.quantities import quote
from webhook.model.requests import Caller, Finding, Verdict
from webhook.model.shapes import EVICT_ANNOTATION, KnownPod

TOO_MANY_REQUESTS: Final = 429
NON_PREEMPTIBLE: Final = "nonPreemptible"
MIN_RUNTIME: Final = "minRuntime"
# How far the API server's clock may be ahead of ours.
CLOCK_SKEW: Final = 60
# Kubernetes rounds its times down to the second, so a pod may be this much younger than it says.
ROUNDING: Final = 1
_STRATEGY: Final = re.compile(r"triggered by [^:]{0,253}/(\w{1,253})(:|$)")
_LAST_PRINTABLE_TIME: Final = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


class Protection(Struct, frozen=True, gc=False):
    """One reason to leave a pod running."""

    source: str
    generation: int
    rule: str
    mode: str
    # Infinite for a pod that its class protects.
    until: float
    # Preemptors from this priority up override it.
    yield_to: int

    def holds_against(self, priority: int | None) -> bool:
        """None stands for a preemptor that is unknown, or for an eviction."""
        return priority is None or priority < self.yield_to

    @property
    def reason(self) -> str:
        kind, _, name = self.source.partition("/")
        if self.rule == NON_PREEMPTIBLE:
            return f"{kind} {quote(name)} is non-preemptible"
        until = datetime.fromtimestamp(min(math.ceil(self.until), _LAST_PRINTABLE_TIME), UTC)
        return f"{kind} {quote(name)}, minRuntime: protected until {until:%Y-%m-%dT%H:%M:%SZ}"

    def finding(self, way_out: str) -> Finding:
        message = f"{self.reason}; {way_out}"
        return Finding(self.source, self.generation, self.rule, self.mode, message)


def non_preemptible(view: View, pod: KnownPod) -> bool:
    """The class decides, and the label only once the class has gone.

    A pod that was created while we were not enforcing has whatever labels its author chose.
    """
    found = named_class(view, pod.shape.class_name)
    return found.non_preemptible if found else pod.non_preemptible


def protections(view: View, pod: KnownPod, now: float) -> list[Protection]:
    """All that protects a pod now, in any mode.

    A class protects an unbound pod too: the scheduler may pick one whose binding is under way.
    """
    if pod.charge_ends or pod.shape.finished:
        return []
    policies = _policies(view, pod)
    found = []
    if non_preemptible(view, pod) and not view.settings.exempts(pod.namespace):
        levels = [each.yield_to for each in policies if each.mode == ENFORCE]
        source, yield_to = f"PriorityClass/{pod.shape.class_name}", min([SYSTEM_CRITICAL, *levels])
        mode = view.settings.max_mode
        found.append(Protection(source, 0, NON_PREEMPTIBLE, mode, math.inf, yield_to))
    # A time of scheduling that lies ahead was not written by the API server.
    started = ROUNDING + (pod.scheduled if pod.scheduled <= now + CLOCK_SKEW else pod.created)
    for each in policies:
        if pod.node and each.min_runtime and now < (until := started + each.min_runtime):
            found.append(
                Protection(
                    each.source, each.generation, MIN_RUNTIME, each.mode, until, each.yield_to
                )
            )
    return found


def protection(view: View, pod: KnownPod, priority: int | None, now: float) -> Protection | None:
    """What stops a preemptor of this priority: of the enforced protections, the last to end."""
    holding = [
        each
        for each in protections(view, pod, now)
        if each.mode == ENFORCE and each.holds_against(priority)
    ]
    return max(holding, key=lambda each: (each.until, each.source), default=None)


def judge_preemption(view: View, victim: KnownPod, priority: int | None, now: float) -> Verdict:
    """The verdict on the scheduler's marking or deleting a pod, for a preemptor of this priority.

    The scheduler tries a refused victim again at once, unless it is told how long to wait.
    """
    # `preemptors` reads the node back from where the scheduler quotes this.
    where = f"the victim on node {quote(victim.node)}"
    findings = [
        each.finding(f"{where} yields only to priority {each.yield_to} or higher")
        for each in protections(view, victim, now)
        if each.holds_against(priority)
    ]
    return Verdict(findings, code=TOO_MANY_REQUESTS, retry_after=1)


def judge_eviction(view: View, pod: KnownPod, caller: Caller, reason: str, now: float) -> Verdict:
    """`reason` is the Eviction's annotation of that name, where the descheduler gives its strategy.

    A refusal has no Retry-After: client-go would wait on it, where the descheduler should move on.
    """
    verdict = Verdict(code=TOO_MANY_REQUESTS)
    if pod.standing.evict_annotation:
        return verdict
    match = _STRATEGY.match(reason)
    strategy = match[1] if match else None
    way_out = f"to let this caller evict the pod, annotate it with {EVICT_ANNOTATION}"
    modes = []
    for policy in _policies(view, pod):
        if named := [each for each in policy.thresholds if _names(each, caller)]:
            modes.append(policy.mode)
            values = [each.value for each in named if _covers(each, strategy)]
            if pod.shape.priority >= (threshold := min(values, default=SYSTEM_CRITICAL)):
                message = (
                    f"PriorityPolicy {quote(policy.name)}, evictionThresholds: "
                    f"priority {pod.shape.priority} is not below {threshold}; {way_out}"
                )
                verdict.findings.append(policy.finding("evictionThresholds", message))
    if modes:
        # It takes both an enforced protection and an enforced policy that names the caller.
        strictest = max(modes, key=MODES.index)
        verdict.findings += [
            replace(each, mode=min(each.mode, strictest, key=MODES.index)).finding(way_out)
            for each in protections(view, pod, now)
        ]
    return verdict


def _policies(view: View, pod: KnownPod) -> tuple[Policy, ...]:
    space = view.namespaces.get(pod.namespace)
    return space.policies if space and not space.exempt else ()


def _names(threshold: Threshold, caller: Caller) -> bool:
    named = threshold.callers
    return caller.username in named.users or any(each in caller.groups for each in named.groups)


def _covers(threshold: Threshold, strategy: str | None) -> bool:
    return threshold.callers.strategies is None or strategy in threshold.callers.strategies
