"""Points the API server at the hooks, and knows when that has taken effect."""

import secrets

from webhook.commands import manifests
from webhook.commands.sandbox.client import Client, Json
from webhook.commands.sandbox.provision import probe_pod
from webhook.commands.sandbox.waiting import SandboxError, wait_until

KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")


def prerequisites(api: Client, ca_pem: bytes) -> list[Json]:
    """All that a replica needs before it starts: CRDs, namespace, ServiceAccount and RBAC."""
    return [obj for obj in manifests.objects(api.url, ca_pem) if obj["kind"] not in KINDS]


def register(api: Client, url: str, ca_pem: bytes) -> None:
    """Returns once the API server calls the hooks at `url`, and they have answered it."""
    for obj in manifests.objects(url, ca_pem):
        if obj["kind"] in KINDS:
            api.apply(obj).check()
    wait_for_configurations(api)
    reply = api.create(probe_pod(), dry_run=True)
    if reply.status >= 500:
        raise SandboxError(f"the API server cannot call the hooks at {url}: {reply.message}")


def unregister(api: Client) -> None:
    """Returns once the API server calls the hooks no more."""
    for kind in KINDS:
        reply = api.delete(f"{kind}/tierguard")
        if reply.status != 404:
            reply.check()
    wait_for_configurations(api)


def wait_for_configurations(api: Client) -> None:
    """Waits until every change made so far to a webhook configuration is in effect."""
    for kind in KINDS:
        _pass_sentinel(api, kind)


def _pass_sentinel(api: Client, kind: str) -> None:
    # The API server learns of configurations in order, by a watch. Once it obeys this one, it
    # obeys all earlier changes. Its condition cannot be evaluated, so it refuses with no call.
    name = f"sentinel-{secrets.token_hex(4)}"
    rule = {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"]}
    hook = {
        "name": "sentinel.tierguard.dev",
        "clientConfig": {"url": api.url},
        "rules": [rule | {"resources": ["configmaps"]}],
        "objectSelector": {"matchLabels": {"sentinel": name}},
        "matchConditions": [{"name": "fails", "expression": "object.sentinel == 1"}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    metadata = {"name": name, "labels": {"sentinel": name}}
    sentinel = {"kind": kind, "metadata": metadata, "webhooks": [hook]}
    api.create(sentinel).check()
    probe = {"kind": "ConfigMap", "metadata": metadata}
    wait_until(
        lambda: "object.sentinel" in api.create(probe, dry_run=True).message,
        f"the API server to load the {kind}s",
    )
    api.delete(sentinel).check()
