"""Runs a loop for each cohort, wakes it for what concerns it, and writes the queues' status."""

import asyncio
from typing import Any, Final

from webhook.cluster.replica import Replica
from webhook.cluster.waking import Alarm
from webhook.controllers.queues.cohort import Cohort
from webhook.controllers.queues.strays import Strays, stray
from webhook.controllers.queues.writes import Writer
from webhook.controllers.status import StatusWriter
from webhook.decisions.namespaces import NamespaceView
from webhook.decisions.queueing import snapshot
from webhook.decisions.queueing.usage import QueueUsage
from webhook.model.names import QUEUE_GATE
from webhook.model.quantities import format_amounts
from webhook.model.queues import QUOTA_RESERVED
from webhook.model.shapes import KnownPod

WRITES_AT_ONCE: Final = 16
STATUS_EVERY: Final = 1.0


async def run_queues(replica: Replica) -> None:
    await _Leader(replica).run()


class _Leader:
    def __init__(self, replica: Replica) -> None:
        self._replica, self._view = replica, replica.view
        self._slots = asyncio.Semaphore(WRITES_AT_ONCE)
        self._strays = Strays(replica, Writer(replica, self._slots))
        self._cohorts: dict[str, Cohort] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._arrivals: dict[str, int] = {}
        # By namespace: the cohort that counts its pods.
        self._homes: dict[str, str] = {}
        self._rules_changed, self._status_due = asyncio.Event(), Alarm()

    async def run(self) -> None:
        view, membership = self._view, self._replica.membership
        view.pod_listeners.append(self._on_pod)
        view.rule_listeners.append(self._on_rules)
        membership.on_agreement.append(self._status_due.set)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._strays.run())
                tasks.create_task(self._keep_statuses())
                self._on_rules(list(view.namespaces.values()))
                while await self._rules_changed.wait():
                    self._rules_changed.clear()
                    self._follow_rules(tasks)
        finally:
            view.pod_listeners.remove(self._on_pod)
            view.rule_listeners.remove(self._on_rules)
            membership.on_agreement.remove(self._status_due.set)

    def _on_rules(self, spaces: list[NamespaceView]) -> None:
        self._rules_changed.set()
        self._strays.look_in(spaces)
        for space in spaces:
            left = self._homes.pop(space.name, "")
            if space.queue:
                self._homes[space.name] = space.queue.cohort
            for name in (left, self._homes.get(space.name, "")):
                if cohort := self._cohorts.get(name):
                    cohort.wake(True)

    def _follow_rules(self, tasks: asyncio.TaskGroup) -> None:
        wanted = snapshot.cohorts(self._view)
        for name in self._cohorts.keys() - wanted.keys():
            del self._cohorts[name]
            self._tasks.pop(name).cancel()
        for name, queues in wanted.items():
            cohort = self._cohorts.get(name)
            if cohort is None:
                cohort = Cohort(self._replica, name, queues, self._slots, self._arrivals)
                self._cohorts[name], self._tasks[name] = cohort, tasks.create_task(cohort.run())
                cohort.on_new_rules = self._status_due.set
            elif cohort.queues != queues:
                cohort.queues = queues
                cohort.wake(True)

    def _on_pod(self, old: KnownPod | None, new: KnownPod | None) -> None:
        pod = new or old
        assert pod is not None
        gated = new is not None and QUEUE_GATE in new.standing.gates
        if old and QUEUE_GATE in old.standing.gates and not (gated and old.uid == pod.uid):
            self._arrivals.pop(old.uid, None)
        if gated:
            self._arrivals.setdefault(pod.uid, (old if old and old.uid == pod.uid else pod).version)
            if stray(space := self._view.namespaces[pod.namespace], pod):
                self._strays.look_in([space])
        cohort = self._cohorts.get(self._homes.get(pod.namespace, ""))
        if cohort and not (old and new and _essence(old) == _essence(new)):
            cohort.wake(gated)

    async def _keep_statuses(self) -> None:
        writer = StatusWriter(self._replica)
        while True:
            for cohort in list(self._cohorts.values()):
                for queue, usage in cohort.usage.items():
                    if self._view.rules.get(queue.source) is queue:
                        await writer.write(queue, _status(usage))
            writer.forget_deleted()
            if not self._cohorts:
                await self._status_due.wait()
            await self._status_due.sleep(STATUS_EVERY)


def _essence(pod: KnownPod) -> tuple[object, ...]:
    """What a plan depends on, other than what the plans themselves write."""
    conditions = [each for each in pod.standing.conditions if each.type != QUOTA_RESERVED]
    return (
        pod.uid,
        pod.shape,
        pod.standing.gates,
        pod.standing.labels,
        pod.node,
        pod.charge_ends,
        conditions,
    )


def _status(usage: QueueUsage) -> dict[str, Any]:
    lines = [
        f"{flavor.name}: "
        + ", ".join(f"{flavor.text(k, '/')} {k.removeprefix('requests.')}" for k in flavor.used)
        for flavor in usage.flavors
    ]
    return {
        "pending": usage.pending,
        "reserved": usage.reserved,
        "admitted": usage.admitted,
        "usage": "; ".join(lines),
        "flavors": [
            {
                "name": each.name,
                "used": format_amounts(each.used),
                "borrowed": format_amounts(each.borrowed),
            }
            for each in usage.flavors
        ],
    }
