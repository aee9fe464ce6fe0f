"""What the record, as last seen, says about the other replicas."""

from collections import Counter
from typing import Final

from webhook.ledger.record import Entry
from webhook.ledger.reservations import REQUEST_LIFE

GRANT_LIFE: Final = 15.0
# By then its holder has stopped spending, and every request that it admitted has ended.
ABANDONED: Final = GRANT_LIFE + REQUEST_LIFE


class Peers:
    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        # By account.
        self.held: dict[str, int] = {}
        self.wanted: set[str] = set()
        # Accounts in which a request has waited in vain for what they hold now.
        self.unyielding: set[str] = set()
        self.hold_everything = False
        self.size = 0
        self._unchanged_since: dict[str, float] = {}

    def observe(self, entries: dict[str, Entry], now: float) -> None:
        self._unchanged_since = {
            identity: self._unchanged_since[identity]
            if self.entries.get(identity) == entry
            else now
            for identity, entry in entries.items()
        }
        held: Counter[str] = Counter()
        for entry in entries.values():
            held.update(entry.amounts)
        self.unyielding = {each for each in self.unyielding if held[each] == self.held.get(each)}
        self.entries, self.held = entries, held
        self.wanted = {account for entry in entries.values() for account in entry.wanted}
        self.hold_everything = any(entry.everything for entry in entries.values())
        self.size = sum(entry.size for entry in entries.values())

    def abandoned(self, by: float) -> set[str]:
        return {each for each, since in self._unchanged_since.items() if since + ABANDONED < by}
