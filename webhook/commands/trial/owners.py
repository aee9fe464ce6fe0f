"""Which workload a stored object belongs to, and who would create a stored pod again."""

from typing import Final

from msgspec.structs import replace

from webhook.decisions.admission import DAEMON_SET_CONTROLLER
from webhook.model.names import GROUP
from webhook.model.objects import Resource
from webhook.model.pods import Pod
from webhook.model.requests import Caller

# Kind, namespace and name.
Key = tuple[str, str, str]

_CREATORS: Final = {
    "DaemonSet": Caller(DAEMON_SET_CONTROLLER),
    "Node": Caller("system:node:", ("system:nodes",)),
}


def owners(stored: Resource) -> list[Key]:
    """Its controller, and the controller's own where the name gives that away."""
    metadata = stored.metadata
    if not (owner := metadata.uid and metadata.controller):
        return []
    keys = [(owner.kind, metadata.namespace, owner.name)]
    stem, _, suffix = owner.name.rpartition("-")
    if owner.kind == "ReplicaSet" and suffix == metadata.labels.get("pod-template-hash"):
        keys.append(("Deployment", metadata.namespace, stem))
    elif owner.kind == "Job" and suffix.isdigit() and len(suffix) >= 8:
        # A CronJob names its Jobs for the minute since 1970 at which they are due.
        keys.append(("CronJob", metadata.namespace, stem))
    return keys


def as_created(stored: Pod) -> tuple[Pod, Caller]:
    """A pod from a dump, without what the scheduler and we have since added, and its creator."""
    metadata, spec = stored.metadata, stored.spec
    labels = {key: each for key, each in metadata.labels.items() if not key.startswith(f"{GROUP}/")}
    gates = tuple(each for each in spec.scheduling_gates if not each.name.startswith(f"{GROUP}/"))
    owner = metadata.controller
    pod = Pod(
        replace(metadata, labels=labels),
        replace(spec, node_name="", scheduling_gates=gates),
        stored.status,
    )
    return pod, _CREATORS.get(owner.kind if owner else "", Caller())
