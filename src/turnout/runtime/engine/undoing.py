"""Telling which of the writes since a call may have undone it, when that call is asked for again.

Turnout cannot know what a write does, so it goes by where in the code each one was asked for,
and by their arguments.
"""

from __future__ import annotations

import ast
import linecache
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import dropwhile, takewhile
from traceback import walk_stack
from types import FrameType
from typing import NamedTuple

from turnout.journal.records import Json


class Waypoint(NamedTuple):
    """A call or a branch on the way from a message to a write."""

    id: str  # the call's key, or the seed of the branch's lane
    code: str  # which is the same where the same code works on another item


Route = Sequence[Waypoint]


class Made(NamedTuple):
    """A call of a write that has ended well. `place` counts the run's events."""

    key: str
    call: str  # a hash of its tool, arguments and message
    place: int
    retried: Sequence[str]  # the ids of the writes whose result it took
    path: str  # of the code that asked for it
    route: Route
    in_handler: str  # the lane that asked for it in an `except` or `finally` block


def cleans_up(route: Route, in_handler: str, first: Route, again: Route) -> bool:
    """Whether an `except` or `finally` block around the first call or its retry asks for it."""
    elsewhere = {point.id for point in {*route}.difference(first, again)}
    return bool(in_handler) and in_handler not in elsewhere


def follows(later: Route, first: Route, again: Route, was_going: bool) -> bool:
    """Whether a write comes after the first call in the code that retries, and not beside it.

    Args:
        was_going: The later write, or its own call, began too soon to be what came next.
    """
    depth = shared(later, first)
    if depth < shared(again, first):
        return False
    if depth == len(later) or later[depth] in again:
        return True
    is_another_item = depth < len(first) and first[depth].code == later[depth].code
    return not (is_another_item or was_going)


def shared(one: Route, other: Route) -> int:
    """How many waypoints two routes have in common."""
    return len([*takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))])


def same_subject(first: Json, later: Json) -> bool:
    """Whether a write's arguments name what an earlier one named or returned, or name nothing."""
    named, again = set(_values(first["arguments"])), set(_values(later["arguments"]))
    result = str(first.get("text", first.get("value")))
    return not (named and again) or any(each in named or each in result for each in again)


def _values(data: object) -> Iterator[str]:
    if isinstance(data, dict | list):
        for inner in data.values() if isinstance(data, dict) else data:
            yield from _values(inner)
    elif data not in (None, "") and not isinstance(data, bool):
        yield str(data)


def is_cleaning_up() -> bool:
    """Whether the user's code that led here is in a `finally` block, or ends an `async with`."""
    stack = (frame for frame, _ in walk_stack(sys._getframe()))
    in_task = takewhile(lambda frame: _module(frame) != "asyncio.events", stack)
    return any(
        frame.f_code.co_name == "__aexit__"
        or frame.f_lineno in _lines_in_finally(frame.f_code.co_filename)
        for frame in takewhile(lambda f: not _is_turnouts(f), dropwhile(_is_turnouts, in_task))
    )


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def _is_turnouts(frame: FrameType) -> bool:
    return _module(frame).startswith("turnout.")


@lru_cache(maxsize=256)
def _lines_in_finally(file: str) -> frozenset[int]:
    """Compiled code does not mark these, so they are read from the source, if there is any."""
    source = "".join(linecache.getlines(file))
    try:
        nodes = ast.walk(ast.parse(source if "finally" in source else ""))
    except SyntaxError:  # the file is being edited
        return frozenset()
    blocks = (node.finalbody for node in nodes if isinstance(node, ast.Try | ast.TryStar))
    inner = (node for block in blocks for statement in block for node in ast.walk(statement))
    return frozenset(node.lineno for node in inner if isinstance(node, ast.expr))
