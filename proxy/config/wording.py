"""Turns pydantic's errors into complaints in the words of the file."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from proxy.config.errors import KeyPath, Mistake, closest, did_you_mean, has
from proxy.config.schema import json_schema

_MAPPING = "expected keys and values, as in `{key: value}`"
_LIST = "expected a list, as in `[a, b]` or lines that begin with `- `"
_MESSAGES = {
    "model_type": _MAPPING,
    "dict_type": _MAPPING,
    "tuple_type": _LIST,
    "list_type": _LIST,
    "frozen_set_type": _LIST,
    "string_type": "expected text; put it in quotes",
    "int_type": "expected a whole number",
    "int_parsing": "expected a whole number",
    "int_from_float": "expected a whole number",
    "float_type": "expected a number",
    "float_parsing": "expected a number",
    "too_short": "is empty; add at least one entry",
}


@dataclass(frozen=True)
class Complaint:
    path: KeyPath
    message: str
    of_key: bool = False  # The key is at fault, not its value.


def complaints(error: ValidationError, model: type[BaseModel], data: object) -> list[Complaint]:
    by_path: dict[KeyPath, list[ErrorDetails]] = defaultdict(list)
    missing: set[tuple[KeyPath, str]] = set()
    for details in error.errors(include_url=False):
        cause = details.get("ctx", {}).get("error")
        location = details["loc"] + (cause.at if isinstance(cause, Mistake) else ())
        if details["type"] == "missing":
            missing.add((_written_part(location[:-1], data), str(location[-1])))
        elif details["type"] != "default_factory_not_called":
            by_path[_written_part(location, data)].append(details)

    # Each form of a union objects. The one that got furthest into the value is the one that was meant.
    entered = {path[:length] for path in by_path for length in range(len(path))}
    entered |= {path[:length] for path, _ in missing for length in range(len(path) + 1)}
    found = []
    for path, errors in by_path.items():
        if errors[0]["type"] == "extra_forbidden":
            keys = _keys_at(model, tuple(0 if isinstance(part, int) else part for part in path[:-1]))
            missing.discard((path[:-1], closest(str(path[-1]), keys) or ""))
            found.append(Complaint(path, _unknown_key(str(path[-1]), keys), of_key=True))
        elif path not in entered:
            found.append(Complaint(path, _describe(errors), of_key=errors[0]["loc"][-1:] == ("[key]",)))
    return found + [Complaint(path, f"`{key}` is missing; add it") for path, key in sorted(missing, key=str)]


def _written_part(location: KeyPath, value: Any) -> KeyPath:
    """The location less what the file does not have: names of union members, keys that shorthands imply."""
    path = []
    for part in location:
        if has(value, part):
            path.append(part)
            value = value[part]
    return tuple(path)


def _unknown_key(key: str, keys: tuple[str, ...]) -> str:
    if key.partition(":")[0] in keys:
        return "unknown key; put a space after the colon"
    return "unknown key" + did_you_mean(key, keys, f"the keys here are {', '.join(keys)}" if keys else "")


def _describe(errors: list[ErrorDetails]) -> str:
    value = errors[0]["input"]
    literals = [error for error in errors if error["type"] == "literal_error"]
    words = [*re.findall(r"'([^']*)'", error["ctx"]["expected"]) for error in literals]
    choices = ", ".join(f"`{word}`" for word in words)
    others = [error for error in errors if error not in literals]
    if not others and words:
        return f"expected one of {choices}" + did_you_mean(str(value), words)
    error = min(others or errors, key=lambda error: error["type"] != "value_error")
    if error["type"] == "value_error":
        message = str(error["ctx"]["error"])
    else:
        message = _MESSAGES.get(error["type"]) or error["msg"].replace("Input should", "must")
    if message == _MAPPING and (value is True or value == "on"):
        message += ", or `{}` for the usual ones"
    if value is None and not message.startswith("has no value"):
        message = "has no value; give it one"
    return f"{message}, or {choices}" if words and message.startswith("expected") else message


@cache
def _schema(model: type[BaseModel]) -> dict[str, Any]:
    return json_schema(model)


def _keys_at(model: type[BaseModel], path: KeyPath) -> tuple[str, ...]:
    root = _schema(model)

    def forms(schema: Any) -> Iterator[dict[str, Any]]:
        if isinstance(schema, dict):
            yield schema
            if "$ref" in schema:
                yield from forms(root["$defs"][schema["$ref"].rpartition("/")[2]])
            for form in schema.get("anyOf", []) + schema.get("oneOf", []):
                yield from forms(form)

    def child(schema: dict[str, Any], part: str | int) -> object:
        if isinstance(part, int):
            return schema.get("items")
        return schema.get("properties", {}).get(part, schema.get("additionalProperties"))

    here = list(forms(root))
    for part in path:
        here = [*forms(child(schema, part)) for schema in here]
    return tuple(dict.fromkeys(*schema.get("properties", ()) for schema in here))
