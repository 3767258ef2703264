"""Exceptions as the journal keeps them, so that a resumed run can catch the same ones.

An exception comes back with its class, arguments, attributes and cause. Its class is looked up
among those that are loaded, and is never imported.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from pydantic import ValidationError
from pydantic_core import PydanticCustomError

from turnout.errors import SetupError
from turnout.journal.records import Json
from turnout.runtime.engine.stored.codec import Codec
from turnout.runtime.engine.values import bounded, jsonable

_ANY = Codec(Any, "An exception")
_MOST_DEPTH = 5
_MOST_TEXT = 8_000
_SCALARS = (str, int, float, bool, type(None))


def store_error(error: BaseException, depth: int = _MOST_DEPTH) -> Json:
    kind = type(error)
    classes = [f"{each.__module__}:{each.__qualname__}" for each in _line_of(kind)]
    stored: Json = {"classes": classes, "text": bounded(_shown(str, error), _MOST_TEXT)}
    if isinstance(error, ValidationError):
        errors = jsonable(error.errors(include_url=False))
        return stored | {"title": error.title, "errors": errors}
    # The built-in class knows where it keeps fields such as an OSError's file name.
    args: Any = _built_in(kind).__reduce__(error)[1]
    stored["args"] = [_store(value, depth) for value in args]
    stored["attributes"] = {name: _store(value, depth) for name, value in vars(error).items()}
    if error.__cause__ and depth:
        stored["cause"] = store_error(error.__cause__, depth - 1)
    return stored


def restore_error(stored: Json) -> BaseException:
    if "errors" in stored:
        return _validation_error(stored)
    kind = _find_class(stored["classes"], stored["text"])
    args, base = [_restore(value) for value in stored["args"]], _built_in(kind)
    error = base.__new__(kind, *args)  # its own __init__ may take other arguments than `args`
    base.__init__(error, *args)
    vars(error).update({name: _restore(value) for name, value in stored["attributes"].items()})
    if "cause" in stored:
        error.__cause__ = restore_error(stored["cause"])
    return error


class Outline:
    """Stands in for an attribute that cannot be stored, such as an HTTP response.

    It has that object's plain public fields, such as `status_code`, and refuses all others.
    """

    def __init__(self, stored: Json) -> None:
        vars(self).update(stored["fields"], _stored=stored)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise SetupError(
            f"The flow read `{name}` of a {self._stored['outline']} in an exception that it caught "
            "before it was resumed, and the journal cannot store that. Catch the exception inside "
            "the step, and return what the flow needs."
        )

    def __bool__(self) -> bool:
        return bool(self._stored["true"])

    def __str__(self) -> str:
        return str(self._stored["text"])

    def __repr__(self) -> str:
        return str(self._stored["repr"])


def _store(value: Any, depth: int) -> Json:
    if isinstance(value, BaseException) and depth:
        return {"error": store_error(value, depth - 1)}
    if isinstance(value, list | tuple) and value and isinstance(value[0], BaseException):
        return {"items": [_store(item, max(depth, 1)) for item in value]}  # those of a group
    with suppress(SetupError):
        return _ANY.dump(value)
    fields = {
        name: field
        for name, field in getattr(value, "__dict__", {}).items()
        if type(field) in _SCALARS and not name.startswith("_")
    }
    if isinstance(getattr(value, "_content", None), bytes):  # a response that has been read
        fields["text"] = bounded(str(getattr(value, "text", "")), _MOST_TEXT)
    return {
        "outline": type(value).__name__,
        "fields": jsonable(fields),
        "true": _shown(bool, value) == "True",
        "text": bounded(_shown(str, value), _MOST_TEXT),
        "repr": bounded(_shown(repr, value), _MOST_TEXT),
    }


def _restore(stored: Json) -> Any:
    if "error" in stored:
        return restore_error(stored["error"])
    if "items" in stored:
        return [_restore(item) for item in stored["items"]]
    return Outline(stored) if "outline" in stored else _ANY.load(stored)


def _shown(show: Any, value: Any) -> str:
    with suppress(Exception):
        return str(show(value))
    return type(value).__name__


def _line_of(kind: type[BaseException]) -> list[type[BaseException]]:
    """The classes from just below BaseException down to this one."""
    if kind is BaseException:
        return []
    return [*_line_of(next(b for b in kind.__bases__ if issubclass(b, BaseException))), kind]


def _built_in(kind: type[BaseException]) -> type[BaseException]:
    """The built-in class whose fields an exception has."""
    while kind.__module__ != "builtins":
        kind = kind.__base__ if issubclass(kind.__base__ or object, BaseException) else Exception  # type: ignore[assignment]
    return kind


def _find_class(classes: list[str], text: str) -> type[BaseException]:
    """A class that is not loaded cannot be named in an `except`, so a namesake does for it."""
    kind: type[BaseException] = BaseException
    for each in classes:
        module, _, name = each.partition(":")
        named = [sub for sub in reversed(kind.__subclasses__()) if sub.__qualname__ == name]
        # A script's module is `__main__` in one process and has its file's name in the next.
        found = [sub for sub in named if sub.__module__ == module] or named
        members = {"__module__": module, "__str__": lambda _: text}
        kind = found[0] if found else type(name.rpartition(".")[2], (kind,), members)
    return kind


def _validation_error(stored: Json) -> ValidationError:
    lines: list[Any] = [line | {"loc": tuple(line["loc"])} for line in stored["errors"]]
    for line in lines:
        if "error" in line.get("ctx", ()):  # what a validator raised
            line["ctx"] = {"error": ValueError(line["msg"].partition(", ")[2])}
    with suppress(KeyError, TypeError):  # a type of error that the model itself defines
        return ValidationError.from_exception_data(stored["title"], lines)
    lines = [line | {"type": PydanticCustomError(line["type"], line["msg"])} for line in lines]
    return ValidationError.from_exception_data(stored["title"], lines)
