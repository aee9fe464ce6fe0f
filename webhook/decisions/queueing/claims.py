"""What keeps a queue's quota exact, whatever the leader, the replicas and their watches do.

A queue's usage grows by two kinds of write: a release, and a resize. Each can land only on one
version of its pod, and is first put as a claim into a record that changes by compare-and-swap.

1. Whoever adds a claim has counted the view and all open claims, with a view that has reached the
   record's horizon, and nobody has added a claim in that cohort since.
2. A claim is open until the view shows a later version of its pod, or the pod's end. Then its
   write has either landed, and is in the view, or never will.
3. Whoever drops a claim raises the watermark to the version that closed it.

No rule needs a clock. A claim that stays open is closed by writing anything to its pod.
"""

from collections.abc import Collection, Iterable

from msgspec import Struct

from webhook.decisions.view import View
from webhook.model.shapes import KnownPod


class Claim(Struct, frozen=True, array_like=True):
    namespace: str
    name: str
    uid: str
    version: int
    flavor: str
    # The pod's usage after a resize. A release leaves it as it is.
    usage: dict[str, int]
    made: float

    @classmethod
    def on(cls, pod: KnownPod, flavor: str, usage: dict[str, int], now: float) -> "Claim":
        return cls(pod.namespace, pod.name, pod.uid, pod.version, flavor, usage, now)


class Record(Struct, frozen=True):
    # The uid of the object that holds it. A copy restored from a backup has alien versions.
    home: str = ""
    watermark: int = 0
    claims: tuple[Claim, ...] = ()
    serial: int = 0
    # By cohort: the serial of the write that last added a claim.
    turns: dict[str, int] = {}

    @property
    def horizon(self) -> int:
        """The resourceVersion that a view's pods must have reached."""
        return max([self.watermark, *(claim.version for claim in self.claims)])

    def turn(self, cohort: str) -> tuple[str, int]:
        return self.home, self.turns.get(cohort, 0)

    def open_claims(self, view: View, position: int) -> list[Claim]:
        """`position` is the resourceVersion that the view's pods have reached."""
        return [claim for claim in self.claims if _closed_at(claim, view, position) is None]

    def without(self, view: View, position: int, refused: Collection[Claim] = ()) -> "Record":
        """Drops the closed claims, and those whose write the API server has refused."""
        watermark, kept = self.watermark, []
        for claim in self.claims:
            if (version := _closed_at(claim, view, position)) is not None:
                watermark = max(watermark, version)
            elif claim not in refused:
                kept.append(claim)
        return Record(self.home, watermark, tuple(kept), self.serial, self.turns)

    def adding(
        self, cohort: str, claims: Iterable[Claim], seen: int, cohorts: Collection[str]
    ) -> "Record":
        serial = self.serial + 1
        turns = {name: turn for name, turn in self.turns.items() if name in cohorts}
        turns[cohort] = serial
        return Record(self.home, max(self.watermark, seen), (*self.claims, *claims), serial, turns)


def _closed_at(claim: Claim, view: View, position: int) -> int | None:
    pod = view.pod(claim.namespace, claim.name)
    if pod is not None and pod.uid == claim.uid:
        return pod.version if pod.version > claim.version else None
    # A pod that has gone uses nothing, so a view that still shows it errs on the safe side.
    return 0 if position >= claim.version else None
