"""Whether a pod's charges fit, and what to say when they do not."""

from collections.abc import Iterable

from msgspec.structs import replace

from webhook.decisions.namespaces import NamespaceView, refuses
from webhook.decisions.quotas import Tier
from webhook.decisions.scoped import containers_without
from webhook.decisions.view import View
from webhook.model.accounts import Account, Charge
from webhook.model.names import HIGHEST_USER_PRIORITY
from webhook.model.pods import PodSpec
from webhook.model.quantities import format_amount, format_amounts, quote
from webhook.model.requests import Finding
from webhook.model.shapes import Shape

IN_FLIGHT = "the rest is held for requests whose outcome is not known yet; try again within 60 s"


def excesses(charges: Iterable[Charge]) -> list[tuple[Account, int]]:
    """The charges that the pod may be refused for, and that do not fit."""
    return [
        (account, amount)
        for account, amount, refusable in charges
        if refusable and account.seen + account.reserved + amount > account.limit.hard
    ]


def only_reserved(short: list[tuple[Account, int]]) -> bool:
    """Whether these would fit but for reservations, which may belong to creates that failed."""
    return all(account.seen + amount <= account.limit.hard for account, amount in short)


def exceeded(
    view: View, space: NamespaceView, shape: Shape, short: list[tuple[Account, int]], why: str = ""
) -> list[Finding]:
    """A finding for each tier and ResourceQuota that is short. `why` explains a passing cause."""
    findings = []
    if not why and only_reserved(short):
        why = IN_FLIGHT
    for meter in space.meters(shape):
        tier = meter.tier
        if rows := [row for row in short if row[0].limit in tier.limits]:
            way_out = why or _way_out(view, space, tier, shape, rows)
            findings.append(_tier_exceeded(tier, rows, way_out))
    for scoped in space.scoped:
        if rows := [row for row in short if row[0].limit in scoped.limits]:
            used = [(each.limit, amount, each.seen + each.reserved) for each, amount in rows]
            findings.append(scoped.exceeded(used, why))
    return findings


def unspecified(space: NamespaceView, spec: PodSpec, shape: Shape, creator: str) -> list[Finding]:
    """Without a limit of its own, a pod would use a tier's `limits.cpu` for nothing."""
    findings = []
    for meter in space.meters(shape):
        for key in meter.tier.required_limits:
            if spec.resources and key.removeprefix("limits.") in spec.resources.limits:
                continue
            if refuses(meter, creator) and (names := containers_without(spec, key)):
                tier = meter.tier
                message = f"failed quota: {_title(tier)}: must specify {key} for: {','.join(names)}"
                findings.append(tier.quota.finding(tier.name, message))
    return findings


def unspecified_for_scoped(space: NamespaceView, spec: PodSpec, shape: Shape) -> list[Finding]:
    found = (scoped.unspecified(spec) for scoped in space.scoped if scoped.covers(shape))
    return [finding for finding in found if finding]


def _title(tier: Tier) -> str:
    return f'PriorityQuota "{tier.quota.name}", tier {quote(tier.name)} ({tier.range})'


def _tier_exceeded(tier: Tier, rows: list[tuple[Account, int]], way_out: str) -> Finding:
    needs = []
    for account, amount in rows:
        label, hard = account.limit.label, account.limit.hard
        free = max(0, hard - account.seen - account.reserved)
        needs.append(
            f"needs {format_amount(label, amount)} {label}, "
            f"{format_amount(label, free)} of {format_amount(label, hard)} is free"
        )
    message = f"exceeded quota: {_title(tier)}: {'; '.join(needs)}; {way_out}"
    return replace(
        tier.quota.finding(tier.name, message),
        requested=format_amounts({each.limit.label: amount for each, amount in rows}),
        used=format_amounts({each.limit.label: each.seen + each.reserved for each, _ in rows}),
        hard=format_amounts({each.limit.label: each.limit.hard for each, _ in rows}),
    )


def _way_out(
    view: View, space: NamespaceView, tier: Tier, shape: Shape, rows: list[tuple[Account, int]]
) -> str:
    never = any(amount > account.limit.hard for account, amount in rows)
    first = "ask for less, or have the limit raised" if never else "wait for pods to finish"
    for each in view.classes_by_value:
        name = each.metadata.name
        if (
            tier.refuse_up_to < each.value <= HIGHEST_USER_PRIORITY
            and not any(policy.check(name, each.value, each.policy) for policy in space.policies)
            and not excesses(space.charges(replace(shape, class_name=name, priority=each.value)))
        ):
            return f'{first}, or use class "{name}"'
    return first
