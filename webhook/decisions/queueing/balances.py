"""What the queues of a cohort use and may still take, by flavor and resource."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from webhook.decisions.queueing.queues import Flavor, Queue

Amounts = Mapping[str, int]


class Pool(Struct, gc=False):
    """What a cohort's queues offer each other, less what they have taken. It can be negative."""

    free: int = 0


class Balance(Struct, gc=False):
    key: str
    nominal: int
    kept: int
    ceiling: int
    pool: Pool
    used: int = 0

    @property
    def available(self) -> int:
        used, kept, free = self.used, self.kept, self.pool.free
        offered = (kept - used if kept > used else 0) + (free if free > 0 else 0)
        return min(offered, self.ceiling - used)


class Balances(dict[Flavor, list[Balance]]):
    def __init__(self, queues: Iterable[Queue]) -> None:
        super().__init__()
        pools: dict[tuple[str, str], Pool] = {}
        for queue in queues:
            for flavor in queue.flavors.values():
                self[flavor] = []
                for key, quota in sorted(flavor.quota.items()):
                    pool = pools.setdefault((flavor.name, key), Pool())
                    pool.free += quota.nominal - quota.kept
                    self[flavor].append(
                        Balance(key, quota.nominal, quota.kept, quota.ceiling, pool)
                    )

    def add(self, flavor: Flavor, usage: Amounts, sign: int = 1) -> None:
        for balance in self[flavor]:
            if amount := usage.get(balance.key):
                before, kept = balance.used, balance.kept
                after = balance.used = before + sign * amount
                balance.pool.free -= (after if after > kept else kept) - (
                    before if before > kept else kept
                )

    def short(self, flavor: Flavor, usage: Amounts) -> list[Balance]:
        """Those that cannot give this much."""
        return [
            balance
            for balance in self[flavor]
            if (amount := usage.get(balance.key)) and amount > balance.available
        ]

    def borrows(self, flavor: Flavor, usage: Amounts) -> bool:
        """Whether this much more would take the queue above its nominal quota."""
        for balance in self[flavor]:
            if (amount := usage.get(balance.key)) and balance.used + amount > balance.nominal:
                return True
        return False
