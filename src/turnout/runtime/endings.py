"""How a run ended, and whether two runs of one request ended in the same way.

Two runs that made the same writes, agree on the hand-off and gave the same typed output deserve the
same grade, whatever route each took. So only the runs that differ need a person.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal, TypeVar

from turnout.journal.records import Json
from turnout.runtime.engine.values import jsonable
from turnout.text import call_text, text_of, texts_in, value_of

T = TypeVar("T")
Difference = Literal["writes", "hand_off", "output", "text"]
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,40})(\.\d{1,40})?")  # "007" is an id, and not the number 7
_ID = re.compile(r"(^|_)(id|number|order|account|email|key|path)$|[a-z]Id$")


@dataclass(frozen=True, slots=True)
class Action:
    """A call of a tool, with its arguments as JSON."""

    tool: str
    arguments: Json

    def __str__(self) -> str:
        return call_text(self.tool, self.arguments)

    def matches(self, other: Action, ignore: Collection[str] = ()) -> bool:
        """Whether both are the same write. `ignore` holds names, bare or as `tool.name`."""
        if self.tool != other.tool:
            return False
        ours, theirs = (without(a.arguments, ignore, self.tool) for a in (self, other))
        return equal(ours, theirs, any_order=True)


@dataclass(slots=True)
class Ending:
    """What a run leaves behind.

    Attributes:
        writes: Those that succeeded or were captured.
        output: A typed output as JSON. It is None if the run answered in free text.
        replies: What the run said to each message.
    """

    writes: list[Action] = field(default_factory=list)
    handed_off: bool = False
    output: Any = None
    replies: list[str] = field(default_factory=list)

    def to_json(self) -> Json:
        data: Json = jsonable(self)
        return data

    @classmethod
    def from_json(cls, data: Json) -> Ending:
        writes = [Action(**write) for write in data["writes"]]
        return cls(writes, data["handed_off"], data["output"], data["replies"])


def difference(
    incumbent: Ending, candidate: Ending, ignore: Collection[str] = ()
) -> Difference | None:
    """The first thing in which two endings differ, or None if they are the same.

    "text" means that there is only free text to compare, and that it is not the same word for word.
    """
    if not _paired(incumbent.writes, candidate.writes, lambda a, b: a.matches(b, ignore)):
        return "writes"
    if incumbent.handed_off != candidate.handed_off:
        return "hand_off"
    if incumbent.handed_off:
        return None
    # A candidate's object has no counterpart in the incumbent's prose, but a label or a number has.
    if incumbent.output is not None or isinstance(candidate.output, str | int | float):
        ours, theirs = (without(_answer(each), ignore, "output") for each in (incumbent, candidate))
        return None if equal(ours, theirs) else "output"
    if incumbent.writes:
        return None
    said = [[reply.strip() for reply in each.replies] for each in (incumbent, candidate)]
    return None if said[0] == said[1] and any(said[0]) else "text"


def _answer(ending: Ending) -> Any:
    if ending.output is None:
        return value_of(ending.replies[-1].strip()) if ending.replies else None
    return ending.output


def without(value: Any, ignore: Collection[str], owner: str) -> Any:
    """An object less the fields that `ignore` names, bare or as `owner.name`."""
    if not ignore or not isinstance(value, dict):
        return value
    return {n: v for n, v in value.items() if n not in ignore and f"{owner}.{n}" not in ignore}


def equal(ours: Any, theirs: Any, *, any_order: bool = False) -> bool:
    """Whether two JSON values mean the same: 40 is 40.0 and "40.00", and null is a missing key."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        if any_order:
            ours, theirs = _with_rows(ours), _with_rows(theirs)
        names = ours.keys() | theirs.keys()
        return all(equal(ours.get(n), theirs.get(n), any_order=any_order) for n in names)
    if isinstance(ours, list) and isinstance(theirs, list):
        if any_order:
            return _paired(ours, theirs, lambda a, b: equal(a, b, any_order=True))
        return len(ours) == len(theirs) and all(map(equal, ours, theirs))
    if type(ours) is type(theirs):  # as two strings, "1.10" is not "1.1"
        return bool(ours == theirs)
    return (number := as_number(ours)) is not None and number == as_number(theirs)


def as_number(value: Any) -> Decimal | None:
    if type(value) in (int, float) or (isinstance(value, str) and _NUMBER.fullmatch(value)):
        return Decimal(text_of(value))
    return None


def _with_rows(arguments: Json) -> Json:
    """Join lists that run side by side, such as `old_ids` and `new_ids`, to keep their pairs."""
    columns = {
        name: value
        for name, value in arguments.items()
        if isinstance(value, list) and value and not isinstance(value[0], dict | list)
    }
    if len(columns) < 2 or len({len(column) for column in columns.values()}) > 1:
        return arguments
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return arguments | dict.fromkeys(columns) | {min(columns): rows}


def _paired(ours: Sequence[T], theirs: Sequence[T], same: Callable[[T, T], bool]) -> bool:
    """Whether two lists hold the same items, in any order."""
    return len(ours) == len(theirs) and not _unpaired(theirs, ours, same)


def _unpaired(ours: Sequence[T], theirs: Sequence[T], same: Callable[[T, T], bool]) -> list[T]:
    left = list(ours)
    for item in theirs:
        if (place := next((n for n, own in enumerate(left) if same(item, own)), None)) is not None:
            del left[place]
    return left


def lacking(
    ours: Sequence[Action], theirs: Sequence[Action], ignore: Collection[str]
) -> list[Action]:
    """The writes of one run that the other did not make, or made less often."""
    return _unpaired(ours, theirs, lambda a, b: a.matches(b, ignore))


def about_another(write: Action, read: Action, result: str = "") -> bool:
    """Whether a write is plainly about another thing than a read, and so cannot have changed it.

    Both must name their subject under the same id argument, they must share no value, and the
    read's result must not mention an id that the write names.
    """
    if not any(name in read.arguments for name in _ids(write)):
        return False
    if set(_values(write.arguments)).intersection(_values(read.arguments)):
        return False
    return not about_the_same(write, read, result)


def about_the_same(write: Action, read: Action, result: str = "") -> bool:
    """Whether a read's arguments or its result mention an id that a write names."""
    mention = "|".join(re.escape(str(id)) for id in _ids(write).values())
    said = " ".join([result, *_values(read.arguments)])
    return bool(mention and re.search(rf"(?i)(?<!\w)({mention})(?!\w)", said))


def names_its_subject(call: Action) -> bool:
    """Whether an id or an email address among its arguments says what a call is about."""
    return bool(_ids(call)) or any("@" in value for value in _values(call.arguments))


def _ids(write: Action) -> Json:
    return {n: v for n, v in write.arguments.items() if isinstance(v, str | int) and _ID.search(n)}


def _values(value: Any) -> Iterator[str]:
    return map(str.lower, texts_in(value))
