"""What a trial found for one object. It is also the JSON output."""

from msgspec import Struct

from webhook.model.objects import ENFORCE
from webhook.model.requests import Finding


class Result(Struct, rename="camel", gc=False):
    file: str
    line: int
    kind: str
    namespace: str
    name: str
    decision: str = "allow"
    # The rest is null for an object that makes no pods, and for a pod with no usable class.
    pods: int | None = None
    admitted: int | None = None
    priority_class_name: str | None = None
    priority: int | None = None
    preemption_policy: str | None = None
    # Of one pod.
    usage: dict[str, str] | None = None
    queue: str | None = None
    findings: list[Finding] = []
    warnings: list[str] = []

    def add(self, findings: list[Finding]) -> None:
        """Keeps the first finding of each rule."""
        known = {(each.source, each.rule) for each in self.findings}
        self.findings += [each for each in findings if (each.source, each.rule) not in known]
        if any(each.mode == ENFORCE for each in findings):
            self.decision = "deny"
