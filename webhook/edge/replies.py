"""A verdict as an AdmissionReview."""

from typing import Any, Final

import msgspec

from webhook.model.objects import ENFORCE, WARN
from webhook.model.requests import Verdict

# The API server cuts off what a request's warnings have over 4,096 characters.
MAX_WARNINGS: Final = 10
MAX_FINDINGS: Final = 10
_REASONS: Final = {
    400: "BadRequest",
    403: "Forbidden",
    409: "AlreadyExists",
    422: "Invalid",
    429: "TooManyRequests",
    500: "InternalError",
}
_ENVELOPE: Final = b'{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":%b}'
_PLAINLY_ALLOWED: Final = (
    _ENVELOPE % b'{"uid":%b,"allowed":true,"auditAnnotations":{"decision":"allow"}}'
)
_UNCHANGED: Final = _ENVELOPE % b'{"uid":%b,"allowed":true}'
_encode: Final = msgspec.json.Encoder().encode


def reply(uid: str, verdict: Verdict, mutating: bool = False) -> bytes:
    if not (verdict.findings or verdict.patch or verdict.warnings):
        # The mutating hook has decided nothing then, so it has nothing for the audit log.
        return (_UNCHANGED if mutating else _PLAINLY_ALLOWED) % _encode(uid)
    allowed = verdict.allowed
    annotations = {"decision": "allow" if allowed else "deny"}
    if verdict.findings:
        annotations["findings"] = _encode(verdict.findings[:MAX_FINDINGS]).decode()
    response: dict[str, Any] = {"uid": uid, "allowed": allowed, "auditAnnotations": annotations}
    warned = [f"(Warn mode) {each.message}" for each in verdict.findings if each.mode == WARN]
    if warnings := (verdict.warnings + warned)[:MAX_WARNINGS]:
        response["warnings"] = [_printable(each) for each in warnings]
    if not allowed:
        response["status"] = _refusal(verdict)
    elif verdict.patch:
        response["patchType"], response["patch"] = "JSONPatch", _encode(verdict.patch)
    return _ENVELOPE % _encode(response)


def _refusal(verdict: Verdict) -> dict[str, Any]:
    refusals = [each for each in verdict.findings if each.mode == ENFORCE]
    # Clients retry on "exceeded quota", so a refusal that no retry can mend must not say it.
    causes = [x for x in refusals if not x.message.startswith("exceeded quota: ")] or refusals
    # The API server's own wording names only one ResourceQuota.
    further = [each for each in causes if each.source.startswith("ResourceQuota/")][1:]
    shown = [each.message for each in causes if each not in further][:MAX_FINDINGS]
    status = {
        "code": verdict.code,
        "reason": _REASONS[verdict.code],
        "message": _printable("; also, ".join(shown)),
    }
    if verdict.retry_after:
        status["details"] = {"retryAfterSeconds": verdict.retry_after}
    return status


def _printable(text: str) -> str:
    # A warning travels in a header, and a message ends on a terminal.
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
