"""Realistic objects and reviews, generated from a seed."""

import json
import random
import uuid

from tests import builders

CLASSES = {"batch": 100, "standard": 1000, "prod": 10000}
CREATED = "2026-01-01T00:00:00Z"
REPLICA_SETS = "system:serviceaccount:kube-system:replicaset-controller"
# Where a load generator puts a serial number, so that no two pods or requests are the same.
SERIAL = "@serial@"


def uid(dice):
    return str(uuid.UUID(int=dice.getrandbits(128), version=4))


def word(dice, length=8):
    return "".join(dice.choices("bcdfghjklmnpqrstvwxz2456789", k=length))


def resources(dice):
    cpu, memory = dice.randrange(1, 80) * 25, dice.randrange(1, 64) * 64
    return {
        "requests": {"cpu": f"{cpu}m", "memory": f"{memory}Mi"},
        "limits": {"cpu": f"{2 * cpu}m", "memory": f"{memory}Mi"},
    }


def container(dice, name, variables):
    probe = {"httpGet": {"path": "/healthz", "port": 8080, "scheme": "HTTP"}, "periodSeconds": 10}
    return {
        "name": name,
        "image": f"example.com/{word(dice)}/{name}:{dice.randrange(99)}.{dice.randrange(99)}",
        "ports": [{"name": name, "containerPort": dice.randrange(1024, 9999), "protocol": "TCP"}],
        "env": [{"name": word(dice).upper(), "value": word(dice, 20)} for _ in range(variables)],
        "resources": resources(dice),
        "volumeMounts": [{"name": "config", "readOnly": True, "mountPath": "/etc/config"}],
        "readinessProbe": probe,
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
        "imagePullPolicy": "IfNotPresent",
    }


def fields_of(value):
    """The part of `managedFields` that the API server would record for a value."""
    if isinstance(value, dict):
        return {f"f:{key}": fields_of(each) for key, each in value.items()}
    if isinstance(value, list) and all(isinstance(each, dict) and "name" in each for each in value):
        return {f'k:{{"name":"{each["name"]}"}}': {".": {}} | fields_of(each) for each in value}
    return {}


def pod(dice, namespace, class_name=None):
    """A Deployment's pod, as a validating hook sees it."""
    app, revision = word(dice), word(dice, 10)
    class_name = class_name or dice.choice(list(CLASSES))
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{app}-{revision}"}
    metadata = {
        "generateName": f"{app}-{revision}-",
        "labels": {"app": app, "pod-template-hash": revision, "team": word(dice, 5)},
        "annotations": {"prometheus.io/scrape": "true", "checksum/config": word(dice, 64)},
        "ownerReferences": [owner | {"uid": uid(dice), "controller": True}],
    }
    spec = {
        "volumes": [{"name": "config", "configMap": {"name": app, "defaultMode": 420}}],
        "containers": [container(dice, "app", dice.randrange(8, 14)), container(dice, "proxy", 3)],
        "restartPolicy": "Always",
        "terminationGracePeriodSeconds": 30,
        "dnsPolicy": "ClusterFirst",
        "serviceAccountName": "default",
        "securityContext": {"runAsNonRoot": True},
        "schedulerName": "default-scheduler",
        "priorityClassName": class_name,
    }
    if dice.random() < 0.3:
        spec["nodeSelector"] = {"pool": "general"}
    managed = {
        "manager": "kube-controller-manager",
        "operation": "Update",
        "apiVersion": "v1",
        "time": CREATED,
        "fieldsType": "FieldsV1",
        "fieldsV1": fields_of({"metadata": metadata, "spec": spec}),
    }
    toleration = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    spec |= {
        "tolerations": [
            {"key": f"node.kubernetes.io/{key}"} | toleration
            for key in ("not-ready", "unreachable")
        ],
        "priority": CLASSES[class_name],
        "preemptionPolicy": "PreemptLowerPriority",
    }
    metadata |= {
        "name": f"{app}-{revision}-{SERIAL}",
        "namespace": namespace,
        "uid": f"{uid(dice)[:24]}{SERIAL}",
        "creationTimestamp": CREATED,
        "managedFields": [managed],
    }
    status = {"phase": "Pending", "qosClass": "Burstable"}
    return {"kind": "Pod", "apiVersion": "v1", "metadata": metadata, "spec": spec, "status": status}


def running(new):
    """The pod as it is stored once it runs. Its node, address and version are left to fill in."""
    states = (
        "PodReadyToStartContainers",
        "Initialized",
        "Ready",
        "ContainersReady",
        "PodScheduled",
    )
    status = new["status"] | {
        "phase": "Running",
        "conditions": [
            {"type": each, "status": "True", "lastProbeTime": None, "lastTransitionTime": CREATED}
            for each in states
        ],
        "podIP": "@address@",
        "podIPs": [{"ip": "@address@"}],
        "startTime": CREATED,
        "containerStatuses": [
            {
                "name": each["name"],
                "state": {"running": {"startedAt": CREATED}},
                "ready": True,
                "restartCount": 0,
                "image": each["image"],
                "imageID": f"{each['image']}@sha256:{'0' * 64}",
                "containerID": f"containerd://{'0' * 64}",
                "allocatedResources": each["resources"]["requests"],
                "resources": each["resources"],
            }
            for each in new["spec"]["containers"]
        ],
    }
    metadata = new["metadata"] | {"resourceVersion": "@version@"}
    return new | {
        "metadata": metadata,
        "spec": new["spec"] | {"nodeName": "@node@"},
        "status": status,
    }


def to_create(new):
    """What a client would send for this pod."""
    metadata = {key: new["metadata"][key] for key in ("generateName", "labels", "annotations")}
    return {"kind": "Pod", "apiVersion": "v1", "metadata": metadata, "spec": new["spec"]}


def node(index):
    labels = {
        "kubernetes.io/hostname": f"node-{index}",
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "node.kubernetes.io/instance-type": "large",
        "topology.kubernetes.io/zone": f"zone-{index % 3}",
        "pool": "general",
    }
    made = builders.node(f"node-{index}", cpu=64, memory="256Gi", pods=110, labels=labels)
    made["status"]["addresses"] = [{"type": "InternalIP", "address": address(index, "172.16")}]
    made["status"]["images"] = [
        {"names": [f"example.com/image-{each}@sha256:{'0' * 64}"], "sizeBytes": 10**8}
        for each in range(30)
    ]
    return made


def address(index, prefix=None):
    return f"{prefix or f'10.{index >> 16}'}.{index >> 8 & 255}.{index & 255}"


def review(subject, *, user=REPLICA_SETS, subresource="", **fields):
    pods = {"group": "", "version": "v1", "resource": "pods"}
    kind = {"group": "", "version": "v1", "kind": subject["kind"]}
    request = {
        "uid": f"00000000-0000-4000-8000-{SERIAL}",
        "kind": kind,
        "resource": pods,
        "requestKind": kind,
        "requestResource": pods,
        **({"subResource": subresource} if subresource else {}),
        "name": subject["metadata"]["name"],
        "namespace": subject["metadata"]["namespace"],
        "operation": "CREATE",
        "userInfo": {
            "username": user,
            "groups": ["system:serviceaccounts", "system:authenticated"],
        },
        "object": subject,
        "oldObject": None,
        "dryRun": False,
        "options": {"kind": "CreateOptions", "apiVersion": "meta.k8s.io/v1"},
    } | fields
    envelope = {"kind": "AdmissionReview", "apiVersion": "admission.k8s.io/v1", "request": request}
    return compact(envelope)


def reviews(seed, namespaces, count=2000, class_name=None):
    dice = random.Random(seed)
    return [review(pod(dice, dice.choice(namespaces), class_name)) for _ in range(count)]


def compact(obj):
    return json.dumps(obj, separators=(",", ":"))


def policy(name, select):
    return builders.policy(
        name,
        select=select,
        defaultClassName="batch",
        allowedClassNames=list(CLASSES),
        maxPriority="prod",
        allowedPreemptionPolicies=["PreemptLowerPriority", "Never"],
        evictionThresholds=[{"users": ["descheduler"], "threshold": {"name": "standard"}}],
    )


def three_tiers(name, select):
    """Roomy enough that a load generator, whose pods never appear, stays far from every limit."""
    hard = {"requests.cpu": "1G", "requests.memory": "1Ei"}
    tiers = [builders.tier(each, hard, up_to=each) for each in CLASSES]
    return builders.quota(name, *tiers, select=select)
