"""Writes an audit log as a replica does, with the real decisions and a hand-set clock."""

import asyncio
import itertools
from datetime import UTC, datetime
from types import SimpleNamespace

import msgspec

from webhook.commands.files.kinds import KINDS
from webhook.decisions import admission, workloads
from webhook.decisions.view import View
from webhook.edge.recording import record
from webhook.model.pods import Pod
from webhook.model.requests import Caller, Request, ResourceName
from webhook.telemetry.history import History

START = datetime(2027, 1, 4, 10, tzinfo=UTC).timestamp()


class Recorder:
    """It is its own audit log: `lines` holds what was written."""

    buffered = dropped = written = 0

    def __init__(self, *objects):
        self.time, self.lines, self.view = START, [], View()
        self.pods = {}
        self._serial = itertools.count(1)
        self._replica = SimpleNamespace(
            audit=self, metrics=SimpleNamespace(decided=lambda *_: None)
        )
        self.history = History(self.view, self)
        self.put(*objects)
        self.snapshot()

    def now(self):
        return datetime.fromtimestamp(self.time, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"

    def write(self, line):
        self.lines.append(msgspec.json.encode(line).decode() + "\n")

    def snapshot(self):
        asyncio.run(self.history.snapshot())

    def put(self, *objects):
        for each in objects:
            self.view.put(self._typed(each))

    def create(self, obj, *, user="alice", stored=True, dry_run=False):
        """Whether it is admitted. Unless it is `stored`, something else then refuses it."""
        pod = workloads.as_submitted(self._typed(obj))
        space = self.view.namespace(pod.metadata.namespace)
        pod, _ = admission.mutate(self.view, space, Caller(user), pod)
        return self._review(pod, None, user, stored and not dry_run, dry_run)

    def update(self, obj):
        new = self._typed(obj)
        old = self.pods[new.metadata.name]
        metadata = msgspec.structs.replace(
            old.metadata, resource_version=new.metadata.resource_version
        )
        changed = {key: getattr(new.spec, key) for key in ("containers", "scheduling_gates")}
        return self._review(
            Pod(metadata, msgspec.structs.replace(old.spec, **changed)), old, "alice"
        )

    def delete(self, name):
        self.time += 1
        self.view.remove(Pod, self.pods.pop(name).metadata.namespace, name)

    def _review(self, pod, old, user, stored=True, dry_run=False):
        self.time += 1
        metadata, caller = pod.metadata, Caller(user)
        found = admission.assess(
            self.view, self.view.namespace(metadata.namespace), caller, pod, old
        )
        operation, pods = "UPDATE" if old else "CREATE", ResourceName("pods")
        request = Request(metadata.resource_version, operation, pods, "", metadata.namespace)
        request = msgspec.structs.replace(request, caller=caller, dry_run=dry_run)
        record(self._replica, request, found.verdict, pod, assessment=found)
        if found.verdict.allowed and stored:
            self.pods[metadata.name] = pod
            self.view.put(pod)
        return found.verdict.allowed

    def _typed(self, obj):
        serial = str(next(self._serial))
        metadata = {"resourceVersion": serial} | obj["metadata"]
        if obj["kind"] in ("Pod", "ResourceQuota"):
            metadata = {"namespace": "default", "uid": f"{serial:0>36}"} | metadata
        text = msgspec.json.encode(obj | {"metadata": metadata})
        return msgspec.json.decode(text, type=KINDS[obj["kind"]][1])
