"""Checks our own objects against the schemas in their CustomResourceDefinitions."""

from collections.abc import Iterator
from functools import cache
from typing import Any, Final

import jsonschema
import yaml

from webhook.commands.files.documents import Problem, closest
from webhook.commands.files.fields import mismatch
from webhook.data import MANIFESTS
from webhook.model.quantities import quote

_TYPES: Final = {
    "object": "a mapping",
    "array": "a list",
    "string": "text",
    "integer": "a whole number",
    "boolean": "true or false",
}
_BOUNDS: Final = {
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "minLength": "must not be empty",
    "minItems": "must not be empty",
    "minProperties": "must not be empty",
    "maxLength": "may have at most {} characters",
    "maxItems": "may have at most {} items",
    "maxProperties": "may have at most {} keys",
    "pattern": "must match {}",
}


def violations(kind: str, value: dict[str, Any]) -> list[Problem]:
    # The API server drops a null field, and the status of an object that is applied.
    applied = _without_nulls({key: each for key, each in value.items() if key != "status"})
    errors = _validator(kind).iter_errors(applied)
    return [problem for error in errors for problem in _explain(error)]


@cache
def _validator(kind: str) -> Any:
    plural = f"{kind.lower()}s".replace("ys", "ies")
    text = (MANIFESTS / "chart" / "definitions" / f"{plural}.yaml").read_bytes()
    schema = yaml.load(text, yaml.CSafeLoader)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    _close(schema)
    keywords = {"x-kubernetes-list-map-keys": _unique_keys}
    return jsonschema.validators.extend(jsonschema.Draft4Validator, keywords)(schema)  # type: ignore[no-untyped-call]


def _close(schema: dict[str, Any]) -> None:
    """kubectl refuses a field that a schema does not list."""
    if "properties" in schema:
        schema["additionalProperties"] = False
        for each in schema["properties"].values():
            _close(each)
    if "items" in schema:
        _close(schema["items"])


def _unique_keys(validator: Any, keys: list[str], items: Any, schema: Any) -> Iterator[Exception]:
    seen = set()
    for index, item in enumerate(items if isinstance(items, list) else ()):
        if isinstance(item, dict) and isinstance(name := item.get(keys[0]), str):
            if name in seen:
                yield jsonschema.ValidationError(f"{quote(name)} is used twice", path=(index,))
            seen.add(name)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value


def _explain(error: Any) -> Iterator[Problem]:
    path, found, rule = tuple(error.absolute_path), error.instance, error.validator_value
    match error.validator:
        case "additionalProperties":
            known = error.schema["properties"]
            for key in (key for key in found if key not in known):
                yield Problem((*path, key), f"unknown field; {_suggestion(key, list(known))}")
        case "required":
            known = error.schema["properties"]
            # One that is only misspelt is reported as that.
            misspelt = {closest(key, known) for key in found if key not in known}
            for key in (key for key in rule if key not in found and key not in misspelt):
                yield Problem((*path, key), "this field is required")
        case "enum":
            yield Problem(path, f"{quote(str(found))} is not allowed; {_suggestion(found, rule)}")
        case "type":
            yield Problem(path, mismatch(found, _TYPES[rule]))
        case keyword:
            yield Problem(
                path, _BOUNDS[keyword].format(rule) if keyword in _BOUNDS else error.message
            )


def _suggestion(word: object, known: list[str]) -> str:
    meant = closest(str(word), known)
    return f"did you mean {quote(meant)}?" if meant else f"use one of {', '.join(known)}"
