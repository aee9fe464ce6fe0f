"""Usage against limits, as the status of a quota, the ops port and the commands show it."""

import heapq
from collections import Counter
from typing import Final

from msgspec import Struct

from webhook.decisions.quotas import Quota, Tier
from webhook.decisions.view import View
from webhook.model.accounts import Limit
from webhook.model.quantities import format_amount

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


def quota_usage(quota: Quota) -> QuotaUsage:
    tiers = [
        TierUsage(
            tier.name,
            tier.range,
            [_limit_usage(limit) for limit in tier.limits],
            _fullest(tier) if quota.per_namespace else {},
        )
        for tier in quota.tiers
    ]
    return QuotaUsage(quota.name, quota.mode, quota.stored.spec.per, tiers)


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


def _fullest(tier: Tier) -> dict[str, dict[str, int]]:
    fullness: Counter[str] = Counter()
    for limit in tier.limits:
        used = ((account.seen, name) for name, account in limit.accounts.items() if account.seen)
        for seen, name in heapq.nlargest(FULLEST_NAMESPACES, used):
            fullness[name] = max(fullness[name], seen * 10**6 // max(limit.hard, 1))
    names = sorted(fullness, key=lambda name: (-fullness[name], name))[:FULLEST_NAMESPACES]
    return {name: {each.label: each.account(name).seen for each in tier.limits} for name in names}
