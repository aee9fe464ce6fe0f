"""What a replay measures of each limit."""

from typing import Final

from msgspec import Struct

from webhook.model.accounts import Account, Limit

PERIODS: Final = 60


class Track(Struct, eq=False):
    """One limit over time. Under a limit for each namespace, the fullest one at each moment.

    Demand is what would be used if no pod were refused for lack of room.
    """

    source: str
    tier: str
    limit: Limit
    # The capacity that a percentage is of, by key. It is the quota's own, and follows the nodes.
    capacity: dict[str, int] | None
    gauges: dict[str, "Gauge"] = {}
    peak: int = 0
    demand: int = 0
    demand_time: float = 0
    demand_namespace: str = ""
    # The highest demand that a pod which the limit may refuse has brought about.
    needed: int = 0
    # The same as a fraction of the capacity at that time. A capacity of 0 makes it infinite.
    needed_share: tuple[int, int] = (0, 1)
    # The highest demand in each period.
    series: list[int] = []

    def level(self, now: float) -> int:
        """Takes note of the usage as it stands, which is otherwise done only when it changes."""
        for gauge in self.gauges.values():
            gauge.rose(now)
            self.peak = max(self.peak, gauge.account.seen)
        return max((gauge.demand for gauge in self.gauges.values()), default=0)

    def need(self, amount: int) -> None:
        if amount > self.needed:
            self.needed = amount
        if self.capacity is not None:
            capacity, (needed, of) = self.capacity[self.limit.label], self.needed_share
            if amount * of > needed * capacity:
                self.needed_share = amount, capacity


class Gauge(Struct, eq=False, gc=False):
    """One account. Its `seen` is the usage with the limits applied."""

    track: Track
    account: Account
    namespace: str
    demand: int = 0

    def rose(self, now: float) -> None:
        track, demand = self.track, self.demand
        if track.series and demand > track.series[-1]:
            track.series[-1] = demand
        if demand > track.demand:
            track.demand, track.demand_time, track.demand_namespace = demand, now, self.namespace


# A gauge, the amount that a pod adds to it, and whether the pod may be refused for that.
Load = tuple[Gauge, int, bool]


def note_demand(loads: list[Load]) -> None:
    """Before the loads are added."""
    for gauge, amount, refusable in loads:
        if refusable:
            gauge.track.need(gauge.demand + amount)
