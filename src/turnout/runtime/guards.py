"""The tests that keep a request on a compiled path. Offline estimates run these same objects."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from turnout.runtime.sources import Field, Match, Seen, Source, words


@dataclass(frozen=True, slots=True)
class Says:
    """The text uses one of these words."""

    any_of: tuple[str, ...]

    def holds(self, seen: Seen) -> bool:
        return not seen.words.isdisjoint(words(" ".join(self.any_of)))


@dataclass(frozen=True, slots=True)
class Avoids:
    """The text uses none of these words."""

    all_of: tuple[str, ...]

    def holds(self, seen: Seen) -> bool:
        return not Says(self.all_of).holds(seen)


@dataclass(frozen=True, slots=True)
class Lacks:
    """Nothing in the text fits this pattern."""

    match: Match

    def holds(self, seen: Seen) -> bool:
        return not self.match.find(seen)


@dataclass(frozen=True, slots=True)
class Is:
    """The field is there, and has no value but these."""

    field: Field
    one_of: tuple[str | bool, ...]

    def holds(self, seen: Seen) -> bool:
        found = self.field.find(seen).values()
        return bool(found) and all(value in self.one_of for value in found)


Guard = Says | Avoids | Lacks | Is


def distinct(source: Source, seen: Seen) -> list[Any]:
    """The different values that a source finds. A path goes on only if there is exactly one."""
    return list({repr(value): value for value in source.find(seen).values()}.values())
