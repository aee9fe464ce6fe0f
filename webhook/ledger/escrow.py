"""The escrow protocol: exact quota across replicas, with no write for most pods.

It does no I/O and reads no clock. Its driver reports what happened and makes the writes that
`plan` asks for, one at a time. Invariants:

1. A binding charge is reserved only out of a grant that has not lapsed.
2. Our stored entry is never below our unspent grants plus our open binding reservations. So a
   grant is cut before the write that shrinks the entry, and raised after the one that grows it.
3. A reservation leaves the entry only by a write whose watermark is at or past the event that
   settled it, or past a proof made after its request had ended.
4. A grant is taken only by a replica whose watch has reached the watermark, and only if seen
   usage plus all entries stays within the limit, by compare-and-swap on the version that says so.
5. Another's entry is dropped only after it has lapsed, its requests have ended, and a later proof
   has gone into the watermark.

Together: what is stored, plus all that may yet be stored, is within the limit.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import Final

from msgspec import Struct

from webhook.ledger.peers import GRANT_LIFE, Peers
from webhook.ledger.record import FORMAT, MAX_AMOUNTS, Entry, Record, Stored
from webhook.ledger.reservations import Claim, Reservations
from webhook.ledger.stock import Stock
from webhook.model.accounts import Account, Charge

# A request waits while others ahead of it get through, but never near the hook's 10 s timeout.
PATIENCE: Final = 4.0
LONGEST_WAIT: Final = 7.0
RENEW_WITHIN: Final = 5.0
TIDY_AFTER: Final = 1.0
# With nobody waiting, the grants are looked over this rarely for each account: 2% of our time.
SECONDS_AN_ACCOUNT: Final = 0.0001
NEVER: Final = float("-inf")
NO_ENTRY: Final = Entry(0)


class Outcome(Enum):
    ADMITTED = auto()
    # There is no room, going by this replica's own totals.
    FULL = auto()
    HELD_BY_OTHERS = auto()
    HELD_BY_OWNER = auto()
    WATCH_LAGS = auto()
    RECORD_UNUSABLE = auto()
    OUT_OF_TOUCH = auto()


class Write(Struct):
    record: Record
    replaces: Stored
    sent: float
    epoch: int
    # What to add to the unspent grants if it succeeds.
    additions: dict[Account, int] = {}
    # Before the replicas agree on the rules, a grant is only for the claims that asked for it:
    # by the time of the reply, a quota may be Ready on the strength of entries that it never saw.
    only_for: list[Claim] | None = None


class Ledger:
    grant_life = GRANT_LIFE

    def __init__(self, identity: str) -> None:
        self.identity = identity
        self.reservations = Reservations()
        self.peers = Peers()
        self.stored: Stored | None = None
        # The resourceVersion that the pod watch has reached.
        self.position = 0
        # By claim, in order: since when it has waited.
        self.waiting: dict[Claim, float] = {}
        self.replicas = 1
        # Whether every replica is known to enforce our rules. Until then grants are exact, since
        # the others' entries may not yet cover their reservations under those rules.
        self.agreed = False
        self.closing = False
        self._stock = Stock()
        self._write: Write | None = None
        self._settled = 0
        self._highest_counter = 0
        self._epoch = self._covered_epoch = 0
        # A write whose reply was lost may land at any time, until another one has.
        self._unsure = False
        self._member_until = self._granted_until = self._spend_until = NEVER
        self._proven = self._last_write = self._last_served = self._next_look = NEVER

    @property
    def covered(self) -> bool:
        """Whether our entry covers our reservations as the present rules charge them."""
        return self._covered_epoch == self._epoch

    @property
    def entry(self) -> Entry:
        record = self.stored and self.stored.record
        return record.entries.get(self.identity, NO_ENTRY) if record else NO_ENTRY

    def spend(self, claim: Claim, now: float) -> bool:
        """Admits the claim if the grants in hand cover it. If not, it may `wait`."""
        held = self.peers.held
        granted = []
        for account, amount, refusable in claim.charges:
            limit = account.limit
            if refusable and limit.enforced:
                reserved, hard = account.reserved, limit.hard
                if (
                    amount > account.unspent
                    or account.seen + reserved + amount + held.get(account.id, 0) > hard
                    or (10 * reserved > hard and self.reservations.hogs(claim, account))
                ):
                    return False
                granted.append((account, amount))
        if granted and now >= self._spend_until:
            return False
        for account, amount in granted:
            account.unspent -= amount
        self.reservations.add(claim, now)
        return True

    def wait(self, claim: Claim, now: float) -> None:
        self.waiting[claim] = now

    def serve(self, now: float, only: list[Claim] | None = None) -> list[tuple[Claim, Outcome]]:
        """The waiting claims that have their answer."""
        answers = []
        for claim in self.waiting if only is None else filter(self.waiting.__contains__, only):
            since = self.waiting[claim]
            if self.spend(claim, now):
                self._last_served = now
                answers.append((claim, Outcome.ADMITTED))
                continue
            binding = claim.binding()
            short = [account.id for account, _ in self.short(claim)]
            patience_ends = min(max(since, self._last_served) + PATIENCE, since + LONGEST_WAIT)
            if any(a.seen + a.reserved + amount > a.limit.hard for a, amount in binding):
                answers.append((claim, Outcome.FULL))
            elif now > patience_ends or self.peers.unyielding.intersection(short):
                outcome = self._obstacle(claim, bool(short), now)
                if outcome is Outcome.HELD_BY_OTHERS and set(short) <= set(self.entry.wanted):
                    self.peers.unyielding.update(short)
                answers.append((claim, outcome))
        for claim, _ in answers:
            del self.waiting[claim]
        return answers

    def short(self, claim: Claim) -> list[tuple[Account, int]]:
        """The charges that do not fit beside what the other replicas hold."""
        return [(each, amount) for each, amount in claim.binding() if amount > self._free(each)]

    def pod_seen(self, uid: str, version: int) -> bool:
        """Call it once the accounts' `seen` has this version. True if it settled anything."""
        settled = self.reservations.settle(uid, version)
        if settled and version > self._settled:
            self._settled = version
        return settled

    def listed(self, version: int) -> None:
        """The pods have been listed in full. After etcd is restored, versions are lower."""
        self.position = version
        self._settled = min(self._settled, version)

    def need_proof(self, now: float) -> bool:
        return self.reservations.need_proof(now) or bool(self.peers.abandoned(now))

    def proved(self, started: float, newest: int) -> None:
        """The watch has shown all that was stored by `started`; no pod is newer than `newest`."""
        self._proven = max(self._proven, started)
        self._settled = max(self._settled, newest)

    def drop_failed(self) -> bool:
        """Frees the room of requests that a proof has shown to have failed. Repeat while True."""
        return self.reservations.drop_failed(self._proven)

    def recharge(self, charges_of: Callable[[Claim], list[Charge] | None]) -> None:
        """`charges_of` gives a claim's charges under changed rules, or None if they stand."""
        for claim in self.reservations:
            if (charges := charges_of(claim)) is not None:
                self.reservations.recharge(claim, charges)
        for claim in self.waiting:
            if (charges := charges_of(claim)) is not None:
                claim.charges = charges

    def rules_changed(self) -> None:
        self._epoch += 1
        self.agreed = False
        self._void()

    def lease_renewed(self, until: float, now: float) -> None:
        if now >= self._member_until:
            self._void()
        self._member_until = until
        self._spend_until = min(until, self._granted_until)

    def observe(self, stored: Stored, now: float, *, read: bool = False) -> None:
        """Takes in a version of the record. A direct `read` may be lower: etcd can be restored."""
        known = self.stored.version if self.stored else -1
        if stored.version == known or (stored.version < known and not read):
            return
        record = stored.record
        if record and stored.version > known and record.counter < self._highest_counter:
            # Someone has put an old copy back.
            stored, record = Stored(stored.uid, stored.version, None), None
        self.stored = stored
        if record:
            self._highest_counter = record.counter
            others = {key: each for key, each in record.entries.items() if key != self.identity}
            self.peers.observe(others, now)
        if self.entry is NO_ENTRY or self.entry.everything or self.peers.hold_everything:
            self._void()

    def rebuild(self, lost: Stored, holders: Iterable[str], now: float) -> Write:
        """Replaces an unusable record. List the Leases' `holders` after reading it, then prove."""
        unknown = Entry(lost.version, everything=True)
        entries = dict.fromkeys({*holders, *self.peers.entries, self.identity}, unknown)
        record = Record(FORMAT, lost.version, self._settled, entries)
        self._write = Write(record, lost, now, self._covered_epoch)
        return self._write

    def plan(self, now: float) -> Write | None:
        """The write to make now, if any. Report its result with `wrote` or `failed`."""
        if now >= self._spend_until and self._write is None:
            self._void()
        if now < self._next_look and not self._pressed():
            return None
        accounts = self.reservations.accounts
        accounts -= {account for account in accounts if not account.reserved}
        if self._write or not self.stored or not (record := self.stored.record):
            return None
        may_grow = self._may_grow(record, now)
        needs, wanted = self._needs(now) if may_grow else (Counter(), set())
        additions = self._restock(needs, wanted, may_grow, now)
        amounts: dict[str, int] = {}
        for account in accounts.union(self._stock):
            amount = account.reserved + account.unspent + additions.get(account, 0)
            if amount and account.limit.enforced:
                # While a rule is replaced, its old and its new account have one id.
                amounts[account.id] = amounts.get(account.id, 0) + amount
        self._next_look = now + len(amounts) * SECONDS_AN_ACCOUNT
        entry = Entry(self.stored.version, amounts, tuple(sorted(wanted)))
        if self.peers.size + entry.size > MAX_AMOUNTS:
            self._void()
            additions, entry = {}, Entry(entry.counter, everything=True)
        abandoned = self.peers.abandoned(self._proven)
        if not (additions or abandoned or self._worth_writing(entry, now)):
            self._covered_epoch = self._epoch
            return None
        entries = {key: each for key, each in self.peers.entries.items() if key not in abandoned}
        if entry.size or entry.everything:
            entries[self.identity] = entry
        new = Record(FORMAT, entry.counter, max(record.watermark, self._settled), entries)
        only_for = None if self.agreed else list(self.waiting)
        self._write = Write(new, self.stored, now, self._epoch, additions, only_for)
        return self._write

    def wrote(self, stored: Stored, now: float) -> list[tuple[Claim, Outcome]]:
        """Returns the waiting claims that now have their answer."""
        write, self._write = self._write, None
        assert write is not None
        for account, amount in write.additions.items():
            self._stock.refill(account, amount, now)
        self._granted_until = write.sent + self.grant_life
        self._spend_until = min(self._granted_until, self._member_until)
        self._covered_epoch, self._last_write, self._unsure = write.epoch, now, False
        self.observe(stored, now)
        answers = self.serve(now, write.only_for)
        if write.only_for is not None:
            self._void()
        return answers

    def failed(self, *, conflict: bool) -> None:
        """After a conflict the write is known not to have happened. Read the record next."""
        self._write = None
        self._unsure |= not conflict

    def _pressed(self) -> bool:
        unsettled = self._unsure or not self.covered or self.entry.everything
        return bool(self.waiting or self.peers.wanted or self.closing or unsettled)

    def _free(self, account: Account) -> int:
        others = self.peers.held.get(account.id, 0)
        return account.limit.hard - account.seen - account.reserved - others

    def _caught_up(self, record: Record) -> bool:
        return self.position >= max(record.watermark, self._settled)

    def _may_grow(self, record: Record, now: float) -> bool:
        blocked = self.peers.hold_everything or now >= self._member_until
        return not blocked and self._caught_up(record)

    def _hogs(self, claim: Claim) -> bool:
        return any(self.reservations.hogs(claim, account) for account, _ in claim.binding())

    def _needs(self, now: float) -> tuple[Counter[Account], set[str]]:
        """What the waiting claims that fit need, and where the others stand in the rest's way."""
        needs: Counter[Account] = Counter()
        wanted: set[str] = set()
        for claim in self.waiting:
            # Half of the record is kept for reservations that no grant comes before.
            if self.peers.size + len(self.reservations.accounts) + len(needs) > MAX_AMOUNTS // 2:
                break
            binding = claim.binding()
            short = [each for each, amount in binding if needs[each] + amount > self._free(each)]
            contested = short or any(each.id in self.peers.wanted for each, _ in binding)
            if contested and self._hogs(claim):
                continue
            wanted.update(each.id for each in short if each.id in self.peers.held)
            for account, amount in () if short else binding:
                needs[account] += amount
                self._stock.asked(account, amount, claim.uid, now)
        return needs, wanted

    def _restock(
        self, needs: Counter[Account], wanted: set[str], may_grow: bool, now: float
    ) -> dict[Account, int]:
        """Cuts the grants that are to shrink, and returns what to add to those that are to grow."""

        def share(account: Account) -> int:
            return (self._free(account) - needs[account]) // (2 * self.replicas) if may_grow else 0

        # The replicas' stocks together take less than half of the record.
        room = MAX_AMOUNTS // (2 * self.replicas) if self.agreed and not self.closing else 0
        return self._stock.adjust(needs, share, wanted | self.peers.wanted, room, now)

    def _worth_writing(self, new: Entry, now: float) -> bool:
        old = self.entry
        if self._unsure or old.everything != new.everything or set(new.wanted) - set(old.wanted):
            return True
        if not self.covered and any(v > old.amounts.get(k, 0) for k, v in new.amounts.items()):
            return True
        if self._stock and self._granted_until - now < RENEW_WITHIN:
            return True
        shrunk = {key for key, amount in old.amounts.items() if amount > new.amounts.get(key, 0)}
        if shrunk & self.peers.wanted or (shrunk and self.closing):
            return True
        untidy = old.wanted != new.wanted or shrunk - new.amounts.keys()
        return bool(untidy) and (self.closing or now - self._last_write >= TIDY_AFTER)

    def _obstacle(self, claim: Claim, short: bool, now: float) -> Outcome:
        record = self.stored and self.stored.record
        if self._hogs(claim):
            return Outcome.HELD_BY_OWNER
        if now >= self._member_until:
            return Outcome.OUT_OF_TOUCH
        if not record or self.peers.hold_everything:
            return Outcome.RECORD_UNUSABLE
        if not self._caught_up(record):
            return Outcome.WATCH_LAGS
        return Outcome.HELD_BY_OTHERS if short else Outcome.OUT_OF_TOUCH

    def _void(self) -> None:
        self._stock.void()
        if self._write:
            self._write.additions.clear()
