"""One-line builders of Kubernetes objects, as plain dicts.

Keyword arguments that a builder does not name go into the object's spec under Kubernetes' own
names: `pod("a", "batch", cpu=1, nodeName="n1")`. A level is a class's name or a number.
"""

import itertools
import uuid

from webhook.model.names import API_VERSION, POLICY_ANNOTATION

_serial = itertools.count(1)


def present(**fields):
    return {key: value for key, value in fields.items() if value is not None}


def quantities(amounts):
    return None if amounts is None else {key: str(value) for key, value in amounts.items()}


def level(value):
    if isinstance(value, str):
        return {"name": value}
    return {"value": value} if isinstance(value, int) else value


def selector(labels):
    return None if labels is None else {"matchLabels": labels}


def manifest(api_version, kind, name, *, namespace=None, labels=None, annotations=None, **fields):
    """Any object. With no name, it gets one that no other has."""
    name = name or f"{kind.lower()}-{next(_serial)}"
    metadata = present(name=name, namespace=namespace, labels=labels, annotations=annotations)
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **present(**fields)}


def with_spec(api_version, kind, name, **spec):
    metadata = {key: spec.pop(key, None) for key in ("namespace", "labels", "annotations")}
    return manifest(api_version, kind, name, **metadata, spec=present(**spec))


def container(name="app", *, cpu=None, memory=None, requests=None, limits=None, **fields):
    """`cpu` and `memory` are requests."""
    requests = present(cpu=cpu, memory=memory) | (requests or {})
    resources = present(requests=quantities(requests or None), limits=quantities(limits))
    return {"name": name, "image": "app", **present(resources=resources or None), **fields}


def sidecar(name="sidecar", **fields):
    return container(name, restartPolicy="Always", **fields)


def pod(name=None, class_name=None, *, gates=(), status=None, **spec):
    """`cpu`, `memory`, `requests` and `limits` describe its one container."""
    resources = {key: spec.pop(key, None) for key in ("cpu", "memory", "requests", "limits")}
    defaults = {
        "containers": [container(**resources)],
        "priorityClassName": class_name,
        "schedulingGates": [{"name": gate} for gate in gates] or None,
    }
    return with_spec("v1", "Pod", name, **defaults | spec) | present(status=status)


def priority_class(name, value, *, policy=None, **fields):
    """`policy` goes into our annotation; `preemptionPolicy` and `globalDefault` are fields."""
    if policy:
        fields["annotations"] = fields.get("annotations", {}) | {POLICY_ANNOTATION: policy}
    return manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value, **fields)


def classes():
    """The three classes of the examples."""
    values = {"batch": 100, "standard": 1000, "prod": 10000}
    return [priority_class(name, value) for name, value in values.items()]


def runtime_class(name, **overhead):
    overhead = {"podFixed": quantities(overhead)}
    return manifest("node.k8s.io/v1", "RuntimeClass", name, handler="runc", overhead=overhead)


def node(name=None, *, cpu=10, memory="64Gi", pods=500, resources=None, ready=True, **spec):
    room = quantities({"cpu": cpu, "memory": memory, "pods": pods} | (resources or {}))
    conditions = [{"type": "Ready", "status": str(ready)}]
    status = {"capacity": room, "allocatable": dict(room), "conditions": conditions}
    return with_spec("v1", "Node", name, **spec) | {"status": status}


def namespace(name=None, labels=None):
    return manifest("v1", "Namespace", name, labels=labels)


def policy(name="policy", *, select=None, **spec):
    """`select` holds the labels of the namespaces that it covers."""
    spec |= {key: level(spec[key]) for key in ("maxPriority", "yieldTo") if key in spec}
    spec.setdefault("namespaceSelector", selector(select))
    return with_spec(API_VERSION, "PriorityPolicy", name, **spec)


def tier(name="low", hard=None, *, up_to=None, from_=None, refuse_up_to=None, cpu=None, pods=None):
    """`cpu` is `requests.cpu`."""
    hard = present(**{"requests.cpu": cpu, "pods": pods}) | (hard or {})
    levels = {"upTo": level(up_to), "from": level(from_), "refuseUpTo": level(refuse_up_to)}
    return present(name=name, hard=quantities(hard), **levels)


def quota(name, *tiers, select=None, **spec):
    spec.setdefault("namespaceSelector", selector(select))
    return with_spec(API_VERSION, "PriorityQuota", name, tiers=list(tiers), **spec)


def flavor(name="standard", *, cpu=None, **fields):
    """`cpu` is the nominal `requests.cpu`."""
    nominal = None if cpu is None else {"requests.cpu": str(cpu)}
    return present(name=name, nominalQuota=nominal) | fields


def queue(name, *flavors, select=None, **spec):
    spec.setdefault("namespaceSelector", selector(select))
    return with_spec(API_VERSION, "PodQueue", name, flavors=list(flavors), **spec)


def resource_quota(name, hard, class_names=None, *, operator="In", **spec):
    """Scoped by PriorityClass if it has `class_names`, or an operator that needs none."""
    if class_names or operator != "In":
        scope = present(scopeName="PriorityClass", operator=operator, values=class_names)
        spec["scopeSelector"] = {"matchExpressions": [scope]}
    return with_spec("v1", "ResourceQuota", name, hard=quantities(hard), **spec)


def template(name, of=None, **spec):
    """The pod `of` as a template, labelled `app: name`."""
    of = of or pod()
    labels = of["metadata"].get("labels", {}) | {"app": name}
    metadata = present(labels=labels, annotations=of["metadata"].get("annotations"))
    return {"metadata": metadata, "spec": of["spec"] | spec}


def workload(kind, name, of=None, **spec):
    spec |= {"selector": selector({"app": name}), "template": template(name, of)}
    return with_spec("apps/v1", kind, name, **spec)


def deployment(name, of=None, **spec):
    return workload("Deployment", name, of, **spec)


def stateful_set(name, of=None, **spec):
    return workload("StatefulSet", name, of, serviceName=name, **spec)


def daemon_set(name, of=None, **spec):
    return workload("DaemonSet", name, of, **spec)


def job(name, of=None, **spec):
    pods = template(name, of, restartPolicy="Never")
    return with_spec("batch/v1", "Job", name, template=pods, **spec)


def cron_job(name, of=None, *, schedule="@yearly", **spec):
    jobs = {"spec": job(name, of)["spec"]}
    return with_spec("batch/v1", "CronJob", name, schedule=schedule, jobTemplate=jobs, **spec)


def disruption_budget(name, select, **spec):
    return with_spec("policy/v1", "PodDisruptionBudget", name, selector=selector(select), **spec)


def eviction(of, **fields):
    """For `api.post(of, "eviction", eviction(of))`."""
    return manifest("policy/v1", "Eviction", of["metadata"]["name"], **fields)


def review(of, namespace="default", **fields):
    """The AdmissionReview for creating the pod `of`. `fields` replace those of its request."""
    request = {
        "uid": str(uuid.uuid4()),
        "kind": {"group": "", "version": "v1", "kind": "Pod"},
        "resource": {"group": "", "version": "v1", "resource": "pods"},
        "name": of["metadata"]["name"],
        "namespace": namespace,
        "operation": "CREATE",
        "userInfo": {"username": "alice"},
        **fields,
    }
    metadata = {"uid": str(uuid.uuid4())} | of["metadata"] | {"namespace": namespace}
    # Last, as the API server writes it.
    request["object"] = request.pop("object", of | {"metadata": metadata})
    envelope = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
    return envelope | {"request": request}
