"""Removes what a test left, however it was created, so that tests can share a control plane."""

from webhook.commands.sandbox.waiting import wait_until
from webhook.model.names import GROUP, NAMESPACE

# Owners come before what they own, so that nothing is created again.
KINDS = (
    *("CronJob", "Job", "Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"),
    *("ReplicationController", "Pod", "PodDisruptionBudget", "ResourceQuota", "LimitRange"),
    *("Node", "PriorityClass", "RuntimeClass", "ClusterRoleBinding", "ClusterRole"),
    *("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"),
)
# These go only with their namespace: elsewhere, the server and the controllers own some.
NAMESPACE_CONTENTS = ("ConfigMap", "Secret", "Role", "RoleBinding", "Event", "ServiceAccount")


class Snapshot:
    """What existed when it was taken. It does not undo changes to those objects."""

    def __init__(self, api):
        self._api = api
        definitions = [found["spec"] for found in api.list("CustomResourceDefinition")]
        ours = [spec["names"]["kind"] for spec in definitions if spec["group"] == GROUP]
        self._kinds = (*ours, *KINDS)
        self._existed = set()
        self._existed = {identity(obj) for obj in self._added("Namespace", *self._kinds)}

    def remove_additions(self):
        namespaces = self._added("Namespace")
        for namespace in namespaces:
            self._api.delete(namespace)
        wait_until(self._sweep, "the test's objects to go")
        for namespace in namespaces:
            self._finalize(namespace["metadata"]["name"])

    def _added(self, *kinds):
        found = (obj for kind in kinds for obj in self._api.list(kind, everywhere=True))
        return [obj for obj in found if identity(obj) not in self._existed and not is_marker(obj)]

    def _sweep(self):
        """Deletes all that it finds. True if that was nothing."""
        added = self._added(*self._kinds)
        for obj in added:
            self._api.delete(obj, gracePeriodSeconds=0, propagationPolicy="Background")
            if obj["metadata"].get("finalizers"):
                self._api.patch(obj, {"metadata": {"finalizers": None}})
        return not added

    def _finalize(self, name):
        # The namespace controller takes over five seconds, where it runs at all.
        for kind in NAMESPACE_CONTENTS:
            self._api.within(name).delete(kind)
        emptied = {"kind": "Namespace", "metadata": {"name": name}, "spec": {"finalizers": []}}
        self._api.replace(emptied, "finalize")


def identity(obj):
    """By name, so that an object which a test deleted and put back stays."""
    return obj["kind"], obj["metadata"].get("namespace"), obj["metadata"]["name"]


def is_marker(obj):
    """The ledger's gated pods are the server's to delete."""
    return identity(obj)[:2] == ("Pod", NAMESPACE) and "schedulingGates" in obj["spec"]
