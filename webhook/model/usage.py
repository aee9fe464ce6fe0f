"""What a pod uses, by ResourceQuota's arithmetic, and the keys that a limit may have."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Final

from webhook.model.pods import Container, ContainerStatus, Pod
from webhook.model.quantities import ONE, parse_quantity

_LIMITED: Final = ("cpu", "memory", "ephemeral-storage")
_EXTENDED: Final = re.compile(
    r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?"
)
_LIMIT_KEYS: Final = {name: f"limits.{name}" for name in _LIMITED}
COMPUTE_KEYS: Final = ("requests.cpu", "requests.memory", "limits.cpu", "limits.memory")
KEYS_HELP: Final = (
    "use pods, count/pods, cpu, memory or ephemeral-storage (bare, or after requests. or limits.), "
    "hugepages-<size>, or requests.<extended resource>"
)


class Usage(dict[str, int]):
    """Amounts by canonical key. Never changed once made, so it can be hashed."""

    __slots__ = ()

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


# What is left of a pod that has finished.
OBJECT_ONLY: Final = Usage({"count/pods": ONE})


@lru_cache(maxsize=1024)
def _request_key(resource: str) -> str | None:
    extended = _EXTENDED.fullmatch(resource) and "kubernetes.io/" not in resource
    counted = extended or resource in _LIMITED or resource.startswith("hugepages-")
    return f"requests.{resource}" if counted else None


def canonical_key(key: str) -> str | None:
    """`requests.cpu` for `cpu`, and so on. None for a key that no pod is charged under."""
    if key in ("pods", "count/pods") or key in _LIMIT_KEYS.values():
        return key
    if key.startswith("requests."):
        return _request_key(key.removeprefix("requests."))
    return None if "/" in key else _request_key(key)


def node_resource(key: str) -> str:
    """The name, among a node's allocatable resources, of what a canonical key counts."""
    return key.removeprefix("requests.").removeprefix("limits.").removeprefix("count/")


def usage_of(pod: Pod, *, with_spec: bool = True) -> Usage:
    """Without `with_spec`, a running container counts only for what its node has given it."""
    spec, status = pod.spec, pod.status
    statuses = None
    if status.container_statuses or status.init_container_statuses:
        both = status.container_statuses + status.init_container_statuses
        statuses = {each.name: each for each in both if each.resources is not None}
    total = Usage()
    peak: dict[str, int] = {}
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            _add_running(total, container, statuses, with_spec)
        else:
            alone = total.copy()
            _add(alone, container.resources.requests, container.resources.limits)
            _raise_to(peak, alone)
    for container in spec.containers or ():
        _add_running(total, container, statuses, with_spec)
    if peak:
        _raise_to(total, peak)
    if spec.resources is not None:
        pod_level: dict[str, int] = {}
        _add(pod_level, spec.resources.requests, spec.resources.limits)
        total.update(pod_level)
    if spec.overhead:
        limited = {
            name: text for name, text in spec.overhead.items() if total.get(f"limits.{name}")
        }
        _add(total, spec.overhead, limited)
    total["pods"] = total["count/pods"] = ONE
    return total


def _add_running(
    total: dict[str, int],
    container: Container,
    statuses: dict[str, ContainerStatus] | None,
    with_spec: bool,
) -> None:
    asked = container.resources
    status = statuses.get(container.name) if statuses else None
    if status is None or status.resources is None:
        _add(total, asked.requests, asked.limits)
        return
    requests = _larger(status.resources.requests, status.allocated_resources)
    limits = status.resources.limits
    if with_spec:
        requests, limits = _larger(requests, asked.requests), _larger(limits, asked.limits)
    _add(total, requests, limits)


def _add(total: dict[str, int], requests: Mapping[str, str], limits: Mapping[str, str]) -> None:
    for name, text in requests.items():
        if key := _request_key(name):
            total[key] = total.get(key, 0) + parse_quantity(text)
    for name, text in limits.items():
        if key := _LIMIT_KEYS.get(name):
            total[key] = total.get(key, 0) + parse_quantity(text)


def _larger(first: dict[str, str], second: dict[str, str]) -> dict[str, str]:
    if first == second:
        return first
    return {
        name: max(first.get(name, "0"), second.get(name, "0"), key=parse_quantity)
        for name in first | second
    }


def _raise_to(total: dict[str, int], other: dict[str, int]) -> None:
    for key, amount in other.items():
        if amount > total.get(key, 0):
            total[key] = amount
