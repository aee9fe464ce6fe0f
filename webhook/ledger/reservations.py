"""The pods that this replica has admitted and that its watch has not shown yet."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any, Final

from msgspec import Struct

from webhook.model.accounts import Account, Charge

# The API server gives up on a request after 34 s, and stores nothing for it afterwards.
REQUEST_LIFE: Final = 34.0
# A reservation that holds no room is kept only in case a new quota comes to cover it.
UNCHARGED_LIFE: Final = 600.0
MAX_UNCHARGED: Final = 10_000
# About a millisecond of work, which is all that reviews should wait for.
DROPPED_AT_ONCE: Final = 200
# An owner waits for the outcome of its earlier pods once this many hold over a tenth of a limit.
# A controller retries a failed create within milliseconds, so it gets fewer than a user.
OPEN_FOR_CONTROLLER: Final = 2
OPEN_FOR_USER: Final = 4


class Claim(Struct, eq=False, gc=False):
    """A request for room. Once it is admitted, it is a reservation."""

    uid: str
    # The resourceVersion that an update replaces; 0 for a create.
    base: int
    # The uid of the pod's controller, or else the user.
    owner: str
    controlled: bool
    charges: list[Charge]
    # What the caller needs to work out the charges again when the rules change.
    subject: Any = None
    time: float = 0
    open: bool = False

    def binding(self) -> list[tuple[Account, int]]:
        """The charges that need a grant."""
        return [
            (account, amount)
            for account, amount, refusable in self.charges
            if refusable and account.limit.enforced
        ]


class Reservations:
    """Invariant: each account's `reserved` is the sum of the open claims' charges."""

    def __init__(self) -> None:
        self.count = 0
        self.newest = float("-inf")
        # Every account with anything reserved, and some that no longer have.
        self.accounts: set[Account] = set()
        self._by_uid: dict[str, list[Claim]] = {}
        self._by_owner: dict[str, set[Claim]] = {}
        self._young: deque[Claim] = deque()
        self._expired: dict[Claim, None] = {}

    def __iter__(self) -> Iterator[Claim]:
        return (claim for claims in self._by_uid.values() for claim in claims)

    def __contains__(self, uid: str) -> bool:
        return uid in self._by_uid

    def add(self, claim: Claim, now: float) -> None:
        claim.time = self.newest = now
        claim.open = True
        self.count += 1
        self._book(claim, 1)
        self._by_uid.setdefault(claim.uid, []).append(claim)
        self._by_owner.setdefault(claim.owner, set()).add(claim)
        self._young.append(claim)

    def recharge(self, claim: Claim, charges: list[Charge]) -> None:
        self._book(claim, -1)
        claim.charges = charges
        self._book(claim, 1)

    def settle(self, uid: str, version: int) -> bool:
        """Closes the claims that this version of a pod decides. True if there were any."""
        claims = self._by_uid.get(uid)
        if claims is None:
            return False
        decided = [claim for claim in claims if version > claim.base]
        for claim in decided:
            self._close(claim)
        return bool(decided)

    def need_proof(self, now: float) -> bool:
        self._age(now)
        return len(self._expired) > MAX_UNCHARGED or any(
            claim.charges or claim.time + UNCHARGED_LIFE < now for claim in self._expired
        )

    def drop_failed(self, proven: float) -> bool:
        """Closes some of the claims whose requests had ended by a time that the watch has reached.

        True if there may be more.
        """
        self._age(proven)
        oldest = islice(self._expired, DROPPED_AT_ONCE)
        failed = [each for each in oldest if each.time + REQUEST_LIFE < proven]
        for claim in failed:
            self._close(claim)
        return len(failed) == DROPPED_AT_ONCE

    def hogs(self, claim: Claim, account: Account) -> bool:
        """Whether the claim's owner already holds more of the account than failures should."""
        tenth = account.limit.hard // 10
        earlier = self._by_owner.get(claim.owner, ())
        allowed = OPEN_FOR_CONTROLLER if claim.controlled else OPEN_FOR_USER
        if account.reserved <= tenth or len(earlier) < allowed:
            return False
        count = held = 0
        for each in earlier:
            for charged, amount, _ in each.charges:
                if charged is account:
                    count, held = count + 1, held + amount
            if count >= allowed and held > tenth:
                return True
        return False

    def _age(self, now: float) -> None:
        young = self._young
        while young and (not young[0].open or young[0].time + REQUEST_LIFE < now):
            if (claim := young.popleft()).open:
                self._expired[claim] = None

    def _book(self, claim: Claim, sign: int) -> None:
        accounts = self.accounts
        for account, amount, _ in claim.charges:
            if not account.reserved:
                accounts.add(account)
            account.reserved += amount * sign

    def _close(self, claim: Claim) -> None:
        claim.open = False
        self.count -= 1
        self._book(claim, -1)
        claim.charges, claim.subject = [], None
        self._expired.pop(claim, None)
        self._by_uid[claim.uid].remove(claim)
        if not self._by_uid[claim.uid]:
            del self._by_uid[claim.uid]
        self._by_owner[claim.owner].remove(claim)
        if not self._by_owner[claim.owner]:
            del self._by_owner[claim.owner]
