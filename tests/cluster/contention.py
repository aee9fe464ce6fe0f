"""Sets the scene for preemption: nodes of one CPU, and pods that each take a whole one."""

from datetime import datetime

from tests.builders import node, pod, priority_class
from tests.cluster.harness import wait_for
from webhook.commands.sandbox.control_plane import SCHEDULER
from webhook.model.names import STEERING_LABEL

# Before 1.33, each try after the first few waits out the scheduler's back-off of 10 s.
PATIENCE = 60


def add_classes(cluster):
    cluster.given(
        priority_class("guarded", 5, policy="NonPreemptible"),
        priority_class("plain", 10),
        priority_class("urgent", 1000),
    )


def full_node(cluster, name, class_name, **fields):
    """Adds a node and a pod, both of that name. Returns the pod, running."""
    cluster.given(node(name, cpu=1, labels={"name": name}))
    return cluster.running(create(cluster, name, class_name, nodeName=name, **fields))


def create(cluster, name, class_name, cpu=1, **fields):
    """Tries again while a replica has yet to see the class."""
    return wait_for(lambda: cluster.api.create(pod(name, class_name, cpu=cpu, **fields))).body


def bound(cluster, of, timeout=PATIENCE):
    """The pod's node, once it has one."""
    return wait_for(lambda: cluster.api.get(of)["spec"]["nodeName"], timeout=timeout)


def untouched(cluster, of):
    """Whether the pod is there, and neither marked for disruption nor being deleted."""
    now = cluster.api.get(of)
    marks = [each["type"] for each in now["status"]["conditions"]] if now else []
    return now and "DisruptionTarget" not in marks and "deletionTimestamp" not in now["metadata"]


def refusals(cluster, of, at_least=1):
    """The times of the scheduler's refused calls on a pod, once there are that many."""

    def enough():
        found = cluster.audit(user=SCHEDULER, name=of["metadata"]["name"], decision="deny")
        return len(found) >= at_least and sorted(seconds(each["time"]) for each in found)

    return wait_for(enough, timeout=PATIENCE)


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def budgets(cluster):
    ours = "app.kubernetes.io/managed-by=tierguard"
    return cluster.api.list("PodDisruptionBudget", labelSelector=ours)


def covered(cluster):
    """The names of the pods that our budget selects."""
    if not budgets(cluster):
        return []
    pods = cluster.api.list("Pod", labelSelector=f"{STEERING_LABEL}=covered")
    return [each["metadata"]["name"] for each in pods]
