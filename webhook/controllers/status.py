"""Writes the status of PriorityPolicies and PriorityQuotas."""

import logging
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, Final

import msgspec

from webhook.cluster.client import JSON_PATCH, ApiError
from webhook.cluster.events import Reference
from webhook.cluster.paths import path_of
from webhook.cluster.replica import Replica
from webhook.cluster.waking import Alarm
from webhook.decisions import changes, report
from webhook.decisions.policies import Policy
from webhook.decisions.quotas import Quota
from webhook.decisions.rules import Rule
from webhook.model.names import API_VERSION
from webhook.model.objects import ENFORCE, Condition
from webhook.model.quantities import format_amounts
from webhook.model.steps import Steps

REFRESH_EVERY: Final = 1.0
# Refreshing the status of many objects takes no more than this share of a replica's time.
DUTY: Final = 0.02
MAX_MESSAGE: Final = 1024

log = logging.getLogger(__name__)


class StatusWriter:
    """Writes a status only when it differs from the last one that this term of leadership wrote."""

    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        # By uid: a hash of the status, and its conditions.
        self._written: dict[str, tuple[int, list[Condition]]] = {}
        self._ready: dict[str, tuple[object, ...]] = {}

    def ready(self, rule: Rule) -> Condition | None:
        """None until this replica can tell, which leaves the stored status as it is."""
        if rule.problems:
            return Condition("Ready", "False", "Invalid", "; ".join(rule.problems))
        if rule.missing:
            message = "; ".join(changes.missing_classes(rule))
            return Condition("Ready", "False", "ClassNotFound", message)
        replica = self._replica
        if replica.membership.agreed_revision == replica.view.revision:
            self._ready[rule.source] = rule.fingerprint
        if self._ready.get(rule.source) != rule.fingerprint:
            return None
        return Condition("Ready", "True", "InForce", "every replica applies this generation")

    async def write(self, rule: Rule, fields: dict[str, Any], *more: Condition) -> None:
        ready = self.ready(rule)
        stored = self._replica.view.stored(rule)
        if ready is None or stored is None:
            return
        last, before = self._written.get(rule.uid) or (None, stored.status.conditions)
        conditions = [_dated(each, rule, before) for each in (ready, *more)]
        status = {"observedGeneration": rule.generation, "conditions": conditions, **fields}
        digest = hash(msgspec.json.encode(status))
        if digest == last:
            return
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": rule.uid},
            {"op": "test", "path": "/metadata/generation", "value": rule.generation},
            {"op": "add", "path": "/status", "value": status},
        ]
        path = path_of(rule.kind, "", rule.name, "status")
        try:
            await self._replica.client.patch(path, patch, JSON_PATCH)
        except ApiError as error:
            # 422: the object has changed since, and the watch will bring that.
            if error.status not in (404, 422):
                log.warning("cannot write the status of %s: %s", rule.source, error)
        else:
            self._written[rule.uid] = digest, conditions

    def is_current(self, rule: Rule) -> bool:
        if rule.uid not in self._written:
            return False
        ready = self._written[rule.uid][1][0]
        return ready.status == "True" and ready.observed_generation == rule.generation

    def forget_deleted(self) -> None:
        rules = self._replica.view.rules
        uids = {rule.uid for rule in rules.values()}
        self._written = {uid: each for uid, each in self._written.items() if uid in uids}
        self._ready = {source: each for source, each in self._ready.items() if source in rules}


async def keep_statuses(replica: Replica) -> None:
    writer, alarm = StatusWriter(replica), Alarm()
    replica.membership.on_agreement.append(alarm.set)
    refresh_at = 0.0
    try:
        while True:
            refresh, spent = time.monotonic() >= refresh_at, 0.0
            for rule in list(replica.view.rules.values()):
                if isinstance(rule, Policy | Quota) and (refresh or not writer.is_current(rule)):
                    started = time.monotonic()
                    fields, conditions = await replica.slicer.finish(_status(replica, rule))
                    spent += time.monotonic() - started
                    await writer.write(rule, fields, *conditions)
            if refresh:
                writer.forget_deleted()
                refresh_at = time.monotonic() + max(REFRESH_EVERY, spent / DUTY)
            await alarm.sleep(REFRESH_EVERY)
    finally:
        replica.membership.on_agreement.remove(alarm.set)


def _status(
    replica: Replica, rule: Policy | Quota
) -> Steps[tuple[dict[str, Any], list[Condition]]]:
    fields: dict[str, Any] = {"resolvedLevels": rule.levels}
    about = Reference(API_VERSION, rule.kind, rule.name, rule.uid)
    if isinstance(rule, Policy):
        count = fields["violatingPods"] = (
            yield from changes.violations(replica.view, rule)
        ).total()
        if count and rule.mode == ENFORCE:
            message = f"existing pods that this policy would refuse: {count}"
            replica.events.send(about, "PolicyViolated", message)
        return fields, []
    (usage,) = yield from report.quota_usage([rule])
    fields["capacity"] = format_amounts(rule.capacity)
    fields["tiers"] = [_tier_status(tier) for tier in usage.tiers]
    rows = [(each.fullness, tier.name, each.key) for tier in usage.tiers for each in tier.limits]
    if rows:
        fullness, tier, key = max(rows)
        fields["fullest"] = f"{tier} {key} {fullness:.0%}"
    over = "; ".join(changes.overruns(rule))
    if not over:
        return fields, [Condition("WithinLimits", "True", "WithinLimits", "")]
    message = (
        f"{over}. Pods that it may not refuse, a lowered limit, or pods admitted while "
        "Tierguard was bypassed put a tier over; it cannot grow until it is back under"
    )
    replica.events.send(about, "OverLimit", message)
    return fields, [Condition("WithinLimits", "False", "OverLimit", message)]


def _tier_status(tier: report.TierUsage) -> dict[str, Any]:
    status: dict[str, Any] = {
        "name": tier.name,
        "hard": {each.key: each.text(each.hard) for each in tier.limits},
        "used": {each.key: each.text(each.used) for each in tier.limits},
    }
    if tier.namespaces:
        status["namespaces"] = [
            {"name": name, "used": format_amounts(used)} for name, used in tier.namespaces.items()
        ]
    return status


def _dated(new: Condition, rule: Rule, before: Iterable[Condition]) -> Condition:
    same = (each for each in before if (each.type, each.status) == (new.type, new.status))
    since = next((each.last_transition_time for each in same), None)
    since = since or datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    message = new.message[:MAX_MESSAGE]
    return Condition(new.type, new.status, new.reason, message, since, rule.generation)
