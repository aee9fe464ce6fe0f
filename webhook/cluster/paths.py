"""Where each kind of object is in the API."""

from typing import Final
from urllib.parse import quote

from webhook.model.names import API_VERSION

_ADMISSION: Final = "/apis/admissionregistration.k8s.io/v1"
_COLLECTIONS: Final = {
    "ConfigMap": ("/api/v1", "configmaps"),
    "EndpointSlice": ("/apis/discovery.k8s.io/v1", "endpointslices"),
    "Event": ("/api/v1", "events"),
    "Lease": ("/apis/coordination.k8s.io/v1", "leases"),
    "LimitRange": ("/api/v1", "limitranges"),
    "MutatingWebhookConfiguration": (_ADMISSION, "mutatingwebhookconfigurations"),
    "Namespace": ("/api/v1", "namespaces"),
    "Node": ("/api/v1", "nodes"),
    "Pod": ("/api/v1", "pods"),
    "PodDisruptionBudget": ("/apis/policy/v1", "poddisruptionbudgets"),
    "PodQueue": (f"/apis/{API_VERSION}", "podqueues"),
    "PriorityClass": ("/apis/scheduling.k8s.io/v1", "priorityclasses"),
    "PriorityPolicy": (f"/apis/{API_VERSION}", "prioritypolicies"),
    "PriorityQuota": (f"/apis/{API_VERSION}", "priorityquotas"),
    "ResourceQuota": ("/api/v1", "resourcequotas"),
    "RuntimeClass": ("/apis/node.k8s.io/v1", "runtimeclasses"),
    "ValidatingAdmissionPolicy": (_ADMISSION, "validatingadmissionpolicies"),
    "ValidatingAdmissionPolicyBinding": (_ADMISSION, "validatingadmissionpolicybindings"),
    "ValidatingWebhookConfiguration": (_ADMISSION, "validatingwebhookconfigurations"),
}


def plural(kind: str) -> str:
    return _COLLECTIONS[kind][1]


def path_of(kind: str, namespace: str = "", name: str = "", subresource: str = "") -> str:
    root, collection = _COLLECTIONS[kind]
    parts = ("namespaces" if namespace else "", namespace, collection, name, subresource)
    return "/".join([root, *(quote(part, safe="") for part in parts if part)])
