"""Trace a value back to where it came from, using only what a set of runs has in common."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from typing import Any

from turnout.runtime.sources import (
    EACH,
    KEYS,
    Argument,
    Constant,
    Every,
    Field,
    Match,
    Seen,
    Source,
)
from turnout.traces.origins.literals import (
    FEWEST_CASES,
    comparable,
    is_identifier,
    is_name,
    is_personal_at,
    is_setting,
    shape_of,
)
from turnout.traces.origins.runs import AgentRun, ChosenCall, count_cases
from turnout.traces.origins.wording import Vocabulary

USER = "the user's words"
CONSTANT = "a constant"
LOOK_BACK = 100  # calls and messages in which a value is sought
DEEPEST = 6
WIDEST = 200  # items of one list or mapping that are looked at
_Path = tuple[str | Every, ...]


class Origins:
    """Knows, for some runs, which keys are field names, and each argument's shape or constant."""

    def __init__(self, runs: Sequence[AgentRun]) -> None:
        self._runs = runs
        self._fields = _field_names(runs)
        self._field = cache(lambda path: Field(*path))  # most results have the same few fields
        self._leaves: dict[ChosenCall, dict[Any, list[Field]]] = {}
        given: dict[tuple[str, str], list[tuple[AgentRun, ChosenCall, Any]]] = defaultdict(list)
        for run in runs:
            for call in run.calls:
                for name, value in call.seen.arguments.items() if call.ok else ():
                    given[call.tool, name].append((run, call, value))
        self.shapes: dict[tuple[str, str], Match] = {}
        self.constants: dict[tuple[str, str], Constant] = {}
        for (tool, name), uses in given.items():
            if shape := shape_of([value for *_, value in uses]):
                self.shapes[tool, name] = shape
            if _is_constant(name, uses):
                self.constants[tool, name] = Constant(uses[0][2])

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self._runs, self._private(self._runs))

    def ceiling(self) -> float:
        """The share of model calls that code could make needless, by rules or by whole paths."""
        needless = total = 0
        for run in self._runs:
            steps = [step for step in run.steps if step.message is None]
            total += len(steps)
            for step in steps:
                # A whole path also leaves out the calls that failed, and the answers but the last.
                calls = [call for call in step.calls if call.ok or not run.answered]
                traced = all(c.ok and not c.writes and all(self.found[c].values()) for c in calls)
                needless += traced and bool(step.calls or (run.answered and step is not steps[-1]))
        return needless / max(total, 1)

    @cached_property
    def found(self) -> dict[ChosenCall, dict[str, set[str]]]:
        """Where code could have found each call's arguments: tools' names, USER or CONSTANT."""
        found = {}
        for run in self._runs:
            earlier: deque[ChosenCall | Seen] = deque(maxlen=LOOK_BACK)
            for step in run.steps:
                for call in step.calls:
                    found[call] = {n: self._places(call, n, earlier) for n in call.seen.arguments}
                earlier += [step.message] if step.message else [c for c in step.calls if c.ok]
        return found

    def _places(
        self, call: ChosenCall, name: str, earlier: Iterable[ChosenCall | Seen]
    ) -> set[str]:
        if (call.tool, name) in self.constants:
            return {CONSTANT}
        value = call.seen.arguments[name]
        # Too few different ids give no pattern yet, but more runs would.
        id = str(value) if is_identifier(value) and (call.tool, name) not in self.shapes else None
        return {
            USER if isinstance(each, Seen) else each.tool
            for each in earlier
            if self.sources(each, call.tool, name, value)
            or (id and isinstance(each, Seen) and id in each.text)
        }

    def sources(self, earlier: ChosenCall | Seen, tool: str, name: str, value: Any) -> list[Source]:
        """The ways to get an argument's value from an earlier message or call."""
        if isinstance(earlier, Seen):
            return self._in_text(earlier, tool, name, value)
        if not isinstance(value, dict | list):
            if fields := self.leaves(earlier).get(comparable(value)):
                return [*fields]
            is_text = isinstance(earlier.seen.value, str)
            if is_text and (found := self._in_text(earlier.seen, tool, name, value)):
                return found
        given = earlier.seen.arguments.items()
        return [Argument(other) for other, held in given if held == value and is_name(other)]

    def leaves(self, call: ChosenCall) -> dict[Any, list[Field]]:
        """Each plain value in a call's result, with the fields that hold it."""
        if call not in self._leaves:
            found: dict[Any, dict[_Path, None]] = defaultdict(dict)
            for path, value in self._walk(call.tool, call.seen.value, ()):
                found[comparable(value)][path] = None
            self._leaves[call] = {v: [*map(self._field, paths)] for v, paths in found.items()}
        return self._leaves[call]

    def _in_text(self, text: Seen, tool: str, name: str, value: Any) -> list[Source]:
        """The sources that give a value from a message, which may be JSON, or a result in prose."""
        if isinstance(text.value, dict) and value is not None and not isinstance(value, bool):
            keys = [k for k, held in text.value.items() if held == value and is_name(k)]
            if keys:
                return [Field(key) for key in keys]
        shape = self.shapes.get((tool, name))
        if shape and is_identifier(value) and str(value) in text.text:  # before the slower search
            return [shape] if value in shape.find(text).values() else []
        return []

    def _private(self, runs: Sequence[AgentRun]) -> set[str]:
        """Short texts that were passed to a tool, proper names, and a person's details."""
        found = set()
        for call in (call for run in runs for call in run.calls):
            passed = [value for value in call.seen.arguments.values() if isinstance(value, str)]
            found |= {value for value in passed if value.count(" ") < 3}
            for (kind, value), fields in self.leaves(call).items():
                if kind is str and (value.istitle() or any(map(is_personal_at, fields))):
                    found.add(value)
        return found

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


def _is_constant(name: str, uses: list[tuple[AgentRun, ChosenCall, Any]]) -> bool:
    value = uses[0][2]
    if any(type(other) is not type(value) or other != value for *_, other in uses):
        return False
    if not is_setting(name, value) or count_cases(run for run, *_ in uses) < FEWEST_CASES:
        return False
    # What a customer typed, or a record held, is theirs even when it was the same every time.
    written = re.compile(rf"(?<![\w.]){re.escape(str(value))}(?!\w|\.\d)", re.IGNORECASE)
    first = {run: call for run, call, _ in reversed(uses)}
    supplied = sum(
        any(written.search(seen.text) for seen in _before(run, call)) for run, call in first.items()
    )
    return value is None or isinstance(value, bool) or supplied * 2 <= len(first)


def _before(run: AgentRun, call: ChosenCall) -> list[Seen]:
    return [*run.said, *(earlier.seen for earlier in run.calls[: run.calls.index(call)])]


def _field_names(runs: Sequence[AgentRun]) -> set[tuple[str, str]]:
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
