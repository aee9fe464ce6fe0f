"""Any line of an audit log, with the fields that the commands read."""

from datetime import UTC, datetime
from typing import Annotated, Final

import msgspec
from msgspec import Meta, Raw, Struct

from webhook.telemetry.audit import QueueAction

Time = Annotated[datetime, Meta(tz=True)]
# In seconds since the epoch: the years 1970 to 9000.
TIMES: Final = (0, 221_845_392_000)


class RecordedFinding(Struct, gc=False):
    source: str
    rule: str = ""
    mode: str = ""
    message: str = ""

    @property
    def title(self) -> str:
        return f"{self.source}/{self.rule}"


class RecordedPod(Struct, gc=False):
    namespace: str
    uid: str
    version: int
    shape: Raw = Raw()


class RecordedPods(Struct, gc=False):
    namespace: str
    shape: Raw
    uids: list[str]


class Record(Struct, gc=False, rename="camel"):
    """A decision has `decision`, a gap `dropped`, and the others `event`."""

    v: int
    time: Time
    user: str = ""
    operation: str = ""
    resource: str = ""
    namespace: str = ""
    name: str = ""
    priority_class_name: str = ""
    dry_run: bool = False
    decision: str = ""
    findings: tuple[RecordedFinding, ...] = ()
    pod_uid: str = ""
    shape: Raw = Raw()
    creator: str = ""
    class_named: bool = False
    partly_set: tuple[str, ...] = ()
    owner_uid: str = ""
    queue: QueueAction | None = None
    dropped: int = 0
    event: str = ""
    pod: RecordedPod | None = None
    pods: tuple[RecordedPods, ...] = ()
    kind: str = ""
    object: Raw = Raw()
    gone: bool = False
    started: Time | None = None


decode: Final = msgspec.json.Decoder(Record).decode


def stamp(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"
