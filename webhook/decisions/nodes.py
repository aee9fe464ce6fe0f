"""The nodes, and the capacity of the pools that quotas take percentages of."""

from collections import Counter
from functools import lru_cache
from sys import intern

from msgspec import Struct

from webhook.decisions.quotas import Quota
from webhook.model.objects import Node
from webhook.model.quantities import parse_quantity
from webhook.model.selectors import Selector, selects


class KnownNode(Struct, frozen=True, gc=False):
    name: str
    labels: dict[str, str]
    allocatable: dict[str, int]
    ready: bool
    cordoned: bool
    taints: tuple[str, ...]
    addresses: tuple[str, ...]


class Pool(Struct):
    allocatable: Counter[str]
    quotas: list[Quota]


class Nodes(dict[str, KnownNode]):
    """By name. Keeps the percentages of the quotas that it follows in step with the nodes."""

    def __init__(self) -> None:
        super().__init__()
        self._pools: dict[Selector, Pool] = {}

    def put(self, node: Node) -> None:
        known = KnownNode(
            node.metadata.name,
            {intern(key): intern(value) for key, value in node.metadata.labels.items()},
            _amounts(tuple(node.status.allocatable.items())),
            node.ready,
            node.spec.unschedulable,
            tuple(taint.key for taint in node.spec.taints),
            tuple(each.address for each in node.status.addresses),
        )
        old = self.get(known.name)
        if known != old:
            self[known.name] = known
            self._update_pools(old, known)

    def remove(self, name: str) -> None:
        self._update_pools(self.pop(name, None), None)

    def allocatable(self, selector: Selector) -> Counter[str]:
        total: Counter[str] = Counter()
        for node in self.values():
            total.update(_offered(node, selector))
        return total

    def follow(self, quota: Quota) -> None:
        if quota.shares:
            if quota.pool not in self._pools:
                self._pools[quota.pool] = Pool(self.allocatable(quota.pool), [])
            pool = self._pools[quota.pool]
            pool.quotas.append(quota)
            quota.resize(pool.allocatable)

    def unfollow(self, quota: Quota) -> None:
        if quota.shares:
            self._pools[quota.pool].quotas.remove(quota)
            if not self._pools[quota.pool].quotas:
                del self._pools[quota.pool]

    def _update_pools(self, old: KnownNode | None, new: KnownNode | None) -> None:
        for selector, pool in self._pools.items():
            before, after = _offered(old, selector), _offered(new, selector)
            if before != after:
                pool.allocatable.subtract(before)
                pool.allocatable.update(after)
                for quota in pool.quotas:
                    quota.resize(pool.allocatable)


@lru_cache(maxsize=256)
def _amounts(quantities: tuple[tuple[str, str], ...]) -> dict[str, int]:
    """Nodes of one type share it."""
    return {name: parse_quantity(text) for name, text in quantities}


def _offered(node: KnownNode | None, selector: Selector) -> dict[str, int]:
    if node and node.ready and not node.cordoned and selects(selector, node.labels):
        return node.allocatable
    return {}
