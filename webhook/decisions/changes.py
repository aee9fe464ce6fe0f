"""The verdict on a change to a PriorityClass or to one of our own objects."""

from collections import Counter
from typing import Final

from msgspec.structs import replace

from webhook.decisions.namespaces import NamespaceView
from webhook.decisions.policies import Policy, illegal
from webhook.decisions.quotas import Quota
from webhook.decisions.resolution import map_patch
from webhook.decisions.rules import Rule
from webhook.decisions.view import View
from webhook.model.names import POLICY_ANNOTATION, STORED_POLICY
from webhook.model.objects import ENFORCE, PriorityClass, Resource
from webhook.model.quantities import format_amount, quote
from webhook.model.requests import Finding, Verdict
from webhook.model.steps import Steps, finish

INVALID: Final = 422
NAMESPACES_SHOWN: Final = 3


def translate_class(new: PriorityClass) -> tuple[PriorityClass, Verdict]:
    """Moves a policy that the API server cannot store from the field to the annotation."""
    asked, annotations = new.preemption_policy, new.metadata.annotations
    stored = STORED_POLICY.get(asked)
    if stored is None:
        return new, _invalid_class(new, f"preemptionPolicy: {illegal(asked)}")
    if stored == asked:
        return new, Verdict()
    annotated = annotations | {POLICY_ANNOTATION: asked}
    patch = [{"op": "add", "path": "/preemptionPolicy", "value": stored}]
    patch += map_patch("/metadata/annotations", annotations, annotated)
    warning = (
        f"preemptionPolicy {asked} is stored as {stored} with the annotation {POLICY_ANNOTATION}. "
        "GitOps tools will show that as drift, so write the annotation yourself. "
        "To undo it, remove the annotation"
    )
    metadata = replace(new.metadata, annotations=annotated)
    return replace(new, metadata=metadata, preemption_policy=stored), Verdict([], [warning], patch)


def check_class(new: PriorityClass, old: PriorityClass | None = None) -> Verdict:
    annotated = new.metadata.annotations.get(POLICY_ANNOTATION)
    unchanged = old is not None and old.metadata.annotations.get(POLICY_ANNOTATION) == annotated
    if annotated is None or unchanged or new.policy == annotated:
        return Verdict()
    path = f"metadata.annotations[{POLICY_ANNOTATION}]"
    if annotated not in STORED_POLICY:
        return _invalid_class(new, f"{path}: {illegal(annotated)}")
    return _invalid_class(
        new,
        f"{path}: {annotated} goes with preemptionPolicy: {STORED_POLICY[annotated]}, "
        f"but the class has {new.preemption_policy}",
    )


def _invalid_class(new: PriorityClass, message: str) -> Verdict:
    source = f"PriorityClass/{new.metadata.name}"
    return Verdict([Finding(source, 0, "preemptionPolicy", ENFORCE, message)], code=INVALID)


def check_class_deletion(view: View, name: str) -> Verdict:
    warnings = []
    pods = sum(
        count
        for space in view.namespaces.values()
        for shape, count in space.shapes.items()
        if shape.class_name == name and not shape.finished
    )
    if pods:
        warnings.append(
            f"class {quote(name)} is in use by {_pods(pods)}: they keep their priority, "
            "but pods that replace them will be refused"
        )
    if users := sorted(source for source, rule in view.rules.items() if name in rule.levels):
        warnings.append(
            f"class {quote(name)} is in use by {', '.join(users[:5])}: "
            "a level keeps its last value, and a default stops applying"
        )
    return Verdict(warnings=warnings)


def check_rule(view: View, new: Resource) -> Verdict:
    rule = view.read_rule(new)
    if rule.problems:
        # Whatever the mode: an object that cannot be read says nothing that could be tried out.
        findings = [replace(rule.finding("spec", each), mode=ENFORCE) for each in rule.problems]
        return Verdict(findings, code=INVALID)
    return Verdict(warnings=[*missing_classes(rule), *rule.advice, *_broken_today(view, rule)])


def missing_classes(rule: Rule) -> list[str]:
    return [
        f"{path}: PriorityClass {quote(name)} does not exist; this part is skipped until it does"
        for name, path in rule.missing.items()
    ]


def violations(view: View, policy: Policy) -> Steps[Counter[str]]:
    """How many existing pods the policy would not admit, by namespace."""
    counts: Counter[str] = Counter()
    for space in view.selected(policy.selector):
        for shape, count in space.shapes.items():
            found = view.classes.get(shape.class_name)
            preemption = found.policy if found else shape.preemption_policy
            judged = not (space.exempt or shape.finished)
            if judged and policy.check(shape.class_name, shape.priority, preemption):
                counts[space.name] += count
        yield
    return counts


def overruns(quota: Quota) -> list[str]:
    """The limits that the pods seen are above."""
    found = []
    for tier in quota.tiers:
        for limit in tier.limits:
            over = {name: a.seen for name, a in limit.accounts.items() if a.seen > limit.hard}
            if over:
                name = max(over, key=lambda each: (over[each], each))
                used, hard = (format_amount(limit.key, each) for each in (over[name], limit.hard))
                where = f" in namespace {name}" if name else ""
                others = f", and is over in {len(over) - 1} more" if len(over) > 1 else ""
                found.append(
                    f"tier {quote(tier.name)} uses {used} of {hard} {limit.label}{where}{others}"
                )
    return found


def _broken_today(view: View, rule: Rule) -> list[str]:
    if isinstance(rule, Policy) and (counts := finish(violations(view, rule))):
        worst = sorted(counts, key=lambda name: (-counts[name], name))
        where = ", ".join(f"{counts[name]} in {name}" for name in worst[:NAMESPACES_SHOWN])
        more = ", ..." if len(worst) > NAMESPACES_SHOWN else ""
        return [
            f"this policy is broken by {_pods(counts.total(), 'existing ')} ({where}{more}): "
            "they keep running, but pods like them would be refused"
        ]
    if isinstance(rule, Quota):
        rule.resize(view.nodes.allocatable(rule.pool) if rule.shares else {})
        for space in view.selected(rule.selector):
            scratch = NamespaceView(space.name, space.exempt)
            scratch.shapes = space.shapes
            scratch.set_rules([rule])
        return [
            f"{each}: existing pods keep running, but the tier cannot grow"
            for each in overruns(rule)
        ]
    return []


def _pods(count: int, adjective: str = "") -> str:
    return f"{count} {adjective}pod{'' if count == 1 else 's'}"
