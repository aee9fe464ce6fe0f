"""A trial: the objects that set the rules first, then pods and workloads in the files' order."""

import re
from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction
from math import ceil, floor

from msgspec.structs import replace

from webhook.commands.files.documents import Path, Problem
from webhook.commands.files.kinds import NAMESPACED, Deployment
from webhook.commands.files.reader import Entry, refuse
from webhook.commands.terminal.text import counted, progress
from webhook.commands.trial import placing, stock
from webhook.commands.trial.owners import Key, as_created, owners
from webhook.commands.trial.results import Result
from webhook.commands.trial.setting import ORDER, Setting
from webhook.decisions import workloads
from webhook.decisions.namespaces import NAME_LABEL
from webhook.decisions.queueing import planner, snapshot
from webhook.decisions.queueing.gating import GATE
from webhook.decisions.queueing.snapshot import Snapshot
from webhook.decisions.view import View
from webhook.model.names import QUEUE_GATE, QUEUE_LABEL
from webhook.model.objects import ENFORCE, PriorityClass, Resource
from webhook.model.pods import Pod, PodStatus, Workload
from webhook.model.quantities import quote
from webhook.model.queues import INADMISSIBLE
from webhook.model.requests import Caller
from webhook.model.selectors import selects
from webhook.model.shapes import KnownPod, Shape, Standing, placement_of, shape_of
from webhook.model.steps import finish

NAMES_SHOWN = 5


class Trial:
    """Unless it is `offline`, it is told of all that exists in a cluster before it runs."""

    def __init__(self, view: View, namespace: str, *, offline: bool = True) -> None:
        self.setting = Setting(view)
        self.notes: list[str] = []
        self._view, self._namespace, self._offline = view, namespace, offline
        self._running: dict[Key, list[Shape]] = defaultdict(list)
        self._rollouts: list[tuple[Deployment, Pod, Result]] = []
        self._queued: dict[tuple[str, Shape], list[Result]] = defaultdict(list)

    def exists(self, stored: Resource) -> None:
        self.setting.put(stored)
        metadata = stored.metadata
        known = isinstance(stored, Pod) and self._view.pod(metadata.namespace, metadata.name)
        if known and not known.shape.finished:
            for key in owners(stored):
                self._running[key].append(known.shape)

    def run(self, entries: list[Entry]) -> list[Result]:
        """Raises Failure if an object is invalid."""
        cases = self._cases(entries)
        rules = [case for case in cases if not isinstance(case[0].object, Pod | Workload)]
        makers = [case for case in cases if isinstance(case[0].object, Pod | Workload)]
        rules.sort(key=lambda case: ORDER.index(type(case[0].object)))
        inferring = ORDER.index(PriorityClass)
        for entry, result in rules:
            if ORDER.index(type(entry.object)) <= inferring:
                self.setting.apply(entry, result)
        self._infer(entry.object for entry in entries)
        for entry, result in rules:
            if ORDER.index(type(entry.object)) > inferring:
                self.setting.apply(entry, result)
        for entry, _ in makers:
            self.setting.problems += map(entry.describe, _problems(entry))
        refuse(self.setting.problems)
        for index, (entry, result) in enumerate(makers, 1):
            self._create(entry, result)
            if index % 2000 == 0:
                progress(f"checked {index:,} of {len(makers):,}")
        progress()
        for rollout in self._rollouts:
            self._check_surge(*rollout)
        self._check_queues()
        self._check_namespaces([result for _, result in cases])
        return [result for _, result in cases]

    def _cases(self, entries: Iterable[Entry]) -> list[tuple[Entry, Result]]:
        """As with `kubectl apply`, the last object of a name is the one that counts."""
        cases: dict[object, tuple[Entry, Result]] = {}
        for entry in entries:
            new, namespace = entry.object, ""
            if isinstance(new, NAMESPACED):
                namespace = new.metadata.namespace or self._namespace
            if namespace != new.metadata.namespace:
                entry.object = replace(new, metadata=replace(new.metadata, namespace=namespace))
            result = Result(entry.file, entry.line, entry.kind, namespace, entry.name)
            key = (entry.kind, namespace, new.metadata.name or len(cases))
            if key in cases:
                earlier = cases[key][1]
                result.warnings.append(f"it replaces the one at {earlier.file}:{earlier.line}")
            cases[key] = entry, result
        kept = [
            case
            for case in cases.values()
            if not any(key in cases for key in owners(case[0].object))
        ]
        if owned := len(cases) - len(kept):
            self.notes.append(
                f"{counted(owned, 'object')} counted through the workload that owns it"
            )
        return kept

    def _infer(self, objects: Iterable[Resource]) -> None:
        stored = (each for each in objects if isinstance(each, Pod) and each.metadata.uid)
        if self._offline and (
            added := [name for pod in stored for name in self.setting.infer_from(pod)]
        ):
            self.notes.append(f"not in the files, so taken from stored pods: {_some(added)}")

    def _create(self, entry: Entry, result: Result) -> None:
        new, caller = entry.object, Caller()
        if isinstance(new, Workload):
            pod, result.pods, caller = workloads.pods_of(entry.kind, new)
            pod = replace(pod, metadata=replace(pod.metadata, namespace=result.namespace))
        elif isinstance(new, Pod):
            result.pods = 1
            if new.metadata.uid:
                pod, caller = as_created(new)
                # Without the record of who set which field, the class is taken as named.
                pod = pod if pod.metadata.managed_fields else workloads.as_submitted(pod)
            else:
                pod = workloads.as_submitted(replace(new, status=PodStatus()))
            if known := self._view.pod(result.namespace, new.metadata.name):
                shape, result.admitted = known.shape, 1
                result.priority_class_name, result.priority = shape.class_name, shape.priority
                result.warnings.append("it exists already, and is charged as it is stored")
                return
        if entry.kind == "DaemonSet":
            result.pods = self._nodes_for(pod)
        result.admitted = 0
        if resolved := placing.resolve(self.setting, pod, caller, result):
            running = self._running.get((entry.kind, result.namespace, result.name), [])
            placing.place(self.setting, resolved, caller, running, result)
            if GATE in resolved.spec.scheduling_gates and result.decision == "allow":
                result.queue = resolved.metadata.labels.get(QUEUE_LABEL)
                self._queued[result.namespace, shape_of(resolved)].append(result)
            elif resolved.spec.scheduling_gates and self._view.namespace(result.namespace).quotas:
                result.warnings.append("a PriorityQuota will judge it only when its last gate goes")
            if isinstance(new, Deployment) and result.pods and result.decision == "allow":
                self._rollouts.append((new, resolved, result))

    def _nodes_for(self, pod: Pod) -> int:
        """With no nodes to go by, one pod shows what would become of the others."""
        terms = placement_of(pod.spec) or ((),)
        nodes = self._view.nodes.values()
        return (
            sum(any(selects(term, node.labels) for term in terms) for node in nodes) if nodes else 1
        )

    def _check_surge(self, deployment: Deployment, pod: Pod, result: Result) -> None:
        strategy, replicas = deployment.spec.strategy, result.pods or 0
        surge = ceil(_scaled(strategy.rolling_update.max_surge, replicas))
        if strategy.type != "RollingUpdate" or not surge:
            return
        judgement = placing.judge(self.setting, pod, Caller())
        if (fitting := judgement.fitting(surge)) == surge:
            return
        self.setting.count(result.namespace, judgement.shape, fitting)
        findings = placing.judge(self.setting, pod, Caller()).findings
        self.setting.count(result.namespace, judgement.shape, -fitting)
        stalls = not fitting and not floor(
            _scaled(strategy.rolling_update.max_unavailable, replicas)
        )
        effect = "stall; set maxUnavailable to 1, or make room" if stalls else "be slower"
        cause = next(each.message for each in findings if each.mode == ENFORCE)
        result.warnings.append(
            f"a rollout's surge of {counted(surge, 'pod')} would not fit (room for {fitting}), "
            f"so it would {effect}: {cause}"
        )

    def _check_queues(self) -> None:
        """Whether a pod will wait depends on the moment. That it can never fit does not."""
        view, results = self._view, {}
        for index, ((namespace, shape), alike) in enumerate(self._queued.items()):
            # No stored pod can have this name.
            name = f"#{index}"
            results[name] = alike
            view.put_pod(KnownPod(namespace, name, name, 0, shape, Standing(gates=(QUEUE_GATE,))))
        for queues in snapshot.cohorts(view).values() if results else ():
            waiters = finish(snapshot.take(view, queues, 0)).waiters
            for waiter in (each for each in waiters if each.pod.name in results):
                for standing in finish(planner.plan(Snapshot(0, queues, [], [waiter]))).reports:
                    for result in (
                        results[waiter.pod.name] if standing.reason == INADMISSIBLE else ()
                    ):
                        title = f"PodQueue {quote(waiter.queue.name)}"
                        result.warnings.append(
                            f"it would wait for ever in {title}: {standing.message}"
                        )

    def _check_namespaces(self, results: list[Result]) -> None:
        homeless = [
            each
            for each in results
            if each.namespace and not self._view.namespace(each.namespace).known
        ]
        if not self._offline:
            for each in homeless:
                message = f"namespace {quote(each.namespace)} not found; create it first"
                each.findings, each.admitted = [], each.admitted and 0
                each.add([stock.refusal(f"Namespace/{each.namespace}", "exists", message)])
        elif homeless and any(
            each.key != NAME_LABEL for rule in self._view.rules.values() for each in rule.selector
        ):
            names = _some(sorted({each.namespace for each in homeless}))
            self.notes.append(f"namespaces that are not in the files have no labels here: {names}")


def _problems(entry: Entry) -> Iterable[Problem]:
    new = entry.object
    if isinstance(new, Pod) and not new.metadata.uid:
        yield from stock.pod_problems(new.spec, ("spec",))
    elif isinstance(new, Workload):
        spec = new.spec
        path: Path = ("spec",)
        if entry.kind == "CronJob":
            spec, path = (spec.job_template or Workload()).spec, ("spec", "jobTemplate", "spec")
        yield from stock.pod_problems((spec.template or Pod()).spec, (*path, "template", "spec"))
        for field in ("replicas", "parallelism", "completions"):
            if not 0 <= (getattr(spec, field) or 0) < 2**31:
                yield Problem((*path, field), f"must be from 0 to {2**31 - 1}")
    if isinstance(new, Deployment):
        update = new.spec.strategy.rolling_update
        for field, value in (
            ("maxSurge", update.max_surge),
            ("maxUnavailable", update.max_unavailable),
        ):
            if not (value >= 0 if isinstance(value, int) else re.fullmatch("[0-9]{1,9}%", value)):
                path = ("spec", "strategy", "rollingUpdate", field)
                yield Problem(path, "must be a number of pods, or a percentage such as 25%")


def _scaled(value: int | str, replicas: int) -> Fraction:
    return Fraction(value) if isinstance(value, int) else Fraction(int(value[:-1]) * replicas, 100)


def _some(names: list[str]) -> str:
    more = len(names) - NAMES_SHOWN
    return ", ".join(names[:NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
