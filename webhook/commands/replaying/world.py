"""Applies records in order of time, and judges each recorded pod by the proposed objects.

A pod is in two books. It *holds* room if the proposal admits it, and it *wants* room unless it is
refused for something other than room. The first gives the verdicts, the second the limits needed.
"""

from collections import Counter, OrderedDict, deque
from typing import Final

import msgspec
from msgspec import Struct

from webhook.commands.logs.records import Record, RecordedPod
from webhook.commands.replaying.groups import Group, Groups, enforced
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
    # For a pod that has not been seen: when it stops being charged.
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
            if judging and not record.dry_run:
                self._decide(now, record)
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

    def _decide(self, now: float, record: Record) -> None:
        creating, ran = record.operation == "CREATE", record.decision == "allow"
        if not ran and self._refusal_stands(record):
            self.verdicts.standing += 1
            return
        uid, shape = record.pod_uid, bytes(record.shape)
        life = self._lives.get(uid)
        if creating:
            # A new attempt takes the place of the last one. Only one of them would have run.
            attempt = f"{record.namespace}/{record.owner_uid or record.name}"
            if attempt in self._imagined:
                self._end(attempt)
            class_name = self._class_for(record)
            if life is not None:
                self._move(life, None, None)
        elif life is None or life.wanted is None:
            # The proposal would not have let this pod exist.
            return
        else:
            class_name = life.wanted.traits[2]
        traits = shape, record.creator, class_name, record.partly_set
        group = self.groups.get(record.namespace, traits)
        by_policies, by_quotas = self.groups.breaches(group)
        breaches = by_policies + by_quotas if creating else by_quotas
        life = life or Life()
        barred = bool(breaches) and enforced(breaches)
        if not barred:
            self.verdicts.note_demand(group, life.wanted)
        admitted = (creating or life.held is not None) and self.verdicts.judge(
            now, record, group, life.held, breaches
        )
        if creating and not ran:
            if not barred:
                self.doubts["imagined"] += 1
                life.expires = now + self._runtime
                self._lives[attempt], self._imagined[attempt] = life, None
        elif not ran:
            return
        elif uid not in self._lives:
            life.expires = now + STORED_WITHIN
            self._lives[uid] = life
            self._unseen.append((life.expires, uid))
        self._move(life, group if admitted else life.held, life.wanted if barred else group)
        if creating and uid in self._gone:
            # Its replica's clock is ahead of that of the one which saw it go.
            self._end(uid)

    def _refusal_stands(self, record: Record) -> bool:
        return any(
            each.mode == ENFORCE
            and each.source not in self._replaced
            and f"{record.namespace}/{each.source}" not in self._replaced
            for each in record.findings
        )

    def _class_for(self, record: Record) -> str | None:
        """The class by which the proposal sets a new pod's priority, or None if it does not."""
        name, view = record.priority_class_name, self.view
        if not record.class_named and record.creator != EXEMPT:
            default = view.namespace(record.namespace).default_class(trial=True)
            if not name and not default and view.global_default:
                default = view.global_default.metadata.name
            if default and default != name:
                self.doubts["defaulted"] += 1
                return default
        return name if ("PriorityClass", name) in self._fixed else None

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
        life.seen, life.expires = now, 0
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
