"""An admission request, and the verdict on it."""

from typing import Any, Generic, TypeVar

from msgspec import Struct, field

from webhook.model.objects import ENFORCE, Fields

Subject = TypeVar("Subject")


class Caller(Fields, frozen=True):
    username: str = ""
    groups: tuple[str, ...] = ()


class ResourceName(Fields, frozen=True):
    resource: str = ""


class Request(Fields, Generic[Subject], frozen=True):
    uid: str
    operation: str = "CREATE"
    resource: ResourceName = ResourceName()
    sub_resource: str = ""
    namespace: str = ""
    name: str = ""
    caller: Caller = field(default=Caller(), name="userInfo")
    dry_run: bool = False
    new: Subject | None = field(default=None, name="object")
    old: Subject | None = field(default=None, name="oldObject")


class Finding(Struct, frozen=True, gc=False, omit_defaults=True):
    """A rule that a request breaks. Only in `Enforce` mode does that refuse it."""

    source: str
    generation: int
    rule: str
    mode: str
    message: str
    requested: dict[str, str] | None = None
    used: dict[str, str] | None = None
    hard: dict[str, str] | None = None


class Verdict(Struct, gc=False):
    findings: list[Finding] = []
    # Advice that breaks no rule.
    warnings: list[str] = []
    # JSON Patch operations.
    patch: list[dict[str, Any]] = []
    # The HTTP status that a refusal carries, and how soon the caller should try again.
    code: int = 403
    retry_after: int = 0

    @property
    def allowed(self) -> bool:
        return not self.findings or all(each.mode != ENFORCE for each in self.findings)
