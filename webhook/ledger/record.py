"""The record that replicas share, and how it is stored in a ConfigMap's data."""

from hashlib import sha256
from typing import Final

import msgspec
from msgspec import Struct

FORMAT: Final = 1
# An amount takes at most 52 bytes, and a ConfigMap holds 1 MiB.
MAX_AMOUNTS: Final = 16_000


class Entry(Struct, frozen=True, omit_defaults=True):
    """What one replica may have admitted that the watermark does not cover."""

    # The version of the record that its writer replaced, so every write changes it.
    counter: int
    # By account: the unspent grant plus the open reservations.
    amounts: dict[str, int] = {}
    # The accounts in which it is short because of other entries.
    wanted: tuple[str, ...] = ()
    # Stands in for amounts that are not known, or too many to list. Nobody is granted anything.
    everything: bool = False

    @property
    def size(self) -> int:
        return len(self.amounts) + len(self.wanted)


class Record(Struct, frozen=True):
    v: int
    counter: int
    # Every pod that was admitted and is in no entry is stored at or before this resourceVersion.
    watermark: int
    entries: dict[str, Entry]


class Stored(Struct, frozen=True):
    """A version of the ConfigMap. `uid` is empty if it is gone, `record` None if it is unusable."""

    uid: str
    version: int
    record: Record | None


def encode(record: Record, uid: str) -> dict[str, str]:
    text = msgspec.json.encode(record).decode()
    return {"record": text, "checksum": _checksum(text, uid)}


def decode(data: dict[str, str], uid: str) -> Record | None:
    text = data.get("record", "")
    if data.get("checksum") != _checksum(text, uid):
        return None
    try:
        record = msgspec.json.decode(text, type=Record)
    except msgspec.DecodeError:
        return None
    return record if record.v == FORMAT else None


def _checksum(text: str, uid: str) -> str:
    # With the uid in it, a copy restored from a backup does not pass for the current record.
    return sha256(f"{uid}\n{text}".encode()).hexdigest()
