"""The proposal's verdict on each pod, and how that compares with what was recorded."""

from collections import Counter

from msgspec import Struct

from webhook.commands.logs.records import Record, stamp
from webhook.commands.replaying.gauges import Load
from webhook.commands.replaying.groups import enforced
from webhook.decisions import room
from webhook.decisions.view import View
from webhook.model.requests import Finding
from webhook.model.shapes import Shape


class Case(Struct, gc=False):
    """A request that the proposal has findings on, or admits though it was refused."""

    time: str
    user: str
    operation: str
    namespace: str
    name: str
    recorded: str
    decision: str
    findings: list[Finding]


class Verdicts:
    def __init__(self, view: View) -> None:
        self.judged = self.refused = self.flagged = 0
        self.newly_refused = self.newly_admitted = 0
        # Refused at the time, by a rule that the proposal leaves as it is.
        self.standing = 0
        self.by_rule: Counter[str] = Counter()
        self.by_namespace: Counter[str] = Counter()
        self.cases: list[Case] = []
        self.max_cases = 0
        self._view = view

    def judge(
        self, now: float, record: Record, shape: Shape, growth: list[Load], breaches: list[Finding]
    ) -> bool:
        """Whether the pod is admitted. `breaches` are the findings that do not depend on usage."""
        self.judged += 1
        short = room.excesses(
            [(each.account, amount, refusable) for each, amount, refusable in growth]
        )
        ran = record.decision == "allow"
        if not short and not breaches and ran:
            return True
        admitted = not enforced(breaches) and not any(each.limit.enforced for each, _ in short)
        self.newly_refused += ran and not admitted
        self.newly_admitted += admitted and not ran
        if short or breaches:
            self.refused += not admitted
            self.flagged += admitted
            self.by_namespace[record.namespace] += 1
            full = [account for account, _ in short]
            self.by_rule.update(
                {f"{each.source}/{each.rule}" for each in breaches}
                | {f"{g.track.source}/{g.track.tier}" for g, _, _ in growth if g.account in full}
            )
        if len(self.cases) < self.max_cases:
            space = self._view.namespace(record.namespace)
            findings = breaches + room.exceeded(self._view, space, shape, short)
            who = record.user, record.operation, record.namespace, record.name
            decision = "allow" if admitted else "deny"
            self.cases.append(Case(stamp(now), *who, record.decision, decision, findings))
        return admitted
