"""Read-ahead: code makes the reads that an agent would ask for next, and saves it those turns."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Protocol

from turnout.errors import SetupError
from turnout.runtime.sources import Field, Found, Seen, Source, parsed, words

MOST_READS = 32
"""For each message to the agent, so that rules which feed each other come to an end."""

Read = tuple[str, dict[str, Any]]


class Declared(Protocol):
    """What read-ahead must know of a tool."""

    @property
    def writes(self) -> bool: ...


@dataclass(frozen=True, slots=True)
class Rule:
    """Call the read `tool` as soon as `after` has answered; with no `after`, on each message.

    A source that finds several values gives one read for each, up to `at_most` for one result.
    `where` keeps the reads whose field has the given value. `mentioned` holds a read back until
    a message has used a word of that field, and `once_said` until one has used any of these words.
    `unless_read` skips the rule once `tool` has been read.
    """

    tool: str
    arguments: Mapping[str, Source]
    _: KW_ONLY
    after: str | None = None
    where: tuple[Field, str | bool] | None = None
    mentioned: Field | None = None
    once_said: tuple[str, ...] = ()
    unless_read: bool = False
    at_most: int = 8

    def __hash__(self) -> int:
        conditions = (self.where, self.mentioned, self.once_said, self.unless_read, self.at_most)
        return hash((self.tool, self.after, conditions, frozenset(self.arguments.items())))

    def reads(self, seen: Seen) -> Iterator[tuple[dict[str, Any], set[str] | None]]:
        """The arguments of each read, and the words of which a message must use one."""
        found = {name: source.find(seen) for name, source in self.arguments.items()}
        if not all(found.values()):
            return
        tested = self.where[0].find(seen) if self.where else {}
        names = self.mentioned.find(seen) if self.mentioned else {}
        for place in max(found.values(), key=lambda f: len(next(iter(f))), default={(): None}):
            arguments = {name: _at(values, place) for name, values in found.items()}
            if any(value is _MISSING for value in arguments.values()):
                continue
            if self.where and _at(tested, place) != self.where[1]:
                continue
            if not self.mentioned:
                yield arguments, None
            elif (name := _at(names, place)) is not _MISSING:
                yield arguments, words(str(name))


@dataclass(slots=True)
class _Due:
    """What one rule still wants to read because of one result."""

    rule: Rule
    reads: list[tuple[dict[str, Any], set[str] | None]]
    room: int


class ReadAhead:
    """Follows one call of an agent, and says which reads its rules want now."""

    def __init__(self, rules: Iterable[Rule], tools: Mapping[str, Declared]) -> None:
        self._rules: dict[str | None, list[Rule]] = {}
        for rule in rules:
            _check(rule, tools)
            self._rules.setdefault(rule.after, []).append(rule)
        self._due: list[_Due] = []
        self._fresh: set[tuple[str, str]] = set()
        self._tools_read: set[str] = set()
        self._said: set[str] = set()
        self._room = MOST_READS

    def saw_input(self, text: str) -> None:
        """Note a message to the agent."""
        if self._rules:
            self._room = MOST_READS
            self._said |= words(text)
            self._trigger(None, Seen(parsed(text)))

    def saw(self, tool_name: str, arguments: dict[str, Any], result: Any, wrote: bool) -> None:
        """Note a finished call, whoever chose it. A write makes every earlier read stale."""
        if not self._rules:
            return
        if wrote:
            self._fresh.clear()
        else:
            self._fresh.add(call_key(tool_name, arguments))
            self._tools_read.add(tool_name)
        if tool_name in self._rules:
            self._trigger(tool_name, Seen(parsed(result), arguments))

    def next(self) -> list[Read]:
        """The reads to make now. Each is given once, so one that fails is not tried again."""
        batch: list[Read] = []
        for due in self._due:
            rule, held = due.rule, []
            if rule.unless_read and rule.tool in self._tools_read:
                due.reads = []
            if rule.once_said and self._said.isdisjoint(words(" ".join(rule.once_said))):
                continue
            for arguments, needs in due.reads:
                if needs is not None and needs.isdisjoint(self._said):
                    held.append((arguments, needs))
                elif due.room and self._room:
                    key = call_key(rule.tool, arguments)
                    if key not in self._fresh:
                        self._fresh.add(key)
                        due.room -= 1
                        self._room -= 1
                        batch.append((rule.tool, arguments))
            due.reads = held
        self._due = [due for due in self._due if due.reads and due.room]
        return batch

    def _trigger(self, after: str | None, seen: Seen) -> None:
        for rule in self._rules.get(after, ()):
            self._due.append(_Due(rule, list(rule.reads(seen)), rule.at_most))


def call_key(tool_name: str, arguments: Any) -> tuple[str, str]:
    """Equal for two calls that ask the same thing."""
    return tool_name, _encode(arguments)


_encode = json.JSONEncoder(sort_keys=True, default=str).encode
_MISSING = object()


def _at(found: Found, place: tuple[int, ...]) -> Any:
    """The value at this place, or that of the nearest item around it."""
    for depth in range(len(place), -1, -1):
        if place[:depth] in found:
            return found[place[:depth]]
    return _MISSING


def _check(rule: Rule, tools: Mapping[str, Declared]) -> None:
    if not isinstance(rule, Rule):
        raise SetupError(f"read_ahead takes Rule objects, not {type(rule).__name__}.")
    for name in (rule.tool, rule.after):
        if name is not None and name not in tools:
            raise SetupError(
                f'A read-ahead rule names the tool "{name}", which the agent lacks '
                f"(it has: {', '.join(tools) or 'none'}). Add the tool or remove the rule."
            )
    if tools[rule.tool].writes:
        raise SetupError(
            f'A read-ahead rule calls "{rule.tool}", which is not declared a read. '
            "Only a @tool.read runs ahead of the model: remove the rule."
        )
    if rule.at_most < 1:
        raise SetupError(f'The rule for "{rule.tool}" needs an at_most of 1 or more.')
