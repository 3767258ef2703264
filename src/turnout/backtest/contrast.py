"""What sets one ending apart from the other, in a few words."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import zip_longest
from typing import Any

from turnout.backtest.results import Difference
from turnout.runtime.endings import Ending, equal, lacking, without
from turnout.text import call_text, text_of, value_of

SHARED = 12  # characters that two texts may open with and still be shown from their start


def contrast(difference: Difference, ignore: Collection[str] = ()) -> tuple[str, str]:
    """The logged side and the candidate's, each without what the other has too."""
    logged, candidate = difference.logged, difference.candidate
    if difference.kind == "writes":
        return _writes(logged, candidate, ignore), _writes(candidate, logged, ignore)
    if difference.kind in ("hand_off", "crash"):
        return _end(logged), "crashed" if difference.kind == "crash" else _end(candidate)
    if difference.kind == "text":
        replies = zip_longest(logged.replies, candidate.replies, fillvalue="")
        ours, theirs = next(((a, b) for a, b in replies if a.strip() != b.strip()), ("", ""))
    else:
        ours, theirs = _answer(logged), _answer(candidate)
        if isinstance(ours, dict | list) and type(ours) is type(theirs):
            return _fields(ours, theirs, ignore), _fields(theirs, ours, ignore)
    ours, theirs = text_of(ours), text_of(theirs)
    return _from_change(ours, theirs) or "no reply", _from_change(theirs, ours) or "no reply"


def _end(ending: Ending) -> str:
    return "handed off" if ending.handed_off else text_of(_answer(ending))


def _answer(ending: Ending) -> Any:
    return value_of("".join(ending.replies[-1:])) if ending.output is None else ending.output


def _fields(own: Any, other: Any, ignore: Collection[str]) -> str:
    return call_text("", _changed(own, other, "output", ignore))[1:-1]


def _writes(own: Ending, other: Ending, ignore: Collection[str]) -> str:
    """A write that both made with other arguments is cut down to those arguments."""
    theirs, shown = lacking(other.writes, own.writes, ignore), []
    for write in lacking(own.writes, other.writes, ignore):
        changed = None
        if twin := next((each for each in theirs if each.tool == write.tool), None):
            theirs.remove(twin)
            changed = _changed(write.arguments, twin.arguments, write.tool, ignore)
        shown.append(call_text(write.tool, changed or write.arguments))
    return "; ".join(shown) or ("no such write" if own.writes else "no write")


def _changed(own: Any, other: Any, owner: str, ignore: Collection[str]) -> dict[str, Any]:
    """This side's values wherever the two differ, by their paths."""
    own, other = without(own, ignore, owner), without(other, ignore, owner)
    return {path.removeprefix("."): value for path, value in _leaves(own, other, "")}


def _leaves(own: Any, other: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(own, dict) and isinstance(other, dict):
        for name in sorted(own.keys() | other.keys()):
            yield from _leaves(own.get(name), other.get(name), f"{path}.{name}")
    elif isinstance(own, list) and isinstance(other, list):
        for place, (ours, theirs) in enumerate(zip_longest(own, other)):
            yield from _leaves(ours, theirs, f"{path}[{place}]")
    elif not equal(own, other):
        texts = isinstance(own, str) and isinstance(other, str)
        yield path, _from_change(own, other) if texts else own


def _from_change(own: str, other: str) -> str:
    """A text from the word before the first that the other does not share."""
    changes = (n for n, (a, b) in enumerate(zip_longest(own, other)) if a != b)
    shared = own[: next(changes, 0)]
    if len(shared) <= SHARED:
        return own
    start = shared.rfind(" ", 0, max(shared.rfind(" "), 0)) + 1
    return "…" + own[max(start, len(shared) - SHARED) :]
