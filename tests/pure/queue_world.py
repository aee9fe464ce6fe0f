"""Pods as JSON, a view of them, and a leader that applies its plans with the real patches."""

import itertools
from datetime import UTC, datetime

import msgspec

from tests import builders
from webhook.decisions.queueing import patches, snapshot
from webhook.decisions.queueing.planner import plan
from webhook.decisions.queueing.plans import Release
from webhook.decisions.queueing.removal import LAST_GRACE, Step, next_step
from webhook.decisions.view import KINDS, View
from webhook.model.names import FLAVOR_LABEL, QUEUE_GATE, QUEUE_LABEL
from webhook.model.pods import Pod
from webhook.model.queues import CHECK_PREFIX, CHOSEN, EVICTION_REFUSED, PREEMPTED, QUOTA_RESERVED
from webhook.model.steps import finish

START = 1_800_000_000


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def decoded(obj):
    kind = next(each for each in KINDS if each.__name__ == obj["kind"])
    return msgspec.json.decode(msgspec.json.encode(obj), type=kind)


def team(name, *flavors, within="Never", reclaim="Never", borrow=None, preempt=None, **spec):
    """A queue for the namespace of the same name. `checks` maps names to delaysPreemption."""
    checks = spec.pop("checks", {})
    return builders.queue(
        name,
        *flavors,
        **{"select": {"kubernetes.io/metadata.name": name}} | spec,
        preemption={"withinQueue": within, "reclaimWithinCohort": reclaim},
        flavorFungibility=builders.present(whenCanBorrow=borrow, whenCanPreempt=preempt),
        admissionChecks=[{"name": key, "delaysPreemption": each} for key, each in checks.items()],
    )


def merged(into, patch):
    if not isinstance(patch, dict):
        return patch
    both = dict(into or {})
    for key, value in patch.items():
        if key == "conditions":
            by_type = {each["type"]: each for each in both.get(key, ())}
            by_type |= {each["type"]: by_type.get(each["type"], {}) | each for each in value}
            value = [each for each in by_type.values() if "$patch" not in each]
        both[key] = merged(both.get(key), value)
    return {key: value for key, value in both.items() if value is not None}


class World:
    """A pod's name starts with the one letter of its namespace: `a1`, `b-urgent`."""

    def __init__(self, *objects):
        self.view, self.pods, self.now = View(), {}, START
        # The pods that a budget keeps from being evicted, and those that were made to go.
        self.budgeted, self.evicted = set(), []
        self._versions = itertools.count(1)
        self.given(builders.priority_class("safe", 0, policy="NonPreemptible"), *objects)

    def given(self, *objects):
        for each in objects:
            self.view.put(decoded(each))

    def add(self, name, cpu=1, priority=0, *, flavor=None, queued=True, metadata=None, **spec):
        """A waiting pod, or with `flavor` a running one."""
        self.now += 1
        labels = {QUEUE_LABEL: name[0]} | builders.present(**{FLAVOR_LABEL: flavor})
        labels = (labels if queued else {}) | spec.pop("labels", {})
        gates = [*spec.pop("gates", ()), *([QUEUE_GATE] if queued and not flavor else ())]
        spec = ({} if gates else {"nodeName": "n"}) | spec
        made = builders.pod(name, cpu=cpu, priority=priority, gates=gates, labels=labels, **spec)
        made["metadata"] |= {"namespace": name[0], "uid": name, **(metadata or {})}
        self.pods[name] = made
        self.patch(name, {"metadata": {"creationTimestamp": stamp(self.now)}})

    def fill(self, prefix, count, *arguments, **fields):
        for index in range(1, count + 1):
            self.add(f"{prefix}{index}", *arguments, **fields)

    def patch(self, name, patch):
        version = {"metadata": {"resourceVersion": str(next(self._versions))}}
        self.pods[name] = merged(merged(self.pods[name], patch), version)
        self.view.put(decoded(self.pods[name]))

    def answer(self, name, check, status, reason=""):
        condition = {"type": CHECK_PREFIX + check, "status": status, "reason": reason}
        self.patch(name, {"status": {"conditions": [condition]}})

    def terminate(self, name, grace=None):
        grace = grace or self.pods[name]["spec"].get("terminationGracePeriodSeconds", 30)
        deletion = {
            "deletionTimestamp": stamp(self.now + grace),
            "deletionGracePeriodSeconds": grace,
        }
        self.patch(name, {"metadata": deletion})

    def remove(self, name):
        del self.pods[name]
        self.view.remove(Pod, name[0], name)

    def wait(self, seconds):
        self.now += seconds
        self.view.advance(self.now)

    def pod(self, name):
        return self.view.pod(name[0], name)

    def told(self, name):
        return self.pod(name).condition(QUOTA_RESERVED)

    def where(self, name):
        """The flavor that the pod was admitted to, or else why it waits."""
        return self.pod(name).label(FLAVOR_LABEL) or self.told(name).reason

    def snapshots(self):
        cohorts = snapshot.cohorts(self.view).values()
        return [finish(snapshot.take(self.view, queues, self.now)) for queues in cohorts]

    def cycle(self):
        """True if it wrote anything."""
        before = dict(self.pods)
        for each in self.snapshots():
            self.apply(finish(plan(each)))
        return self.pods != before

    def apply(self, planned):
        for move in planned.moves + planned.reports:
            if isinstance(move, Release):
                self.patch(move.pod.name, patches.releasing(move))
            else:
                self.patch(move.pod.name, patches.telling(move, self.now))
        for each in planned.reprieves:
            self.patch(each.pod.name, patches.clearing(each.pod, PREEMPTED))
        for preemption in planned.preemptions:
            for victim in preemption.victims:
                self._take(victim.pod, preemption.reclaims(victim))

    def _take(self, pod, reclaimed):
        step = next_step(pod, reclaimed, self.now, self.view.settings.reclaim_deadline)
        if step is Step.MARK:
            self.patch(pod.name, patches.marking(pod, CHOSEN, "", self.now))
        elif step is Step.SHORTEN_GRACE:
            self.terminate(pod.name, LAST_GRACE)
        elif step is Step.EVICT and pod.name in self.budgeted:
            if pod.condition(PREEMPTED).reason != EVICTION_REFUSED:
                self.patch(pod.name, patches.marking(pod, EVICTION_REFUSED, "", self.now))
        elif step:
            self.evicted.append(pod.name)
            self.terminate(pod.name)

    def reap(self):
        going = [name for name in self.pods if self.pod(name).charge_ends]
        for name in going:
            self.remove(name)
        return going

    def settle(self, *, reaping=True):
        """Runs until nothing changes. Without `reaping`, victims stay Terminating."""
        for _ in range(100):
            if not (self.cycle() or (reaping and self.reap())):
                return self
        raise AssertionError("the plans never come to rest")
