"""How much of each account a replica keeps in hand, so that most pods need no write."""

from collections.abc import Callable, Iterator, Mapping
from typing import Final

from msgspec import Struct

from webhook.model.accounts import Account

# A grant is sized for this many seconds at the recent rate, and for no fewer pods than this.
HORIZON: Final = 5.0
FEWEST_PODS: Final = 32
# In pods. Near the limit, a trickle of top-ups that nobody waits for would win the record again
# and again from a replica whose requests do wait.
SMALLEST_TOP_UP: Final = FEWEST_PODS // 2
IDLE: Final = 8.0
# Keeps one quick pair of pods from being read as a rate of thousands a second.
SHORTEST_SAMPLE: Final = 0.1
# Each account in stock makes every write larger. Past this many, one is stocked only when a
# second pod asks for it within a second, or while the first is still reserved.
ALWAYS_STOCKED: Final = 64
REPEAT_WITHIN: Final = 1.0


class Demand(Struct, gc=False):
    # The largest recent pod, and the first pod that asked.
    unit: int
    first: str
    since: float
    used_at: float
    stocked: bool
    # The last grant, what was left of it at the last look, and how much has been spent since.
    size: int = 0
    left: int = 0
    spent: int = 0

    def refill_to(self, needed: int, share: int, now: float) -> int:
        rate = self.spent / max(now - self.since, SHORTEST_SAMPLE)
        spare = min(share, max(FEWEST_PODS * self.unit, int(rate * HORIZON)))
        # Near the limit, grants are exact.
        return needed + (spare if spare >= 2 * self.unit else 0)


class Stock:
    """Owns the `unspent` of every account."""

    def __init__(self) -> None:
        self._demand: dict[Account, Demand] = {}

    def __iter__(self) -> Iterator[Account]:
        return iter(self._demand)

    def __bool__(self) -> bool:
        return any(account.unspent for account in self._demand)

    def asked(self, account: Account, amount: int, uid: str, now: float) -> None:
        demand = self._demand.get(account)
        if demand is None:
            stocked = len(self._demand) < ALWAYS_STOCKED or account.reserved > 0
            self._demand[account] = Demand(amount, uid, now, now, stocked)
        else:
            demand.unit, demand.used_at = max(demand.unit, amount), now
            demand.stocked |= uid != demand.first

    def adjust(
        self,
        needs: Mapping[Account, int],
        share: Callable[[Account], int],
        contested: set[str],
        room: int,
        now: float,
    ) -> dict[Account, int]:
        """Cuts the grants that are to shrink, and returns what to add to those that are to grow.

        At most `room` accounts hold more than waiting requests need, each at most its `share`.
        """
        additions = {}
        for account, demand in list(self._demand.items()):
            unspent = account.unspent
            if unspent < demand.left:
                demand.spent += demand.left - unspent
                demand.used_at = now
            target = needed = needs.get(account, 0)
            idle = now - demand.used_at > (IDLE if demand.stocked else REPEAT_WITHIN)
            if room and demand.stocked and not idle and account.id not in contested:
                room -= 1
                target = unspent
                if needed > unspent or 2 * unspent < demand.size:
                    full = demand.refill_to(needed, share(account), now)
                    if needed > unspent or full - unspent >= SMALLEST_TOP_UP * demand.unit:
                        target = full
            if target > unspent:
                additions[account] = target - unspent
            account.unspent = demand.left = min(target, unspent)
            if not target and (idle or demand.stocked):
                del self._demand[account]
        return additions

    def refill(self, account: Account, amount: int, now: float) -> None:
        demand = self._demand[account]
        account.unspent += amount
        demand.size = demand.left = account.unspent
        demand.since, demand.spent = now, 0

    def void(self) -> None:
        for account in self._demand:
            account.unspent = 0
        self._demand.clear()
