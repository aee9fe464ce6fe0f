"""Pods that are judged and charged alike, so that the decision code runs once for all of them."""

from typing import Final

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from webhook.commands.replaying.gauges import Gauge, Load, Track
from webhook.decisions import room
from webhook.decisions.namespaces import EXEMPT, TENANT, NamespaceView
from webhook.decisions.view import View
from webhook.model.accounts import Account, Limit
from webhook.model.objects import ENFORCE
from webhook.model.pods import Container, PodSpec, Resources
from webhook.model.requests import Finding
from webhook.model.shapes import Shape
from webhook.model.usage import COMPUTE_KEYS, Usage, node_resource

# Past this many, groups with no pods are forgotten.
MAX_IDLE: Final = 20_000

# A class's name, value and preemption policy, as they were when a pod was given it.
Given = tuple[str, int, str]
# A shape as the log has it; who created the pod; the class that a proposal gives it, if any; and
# the keys that only some of its containers set.
Traits = tuple[bytes, str, Given | None, tuple[str, ...]]


def _usage(kind: type, value: object) -> Usage:
    return Usage(msgspec.convert(value, dict[str, int]))


decode_shape: Final = msgspec.json.Decoder(Shape, dec_hook=_usage).decode


class Group(Struct, eq=False, gc=False):
    namespace: str
    traits: Traits
    shape: Shape
    # How many of its pods hold room with the limits applied, and how many would without.
    held: int = 0
    wanted: int = 0
    charges: list[Load] = []
    # The findings that do not depend on usage: for a new pod, and for one that grows.
    breaches: tuple[list[Finding], list[Finding]] | None = None

    def over(self, old: "Group") -> list[Load]:
        """What a pod adds by moving here."""
        before = {gauge: amount for gauge, amount, _ in old.charges}
        return [
            (gauge, added, refusable)
            for gauge, amount, refusable in self.charges
            if (added := amount - before.get(gauge, 0)) > 0
        ]

    def add(self, held: int, wanted: int, now: float, *, undo: bool = False) -> None:
        """A peak is noted as it ends, so that what is undone leaves none."""
        self.held += held
        self.wanted += wanted
        for gauge, amount, _ in self.charges:
            if held < 0 and not undo and gauge.account.seen > gauge.track.peak:
                gauge.track.peak = gauge.account.seen
            gauge.account.seen += held * amount
            gauge.demand += wanted * amount
            if wanted > 0:
                gauge.rose(now)


class Groups:
    """Keeps each group's charges in step with a view that holds no pods of its own."""

    def __init__(self, view: View) -> None:
        self.tracks: dict[tuple[str, str, str], Track] = {}
        self.now = 0.0
        self._view = view
        self._groups: dict[str, dict[Traits, Group]] = {}
        self._shapes: dict[bytes, Shape] = {}
        self._made = 0
        view.rule_listeners.append(self._rules_changed)

    def get(self, namespace: str, traits: Traits) -> Group:
        """Raises ValueError for a shape that cannot be read."""
        try:
            return self._groups[namespace][traits]
        except KeyError:
            return self._make(namespace, traits)

    def tidy(self) -> None:
        """No group that has been got, and has no pods yet, may be used after this."""
        if self._made > MAX_IDLE:
            for name, groups in self._groups.items():
                self._groups[name] = {k: v for k, v in groups.items() if v.held or v.wanted}
            self._shapes.clear()
            self._made = -sum(map(len, self._groups.values()))

    def forget(self, namespace: str) -> bool:
        """Unless it has pods."""
        if any(each.held or each.wanted for each in self._groups.get(namespace, {}).values()):
            return False
        self._groups.pop(namespace, None)
        for track in self.tracks.values():
            track.gauges.pop(namespace, None)
        return True

    def breaches(self, group: Group) -> tuple[list[Finding], list[Finding]]:
        if group.breaches is None:
            space, shape = self._view.namespace(group.namespace), group.shape
            group.breaches = [], []
            if (creator := group.traits[1] or TENANT) != EXEMPT:
                found = self._view.classes.get(shape.class_name)
                preemption = found.policy if found else shape.preemption_policy
                spec = _stand_in(shape, group.traits[3])
                missing = room.unspecified(space, spec, shape, creator)
                name, priority = shape.class_name, shape.priority
                checked = [
                    f for each in space.policies for f in each.check(name, priority, preemption)
                ]
                scoped = room.unspecified_for_scoped(space, spec, shape)
                group.breaches = checked + missing + scoped, missing
        return group.breaches

    def track(self, source: str, tier: str, limit: Limit, capacity: dict[str, int] | None) -> Track:
        """A rule is read anew when one of its classes changes, and the track carries on."""
        key = source, tier, limit.label
        if key not in self.tracks:
            periods = max((len(each.series) for each in self.tracks.values()), default=0)
            self.tracks[key] = Track(source, tier, limit, capacity, series=[0] * periods)
        track = self.tracks[key]
        track.limit, track.capacity = limit, capacity
        return track

    def _make(self, namespace: str, traits: Traits) -> Group:
        text, _, given, _ = traits
        shape = self._shapes.get(text) or self._shapes.setdefault(text, decode_shape(text))
        if given is not None:
            name, value, policy = given
            shape = replace(shape, class_name=name, priority=value, preemption_policy=policy)
        group = Group(namespace, traits, shape)
        self._charge(self._view.namespace(namespace), group)
        self._groups.setdefault(namespace, {})[traits] = group
        self._made += 1
        return group

    def _rules_changed(self, spaces: list[NamespaceView]) -> None:
        moving = [
            (space, each) for space in spaces for each in self._groups.get(space.name, {}).values()
        ]
        counts = [(each.held, each.wanted) for _, each in moving]
        for _, group in moving:
            group.add(-group.held, -group.wanted, self.now)
        for (space, group), (held, wanted) in zip(moving, counts, strict=True):
            self._charge(space, group)
            group.add(held, wanted, self.now)

    def _charge(self, space: NamespaceView, group: Group) -> None:
        group.breaches = None
        group.charges = [
            (self._gauge(space, account), amount, refusable)
            for account, amount, refusable in space.charges(group.shape, group.traits[1] or TENANT)
        ]

    def _gauge(self, space: NamespaceView, account: Account) -> Gauge:
        limit = account.limit
        holder = "" if "" in limit.accounts else space.name
        track = next((each for each in self.tracks.values() if each.limit is limit), None)
        if track is None:
            self.follow(space)
            return self._gauge(space, account)
        gauge = track.gauges.get(holder) or Gauge(track, account, holder)
        gauge.account, track.gauges[holder] = account, gauge
        return gauge

    def follow(self, space: NamespaceView | None = None) -> None:
        """Makes sure that every tier has its tracks, and every ResourceQuota of this namespace."""
        for quota in self._view.quotas:
            for tier in quota.tiers:
                for limit in tier.limits:
                    capacity = quota.capacity if limit in quota.shares else None
                    self.track(quota.source, tier.name, limit, capacity)
        for scoped in space.scoped if space else ():
            for limit in scoped.limits:
                namespace = scoped.stored.metadata.namespace
                self.track(f"ResourceQuota/{namespace}/{scoped.name}", "hard", limit, None)


def enforced(findings: list[Finding]) -> bool:
    return any(each.mode == ENFORCE for each in findings)


def _stand_in(shape: Shape, partly_set: tuple[str, ...]) -> PodSpec:
    """The log names no containers. This one sets just what all of the pod's containers do."""
    resources = Resources({}, {})
    for key in COMPUTE_KEYS:
        if key in shape.usage and key not in partly_set:
            getattr(resources, key.partition(".")[0])[node_resource(key)] = "0"
    return PodSpec((Container("<a container>", resources),))
