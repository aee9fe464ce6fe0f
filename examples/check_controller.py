"""An admission check for PodQueues: a pod passes if its namespace has the label `cost-center`.

    python check_controller.py [CHECK]      answers the check CHECK, by default `budget`

It needs the rights to list and watch pods, to patch pods/status and to get namespaces. Put your
own rule into `judge`.
"""

import sys
import time

from kubernetes import client, config, watch

# A pod has this label while it holds quota and is not released yet. The value is the flavor.
RESERVED = "tierguard.dev/reserved"


def judge(api, pod):
    """The answer's status, reason and message.

    ("True", anything): passed.            ("False", "Retry"): give the quota back for a while.
    ("False", "Rejected"): never.          ("Unknown", "PreemptionRequired"): evict victims now.
    """
    labels = api.read_namespace(pod.metadata.namespace).metadata.labels or {}
    if "cost-center" not in labels:
        return "False", "Retry", "the namespace has no label cost-center"
    return "True", "Funded", f"{pod.metadata.labels[RESERVED]} is paid by {labels['cost-center']}"


def answer(api, pod, kind):
    # Tierguard removes the answers when a reservation ends, so the next one is judged again.
    if any(each.type == kind for each in pod.status.conditions or ()):
        return
    status, reason, message = judge(api, pod)
    condition = {"type": kind, "status": status, "reason": reason, "message": message}
    patch = {
        # The answer must not land on a later reservation, which may be in another flavor.
        "metadata": {"resourceVersion": pod.metadata.resource_version},
        "status": {"conditions": [condition]},
    }
    api.patch_namespaced_pod_status(pod.metadata.name, pod.metadata.namespace, patch)


def main(check="budget"):
    config.load_config()
    api = client.CoreV1Api()
    while True:
        # Each watch starts with all the pods that are there, so none is missed after an error.
        query = {"label_selector": RESERVED, "resource_version": "0", "timeout_seconds": 300}
        try:
            for event in watch.Watch().stream(api.list_pod_for_all_namespaces, **query):
                try:
                    if event["type"] != "DELETED":
                        answer(api, event["object"], f"checks.tierguard.dev/{check}")
                except client.ApiException as error:
                    # The pod has changed or gone, and the next event tells how.
                    if error.status not in (404, 409):
                        raise
        except client.ApiException as error:
            print(f"HTTP {error.status}: {error.reason}", file=sys.stderr)
            time.sleep(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
