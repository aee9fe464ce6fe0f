"""Usage against limits, as the status of a quota, the ops port and the commands show it."""

import heapq
from collections import Counter
from collections.abc import Iterable
from typing import Final

from msgspec import Struct

from webhook.decisions.quotas import Quota, Tier
from webhook.decisions.view import View
from webhook.model.accounts import Limit
from webhook.model.quantities import format_amount
from webhook.model.steps import Steps

FULLEST_NAMESPACES: Final = 5


class LimitUsage(Struct, frozen=True):
    """Amounts are in thousandths. Under a limit for each namespace, `used` is their total."""

    key: str
    hard: int
    used: int
    reserved: int
    # What is used in the fullest account: of the cluster, or of one namespace.
    peak: int

    @property
    def fullness(self) -> float:
        return self.peak / self.hard if self.hard else float(bool(self.peak))

    def text(self, amount: int) -> str:
        return format_amount(self.key, amount)


class TierUsage(Struct, frozen=True):
    name: str
    range: str
    limits: list[LimitUsage]
    # Under a limit for each namespace: the fullest of them, with what each uses by key.
    namespaces: dict[str, dict[str, int]]


class QuotaUsage(Struct, frozen=True):
    name: str
    mode: str
    per: str
    tiers: list[TierUsage]


class ScopedUsage(Struct, frozen=True):
    namespace: str
    name: str
    mode: str
    limits: list[LimitUsage]


def quota_usage(quotas: Iterable[Quota]) -> Steps[list[QuotaUsage]]:
    found = []
    for quota in quotas:
        tiers = []
        for tier in quota.tiers:
            limits = []
            for limit in tier.limits:
                limits.append(_limit_usage(limit))
                yield
            fullest = (yield from _fullest(tier)) if quota.per_namespace else {}
            tiers.append(TierUsage(tier.name, tier.range, limits, fullest))
        found.append(QuotaUsage(quota.name, quota.mode, quota.stored.spec.per, tiers))
    return found


def scoped_usage(view: View) -> list[ScopedUsage]:
    return [
        ScopedUsage(name, each.name, each.mode, [_limit_usage(limit) for limit in each.limits])
        for name, space in sorted(view.namespaces.items())
        for each in space.scoped
    ]


def _limit_usage(limit: Limit) -> LimitUsage:
    seen = [account.seen for account in limit.accounts.values()]
    reserved = sum(account.reserved for account in limit.accounts.values())
    return LimitUsage(limit.label, limit.hard, sum(seen), reserved, max(seen, default=0))


def _fullest(tier: Tier) -> Steps[dict[str, dict[str, int]]]:
    fullness: Counter[str] = Counter()
    for limit in tier.limits:
        used = ((account.seen, name) for name, account in limit.accounts.items() if account.seen)
        for seen, name in heapq.nlargest(FULLEST_NAMESPACES, used):
            fullness[name] = max(fullness[name], seen * 10**6 // max(limit.hard, 1))
        yield
    names = sorted(fullness, key=lambda name: (-fullness[name], name))[:FULLEST_NAMESPACES]
    return {
        name: {x.label: x.accounts[name].seen for x in tier.limits if name in x.accounts}
        for name in names
    }
