"""From an object as people write it to the fields that we read, as the API server keeps them."""

from functools import cache, lru_cache
from typing import Any, Final

from msgspec import inspect

from webhook.commands.files.documents import Path, Problem, closest
from webhook.model.quantities import format_amount, parse_amount, quote

_QUANTITY_MAPS: Final = frozenset(
    ("requests", "limits", "overhead", "podFixed", "allocatable", "allocatedResources")
) | {"hard", "used", "default", "defaultRequest", "min", "max"}
# We know only the fields that we read. No other real field is this much like one of them.
_MISSPELT: Final = 0.86
# Nor does any part that we read have a field of these names, unless we read that too.
_MISPLACED: Final = frozenset(
    ("priorityClassName", "priority", "preemptionPolicy", "resources", "requests", "limits")
) | {"cpu", "memory", "containers", "nodeSelector", "labels", "namespace", "replicas", "hard"}
_EXPECTED: Final[dict[type[inspect.Type], tuple[type, str]]] = {
    inspect.StructType: (dict, "a mapping"),
    inspect.DictType: (dict, "a mapping"),
    inspect.VarTupleType: (list, "a list"),
    inspect.StrType: (str, "text"),
    inspect.DateTimeType: (str, "a time"),
    inspect.IntType: (int, "a whole number"),
    inspect.BoolType: (bool, "true or false"),
}
_type_of: Final = cache(inspect.type_info)
_fields: Final[dict[type, dict[str, inspect.Type]]] = {}


def tidy(value: Any, model: type, problems: list[Problem]) -> Any:
    """Only the model's fields, without nulls, and with quantities as text."""
    return _tidy(value, _type_of(model), (), problems)


def mismatch(value: object, expected: str) -> str:
    if isinstance(value, dict | list):
        return f"expected {expected}, found a {'list' if isinstance(value, list) else 'mapping'}"
    if isinstance(value, str):
        return f"expected {expected}, found the text {quote(value)}"
    found = "nothing" if value is None else str(value).lower()[:40]
    advice = "; put it in quotes" if expected == "text" and value is not None else ""
    return f"expected {expected}, found {found}{advice}"


def _tidy(value: Any, shape: inspect.Type, path: Path, problems: list[Problem]) -> Any:
    expected = _EXPECTED.get(type(shape))
    if expected is None:
        return value
    fits = isinstance(value, expected[0])
    if not fits or (expected[0] is int and type(value) is bool):
        problems.append(Problem(path, mismatch(value, expected[1])))
    elif isinstance(shape, inspect.StructType):
        return _struct(value, shape, path, problems)
    elif isinstance(shape, inspect.VarTupleType):
        item = shape.item_type
        return [_tidy(each, item, (*path, index), problems) for index, each in enumerate(value)]
    elif isinstance(shape, inspect.DictType) and isinstance(shape.value_type, inspect.StrType):
        read = _quantity if path[-1] in _QUANTITY_MAPS else _text
        return {key: read(each, (*path, key), problems) for key, each in value.items()}
    return value


def _struct(
    value: dict[str, Any], shape: inspect.StructType, path: Path, problems: list[Problem]
) -> dict[str, Any]:
    fields = _fields.get(shape.cls)
    if fields is None:
        fields = _fields[shape.cls] = {each.encode_name: _set(each.type) for each in shape.fields}
    kept = {}
    for key, each in value.items():
        if key in fields:
            if each is not None:
                kept[key] = _tidy(each, fields[key], (*path, key), problems)
        elif (advice := _advice(key, shape.cls)) and "status" not in path:
            problems.append(Problem((*path, key), f"unknown field; {advice}"))
    return kept


def _set(shape: inspect.Type) -> inspect.Type:
    """The type of an optional field when it is set."""
    if not isinstance(shape, inspect.UnionType):
        return shape
    types = [each for each in shape.types if not isinstance(each, inspect.NoneType)]
    return types[0] if len(types) == 1 else shape


@lru_cache(maxsize=4096)
def _advice(key: str, model: type) -> str | None:
    # A long name may be off by no more letters than a short one.
    if meant := closest(key, _fields[model], max(_MISSPELT, 1 - 2.5 / (len(key) or 1))):
        return f"did you mean {quote(meant)}?"
    return "it belongs at another level" if key in _MISPLACED else None


def _text(value: object, path: Path, problems: list[Problem]) -> object:
    if not isinstance(value, str | None):
        problems.append(Problem(path, mismatch(value, "text")))
    return value or ""


def _quantity(value: object, path: Path, problems: list[Problem]) -> str:
    if isinstance(value, dict | list | bool):
        problems.append(Problem(path, mismatch(value, "a quantity")))
        return "0"
    text = "0" if value is None else str(value).strip()
    try:
        amount = parse_amount(text)
    except ValueError as error:
        problems.append(Problem(path, str(error)))
        return "0"
    return text if isinstance(value, str) else format_amount(str(path[-1]), amount)
