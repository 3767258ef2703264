"""A value as the typed fields of a form, and what a person typed in them as a value again."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from turnout.errors import TurnoutError
from turnout.journal.records import Json
from turnout.runtime.inbox.answers import typed_json
from turnout.text import text_of, value_of

_DEEPEST = 4  # a part below this is one field of JSON
_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", dict: "object"}
_NUMBER = r"[-+]?(\d{1,300}|\d{0,300}\.\d+)([eE][-+]?\d{1,2})?"
HINTS = {"integer": "a whole number", "number": "a number", "json": "JSON"}


@dataclass(frozen=True)
class FormField:
    """One part of a value.

    Attributes:
        path: The value's name, then the keys that lead to this part.
        kind: line, text, integer, number, choice, json, or any (JSON if it is that, else text).
        before: What the part holds now, or None.
        nullable: Whether leaving it empty means None.
    """

    path: tuple[str, ...]
    kind: str
    before: Any
    nullable: bool
    choices: Sequence[Any] = ()

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def label(self) -> str:
        return " / ".join(self.path[1:]) or self.path[0]

    @property
    def hint(self) -> str:
        return ", ".join(filter(None, [HINTS.get(self.kind), "may be empty" * self.nullable]))

    @property
    def text(self) -> str:
        if self.before is None:
            return ""
        if isinstance(self.before, list) and any(isinstance(v, dict) for v in self.before):
            return json.dumps(self.before, ensure_ascii=False, indent=1)
        return text_of(self.before)

    def read(self, typed: str) -> Any:
        """The value that a person means. Spaces around it are a slip, unless it came with some."""
        text = typed if self.kind == "text" and self.text != self.text.strip() else typed.strip()
        if self.text in (typed, text):
            return self.before
        if not text and self.nullable:
            return None
        if self.kind == "line" and not text.isprintable():
            hidden = ascii(next(char for char in text if not char.isprintable()))
            raise self.refusal(
                f"holds a line break or a hidden character ({hidden}). Type it again"
            )
        if self.kind == "line" and not text:
            raise self.refusal("cannot be empty")
        if self.kind in ("line", "text"):
            return text
        if self.kind == "any":
            return value_of(text, typed_json)
        if self.kind == "choice":
            choices = {text_of(choice): choice for choice in self.choices}
            if text not in choices:
                raise self.refusal(f"is one of {', '.join(choices)}, and not {text!r:.60}")
            return choices[text]
        with suppress(ValueError, RecursionError):
            return typed_json(text) if self.kind == "json" else self._number(text)
        example = {"integer": "120", "number": "1200.50", "json": '["a", "b"]'}[self.kind]
        raise self.refusal(f"takes {HINTS[self.kind]}, such as {example}, and not {text!r:.60}")

    def _number(self, text: str) -> Any:
        if not re.fullmatch(_NUMBER, text, re.ASCII):
            raise ValueError(text)
        if isinstance(self.before, str):  # a Decimal, which keeps its digits as text
            return text
        if self.kind == "integer" or text.lstrip("+-").isdigit():
            return int(text)
        # An empty field may be a Decimal's too. A float takes the same text.
        return text if self.before is None and repr(float(text)) != text else float(text)

    def refusal(self, why: str) -> TurnoutError:
        return TurnoutError(f'"{self.label}" {why}. Nothing was decided.')


def fields(name: str, schema: Json, value: Any = None) -> list[FormField]:
    """A field for each part. Where the JSON Schema says nothing, the value's own types decide."""
    return list(_parts((name,), schema, value, schema.get("$defs", {}), False))


def _parts(
    path: tuple[str, ...], schema: Json, value: Any, known: Json, nullable: bool
) -> Iterator[FormField]:
    options = [each for each in schema.get("anyOf", [schema]) if each.get("type") != "null"]
    nullable |= len(options) < len(schema.get("anyOf", [schema]))
    schema = options[0] if len(options) == 1 else {}
    if "$ref" in schema:
        schema = known[schema["$ref"].rpartition("/")[2]]
    kind = schema.get("type") or _TYPES.get(type(value), "any" if value is None else "json")
    declared = schema.get("properties", {})
    keys = list(value if isinstance(value, dict) else declared if path[0] == "result" else ())
    if kind == "object" and keys and len(path) <= _DEEPEST and "." not in "".join(keys):
        for key in keys:
            part, optional = declared.get(key, {}), key not in schema.get("required", keys)
            inner = (*path, key), part, (value or {}).get(key), known
            yield from _parts(*inner, optional and value is None)
    elif choices := [True, False] if kind == "boolean" else schema.get("enum"):
        yield FormField(path, "choice", value, nullable, choices)
    elif kind == "string":
        text = str(value or "").strip(" ")
        is_line = text.isprintable() and (len(text) < 40 or " " not in text)
        yield FormField(path, "line" if is_line else "text", value, nullable)
    else:
        kind = kind if kind in ("integer", "number", "any") else "json"
        yield FormField(path, kind, value, nullable)


def filled(found: Sequence[FormField], form: Mapping[str, str], value: Any = None) -> Any:
    """A copy of the value, with each part that the form has. With no value, blanks are left out."""
    whole = {found[0].path[0]: deepcopy(value)} if found else {}
    given = {name for name, text in form.items() if value is not None or text.strip()}
    for field in found:
        if field.name in given:
            holder = whole
            for key in field.path[:-1]:
                holder[key] = holder.get(key) or {}
                holder = holder[key]
            holder[field.path[-1]] = field.read(form[field.name])
        elif value is None and not field.nullable and given & {each.name for each in found}:
            raise field.refusal("is needed too")
    return next(iter(whole.values()), value)
