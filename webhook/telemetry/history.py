"""What the audit log holds besides decisions, so that it can be replayed with no cluster.

A snapshot is not of one instant. Each of its lines is true when it is written, and changes are
written between them, so a reader that applies all lines in order ends up with the truth.
"""

import asyncio
import time
from collections.abc import Iterator
from typing import Final

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from webhook.decisions.admission import Assessment
from webhook.decisions.namespaces import TENANT
from webhook.decisions.view import View
from webhook.model.names import POLICY_ANNOTATION
from webhook.model.objects import (
    Metadata,
    Namespace,
    Node,
    NodeCondition,
    NodeSpec,
    NodeStatus,
    PriorityClass,
    Resource,
)
from webhook.model.pods import Container, Pod
from webhook.model.shapes import KnownPod, Shape
from webhook.model.usage import COMPUTE_KEYS, node_resource
from webhook.telemetry.audit import FORMAT, AuditLog, Decision

# A log that was rotated, or has a gap, can be replayed from its next snapshot on.
SNAPSHOT_EVERY: Final = 3600.0
# About 4 MiB, so that each of the kubelet's log files of 10 MiB holds a snapshot.
SNAPSHOT_EVERY_LINES: Final = 10_000
# Also the time that a destination which is too slow gets to recover.
LOOK_EVERY: Final = 20.0
# About 8 kB, and a tenth of a millisecond.
PODS_IN_A_LINE: Final = 200
# A snapshot leaves the rest of the log's buffer to decisions.
MAX_BACKLOG: Final = 1024 * 1024
_COMPUTE: Final = [(key, key.startswith("limits."), node_resource(key)) for key in COMPUTE_KEYS]


class Event(Struct, gc=False, omit_defaults=True, tag_field="event"):
    v: int
    time: str


class PodState(Struct, gc=False, omit_defaults=True):
    namespace: str
    uid: str
    version: int
    # None once it is gone.
    shape: Shape | None = None


class PodChanged(Event, tag="pod"):
    pod: PodState


class LikePods(Struct, gc=False):
    namespace: str
    shape: Shape
    uids: list[str]


class PodsListed(Event, tag="pods"):
    pods: list[LikePods]


class ObjectChanged(Event, tag="object"):
    kind: str
    object: Raw
    gone: bool = False


class SnapshotStarted(Event, tag="snapshotStart"):
    pass


class SnapshotEnded(Event, tag="snapshotEnd"):
    started: str


def add_pod_facts(line: Decision, pod: Pod, of: Assessment) -> None:
    """This is on the path of every pod's review, and has about a microsecond."""
    if of.old_shape is not None and of.old_shape == of.shape:
        return
    metadata, spec = pod.metadata, pod.spec
    line.pod_uid, line.shape = metadata.uid, of.shape
    if of.creator != TENANT:
        line.creator = of.creator
    # A search, since decoding these fields would take more than that.
    line.class_named = bytes(metadata.managed_fields).rfind(b'"f:priorityClassName"') >= 0
    containers = (spec.containers or ()) + spec.init_containers
    if len(containers) > 1 and spec.resources is None:
        line.partly_set = _partly_set(containers, of.shape)
    if line.decision == "deny" and (owner := metadata.controller):
        line.owner_uid = owner.uid


def _partly_set(containers: tuple[Container, ...], shape: Shape) -> tuple[str, ...]:
    found: tuple[str, ...] = ()
    for key, is_limit, resource in _COMPUTE:
        if key in shape.usage:
            for each in containers:
                if resource not in (each.resources.limits if is_limit else each.resources.requests):
                    found += (key,)
                    break
    return found


class History:
    """Make it before the view is filled, and run it once the view is complete."""

    def __init__(self, view: View, audit: AuditLog) -> None:
        self._view, self._audit = view, audit
        self._objects: dict[tuple[str, str], Raw] = {}
        self._running = False
        view.object_listeners.append(self._object_changed)
        view.pod_listeners.append(self._pod_changed)

    async def run(self) -> None:
        audit = self._audit
        while True:
            dropped = audit.dropped
            await self.snapshot()
            # In a large cluster, snapshots must stay a small part of the log.
            size = len(self._objects) + sum(len(x.pods) for x in self._view.namespaces.values())
            due = time.monotonic() + SNAPSHOT_EVERY
            full = audit.written + max(SNAPSHOT_EVERY_LINES, 3 * size)
            await asyncio.sleep(LOOK_EVERY)
            while audit.dropped == dropped and audit.written < full and time.monotonic() < due:
                await asyncio.sleep(LOOK_EVERY)

    async def snapshot(self) -> None:
        """From the first one on, changes are written too."""
        audit, self._running = self._audit, True
        started = audit.now()
        audit.write(SnapshotStarted(FORMAT, started))
        for line in self._snapshot_lines():
            audit.write(line)
            await asyncio.sleep(0)
            while audit.buffered > MAX_BACKLOG:
                await asyncio.sleep(0.02)
        audit.write(SnapshotEnded(FORMAT, audit.now(), started))

    def _snapshot_lines(self) -> Iterator[Event]:
        now = self._audit.now
        for key in list(self._objects):
            if key in self._objects:
                yield ObjectChanged(FORMAT, now(), key[0], self._objects[key])
        for space in list(self._view.namespaces.values()):
            names = list(space.pods)
            for start in range(0, len(names), PODS_IN_A_LINE):
                uids: dict[Shape, list[str]] = {}
                for name in names[start : start + PODS_IN_A_LINE]:
                    if pod := space.pods.get(name):
                        uids.setdefault(pod.shape, []).append(pod.uid)
                yield PodsListed(
                    FORMAT, now(), [LikePods(space.name, *each) for each in uids.items()]
                )

    def _pod_changed(self, old: KnownPod | None, new: KnownPod | None) -> None:
        if not self._running:
            return
        if old is not None and (new is None or new.uid != old.uid):
            self._write_pod(old, None)
            old = None
        if new is not None and (old is None or old.shape != new.shape):
            self._write_pod(new, new.shape)

    def _write_pod(self, pod: KnownPod, shape: Shape | None) -> None:
        state = PodState(pod.namespace, pod.uid, pod.version, shape)
        self._audit.write(PodChanged(FORMAT, self._audit.now(), state))

    def _object_changed(self, kind: type[Resource], name: str, stored: Resource | None) -> None:
        if kind not in (Namespace, Node, PriorityClass):
            return
        key = kind.__name__, name
        text = Raw(msgspec.json.encode(_essence(stored) if stored else Resource(Metadata(name))))
        if stored is None:
            self._objects.pop(key, None)
        elif self._objects.get(key) == text:
            return
        else:
            self._objects[key] = text
        if self._running:
            self._audit.write(ObjectChanged(FORMAT, self._audit.now(), key[0], text, not stored))


def _essence(stored: Resource) -> Resource:
    """Only what decides a verdict. Annotations can hold anything, and heartbeats change nothing."""
    metadata = Metadata(stored.metadata.name, labels=stored.metadata.labels)
    if isinstance(stored, Node):
        ready = (NodeCondition("Ready", str(stored.ready)),)
        status = NodeStatus(stored.status.allocatable, ready)
        return Node(metadata, NodeSpec(stored.spec.unschedulable), status)
    if isinstance(stored, PriorityClass) and stored.non_preemptible:
        metadata = replace(metadata, annotations={POLICY_ANNOTATION: stored.policy})
    return replace(stored, metadata=metadata)
