"""Counts that the admission path keeps. Plain numbers, since every review pays for them."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Container
from typing import Final

from webhook.model.requests import Verdict

LATENCY_BUCKETS: Final = (0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10)
# Those that the hooks are registered for. A review may name any, so the rest count as `other`.
RESOURCES: Final = frozenset(
    {
        *("pods", "pods/resize", "pods/status", "pods/eviction", "priorityclasses"),
        *("deployments", "statefulsets", "daemonsets", "jobs", "cronjobs"),
        *("prioritypolicies", "priorityquotas", "podqueues"),
    }
)


class Latency:
    def __init__(self) -> None:
        # One for each bucket, and one for all that is slower. Not cumulative.
        self.counts = [0] * (len(LATENCY_BUCKETS) + 1)
        self.seconds = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(LATENCY_BUCKETS, seconds)] += 1
        self.seconds += seconds


class Metrics:
    def __init__(self) -> None:
        self.latency = {"/mutate": Latency(), "/validate": Latency()}
        # By resource and decision.
        self.decisions: Counter[tuple[str, str]] = Counter()
        # By source, rule and mode.
        self.findings: Counter[tuple[str, str, str]] = Counter()
        # By cause. They start at zero, so that an alert on their increase sees the first.
        self.failed_reviews = Counter(unreadable=0, oversized=0, internal=0)
        self.refused_connections = 0
        # By queue and action; and by queue, the seconds that its admitted pods have waited.
        self.queue_actions: Counter[tuple[str, str]] = Counter()
        self.queue_wait: defaultdict[str, float] = defaultdict(float)

    def decided(self, resource: str, decision: str, verdict: Verdict) -> None:
        self.decisions[resource if resource in RESOURCES else "other", decision] += 1
        for finding in verdict.findings:
            # Tenants choose the names of ResourceQuotas, so those would be labels without bound.
            kind = finding.source.partition("/")[0]
            named = kind not in ("ResourceQuota", "PriorityClass") and finding.rule != "spec"
            self.findings[finding.source if named else kind, finding.rule, finding.mode] += 1

    def forget_rules_but(self, sources: Container[str]) -> None:
        """Drops the counts of deleted objects, whose names would otherwise pile up."""
        for key in [key for key in self.findings if "/" in key[0] and key[0] not in sources]:
            del self.findings[key]
        for queue, action in list(self.queue_actions):
            if f"PodQueue/{queue}" not in sources:
                del self.queue_actions[queue, action]
                self.queue_wait.pop(queue, None)
