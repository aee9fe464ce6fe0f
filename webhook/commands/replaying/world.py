"""Applies records in order of time, and judges each recorded pod by the proposed objects.

A pod is in two books. It *holds* room if the proposal admits it, and it *wants* room unless it is
refused for something other than room. The first gives the verdicts, the second the limits needed.
"""

from collections import Counter, OrderedDict, deque
from typing import Final

import msgspec
from msgspec import Struct

from webhook.commands.logs.records import Record, RecordedPod
from webhook.commands.replaying.gauges import note_demand
from webhook.commands.replaying.groups import Given, Group, Groups, enforced
from webhook.commands.replaying.verdicts import Verdicts
from webhook.decisions.namespaces import EXEMPT
from webhook.decisions.view import View
from webhook.model.objects import ENFORCE, Namespace, Node, PriorityClass, Resource

# A request lives 34 s at most. A pod that has not been seen by then was never stored.
STORED_WITHIN: Final = 40.0
# A replica whose watch lags may tell of a pod that another has already seen go.
GONE_REMEMBERED: Final = 50_000
_KINDS: Final = {kind.__name__: kind for kind in (Namespace, Node, PriorityClass)}


class Life(Struct, gc=False):
    """One pod. It is charged as `held` with the limits applied, and as `wanted` without."""

    held: Group | None = None
    wanted: Group | None = None
    version: int = 0
    # When the log last showed that it exists, and 0 if it never has.
    seen: float = 0
    # For a pod that never ran: when it stops being charged.
    expires: float = 0


class World:
    """`replaced` names the recorded rules whose refusals no longer stand."""

    def __init__(
        self, view: View, proposed: list[Resource], replaced: set[str], runtime: float
    ) -> None:
        self.view, self.groups = view, Groups(view)
        self.verdicts = Verdicts(view)
        # What makes the result an estimate, counted.
        self.doubts: Counter[str] = Counter()
        self.snapshots = 0
        self._replaced, self._runtime = replaced, runtime
        self._fixed = {(type(each).__name__, each.metadata.name) for each in proposed}
        self._objects: dict[tuple[str, str], float] = {}
        self._lives: dict[str, Life] = {}
        self._gone: OrderedDict[str, None] = OrderedDict()
        # In order of time: pods that were admitted, and those that were refused and never ran.
        self._unseen: deque[tuple[float, str]] = deque()
        self._imagined: OrderedDict[str, None] = OrderedDict()
        view.load(proposed)

    def apply(self, now: float, record: Record, judging: bool) -> None:
        """Raises ValueError for a record whose shape or object cannot be read."""
        self.groups.now = now
        self.groups.tidy()
        self._expire(now)
        if record.pod is not None:
            self._pod_changed(now, record.pod)
        elif record.shape:
            if not judging or record.dry_run:
                return
            if record.decision != "allow" and self._refusal_stands(record):
                self.verdicts.standing += 1
            elif record.operation == "CREATE":
                self._create(now, record)
            else:
                self._update(now, record)
        elif record.event == "pods":
            for like in record.pods:
                shape = bytes(like.shape)
                for uid in like.uids:
                    self._observe(now, like.namespace, uid, shape, None)
        elif record.event == "object" and record.kind in _KINDS:
            stored = msgspec.json.decode(record.object, type=_KINDS[record.kind])
            self._object_changed(
                now, (record.kind, stored.metadata.name), None if record.gone else stored
            )
        elif record.event == "snapshotEnd" and record.started:
            self._sweep(now, record.started.timestamp())
        elif (
            record.operation == "CREATE"
            and record.resource == "pods"
            and record.decision == "allow"
        ):
            self.doubts["shapeless"] += 1

    def _create(self, now: float, record: Record) -> None:
        uid, groups = record.pod_uid, self.groups
        # A new attempt takes the place of the last one. Only one of them would have run.
        attempt = f"{record.namespace}/{record.owner_uid or record.name}"
        if attempt in self._imagined:
            self._end(attempt)
        # Where clocks differ, another replica may already have told of the pod.
        if (life := self._lives.get(uid)) and life.wanted:
            life.wanted.add(-(life.held is life.wanted), -1, now, undo=True)
            life.held = life.wanted = None
        shape, given = bytes(record.shape), self._class_for(record, trial=False)
        group = groups.get(record.namespace, (shape, record.creator, given, record.partly_set))
        breaches, charges = groups.breaches(group)[0], group.charges
        if not record.class_named and (tried := self._class_for(record, trial=True)) != given:
            # Rules on trial judge the pod as it would be if a default on trial had applied.
            other = groups.get(record.namespace, (shape, record.creator, tried, record.partly_set))
            breaches = [each for each in breaches if each.mode == ENFORCE]
            breaches += [each for each in groups.breaches(other)[0] if each.mode != ENFORCE]
            charges = [each for each in charges if each[0].account.limit.enforced]
            charges += [each for each in other.charges if not each[0].account.limit.enforced]
        if group.shape.class_name != record.priority_class_name:
            self.doubts["defaulted"] += 1
        admitted = self.verdicts.judge(now, record, group.shape, charges, breaches)
        barred = bool(breaches) and enforced(breaches)
        if record.decision != "allow":
            if barred:
                return
            self.doubts["imagined"] += 1
            life = self._lives[attempt] = Life(expires=now + self._runtime)
            self._imagined[attempt] = None
        elif life is None:
            life = self._lives[uid] = Life()
            self._unseen.append((now + STORED_WITHIN, uid))
        if not barred:
            note_demand(group.charges)
            self._move(life, group if admitted else None, group)
        if uid in self._gone:
            self._end(uid)

    def _update(self, now: float, record: Record) -> None:
        life = self._lives.get(record.pod_uid)
        if life is None or life.wanted is None:
            # The proposal would not have let this pod exist.
            return
        traits = bytes(record.shape), record.creator, life.wanted.traits[2], record.partly_set
        group, held, wanted = self.groups.get(record.namespace, traits), life.held, life.wanted
        more = group.over(wanted)
        breaches = self.groups.breaches(group)[1] if more or wanted.shape.gated else []
        if held and self.verdicts.judge(now, record, group.shape, group.over(held), breaches):
            held = group
        if not enforced(breaches):
            note_demand(more)
            wanted = group
        if record.decision == "allow":
            self._move(life, held, wanted)

    def _refusal_stands(self, record: Record) -> bool:
        return any(
            each.mode == ENFORCE
            and each.source not in self._replaced
            and f"{record.namespace}/{each.source}" not in self._replaced
            for each in record.findings
        )

    def _class_for(self, record: Record, *, trial: bool) -> Given | None:
        """The class by which the proposal sets a new pod's priority, or None if it does not."""
        name, view = record.priority_class_name, self.view
        if not record.class_named and record.creator != EXEMPT:
            name = view.namespace(record.namespace).default_class(trial=trial) or name
            if not name and view.global_default:
                name = view.global_default.metadata.name
        changed = name != record.priority_class_name or ("PriorityClass", name) in self._fixed
        found = view.classes.get(name) if changed else None
        return None if found is None else (name, found.value, found.preemption_policy)

    def _pod_changed(self, now: float, pod: RecordedPod) -> None:
        if pod.shape:
            self._observe(now, pod.namespace, pod.uid, bytes(pod.shape), pod.version)
            return
        self._end(pod.uid)
        self._gone[pod.uid] = None
        if len(self._gone) > GONE_REMEMBERED:
            self._gone.popitem(last=False)

    def _observe(
        self, now: float, namespace: str, uid: str, shape: bytes, version: int | None
    ) -> None:
        """A snapshot gives no version, so it yields to any recent word of the pod."""
        life = self._lives.get(uid)
        if life is None:
            if uid not in self._gone:
                group = self.groups.get(namespace, (shape, "", None, ()))
                life = self._lives[uid] = Life(version=version or 0, seen=now)
                self._move(life, group, group)
            return
        stale = now - life.seen < STORED_WITHIN if version is None else version <= life.version
        life.seen = now
        if stale:
            return
        life.version = version or life.version
        old = life.wanted
        if old is not None and old.traits[0] != shape:
            group = self.groups.get(namespace, (shape, *old.traits[1:]))
            # One whose growth the proposal refused stays as it was, until it finishes.
            follows = life.held is old or (life.held is not None and group.shape.finished)
            self._move(life, group if follows else life.held, group)

    def _move(self, life: Life, held: Group | None, wanted: Group | None) -> None:
        now = self.groups.now
        for sign, holding, wanting in ((-1, life.held, life.wanted), (1, held, wanted)):
            if holding is wanting:
                if holding is not None:
                    holding.add(sign, sign, now)
                continue
            if holding is not None:
                holding.add(sign, 0, now)
            if wanting is not None:
                wanting.add(0, sign, now)
        life.held, life.wanted = held, wanted

    def _end(self, uid: str) -> None:
        self._imagined.pop(uid, None)
        if life := self._lives.pop(uid, None):
            self._move(life, None, None)

    def _expire(self, now: float) -> None:
        while self._unseen and self._unseen[0][0] < now:
            uid = self._unseen.popleft()[1]
            if (life := self._lives.get(uid)) and not life.seen:
                self.doubts["unseen"] += 1
                self._end(uid)
        while self._imagined and self._lives[first := next(iter(self._imagined))].expires < now:
            self._end(first)

    def _object_changed(self, now: float, key: tuple[str, str], stored: Resource | None) -> None:
        kind, name = key
        if key in self._fixed:
            return
        if stored is not None:
            self._objects[key] = now
            self.view.put(stored)
        elif kind != "Namespace" or self.groups.forget(name):
            self._objects.pop(key, None)
            self.view.remove(_KINDS[kind], "", name)

    def _sweep(self, now: float, started: float) -> None:
        """What a whole snapshot has not shown went while no replica was writing."""
        self.snapshots += 1
        for uid in [uid for uid, life in self._lives.items() if 0 < life.seen < started]:
            self.doubts["vanished"] += 1
            self._end(uid)
        for key in [key for key, seen in self._objects.items() if seen < started]:
            self._object_changed(now, key, None)
