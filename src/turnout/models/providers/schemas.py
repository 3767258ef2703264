"""JSON schemas, rewritten into the subsets that providers take."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

from pydantic_core import to_json

from turnout.models.messages import Json, Request, Schema, once_each

_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_KEPT = {"type", "enum", "const", "$ref", "description", "required"}
_DROPPED = {"title", "discriminator", "additionalProperties", "$schema"}
_NESTED = {
    "items",
    "prefixItems",
    "additionalProperties",
    "propertyNames",
    "anyOf",
    "oneOf",
    "allOf",
    "not",
}
_TYPES = {str: "string", int: "number", float: "number", bool: "boolean", type(None): "null"}
_MOST_INLINED = 200  # references; definitions that share others can multiply without end


class _Open(Exception):
    """Closing this schema would change what it means."""


def closed(output: Schema, *, strict: bool) -> Json | None:
    """The schema with every object closed, or None if it has a free-form part.

    With `strict`, OpenAI's rules hold: every field is required, and a schema may recur. Bounds and
    patterns move into descriptions, where the model reads them; they are validated on our side.
    """
    return _closed_forms(output).get(strict)


@once_each
def _closed_forms(output: Schema) -> dict[bool, Json]:
    rules = [True] if _recurs(output.schema) else [True, False]
    try:
        return {strict: _close(_rooted(output.schema), strict) for strict in rules}
    except _Open:
        return {}


def told(request: Request) -> str:
    """The system text with the answer's schema in it, for a model that would not see it else."""
    if request.output is None:
        return request.system
    return f"{request.system}\n\n{_asking_for(request.output)}".lstrip()


@once_each
def _asking_for(output: Schema) -> str:
    asked = "Give your final answer as one JSON object that fits this schema, with no other text:"
    return f"{asked}\n{to_json(output.schema).decode()}"


@once_each
def within_limits(output: Schema) -> bool:
    """Whether older Claude models can enforce this schema. They count no field under a `$ref`."""
    fields = list(_fields(_rooted(output.schema)))
    unions = sum(
        "anyOf" in field or "oneOf" in field or isinstance(field.get("type"), list)
        for field, _ in fields
    )
    return unions <= 16 and sum(optional for _, optional in fields) <= 24


def _fields(node: Any) -> Iterator[tuple[Json, bool]]:
    """Each field's schema, and whether it is optional."""
    if isinstance(node, dict):
        fields = node.get("properties", {})
        yield from ((each, name not in node.get("required", ())) for name, each in fields.items())
        for each in [*fields.values(), *node.get("anyOf", ()), node.get("items")]:
            yield from _fields(each)


def portable(schema: Json, *, reads_refs: bool) -> Json:
    """A schema in which every array has `items`, with its definitions written out if need be."""
    schema = dict(_rewritten(schema, _with_items))
    if reads_refs or "$defs" not in schema or _recurs(schema):
        return schema
    definitions, left = schema["$defs"], iter(range(_MOST_INLINED))

    def inline(node: Json) -> Json:
        node.pop("discriminator", None)  # it points at the definitions
        if "$ref" not in node:
            return node
        next(left)
        definition = definitions[node.pop("$ref").removeprefix("#/$defs/")]
        return {**_rewritten(definition, inline), **node}

    try:
        rest = {key: value for key, value in schema.items() if key != "$defs"}
        return dict(_rewritten(rest, inline))
    except (KeyError, StopIteration, TypeError):
        return schema


def _with_items(node: Json) -> Json:
    if node.get("type") == "array" and "items" not in node:
        kinds = list({to_json(each): each for each in node.get("prefixItems", ())}.values())
        node["items"] = {"anyOf": kinds} if kinds[1:] else kinds[0] if kinds else {}
    return node


def _rewritten(node: Any, change: Callable[[Json], Json]) -> Any:
    """A copy of a schema with a change made to each schema in it, innermost first."""
    if isinstance(node, list):
        return [_rewritten(each, change) for each in node]
    if not isinstance(node, dict):
        return node
    copy = dict(node)
    for key in node.keys() & {"properties", "patternProperties", "$defs"}:
        copy[key] = {name: _rewritten(each, change) for name, each in node[key].items()}
    for key in node.keys() & _NESTED:
        copy[key] = _rewritten(node[key], change)
    return change(copy)


def safe_name(name: str) -> str:
    """A name or id in the characters that every provider takes; `list[Item]` is not."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64] or "answer"


def _rooted(schema: Json) -> Json:
    """Pydantic writes a recursive model as a bare reference, and the root must be an object."""
    if "$ref" not in schema:
        return schema
    return {**schema["$defs"][schema["$ref"].rpartition("/")[2]], "$defs": schema["$defs"]}


def _close(node: Any, strict: bool) -> Json:
    if not isinstance(node, dict) or _is_open(node):
        raise _Open
    result: Json = {}
    notes = []
    for key, value in node.items():
        if key in ("properties", "$defs"):
            result[key] = {name: _close(child, strict) for name, child in value.items()}
        elif key in ("anyOf", "oneOf"):
            result["anyOf"] = [_close(child, strict) for child in value]
        elif key == "items":
            result[key] = _close(value, strict)
        elif key in _KEPT or (key == "format" and value in _FORMATS):
            result[key] = value
        elif key not in _DROPPED:
            notes.append(f"{key}: {to_json(value).decode()}")
    if strict and "type" not in node and (values := _literals(node)):
        result["type"] = sorted({_TYPES[type(value)] for value in values})  # OpenAI requires one
    if notes:
        result["description"] = f"{node.get('description', '')} ({', '.join(notes)})".lstrip()
    if "properties" in result:
        result["additionalProperties"] = False
        if strict:
            result["required"] = list(result["properties"])
    if "$ref" in result and len(result) > 1:
        result["anyOf"] = [{"$ref": result.pop("$ref")}]  # A reference may have no siblings.
    return result


def _literals(node: Json) -> list[Any]:
    return [node["const"]] if "const" in node else list(node.get("enum", ()))


def _is_open(node: Json) -> bool:
    kind = node.get("type")
    if any(type(value) not in _TYPES for value in _literals(node)):
        return True
    if kind == "object":
        return "properties" not in node or node.get("additionalProperties", False) is not False
    if kind == "array":
        return "items" not in node or "prefixItems" in node
    return not node.keys() & {"type", "anyOf", "oneOf", "enum", "const", "$ref"}


def _recurs(schema: Json) -> bool:
    uses = {
        name: set(re.findall(r'"#/\$defs/([^"]+)"', to_json(definition).decode()))
        for name, definition in schema.get("$defs", {}).items()
    }
    while leaves := [name for name, used in uses.items() if not used & uses.keys()]:
        for name in leaves:
            del uses[name]
    return bool(uses)
