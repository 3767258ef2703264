"""Where an argument comes from: a field of a result, a pattern in a text, or a constant.

`turnout compile` writes these, and its offline estimates run the same objects.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Any

from turnout.text import texts_in, value_of


class Every(Enum):
    """A step in a `Field` that fans out."""

    EACH = "EACH"  # every item of a list, or every value of a mapping
    KEYS = "KEYS"  # every key of a mapping


EACH, KEYS = Every.EACH, Every.KEYS

Found = dict[tuple[int, ...], Any]
"""Values by their place in each fan-out, so that two fields of one list item stay together."""


@dataclass(eq=False)
class Seen:
    """A message or a tool's result, with the arguments that the tool was given."""

    value: Any
    arguments: Mapping[str, Any] = field(default_factory=dict)
    # What each rule made of it. `compile` replays one result under hundreds of sets of rules.
    memo: dict[object, Any] = field(default_factory=dict, repr=False)

    @cached_property
    def text(self) -> str:
        """Its texts and numbers, a line each. JSON's escapes would hide the start of a word."""
        return "\n".join(texts_in(self.value))

    @cached_property
    def words(self) -> set[str]:
        return words(self.text)


@dataclass(frozen=True, slots=True, init=False)
class Field:
    """Part of a JSON value: `Field("lines", EACH, "id")`. `Field()` is the whole value."""

    path: tuple[str | Every, ...]

    def __init__(self, *path: str | Every) -> None:
        object.__setattr__(self, "path", path)

    def __repr__(self) -> str:
        keys = [repr(key) if isinstance(key, str) else key.name for key in self.path]
        return f"Field({', '.join(keys)})"

    def find(self, seen: Seen) -> Found:
        found: Found = {(): seen.value}
        for key in self.path:
            if isinstance(key, str):
                found = {at: v[key] for at, v in found.items() if isinstance(v, dict) and key in v}
            else:
                found = {
                    (*at, place): item
                    for at, value in found.items()
                    for place, item in enumerate(_items(value, key))
                }
        return {at: value for at, value in found.items() if value not in (None, "")}


@dataclass(frozen=True, slots=True)
class Match:
    """Each different stretch of a text that fits a regular expression, as a whole word."""

    pattern: str
    as_int: bool = False

    def __repr__(self) -> str:
        return f'Match(r"{self.pattern}"{", as_int=True" * self.as_int})'

    def find(self, seen: Seen) -> Found:
        whole = rf"(?<!\w)(?<!\w-)(?:{self.pattern})(?!\w|-\w|[.,]\d)"
        values = dict.fromkeys(match[0] for match in re.finditer(whole, seen.text))
        return {(place,): int(v) if self.as_int else v for place, v in enumerate(values)}


@dataclass(frozen=True, slots=True)
class Argument:
    """An argument of the call that gave the result."""

    name: str

    def find(self, seen: Seen) -> Found:
        return {(): seen.arguments[self.name]} if self.name in seen.arguments else {}


@dataclass(frozen=True, slots=True)
class Constant:
    """The same value every time."""

    value: str | int | float | bool | None

    def find(self, seen: Seen) -> Found:
        return {(): self.value}


Source = Field | Match | Argument | Constant

EMAIL = Match(r"[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+")


def parsed(result: Any) -> Any:
    """Text that holds a JSON object or list as that value; anything else as it is."""
    if isinstance(result, str) and result.lstrip()[:1] in ("{", "["):
        return value_of(result)
    return result


def words(text: str) -> set[str]:
    """The words of three letters or more, without case or a plural s."""
    return {word.removesuffix("s") for word in re.findall(r"\w{3,}", text.casefold())}


def _items(value: Any, every: Every) -> list[Any]:
    if isinstance(value, dict):
        return list(value if every is KEYS else value.values())
    return value if isinstance(value, list) and every is EACH else []
