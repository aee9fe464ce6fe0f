"""Builders and probes for the cluster tests of PodQueue."""

from tests.builders import flavor, node, pod
from tests.cluster.harness import wait_for
from tests.pure import queue_world
from webhook.model.names import FLAVOR_LABEL
from webhook.model.queues import CHECK_PREFIX, QUOTA_RESERVED

STOP, LOWER = "MayStopSearch", "LowerPriority"


def pools():
    taint = {"key": "spot", "effect": "NoSchedule"}
    return [
        node("standard", cpu=100, labels={"pool": "standard"}),
        node("spot", cpu=100, labels={"pool": "spot"}, taints=[taint]),
    ]


def standard(cpu):
    return flavor("standard", cpu=cpu, nodeLabels={"pool": "standard"})


def spot(cpu=8):
    tolerations = [{"key": "spot", "operator": "Exists"}]
    return flavor("spot", cpu=cpu, nodeLabels={"pool": "spot"}, tolerations=tolerations)


def team(name, api, *flavors, **spec):
    """A queue for the namespace that `api` works in."""
    select = {"kubernetes.io/metadata.name": api.namespace}
    return queue_world.team(name, *flavors, select=select, **spec)


def run(cluster, api, *pods, class_name="batch", **fields):
    """Creates pods of one cpu, each once the last one runs."""
    for name in pods:
        cluster.running(api.create(pod(name, class_name, cpu=1, **fields)).check())


def names(api):
    return {each["metadata"]["name"] for each in api.list("Pod")}


def admitted(api):
    found = [each["metadata"] for each in api.list("Pod", labelSelector=FLAVOR_LABEL)]
    return {each["name"]: each["labels"][FLAVOR_LABEL] for each in found}


def told(api, name, kind=QUOTA_RESERVED):
    conditions = api.get(f"Pod/{name}")["status"].get("conditions", ())
    return next((each for each in conditions if each["type"] == kind), {})


def waits(api, name, reason):
    """The pod's message, once it waits for this reason."""
    return wait_for(lambda: (said := told(api, name))["reason"] == reason and said["message"])


def answer(api, name, check, status, reason=""):
    condition = {"type": CHECK_PREFIX + check, "status": status, "reason": reason}
    change = {"status": {"conditions": [condition]}}
    api.patch(f"Pod/{name}", change, "status", type="strategic").check()


def events(api, name):
    found = api.list("Event", fieldSelector=f"involvedObject.name={name}")
    return {each["reason"]: each["message"] for each in found}
