"""How much of an account a replica keeps in hand, so that most pods need no write."""

from typing import Final

from msgspec import Struct

from webhook.model.accounts import Account

# A grant is sized for this many seconds at the recent rate, and for no fewer pods than this.
HORIZON: Final = 5.0
FEWEST_PODS: Final = 16
IDLE: Final = 8.0
# Keeps one quick pair of pods from being read as a rate of thousands a second.
SHORTEST_SAMPLE: Final = 0.1


class Demand(Struct):
    # The size of a recent pod.
    unit: int
    since: float
    used_at: float
    # The last grant, what was left of it at the last look, and how much has been spent since.
    size: int = 0
    left: int = 0
    spent: int = 0

    def stock(self, account: Account, needed: int, share: int, now: float) -> int:
        """The amount to hold: what waiting requests need, and up to `share` on top."""
        unspent = account.unspent
        if unspent < self.left or needed:
            self.used_at = now
        self.spent += max(0, self.left - unspent)
        self.left = unspent
        if now - self.used_at > IDLE:
            return 0
        if needed <= unspent and 2 * unspent >= self.size:
            return unspent
        rate = self.spent / max(now - self.since, SHORTEST_SAMPLE)
        spare = min(share, max(FEWEST_PODS * self.unit, int(rate * HORIZON)))
        # Near the limit, grants are exact.
        return max(unspent, needed + (spare if spare >= 2 * self.unit else 0))

    def refilled(self, account: Account, now: float) -> None:
        self.size = self.left = account.unspent
        self.since, self.spent = now, 0
