"""Trace a value back to where it came from, using only what a set of runs has in common."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from turnout.runtime.sources import EACH, KEYS, Constant, Every, Field, Match, Seen, words
from turnout.traces.compile.literals import (
    FEWEST_CASES,
    is_identifier,
    is_name,
    is_setting,
    shape_of,
)
from turnout.traces.compile.runs import Made, Run
from turnout.traces.compile.wording import Vocabulary

DEEPEST = 6
WIDEST = 200  # items of one list or mapping that are looked at
_Path = tuple[str | Every, ...]


class Origins:
    """Knows, for some runs, which keys are field names, and each argument's shape or constant."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._fields = _field_names(runs)
        self.vocabulary = Vocabulary(runs)
        self._leaves: dict[Made, dict[Any, list[Field]]] = {}
        given: dict[tuple[str, str], list[tuple[Run, Any]]] = defaultdict(list)
        for run in runs:
            for call in run.calls:
                for name, value in call.seen.arguments.items() if call.ok else ():
                    given[call.tool, name].append((run, value))
        self.shapes: dict[tuple[str, str], Match] = {}
        self.constants: dict[tuple[str, str], Constant] = {}
        for (tool, name), uses in given.items():
            if shape := shape_of([value for _, value in uses]):
                self.shapes[tool, name] = shape
            if _is_constant(name, uses):
                self.constants[tool, name] = Constant(uses[0][1])

    def leaves(self, call: Made) -> dict[Any, list[Field]]:
        """Each plain value in a call's result, with the fields that hold it."""
        if call not in self._leaves:
            found: dict[Any, dict[_Path, None]] = defaultdict(dict)
            for path, value in self._walk(call.tool, call.seen.value, ()):
                found[type(value), value][path] = None
            self._leaves[call] = {v: [Field(*p) for p in paths] for v, paths in found.items()}
        return self._leaves[call]

    def in_result(self, earlier: Made, tool: str, name: str, value: Any) -> list[Field | Match]:
        """The sources that give this argument's value from an earlier call's result."""
        if isinstance(value, dict | list):
            return []
        if found := self.leaves(earlier).get((type(value), value)):
            return list(found)
        is_text = isinstance(earlier.seen.value, str)
        return self.in_text(earlier.seen, tool, name, value) if is_text else []

    def in_text(self, text: Seen, tool: str, name: str, value: Any) -> list[Field | Match]:
        """The same for a message, which may be JSON, or for a result in prose."""
        if isinstance(text.value, dict) and value is not None and not isinstance(value, bool):
            keys = [k for k, held in text.value.items() if held == value and is_name(k)]
            if keys:
                return [Field(key) for key in keys]
        shape = self.shapes.get((tool, name))
        if shape and is_identifier(value) and value in shape.find(text).values():
            return [shape]
        return []

    def _walk(self, tool: str, value: Any, path: _Path) -> Iterator[tuple[_Path, Any]]:
        if not isinstance(value, dict | list):
            if value not in (None, ""):
                yield path, value
        elif len(path) < DEEPEST and isinstance(value, list):
            for item in value[:WIDEST]:
                yield from self._walk(tool, item, (*path, EACH))
        elif len(path) < DEEPEST and isinstance(value, dict):
            for key, item in list(value.items())[:WIDEST]:
                if (tool, key) in self._fields:
                    yield from self._walk(tool, item, (*path, key))
                elif not any((tool, other) in self._fields for other in value):
                    yield (*path, KEYS), key
                    yield from self._walk(tool, item, (*path, EACH))


def _is_constant(name: str, uses: list[tuple[Run, Any]]) -> bool:
    value = uses[0][1]
    if any(type(other) is not type(value) or other != value for _, other in uses):
        return False
    if not is_setting(name, value) or len({run.case for run, _ in uses}) < FEWEST_CASES:
        return False
    # What customers typed themselves is theirs, even when they all typed the same.
    typed = words(value) if isinstance(value, str) else set()
    return not typed or not all(typed <= words(" ".join(run.said)) for run, _ in uses)


def _field_names(runs: Sequence[Run]) -> set[tuple[str, str]]:
    """The keys that belong to a tool's format, as against those of a mapping keyed by data."""
    cases: dict[tuple[str, str], set[str]] = defaultdict(set)
    callers: dict[str, set[str]] = defaultdict(set)
    data: set[str] = set()
    for run in runs:
        for call in run.calls:
            data.update(v for v in call.seen.arguments.values() if isinstance(v, str))
            if call.ok:
                callers[call.tool].add(run.case)
                for mapping in _mappings(call.seen.value, DEEPEST):
                    for key in mapping if not _keyed_by_data(mapping) else ():
                        cases[call.tool, key].add(run.case)
    return {
        (tool, key)
        for (tool, key), seen in cases.items()
        if len(seen) >= max(FEWEST_CASES, len(callers[tool]) / 3)
        and is_name(key)
        and key not in data
    }


def _keyed_by_data(mapping: dict[str, Any]) -> bool:
    """Its keys are titles or names of people, or there are too many alike to be a record's."""
    if any(" " in key and key.istitle() for key in mapping):
        return len({type(value) for value in mapping.values()}) == 1
    return len(mapping) > 30 and len({type(value) for value in mapping.values()}) == 1


def _mappings(value: Any, depth: int) -> Iterator[dict[str, Any]]:
    if depth and isinstance(value, dict | list):
        if isinstance(value, dict):
            yield value
        for item in list(value.values() if isinstance(value, dict) else value)[:WIDEST]:
            yield from _mappings(item, depth - 1)
