"""Counts of decisions, by rule, namespace, user and time."""

from collections import Counter, defaultdict
from typing import Final

from msgspec import Struct

from webhook.commands.logs.records import Record, stamp
from webhook.model.objects import ENFORCE

GROUPINGS: Final = ("rule", "namespace", "user", "time")
OUTCOMES: Final = ("allow", "flag", "deny")
ALLOW, FLAG, DENY = range(3)
# In seconds. The shortest that gives at most PERIODS rows is used.
STEPS: Final = (1, 10, 60, 600, 3600, 6 * 3600, *(86400 * 7**power for power in range(8)))
PERIODS: Final = 24


class Row(Struct):
    key: str
    allowed: int
    # Allowed, but with a finding of a rule that is not enforced.
    flagged: int
    denied: int


def outcome(record: Record) -> int:
    return DENY if record.decision == "deny" else FLAG if record.findings else ALLOW


def _counts() -> list[int]:
    return [0, 0, 0]


class Summary:
    """`start` and `end` bound the times of the records that it will be given."""

    def __init__(self, start: float, end: float) -> None:
        self.total = _counts()
        # What queues did, by action. These are no verdicts on a request, so they stand apart.
        self.queue_actions: Counter[str] = Counter()
        self.step = next(each for each in STEPS if end // each - start // each < PERIODS)
        self._by: dict[str, dict[str, list[int]]] = {key: defaultdict(_counts) for key in GROUPINGS}
        self._periods: dict[float, list[int]] = defaultdict(_counts)

    def add(self, time: float, record: Record) -> None:
        if record.queue:
            self.queue_actions[record.queue.action] += 1
            return
        index, by = outcome(record), self._by
        self.total[index] += 1
        by["namespace"][record.namespace][index] += 1
        by["user"][record.user][index] += 1
        self._periods[time // self.step][index] += 1
        if record.findings:
            for title, mode in {each.title: each.mode for each in record.findings}.items():
                by["rule"][title][DENY if mode == ENFORCE else FLAG] += 1

    def rows(self, grouping: str) -> list[Row]:
        """Periods in order. Otherwise the most refused first."""
        if grouping == "time":
            periods = sorted(self._periods.items())
            return [Row(stamp(period * self.step), *counts) for period, counts in periods]
        rows = [Row(key, *counts) for key, counts in self._by[grouping].items()]
        return sorted(rows, key=lambda row: (-row.denied, -row.flagged, -row.allowed, row.key))
