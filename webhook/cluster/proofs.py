"""Proof that the pod watch has shown everything that was stored before some moment."""

import logging
import time
from contextlib import suppress
from typing import Any, Final

import msgspec

from webhook.cluster.client import ApiError, Client
from webhook.cluster.mirror import Mirror
from webhook.cluster.paths import path_of
from webhook.model.names import GROUP
from webhook.model.objects import Resource

MARKER: Final = f"{GROUP}/marker"
EVENT_TIMEOUT: Final = 5.0
RELIST_EVERY: Final = 20.0
# Gated, so it never runs, and within the restricted Pod Security level.
MARKER_POD: Final[dict[str, Any]] = {
    "metadata": {"generateName": "tierguard-marker-", "labels": {MARKER: "true"}},
    "spec": {
        "schedulingGates": [{"name": MARKER}],
        "serviceAccountName": "tierguard",
        "automountServiceAccountToken": False,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [
            {
                "name": "marker",
                "image": "never-pulled",
                "securityContext": {
                    "allowPrivilegeEscalation": False,
                    "capabilities": {"drop": ["ALL"]},
                },
            }
        ],
    },
}

log = logging.getLogger(__name__)


async def prove(client: Client, mirror: Mirror) -> float:
    """The monotonic time that the watch has been shown to have reached. Raises ApiError."""
    started = time.monotonic()
    path = path_of("Pod", mirror.view.settings.namespace)
    try:
        marker = msgspec.json.decode(await client.call("POST", path, MARKER_POD), type=Resource)
    except ApiError as error:
        just_relisted = mirror.pods.lists > 1 and started - mirror.pods.listed_from < RELIST_EVERY
        if not error.status or just_relisted:
            raise
        # Some other admission rule forbids the marker. A fresh list proves as much, at more cost.
        log.warning("cannot create a marker pod, so all pods are listed again: %s", error)
        await mirror.pods.relist()
        return started
    with suppress(ApiError):
        await client.call("DELETE", path, query={"labelSelector": MARKER})
    if not await mirror.pods.reach(marker.metadata.version, EVENT_TIMEOUT):
        raise ApiError(0, "the pod watch lags")
    return started
