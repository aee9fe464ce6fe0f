"""The only place that knows about bodies: it reads a review, and writes the reply to it.

An HTTP error would be a way past the hooks that fail open. So every review with a readable uid
gets HTTP 200, and one that cannot be decided gets the verdict that gains its sender nothing.
"""

import logging
import re
import time
from typing import Any, Final

import msgspec
from msgspec import Raw, Struct

from webhook.cluster.replica import Replica
from webhook.edge.hooks import Hooks
from webhook.edge.recording import record
from webhook.edge.replies import reply
from webhook.model.objects import AUDIT
from webhook.model.pods import Pod
from webhook.model.requests import Finding, Request, Verdict

# The API server takes bodies of 3 MiB. A review holds two objects, and Go's JSON can write one
# byte as six.
MAX_BODY: Final = 40 * 1024 * 1024
# The API server writes the request's own fields first, and the objects after them.
HEAD: Final = 64 * 1024
_UID: Final = re.compile(rb'"request"\s*:\s*\{\s*"uid"\s*:\s*"([-\w]{1,128})"')
_OBJECT: Final = re.compile(rb',\s*"(?:object|oldObject)"\s*:')

log = logging.getLogger(__name__)


class _RawRequest(Request[Raw], frozen=True):
    """msgspec cannot decode `Raw | None`, so here an absent object is the raw `null`."""

    new: Raw = msgspec.field(default=Raw(b"null"), name="object")
    old: Raw = msgspec.field(default=Raw(b"null"), name="oldObject")


class _PodReview(Struct, gc=False):
    request: Request[Pod]


class _RawReview(Struct, gc=False):
    request: _RawRequest


_as_pod: Final = msgspec.json.Decoder(_PodReview)
_as_anything: Final = msgspec.json.Decoder(_RawReview)


class Reviews:
    def __init__(self, replica: Replica, hooks: Hooks) -> None:
        self._replica, self._hooks = replica, hooks
        self._latency = {path.encode(): each for path, each in replica.metrics.latency.items()}

    async def answer(self, method: bytes, url: bytes, body: bytes) -> tuple[int, bytes]:
        """The HTTP status, and the body of the reply."""
        path = url.partition(b"?")[0]
        latency = self._latency.get(path)
        if latency is None:
            return 404, b"the hooks are /mutate and /validate\n"
        if method != b"POST":
            return 405, b"POST an AdmissionReview\n"
        if not self._replica.ready:
            return 503, b"not ready: the watches are not synced yet\n"
        if len(body) > MAX_BODY:
            return self._undecided(body, "oversized", f"it is larger than {MAX_BODY >> 20} MiB")
        started = time.monotonic()
        try:
            request: Request[Any] = _decode(body)
            mutating = path == b"/mutate"
            return 200, reply(request.uid, await self._hooks.decide(mutating, request), mutating)
        except RecursionError:
            return self._undecided(body, "unreadable", "it is nested too deeply")
        except (msgspec.DecodeError, ValueError) as error:
            return self._undecided(body, "unreadable", str(error)[:200])
        except Exception:
            log.exception("a review could not be decided")
            return self._undecided(body, "internal", "an internal error, which is in its log")
        finally:
            latency.observe(time.monotonic() - started)

    def _undecided(self, body: bytes, cause: str, detail: str) -> tuple[int, bytes]:
        self._replica.metrics.failed_reviews[cause] += 1
        request = _salvage(body[:HEAD])
        if request is None:
            status = 413 if cause == "oversized" else 400
            return status, f"not an AdmissionReview with a uid: {detail}\n".encode()
        settings = self._replica.settings
        disrupts = request.operation == "DELETE" or request.sub_resource == "eviction"
        spared = (
            disrupts
            or request.caller.username in settings.scheduler_users
            or settings.exempts(request.namespace)
        )
        mode = AUDIT if spared else settings.max_mode
        message = f"Tierguard cannot decide this request: {detail}"
        finding = Finding("Tierguard", 0, cause, mode, message)
        verdict = Verdict([finding], code=500 if cause == "internal" else 400)
        record(self._replica, request, verdict)
        return 200, reply(request.uid, verdict)


def _decode(body: bytes) -> Request[Pod] | Request[Raw]:
    # Nearly every review is of a pod, so that is tried first, in one pass.
    try:
        request = _as_pod.decode(body).request
        if _holds_pods(request):
            return request
    except msgspec.ValidationError:
        if _holds_pods(_as_anything.decode(body).request):
            raise
    return _as_anything.decode(body).request


def _holds_pods(request: Request[Any]) -> bool:
    return request.resource.resource == "pods" and request.sub_resource != "eviction"


def _salvage(head: bytes) -> Request[Any] | None:
    """What can be read of a broken review: the request without its objects, or only its uid."""
    end = _OBJECT.search(head)
    try:
        return _as_anything.decode(head[: end.start()] + b"}}" if end else head).request
    except (msgspec.DecodeError, ValueError, RecursionError):
        found = _UID.search(head)
        return Request(found[1].decode()) if found else None
