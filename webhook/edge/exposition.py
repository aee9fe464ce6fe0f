"""The replica's numbers as Prometheus metrics. docs/monitoring.md lists them.

A label's values are fixed words or names from the operator's own objects, never a tenant's.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, Final

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from webhook.cluster.replica import Replica
from webhook.decisions import report
from webhook.decisions.queueing.usage import QueueUsage
from webhook.edge.tls import Certificate
from webhook.model.quantities import ONE
from webhook.telemetry.metrics import LATENCY_BUCKETS

_TIER_AMOUNTS: Final = {
    "hard": "A tier's limit, in cores, bytes or units.",
    "used": "What a tier's pods use, in all namespaces.",
    "peak": "What counts against the limit: used, or under per: Namespace the fullest one's.",
    "reserved": "Admitted to a tier by this replica, and not yet shown by its watch.",
}
_QUEUE_AMOUNTS: Final = {
    "nominal": "A queue's own quota in a flavor, in cores, bytes or units.",
    "used": "What a queue's admitted pods use in a flavor.",
}

Values = float | Mapping[Any, float]


def families(replica: Replica, certificate: Certificate) -> list[Metric]:
    """Call it on the event loop."""
    return [
        *_reviews(replica),
        *_queue_actions(replica),
        *_ledger(replica),
        *_audit_log(replica),
        *_health(replica, certificate),
    ]


def queue_families(queues: list[QueueUsage]) -> Iterator[Metric]:
    states = ("pending", "reserved", "admitted")
    pods = {(queue.name, state): getattr(queue, state) for queue in queues for state in states}
    yield _gauge("queue_pods", "A queue's pods.", pods, "queue", "state")
    for field, meaning in _QUEUE_AMOUNTS.items():
        values = {
            (queue.name, flavor.name, key): amount / ONE
            for queue in queues
            for flavor in queue.flavors
            for key, amount in getattr(flavor, field).items()
        }
        yield _gauge(f"queue_{field}", meaning, values, "queue", "flavor", "resource")


def watch_ages(replica: Replica) -> dict[str, float]:
    """By kind, the seconds since the API server last answered. Infinite if it never has."""
    now = time.monotonic()
    watches = (*replica.mirror.watches.values(), replica.keeper.watch, *replica.other_watches)
    return {watch.kind.__name__: now - watch.heard for watch in watches}


def _reviews(replica: Replica) -> Iterator[Metric]:
    counts = replica.metrics
    yield _counter("decisions", "Recorded decisions.", counts.decisions, "resource", "decision")
    yield _counter("findings", "Rules that were broken.", counts.findings, "source", "rule", "mode")
    yield _counter("failed_reviews", "Reviews not decided.", counts.failed_reviews, "cause")
    yield _counter("refused_connections", "From tenants' pods.", counts.refused_connections)
    name = "tierguard_review_duration_seconds"
    histogram = HistogramMetricFamily(name, "Time to decide a review.", labels=["hook"])
    bounds = [*(str(float(bound)) for bound in LATENCY_BUCKETS), "+Inf"]
    for path, latency in counts.latency.items():
        buckets = list(zip(bounds, accumulate(latency.counts), strict=True))
        histogram.add_metric([path.lstrip("/")], buckets, latency.seconds)
    yield histogram


def tier_families(quotas: list[report.QuotaUsage]) -> Iterator[Metric]:
    limits = {
        (quota.name, tier.name, limit.key, quota.mode): limit
        for quota in quotas
        for tier in quota.tiers
        for limit in tier.limits
    }
    for field, meaning in _TIER_AMOUNTS.items():
        values = {labels: getattr(limit, field) / ONE for labels, limit in limits.items()}
        yield _gauge(f"tier_{field}", meaning, values, "quota", "tier", "resource", "mode")


def _queue_actions(replica: Replica) -> Iterator[Metric]:
    actions, waited = replica.metrics.queue_actions, replica.metrics.queue_wait
    yield _counter("queue_actions", "What queues did with pods.", actions, "queue", "action")
    yield _counter("queue_wait_seconds", "How long admitted pods had waited.", waited, "queue")


def _ledger(replica: Replica) -> Iterator[Metric]:
    ledger = replica.ledger
    writes = {result: replica.keeper.writes[result] for result in ("stored", "conflict", "failed")}
    yield _gauge("reservations", "Admitted pods not yet seen.", ledger.reservations.count)
    yield _gauge("ledger_waiting", "Reviews that wait for a grant.", len(ledger.waiting))
    yield _counter("ledger_writes", "Writes of the shared record.", writes, "result")


def _audit_log(replica: Replica) -> Iterator[Metric]:
    audit = replica.audit
    yield _counter("audit_written", "Audit records written.", audit.written)
    yield _counter("audit_dropped", "Audit records lost to a full buffer.", audit.dropped)
    yield _counter("audit_write_errors", "Failed writes of the audit log.", audit.write_errors)
    yield _gauge("audit_buffered_bytes", "Audit records yet to be written.", audit.buffered)


def _health(replica: Replica, certificate: Certificate) -> Iterator[Metric]:
    rules = replica.view.rules
    faults = {source: len(rule.problems) + len(rule.missing) for source, rule in rules.items()}
    expiry = certificate.expiry.timestamp()
    yield _gauge("ready", "1 once this replica decides reviews.", replica.ready)
    yield _gauge("leader", "1 on the replica that runs controllers.", replica.leadership.leading)
    yield _gauge("rule_faults", "Parts of an object that are skipped.", faults, "source")
    yield _gauge("watch_age_seconds", "Since a watch last answered.", watch_ages(replica), "kind")
    yield _gauge("certificate_expiry_timestamp_seconds", "Of the certificate in use.", expiry)
    yield _gauge("certificate_stale", "1 while its files are unusable.", bool(certificate.problem))


def _counter(name: str, meaning: str, values: Values, *labels: str) -> Metric:
    return _filled(CounterMetricFamily, name, meaning, values, labels)


def _gauge(name: str, meaning: str, values: Values, *labels: str) -> Metric:
    return _filled(GaugeMetricFamily, name, meaning, values, labels)


def _filled(
    kind: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    meaning: str,
    values: Values,
    labels: Sequence[str],
) -> Metric:
    family = kind(f"tierguard_{name}", meaning, labels=labels)
    for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
        family.add_metric([key] if isinstance(key, str) else key, value)
    return family
