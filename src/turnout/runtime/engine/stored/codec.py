"""Storing a value as JSON, never as a pickle, so that a resumed run gets it back exactly."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, cached_property, lru_cache
from typing import Any

from pydantic import PydanticUserError, TypeAdapter

from turnout import secrets
from turnout.errors import SetupError
from turnout.journal.records import Json
from turnout.runtime.engine.stored.notes import Writer, rebuild
from turnout.runtime.engine.stored.type_names import Classes
from turnout.runtime.engine.values import (
    PLAIN,
    Unstorable,
    as_text,
    digest,
    holds_stars,
    jsonable,
    only_data,
)

_COLLECTIONS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}

on_stored: ContextVar[Callable[[Codec, Any, Json], None] | None] = ContextVar(
    "turnout_on_stored", default=None
)
"""Called with each value that is stored and its stored form, so that a drill can compare them."""


class NotStored(SetupError, ValueError):
    """Code asked for a value that the journal does not have whole."""


class Codec:
    """Stores one function's values so that a resumed run gets back just what the first pass had.

    The stored form has the value's JSON under "value". Unless that says everything, "types" has
    the notes that restore the rest (see `notes`), and a hash of the annotation at the time.
    """

    def __init__(self, annotation: Any, owner: str, module: str = "") -> None:
        self._annotation, self._owner = annotation, owner
        self._classes = Classes(annotation, module)

    def __str__(self) -> str:
        return self._owner

    @cached_property
    def adapter(self) -> TypeAdapter[Any] | None:
        try:
            return None if self._annotation is Any else TypeAdapter(self._annotation)
        except PydanticUserError:
            return None

    @cached_property
    def _signature(self) -> str:
        """Changes when the annotation is edited, but not when its classes move."""
        return digest(
            re.sub(r"(\w+\.|<locals>\.)+(?=\w)|0x\w+", "", repr(self._annotation)), size=3
        )

    @property
    def is_label(self) -> bool:
        """Whether it is for a Literal or an enum, whose value is typed although it is a string."""
        return self.adapter is not None and self.adapter.core_schema["type"] in ("literal", "enum")

    def dump(self, value: Any) -> Json:
        """The stored form. Raises SetupError if the value would not come back as it is."""
        stored = self.keep(value)
        if lost := stored.get("types", {}).get("lost"):
            raise SetupError(
                f"{self._owner} has a {type(value).__name__} that the journal cannot store and "
                f"read back: {lost}."
            )
        return stored

    def keep(self, value: Any) -> Json:
        """Like `dump`, but never raises, for the result of a write that must go on record.

        What cannot be stored is refused by `load` instead, if code asks for it.
        """
        kind = type(value)
        as_declared = self._annotation is Any or self._annotation is kind
        if as_declared and kind in PLAIN and not (kind is str and secrets.REFERENCE in value):
            return {"value": value}
        data, writer = f"<{kind.__name__}>", Writer(self._classes)
        types: Json = {"for": self._signature}
        try:
            try:
                data = only_data(value)
            except Unstorable as error:
                data, types["unreadable"] = jsonable(value), str(error)
            note = writer.note(value, data)
            if writer.met_reference:  # in the JSON too, it must not be taken for one of ours
                data = secrets.map_strings(data, secrets.withhold_references)
                note = writer.note(value, data)
        except Exception as error:  # a user's serializer or property may raise anything
            if self._annotation_restores(value, data):
                return {"value": data}
            lost = (
                "it contains itself, or is nested too deep"
                if isinstance(error, RecursionError)
                else str(error)
            )
            return {"value": data, "types": types | {"lost": lost or repr(error)}}
        if as_declared and note is None:
            return {"value": data}
        notes = {"classes": writer.names, "note": note} if note else {}
        stored = {"value": data, "types": types | notes}
        if note and (watch := on_stored.get()):
            watch(self, value, stored)
        return stored

    def _annotation_restores(self, value: Any, data: Any) -> bool:
        """A model may hold an object that only its own validators can make."""
        with suppress(Exception):
            again = self.load({"value": data})
            return type(again) is type(value) and again == value and repr(again) == repr(value)
        return False

    def load(self, stored: Json) -> Any:
        """A fresh copy of the value. Raises ValueError if it cannot be had."""
        try:
            value, types = secrets.reveal([stored["value"], stored.get("types")])
            if "types" not in stored:
                return self._by_annotation(value)
            if not (isinstance(types, dict) and "for" in types):
                return self._by_mirror(value, types)
            return self._by_notes(value, types)
        except (TypeError, LookupError, AttributeError) as error:
            raise ValueError(error) from None

    def _by_notes(self, value: Any, types: Json) -> Any:
        edited = types["for"] != self._signature
        if "lost" in types:
            if edited and self._annotation in (None, type(None)):
                return None
            if edited and self.adapter:
                return self._by_annotation(value)
            raise NotStored(
                f"{self._owner} could not be stored: {types['lost']}. The write itself is on "
                "record. To go on without its result, annotate the tool with `-> None`."
            )
        note = types.get("note")

        @cache
        def class_at(place: int) -> Any:
            try:
                return self._classes.find(types["classes"][place])
            except LookupError:
                is_root = type(note) is list and place == note[0]
                if edited and is_root and isinstance(self._annotation, type):  # it was renamed
                    return self._annotation
                raise

        value = rebuild(note, value, class_at)
        # New code that declares another type gets that type, or the run stops until it is mended.
        return self.adapter.validate_python(value) if edited and self.adapter else value

    def _by_annotation(self, value: Any) -> Any:
        if self._annotation in (Any, type(value)) or self.adapter is None:
            return value
        return _unless_masked(self.adapter.validate_json(json.dumps(value)))

    def _by_mirror(self, value: Any, types: Any) -> Any:
        """Version 0.1.0 stored a mirror of the value, with a class's name where JSON had none."""
        if types is None:
            return value
        if isinstance(types, str):
            kind = self._classes.find(types)
            return _unless_masked(_adapter(kind).validate_json(json.dumps(value)))
        [(name, inner)] = types.items()
        if name == "dict":
            pairs = zip(value.items(), inner, strict=True)
            return {self._by_mirror(k, kt): self._by_mirror(v, vt) for (k, v), (kt, vt) in pairs}
        return _COLLECTIONS[name](map(self._by_mirror, value, inner))


def _unless_masked(value: Any) -> Any:
    if holds_stars(value):
        raise NotStored("A stored value held a secret, of which the journal has only a mask.")
    return value


@lru_cache(maxsize=256)
def _adapter(kind: Any) -> TypeAdapter[Any]:
    if kind is bytes:
        return TypeAdapter(bytes, config={"val_json_bytes": "base64"})
    return TypeAdapter(kind)


def stored_text(stored: Json) -> str:
    """The text that a model reads of a write's stored result. It is too late to refuse one."""
    text = as_text(stored["value"])
    if isinstance(types := stored.get("types"), dict) and (unread := types.get("unreadable")):
        return f"This was done. Its result holds a {unread}, which cannot be shown: {text}"
    return text
