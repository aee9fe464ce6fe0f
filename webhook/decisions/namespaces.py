"""A namespace as decisions see it: the rules that select it, its pods, and their charges."""

from typing import Final

from webhook.decisions.policies import Policy
from webhook.decisions.queueing.queues import Queue
from webhook.decisions.quotas import Meter, Quota
from webhook.decisions.rules import Rule
from webhook.decisions.scoped import ScopedQuota
from webhook.model.accounts import Charge
from webhook.model.objects import ENFORCE
from webhook.model.selectors import contradicts
from webhook.model.shapes import KnownPod, Shape

NAME_LABEL: Final = "kubernetes.io/metadata.name"
# Priorities come from classes, so there are few, unless the Priority plugin is off.
MAX_PRIORITIES: Final = 64

# Who is creating a pod. Only the caller shows it, since owners and annotations can be forged.
TENANT: Final = "tenant"
DAEMON_SET: Final = "daemonSet"
EXEMPT: Final = "exempt"


class NamespaceView:
    __slots__ = (
        *("_meters", "exempt", "known", "labels", "name", "pods", "policies"),
        *("queue", "quotas", "resource_quotas", "rules", "scoped", "shapes"),
    )

    def __init__(self, name: str, exempt: bool) -> None:
        self.name = name
        self.exempt = exempt
        # False while only its pods or quotas have been seen, so that its labels are unknown.
        self.known = False
        self.labels: dict[str, str] = {}
        self.pods: dict[str, KnownPod] = {}
        self.shapes: dict[Shape, int] = {}
        self.resource_quotas: dict[str, ScopedQuota] = {}
        # All that select it, by name, and then the same by kind.
        self.rules: tuple[Rule, ...] = ()
        self.policies: tuple[Policy, ...] = ()
        self.quotas: tuple[Quota, ...] = ()
        self.scoped: tuple[ScopedQuota, ...] = ()
        # The one that takes its pods.
        self.queue: Queue | None = None
        self._meters: dict[int, tuple[Meter, ...]] = {}

    def set_rules(self, rules: list[Rule]) -> None:
        """Moves its pods' charges to the accounts of these rules, and of its ResourceQuotas."""
        self.rules = tuple(sorted(rules, key=lambda rule: (rule.name, rule.kind)))
        self.policies = tuple(rule for rule in self.rules if isinstance(rule, Policy))
        queues = (rule for rule in self.rules if isinstance(rule, Queue) and rule.mode == ENFORCE)
        self.queue = None if self.exempt else next(queues, None)
        quotas = tuple(rule for rule in self.rules if isinstance(rule, Quota))
        scoped = tuple(each for _, each in sorted(self.resource_quotas.items()) if each.charged)
        if (quotas, scoped) == (self.quotas, self.scoped):
            return
        for shape, count in self.shapes.items():
            self._book(shape, -count)
        for quota in set(self.quotas).difference(quotas):
            for tier in quota.tiers:
                for limit in tier.limits:
                    limit.accounts.pop(self.name, None)
        self.quotas, self.scoped, self._meters = quotas, scoped, {}
        for shape, count in self.shapes.items():
            self._book(shape, count)

    def count(self, shape: Shape, pods: int) -> None:
        """Adds that many pods of a shape to what is seen, or takes them away."""
        if total := self.shapes.get(shape, 0) + pods:
            self.shapes[shape] = total
        else:
            del self.shapes[shape]
        self._book(shape, pods)

    def _book(self, shape: Shape, pods: int) -> None:
        for account, amount, _ in self.charges(shape):
            account.seen += amount * pods

    def default_class(self, *, trial: bool = False) -> str | None:
        """With `trial`, the default as it would be if every policy were enforced."""
        for policy in self.policies:
            if policy.default_class is not None and (trial or policy.mode == ENFORCE):
                return policy.default_class
        return None

    def meters(self, shape: Shape) -> tuple[Meter, ...]:
        """The tiers that a pod of this shape is charged to."""
        if shape.gated:
            return ()
        priority = shape.priority
        meters = self._meters.get(priority)
        if meters is None:
            if len(self._meters) >= MAX_PRIORITIES:
                self._meters.clear()
            meters = self._meters[priority] = tuple(
                tier.meter(self.name, priority)
                for quota in self.quotas
                for tier in quota.tiers
                if tier.lowest <= priority <= tier.highest
            )
        if not shape.placement:
            return meters
        return tuple(
            meter
            for meter in meters
            if not (pool := meter.tier.quota.pool) or not contradicts(shape.placement, pool)
        )

    def charges(self, shape: Shape, creator: str = TENANT) -> list[Charge]:
        charges = []
        usage = shape.usage
        for meter in self.meters(shape):
            refusable = meter.refuses and (creator == TENANT or refuses(meter, creator))
            for key, account in meter.accounts:
                if amount := usage.get(key):
                    charges.append((account, amount, refusable))
        for scoped in self.scoped:
            if scoped.covers(shape):
                for limit in scoped.limits:
                    if amount := (shape.feasible_usage or usage).get(limit.key):
                        charges.append((limit.account(self.name), amount, creator != EXEMPT))
        return charges

    def growth(self, new: Shape, old: Shape | None, creator: str) -> list[Charge]:
        """What a pod adds to each account, over what it was charged before."""
        charges = self.charges(new, creator)
        if old is None:
            return charges
        before = {account: amount for account, amount, _ in self.charges(old)}
        return [
            (account, added, refusable)
            for account, amount, refusable in charges
            if (added := amount - before.get(account, 0)) > 0
        ]


def refuses(meter: Meter, creator: str) -> bool:
    daemon_sets = meter.tier.quota.refuses_daemon_sets
    return meter.refuses and (creator == TENANT or (creator == DAEMON_SET and daemon_sets))
