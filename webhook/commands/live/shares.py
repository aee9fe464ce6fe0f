"""Each limit of a view, with the namespaces that use it. It is also the JSON output of `usage`."""

import heapq
from collections import Counter, defaultdict

from msgspec import Struct

from webhook.decisions import report
from webhook.decisions.queueing.snapshot import take
from webhook.decisions.queueing.usage import summarize
from webhook.decisions.view import View
from webhook.model.accounts import Limit
from webhook.model.quantities import format_amount
from webhook.model.steps import finish


class Line(Struct, rename="camel"):
    """`part` is a tier or a flavor. Under a limit for each namespace, `used` is the fullest's."""

    part: str
    key: str
    used: str
    hard: str
    top_namespaces: dict[str, str]


class Block(Struct, omit_defaults=True):
    kind: str
    name: str
    lines: list[Line]
    namespace: str | None = None
    mode: str | None = None
    per: str | None = None
    cohort: str | None = None
    pending: int | None = None
    reserved: int | None = None
    admitted: int | None = None


def blocks(view: View, now: float, top: int, only: str | None) -> list[Block]:
    """With `only`, what applies to that namespace, and its share alone."""
    shares: dict[Limit, Counter[str]] = defaultdict(Counter)
    for space in view.namespaces.values():
        for shape, count in space.shapes.items():
            for account, amount, _ in space.charges(shape):
                shares[account.limit][space.name] += amount * count

    def line(part: str, key: str, used: int, hard: int, by: Counter[str]) -> Line:
        names = [only] if only else heapq.nsmallest(top, +by, key=lambda name: (-by[name], name))
        behind = {name: format_amount(key, by[name]) for name in names}
        return Line(part, key, format_amount(key, used), format_amount(key, hard), behind)

    found = []
    for quota in view.namespace(only).quotas if only else view.quotas:
        usage, lines = finish(report.quota_usage([quota]))[0], []
        for tier, told in zip(quota.tiers, usage.tiers, strict=True):
            for limit, each in zip(tier.limits, told.limits, strict=True):
                used = shares[limit][only] if only and quota.per_namespace else each.peak
                lines.append(
                    line(f"{tier.name} ({tier.range})", each.key, used, each.hard, shares[limit])
                )
        found.append(Block(quota.kind, quota.name, lines, mode=usage.mode, per=usage.per))
    for scoped in report.scoped_usage(view):
        if only in (None, scoped.namespace):
            lines = [
                line("", each.key, each.used, each.hard, Counter({scoped.namespace: each.used}))
                for each in scoped.limits
            ]
            found.append(Block("ResourceQuota", scoped.name, lines, scoped.namespace, scoped.mode))

    queues = [each for each in view.queues if not only or each is view.namespace(only).queue]
    snapshot = finish(take(view, queues, now))
    held: dict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
    for holder in snapshot.holders:
        for key, amount in holder.usage.items():
            held[holder.queue.name, holder.flavor.name, key][holder.pod.namespace] += amount
    for queue in finish(summarize(snapshot)):
        lines = [
            line(flavor.name, key, flavor.used[key], nominal, held[queue.name, flavor.name, key])
            for flavor in queue.flavors
            for key, nominal in flavor.nominal.items()
        ]
        counts = queue.pending, queue.reserved, queue.admitted
        found.append(Block("PodQueue", queue.name, lines, None, None, None, queue.cohort, *counts))
    return found
