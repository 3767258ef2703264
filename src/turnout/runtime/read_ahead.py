"""Read-ahead: code makes the reads that an agent would ask for next, and saves it those turns."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from turnout.errors import SetupError
from turnout.journal.records import Event
from turnout.runtime.sources import Field, Found, Seen, Source, parsed, words

MOST_READS = 32
"""For each message to the agent, so that rules which feed each other come to an end."""

Key = tuple[str, str]


class Declared(Protocol):
    """What read-ahead must know of a tool."""

    @property
    def writes(self) -> bool: ...


class Read(NamedTuple):
    """A call that a rule wants."""

    tool: str
    arguments: dict[str, Any]
    key: Key
    needs: set[str] | None  # words, of which a message must have used one


@dataclass(frozen=True)
class Rule:
    """Call the read `tool` as soon as `after` has answered; with no `after`, on each message.

    Attributes:
        arguments: Where each comes from. A source that finds several values gives a read for each.
        where: Keep only the reads whose field has this value.
        mentioned: Hold a read back until a message has used a word of this field.
        once_said: Hold every read back until a message has used one of these words.
        unless_read: Do nothing once `tool` has been read.
        at_most: Reads for one result or message.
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
        return hash(self._what)

    @cached_property
    def _what(self) -> str:
        """All that decides which reads it finds. The other options decide when they are made."""
        return repr((self.tool, sorted(self.arguments.items()), self.where, self.mentioned))

    @cached_property
    def cues(self) -> set[str]:
        return words(" ".join(self.once_said))

    def reads(self, seen: Seen) -> Sequence[Read]:
        if self._what not in seen.memo:
            seen.memo[self._what] = tuple(self._find(seen))
        found: Sequence[Read] = seen.memo[self._what]
        return found

    def _find(self, seen: Seen) -> Iterator[Read]:
        found = {name: source.find(seen) for name, source in self.arguments.items()}
        if not all(found.values()):
            return
        tested = self.where[0].find(seen) if self.where else {}
        names = self.mentioned.find(seen) if self.mentioned else {}
        deepest = max(found.values(), key=lambda f: len(next(iter(f))), default={(): None})
        for place in deepest:
            arguments = {name: _at(values, place) for name, values in found.items()}
            name = _at(names, place) if self.mentioned else ""
            if _MISSING in (name, *arguments.values()):
                continue
            if not self.where or _at(tested, place) == self.where[1]:
                needs = words(str(name)) if self.mentioned else None
                yield Read(self.tool, arguments, call_key(self.tool, arguments), needs)


class ReadAhead:
    """Follows an agent's conversation, and says which reads its rules want now."""

    def __init__(self, rules: Iterable[Rule], tools: Mapping[str, Declared]) -> None:
        self._tools = tools
        self._rules: dict[str | None, list[Rule]] = {}
        for rule in rules:
            _check(rule, tools)
            self._rules.setdefault(rule.after, []).append(rule)
        # What a rule still wants to read because of one result, and how many of those it may.
        self._due: list[tuple[Rule, Sequence[Read], int]] = []
        self._fresh: set[Key] = set()
        self._tools_read: set[str] = set()
        self._said: set[str] = set()
        self._room = MOST_READS

    def heard(self, message: Seen) -> None:
        """Note a message to the agent."""
        self._room = MOST_READS
        self._said |= message.words
        self._trigger(None, message)

    def answered(self, key: Key, result: Seen | None) -> None:
        """Note a call, whoever chose it; None if it failed. A write makes earlier reads stale."""
        tool = key[0]
        if self._tools[tool].writes:
            self._fresh.clear()
        elif result:
            self._fresh.add(key)
            self._tools_read.add(tool)
        if result:
            self._trigger(tool, result)

    def saw_input(self, text: str) -> None:
        self.heard(Seen(parsed(text)))

    def saw_outcome(self, tool: str, outcome: Mapping[str, Any]) -> None:
        """`answered`, from what the journal holds of a call."""
        if tool in self._tools and (arguments := outcome["arguments"]) is not None:
            result = None if "error" in outcome else Seen(parsed(outcome["text"]), arguments)
            self.answered(call_key(tool, arguments), result)

    def recall(self, message: str, events: Iterable[Event]) -> None:
        """Catch up on an earlier message of the conversation, and on the calls that followed it."""
        self.saw_input(message)
        self.next()  # these were made at the time
        for event in events:
            if event.kind == "tool":
                self.saw_outcome(event.name, event.data)
                self.next()

    def next(self) -> list[Read]:
        """The reads to make now. Each is given once, so one that fails is not tried again."""
        batch: list[Read] = []
        due, self._due = self._due, []
        for rule, reads, room in due:
            if rule.unless_read and rule.tool in self._tools_read:
                continue
            cued = not rule.cues or not rule.cues.isdisjoint(self._said)
            held = []
            for read in reads:
                if not cued or (read.needs is not None and read.needs.isdisjoint(self._said)):
                    held.append(read)
                elif room and self._room and read.key not in self._fresh:
                    self._fresh.add(read.key)
                    room -= 1
                    self._room -= 1
                    batch.append(read)
            if held and room:
                self._due.append((rule, held, room))
        return batch

    def _trigger(self, after: str | None, seen: Seen) -> None:
        for rule in self._rules.get(after, ()):
            if reads := rule.reads(seen):
                self._due.append((rule, reads, rule.at_most))


def call_key(tool: str, arguments: Any) -> Key:
    """Equal for two calls that ask the same thing."""
    return tool, _encode(arguments)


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
    if not all(isinstance(source, Source) for source in rule.arguments.values()):
        raise SetupError(
            f'Each argument in the rule for "{rule.tool}" needs a source: '
            "a Field, a Match, an Argument or a Constant."
        )
    if rule.at_most < 1:
        raise SetupError(f'The rule for "{rule.tool}" needs an at_most of 1 or more.')
