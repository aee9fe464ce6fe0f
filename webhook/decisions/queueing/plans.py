"""What the planner decides, and the words in which a waiting pod is told."""

from collections.abc import Iterable

from msgspec import Struct

from webhook.decisions.queueing.balances import Amounts
from webhook.decisions.queueing.checks import Answers
from webhook.decisions.queueing.queues import Flavor, Queue
from webhook.decisions.queueing.snapshot import Holder
from webhook.model.objects import Condition
from webhook.model.quantities import format_amount, quote
from webhook.model.queues import CHECK_PREFIX, QUOTA_RESERVED, REJECTED, RESERVED_LABEL, TURN_LABEL
from webhook.model.shapes import KnownPod


def turn_of(pod: KnownPod) -> int:
    text = pod.label(TURN_LABEL) or ""
    return int(text) if text.isdecimal() and len(text) < 20 else 0


class Release(Struct, frozen=True, gc=False):
    pod: KnownPod
    queue: Queue
    flavor: Flavor


class Standing(Struct, frozen=True, gc=False):
    """What a pod's QuotaReserved condition is to say. With a flavor, the pod holds quota there."""

    pod: KnownPod
    queue: Queue
    reason: str
    message: str
    flavor: Flavor | None = None
    turn: int = 0

    @property
    def known(self) -> bool:
        """Whether the pod already says so."""
        told = self.pod.condition(QUOTA_RESERVED)
        same = told is not None and (told.reason, told.message) == (self.reason, self.message)
        held = self.pod.label(RESERVED_LABEL), turn_of(self.pod)
        return same and held == (self.flavor and self.flavor.name, self.turn)

    @property
    def action(self) -> str:
        """Its name in the audit log. Empty for mere news."""
        held = self.pod.label(RESERVED_LABEL)
        if self.flavor:
            return "" if held == self.flavor.name else "reserve"
        return "reject" if self.reason == REJECTED else "requeue" if held else ""


class Preemption(Struct, frozen=True):
    """These victims are to go now."""

    preemptor: Release
    victims: list[Holder]

    def reclaims(self, victim: Holder) -> bool:
        return victim.queue is not self.preemptor.queue


class Plan(Struct, frozen=True):
    # Releases and changes of reservation, the most urgent first. None depends on another.
    moves: list[Release | Standing] = []
    preemptions: list[Preemption] = []
    # Pods marked as victims that nobody needs any more.
    reprieves: list[Holder] = []
    # News that changes no reservation.
    reports: list[Standing] = []


# A message has no figure that moves while the pod waits, since each new one is a write.


def lacks(flavor: Flavor, usage: Amounts, keys: Iterable[str]) -> str:
    amounts = ", ".join(f"{format_amount(key, usage[key])} {key}" for key in keys)
    return f'{amounts} in flavor "{flavor.name}"'


def too_large(flavor: Flavor, usage: Amounts, key: str, most: int) -> str:
    return f"it needs {lacks(flavor, usage, [key])}, which has {format_amount(key, most)} at most"


def holding(flavor: Flavor, answers: Answers, preempting: bool) -> str:
    awaited = [f'check "{name}"' for name in answers.pending]
    if preempting:
        awaited.append(f"{'' if answers.allow_preemption else 'only then for '}other pods to go")
    waits = f"; waits for {', '.join(awaited)}" if awaited else ""
    return f'holds quota in flavor "{flavor.name}"{waits}'


def objection(answer: Condition) -> str:
    check = answer.type.removeprefix(CHECK_PREFIX)
    verdict = "rejected the pod" if answer.reason == REJECTED else "asked for another try later"
    return f'check "{check}" {verdict}' + (f": {quote(answer.message)}" if answer.message else "")
