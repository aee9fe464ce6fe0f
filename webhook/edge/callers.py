"""Tells a tenant's pod from the API server, by its address.

Shutting out the API server would stop every pod, so each doubt counts for the caller.
"""

from collections.abc import Sequence
from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_address

from webhook.cluster.client import Client
from webhook.cluster.watches import Watch
from webhook.decisions.view import View
from webhook.model.objects import Fields, Resource
from webhook.model.shapes import KnownPod


class Endpoint(Fields, frozen=True):
    addresses: tuple[str, ...] = ()


class EndpointSlice(Resource, frozen=True):
    endpoints: tuple[Endpoint, ...] | None = None


class Callers:
    """Make it before the view has any pods."""

    def __init__(self, view: View, trusted: Sequence[IPv4Network | IPv6Network] = ()) -> None:
        # The endpoints of the `kubernetes` Service. Until they are known, everyone passes.
        self.api_servers: frozenset[str] | None = None
        self._view, self._trusted = view, trusted
        # Nearly every address has one holder, and a tuple for each would take megabytes.
        self._holder: dict[str, KnownPod] = {}
        self._other_holders: dict[str, list[KnownPod]] = {}
        view.pod_listeners.append(self._pod_changed)

    def tenant_at(self, peer: str) -> KnownPod | None:
        """A pod at this address, if none but tenants' pods can be there."""
        address = ip_address(peer)
        if isinstance(address, IPv6Address) and address.ipv4_mapped:
            address = address.ipv4_mapped
        text = str(address)
        holder = self._holder.get(text)
        if not holder or not all(
            map(self._is_live_tenant, (holder, *self._other_holders.get(text, ())))
        ):
            return None
        if (
            self.api_servers is None
            or text in self.api_servers
            or any(address in network for network in self._trusted)
            or any(text in node.addresses for node in self._view.nodes.values())
        ):
            return None
        return holder

    def watch_api_servers(self, client: Client) -> Watch[EndpointSlice]:
        """If the slice is deleted, its last addresses stay trusted."""
        query = {"fieldSelector": "metadata.name=kubernetes"}
        watch = Watch(client, EndpointSlice, self._put_slice, lambda *_: None, "default", query)
        watch.on_list = self._slices_listed
        return watch

    def _put_slice(self, stored: EndpointSlice) -> None:
        endpoints = stored.endpoints or ()
        self.api_servers = frozenset(address for each in endpoints for address in each.addresses)

    def _slices_listed(self, _: int) -> None:
        self.api_servers = self.api_servers or frozenset()

    def _is_live_tenant(self, pod: KnownPod) -> bool:
        # The status of any other pod may be stale, and its address given to someone else.
        node = self._view.nodes.get(pod.node)
        alive = (
            pod.standing.phase == "Running"
            and not pod.charge_ends
            and node is not None
            and node.ready
        )
        return alive and not self._view.settings.exempts(pod.namespace)

    def _pod_changed(self, old: KnownPod | None, new: KnownPod | None) -> None:
        if old is not None:
            for address in _held_by(old):
                self._release(address, old)
        if new is not None:
            for address in _held_by(new):
                if self._holder.setdefault(address, new) is not new:
                    self._other_holders.setdefault(address, []).append(new)

    def _release(self, address: str, pod: KnownPod) -> None:
        holders = [self._holder.pop(address), *self._other_holders.pop(address, ())]
        holders = [each for each in holders if each is not pod]
        if holders:
            self._holder[address] = holders.pop()
        if holders:
            self._other_holders[address] = holders


def _held_by(pod: KnownPod) -> set[str]:
    # A pod that has ended keeps in its status the address that it gave up.
    return set() if pod.standing.phase in ("Succeeded", "Failed") else set(pod.addresses.split())
