"""Applies an object, and waits until it is in effect."""

from webhook.commands.sandbox.client import Client, Json
from webhook.commands.sandbox.waiting import SandboxError, wait_until
from webhook.model.names import API_VERSION


def provide(api: Client, obj: Json) -> Json:
    """Applies `obj`, waits until a pod created next would meet it, and returns it as stored."""
    stored = api.apply(obj).check()
    name = stored["metadata"]["name"]
    match stored["kind"]:
        case "Namespace":
            add_default_account(api.within(name))
        case "Node":
            return api.patch(obj, {"status": obj.get("status", {})}, "status").check()
        case "PriorityClass":
            _wait_for_admission(api, priorityClassName=name)
        case "RuntimeClass":
            _wait_for_admission(api, runtimeClassName=name)
        case "CustomResourceDefinition":
            return wait_for_condition(api, stored, "Established")
    return wait_for_condition(api, stored, "Ready") if obj["apiVersion"] == API_VERSION else stored


def add_default_account(api: Client) -> None:
    """A namespace takes no pod without it, and the controller manager may be slow or absent."""
    reply = api.create({"kind": "ServiceAccount", "metadata": {"name": "default"}})
    if reply.status != 409:
        reply.check()


def wait_for_condition(api: Client, obj: Json, condition: str, timeout: float = 60) -> Json:
    """The stored object, once `condition` is true of its current generation."""
    conditions: list[Json] = []

    def reached() -> Json | None:
        stored = api.request("GET", api.path(obj)).check()
        generation = stored["metadata"].get("generation")
        conditions[:] = stored.get("status", {}).get("conditions") or ()
        for found in conditions:
            current = found.get("observedGeneration", generation) == generation
            if (found["type"], found["status"]) == (condition, "True") and current:
                return stored
        return None

    what = f"{obj['kind']} {obj['metadata']['name']} to be {condition}"
    try:
        return wait_until(reached, what, timeout)
    except SandboxError as error:
        raise SandboxError(f"{error}; its conditions: {conditions}") from None


def probe_pod(**spec: object) -> Json:
    containers = [{"name": "probe", "image": "probe"}]
    metadata = {"generateName": "sandbox-probe-"}
    return {"kind": "Pod", "metadata": metadata, "spec": {"containers": containers, **spec}}


def _wait_for_admission(api: Client, **spec: object) -> None:
    # In-tree plugins read classes from a cache. No hook of ours sees a pod in kube-system.
    system = api.within("kube-system")
    wait_until(lambda: system.create(probe_pod(**spec), dry_run=True), f"a pod with {spec}")
