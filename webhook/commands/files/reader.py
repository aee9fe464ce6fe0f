"""From the files and folders on a command line to typed objects, each with its place."""

import json
import os
import re
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Final

import click
import msgspec
from msgspec import Struct

from webhook.commands.files import fields, json_text, yaml_text
from webhook.commands.files.documents import TOO_DEEP, Mapping, Path, Problem, Unreadable, line_of
from webhook.commands.files.kinds import KINDS, LISTS, misnamed
from webhook.commands.terminal.text import Failure, counted, progress, warn
from webhook.model.names import API_VERSION
from webhook.model.objects import Resource
from webhook.model.pods import Pod
from webhook.model.quantities import quote
from webhook.model.usage import usage_of

MIB: Final = 2**20
MAX_JSON: Final = 1024 * MIB
# YAML takes over ten times as long to read, and as much more memory.
MAX_YAML: Final = 64 * MIB
# Nobody has edited a larger one by hand.
LARGE_DUMP: Final = 8 * MIB
MAX_PROBLEMS: Final = 20
SUFFIXES: Final = (".yaml", ".yml", ".json")
_NAME: Final = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")


class Entry(Struct):
    file: str
    line: int
    kind: str
    object: Resource
    line_of: Callable[[Path], int]

    @property
    def name(self) -> str:
        return self.object.metadata.name or self.object.metadata.generate_name

    def describe(self, problem: Problem) -> str:
        title = f"{self.kind} {quote(self.name)}: " if self.name else ""
        return f"{self.file}:{self.line_of(problem.path)}: {title}{problem}"


class Manifests(Struct):
    entries: list[Entry] = []
    # The objects that we do not read, by kind.
    ignored: Counter[str] = msgspec.field(default_factory=Counter)
    problems: list[str] = []


class _ListedPod(Pod, frozen=True):
    api_version: str = ""
    kind: str = ""


_listed_pods: Final = msgspec.json.Decoder(_ListedPod)


def read(arguments: Iterable[str], *, recursive: bool = False) -> Manifests:
    """Raises Failure, with all that is wrong in the files."""
    found = Manifests()
    for argument in dict.fromkeys(arguments):
        for path in _files(argument, recursive) if os.path.isdir(argument) else [argument]:
            file = "<stdin>" if path == "-" else path
            try:
                _read_file(found, file, _contents(path, file))
            except Unreadable as error:
                found.problems.append(f"{file}:{error.line}: {error.cause}")
            except OSError as error:
                found.problems.append(f"{file}: {error.strerror}")
    progress()
    refuse(found.problems)
    if not found.entries and not found.ignored:
        raise Failure("the input holds no objects")
    return found


def refuse(problems: list[str]) -> None:
    if problems:
        distinct = list(dict.fromkeys(problems))
        more = ["there may be more problems"] if len(distinct) > MAX_PROBLEMS else []
        raise Failure(*distinct[:MAX_PROBLEMS], *more)


def _files(folder: str, recursive: bool) -> Iterator[str]:
    def unlisted(error: OSError) -> None:
        raise Failure(f"{error.filename}: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=unlisted):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (os.path.join(parent, name) for name in sorted(names) if name.endswith(SUFFIXES))
        if not recursive:
            if folders:
                warn(f"the folders inside {folder} were not read; -R reads them too", "note")
            return


def _contents(path: str, file: str) -> bytes:
    with click.open_file(path, "rb") as stream:
        known = None if path == "-" else os.stat(path)
        too_large = known and stat.S_ISREG(known.st_mode) and known.st_size > MAX_JSON
        data: bytes = b"" if too_large else stream.read(MAX_JSON + 1)
    if too_large or len(data) > MAX_JSON:
        raise Failure(f"{file}: larger than the limit of {MAX_JSON // MIB} MiB")
    encoding = json.detect_encoding(data)
    try:
        return data if encoding == "utf-8" else data.decode(encoding).encode()
    except UnicodeError as error:
        raise Failure(f"{file}: not text: {error}") from None


def _read_file(found: Manifests, file: str, data: bytes) -> None:
    not_json = None
    if json_text.looks_like_json(data):
        try:
            pieces = json_text.pieces(data)
        except Unreadable as error:
            # It may be YAML in flow style.
            not_json = error
        else:
            for piece in pieces:
                _add_piece(found, file, piece, len(data) > LARGE_DUMP)
            return
    if len(data) > MAX_YAML:
        limit = f"YAML is read up to {MAX_YAML // MIB} MiB; use `kubectl get -o json`"
        raise not_json or Failure(f"{file}: too large: {limit}")
    if len(data) > MIB:
        progress(f"reading {file}")
    try:
        for line, value in yaml_text.documents(data):
            _add(found, file, line, value, partial(line_of, value, line=line))
    except Unreadable as error:
        raise (not_json if not_json and file.endswith(".json") else error) from None


def _add_piece(found: Manifests, file: str, piece: json_text.Piece, large: bool) -> None:
    if large and (pod := _stored_pod(piece)):
        _keep(found, Entry(file, piece.line, "Pod", pod, piece.line_of))
    else:
        _add(found, file, piece.line, piece.value(), piece.line_of, piece.api_version, piece.kind)


def _stored_pod(piece: json_text.Piece) -> Pod | None:
    """A pod that the API server wrote needs no tidying, and dumps are made of them."""
    try:
        pod = _listed_pods.decode(piece.raw)
        named = pod.api_version or piece.api_version, pod.kind or piece.kind
        if named == ("v1", "Pod") and pod.metadata.uid and pod.metadata.version:
            usage_of(pod)
            return Pod(pod.metadata, pod.spec, pod.status)
    except (ValueError, RecursionError):
        pass
    return None


def _add(
    found: Manifests,
    file: str,
    line: int,
    value: Any,
    lines: Callable[[Path], int],
    api_version: Any = "",
    kind: Any = "",
) -> None:
    if len(found.problems) > MAX_PROBLEMS:
        return
    if not isinstance(value, dict):
        found.problems.append(f"{file}:{line}: {fields.mismatch(value, 'a Kubernetes object')}")
        return
    api_version, kind = value.get("apiVersion") or api_version, value.get("kind") or kind
    entry = Entry(file, line, "", Resource(), lines)
    problems = [
        Problem((key,), fields.mismatch(each, "text") if each else "this field is required")
        for key, each in (("apiVersion", api_version), ("kind", kind))
        if not (each and isinstance(each, str))
    ]
    if problems:
        pass
    elif kind in LISTS and isinstance(value.get("items"), list | None):
        for item in value.get("items") or ():
            start = item.line if isinstance(item, Mapping) else line
            lines = partial(line_of, item, line=start)
            _add(found, file, start, item, lines, api_version, LISTS[kind])
    elif kind in LISTS:
        problems.append(Problem(("items",), fields.mismatch(value["items"], "a list")))
    elif kind in KINDS and KINDS[kind][0] == api_version:
        entry.kind = kind
        entry.object = _typed(kind, value, problems)
        if not problems:
            _keep(found, entry)
    elif problem := misnamed(api_version, kind):
        problems.append(problem)
    else:
        found.ignored[kind] += 1
    found.problems += map(entry.describe, problems)


def _keep(found: Manifests, entry: Entry) -> None:
    found.entries.append(entry)
    if len(found.entries) % 2000 == 0:
        progress(f"read {counted(len(found.entries), 'object')}")


def _typed(kind: str, value: dict[str, Any], problems: list[Problem]) -> Resource:
    api_version, model = KINDS[kind]
    try:
        if api_version == API_VERSION:
            # jsonschema takes longer to import than most checks take to run.
            from webhook.commands.files.schemas import violations

            problems += violations(kind, value)
        tidy = None if problems else fields.tidy(value, model, problems)
        if not problems:
            typed = msgspec.json.decode(msgspec.json.encode(tidy), type=model)
            problems += _naming_problems(typed)
            return typed
    except RecursionError:
        problems.append(Problem((), TOO_DEEP))
    except ValueError as error:
        cause, _, where = str(error).partition(" - at `$")
        problems.append(Problem.parse(f"{where}: {cause}"))
    return Resource()


def _naming_problems(typed: Resource) -> Iterator[Problem]:
    metadata = typed.metadata
    if not metadata.name and not metadata.generate_name:
        yield Problem(("metadata", "name"), "this field is required")
    for key, name in (("name", metadata.name), ("namespace", metadata.namespace)):
        if name and not (len(name) <= 253 and _NAME.fullmatch(name)):
            rule = "use up to 253 lower-case letters, digits, '-' and '.'"
            yield Problem(("metadata", key), f"{quote(name)} is not a name; {rule}")
    if not re.fullmatch(r"[0-9]{0,20}", metadata.resource_version):
        yield Problem(("metadata", "resourceVersion"), "not a version; leave it out")
