"""The Leases in our namespace: who is a replica, which rules each enforces, and who leads.

Only monotonic time counts. A holder trusts its Lease for LEASE_LIFE from when it sent the write;
an observer takes it as lapsed once it has seen it unchanged for that long.
"""

import time
from datetime import UTC, datetime
from typing import Final

import msgspec

from webhook.cluster.client import Client
from webhook.cluster.lists import list_all
from webhook.cluster.paths import path_of
from webhook.decisions.settings import Settings
from webhook.model.names import GROUP
from webhook.model.objects import Fields, Resource

LEASE_LIFE: Final = 15
LEADER: Final = "tierguard-leader"
REPLICA_PREFIX: Final = "tierguard-replica-"
RULES_ANNOTATION: Final = f"{GROUP}/rules"
# For the commands, which judge as the server does.
SETTINGS_ANNOTATION: Final = f"{GROUP}/settings"


class LeaseSpec(Fields, frozen=True):
    holder_identity: str = ""
    # Only the commands read it: they do not stay long enough to see a Lease change.
    renew_time: datetime | None = None


class Lease(Resource, frozen=True):
    spec: LeaseSpec = LeaseSpec()

    @property
    def rules(self) -> str:
        return self.metadata.annotations.get(RULES_ANNOTATION, "")


class Leases:
    def __init__(self, client: Client, settings: Settings) -> None:
        self.by_name: dict[str, Lease] = {}
        self._client = client
        self._namespace = settings.namespace
        self._settings = msgspec.json.encode(settings).decode()
        self._changed: dict[str, tuple[int, float]] = {}
        self._read_from = 0.0

    @property
    def replicas(self) -> list[Lease]:
        return [each for name, each in self.by_name.items() if name.startswith(REPLICA_PREFIX)]

    async def read(self) -> None:
        """A consistent list, since a watch could hide a replica that has just joined."""
        asked = time.monotonic()
        leases = [each async for each in list_all(self._client, Lease, self._namespace)]
        now = time.monotonic()
        if asked < self._read_from:
            return
        self._read_from = asked
        self.by_name = {each.metadata.name: each for each in leases}
        before, self._changed = self._changed, {}
        for name, lease in self.by_name.items():
            version, since = before.get(name, (0, now))
            same = version == lease.metadata.version
            self._changed[name] = lease.metadata.version, since if same else now

    def unchanged_for(self, lease: Lease) -> float:
        return self._read_from - self._changed[lease.metadata.name][1]

    def lapsed(self, lease: Lease) -> bool:
        return self.unchanged_for(lease) > LEASE_LIFE

    async def write(self, name: str, holder: str, replaces: Lease | None, rules: str = "") -> Lease:
        """Creates it, or compares and swaps. Raises ApiError."""
        annotations = {SETTINGS_ANNOTATION: self._settings}
        metadata: dict[str, object] = {"name": name, "annotations": annotations}
        if rules:
            annotations[RULES_ANNOTATION] = rules
        if replaces:
            metadata["resourceVersion"] = replaces.metadata.resource_version
        spec = {
            "holderIdentity": holder,
            "leaseDurationSeconds": LEASE_LIFE,
            "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        }
        path = path_of("Lease", self._namespace, name if replaces else "")
        body = {"metadata": metadata, "spec": spec}
        stored = await self._client.call("PUT" if replaces else "POST", path, body)
        return msgspec.json.decode(stored, type=Lease)

    async def delete(self, lease: Lease) -> None:
        """Only if it is unchanged. Raises ApiError."""
        options = {"preconditions": {"resourceVersion": lease.metadata.resource_version}}
        path = path_of("Lease", self._namespace, lease.metadata.name)
        await self._client.call("DELETE", path, options)
