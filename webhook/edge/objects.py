"""Reviews of PriorityClasses, our own objects and workloads."""

from typing import Final, TypeVar

import msgspec
from msgspec import Raw, Struct

from webhook.cluster.paths import plural
from webhook.cluster.replica import Replica
from webhook.decisions import changes, workloads
from webhook.decisions.view import RULES
from webhook.edge.recording import record
from webhook.model.objects import Namespace, PriorityClass, Resource
from webhook.model.pods import Workload
from webhook.model.requests import Request, Verdict

Kind = TypeVar("Kind")

OUR_KINDS: Final = {plural(kind.__name__): kind for kind in RULES}
# Each costs a call to the API server.
MAX_LOOKUPS: Final = 3


class _WithSpec(Struct):
    spec: object = None


class ObjectHooks:
    def __init__(self, replica: Replica) -> None:
        self._replica, self._view = replica, replica.view

    async def mutate(self, request: Request[Raw]) -> Verdict:
        is_class = request.resource.resource == "priorityclasses"
        if not is_class or (new := _decode(request.new, PriorityClass)) is None:
            return Verdict()
        _, verdict = changes.translate_class(new)
        if not verdict.allowed:
            record(self._replica, request, verdict, specs=(None, _class_spec(new)))
        return verdict

    async def validate(self, request: Request[Raw]) -> Verdict:
        resource = request.resource.resource
        if resource == "priorityclasses":
            return self._validate_class(request)
        if resource in OUR_KINDS:
            return await self._validate_rule(request, OUR_KINDS[resource])
        if resource in workloads.KINDS:
            return await self._foresee(request, workloads.KINDS[resource])
        return Verdict()

    def _validate_class(self, request: Request[Raw]) -> Verdict:
        new, old = _decode(request.new, PriorityClass), _decode(request.old, PriorityClass)
        request = _named(request, new or old)
        if new is None:
            verdict = changes.check_class_deletion(self._view, request.name)
        else:
            verdict = changes.check_class(new, old)
        record(self._replica, request, verdict, specs=(_class_spec(old), _class_spec(new)))
        return verdict

    async def _validate_rule(self, request: Request[Raw], kind: type[Resource]) -> Verdict:
        new_spec, old_spec = (
            each and each.spec
            for each in (_decode(request.new, _WithSpec), _decode(request.old, _WithSpec))
        )
        request = _named(request, _decode(request.new, Resource) or _decode(request.old, Resource))
        verdict = Verdict()
        # An object that got in while we were down can still be relabelled, and deleted.
        if new := _decode(request.new, kind):
            for name in list(self._view.read_rule(new).missing)[:MAX_LOOKUPS]:
                await self._replica.mirror.catch_up(PriorityClass, name)
            verdict = changes.check_rule(self._view, new)
            if new_spec == old_spec and not verdict.allowed:
                verdict = Verdict(warnings=[each.message for each in verdict.findings])
        record(self._replica, request, verdict, specs=(old_spec, new_spec))
        return verdict

    async def _foresee(self, request: Request[Raw], kind: str) -> Verdict:
        new, old = _decode(request.new, Workload), _decode(request.old, Workload)
        view, mirror = self._view, self._replica.mirror
        if new is None:
            return Verdict()
        space = view.namespaces.get(request.namespace)
        if space is None or not space.known:
            await mirror.catch_up(Namespace, request.namespace)
        name = workloads.pods_of(kind, new)[0].spec.priority_class_name
        if name and name not in view.classes:
            await mirror.catch_up(PriorityClass, name)
        space = view.namespaces.get(request.namespace)
        return Verdict(warnings=workloads.foresee(view, space, kind, new, old) if space else [])


def _decode(raw: Raw | None, kind: type[Kind]) -> Kind | None:
    found: Kind | None = msgspec.json.decode(raw or b"null", type=kind | None)
    return found


def _named(request: Request[Raw], subject: Resource | None) -> Request[Raw]:
    # The request has no name when a whole collection is deleted, or a name is generated.
    return msgspec.structs.replace(request, name=subject.metadata.name) if subject else request


def _class_spec(found: PriorityClass | None) -> dict[str, object] | None:
    if found is None:
        return None
    return {
        "value": found.value,
        "globalDefault": found.global_default,
        "preemptionPolicy": found.policy,
    }
