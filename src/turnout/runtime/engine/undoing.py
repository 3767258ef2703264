"""Telling which of the writes since a call may have undone it, when that call is asked for again.

Turnout cannot know what a write does, so it goes by where in the code each one was asked for.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple


class Stage(NamedTuple):
    """A call or a branch on the way from a message to a write."""

    id: str  # the call's key, or the seed of the branch's lane
    code: str  # which is the same where the same code works on another item


class Made(NamedTuple):
    """A call of a write that has ended well. `place` counts the run's events."""

    key: str
    call: str  # a hash of its tool, arguments and message
    place: int
    retried: Sequence[str]  # the ids of the writes whose result it took
    path: str  # of the code that asked for it
    route: Sequence[Stage]
    in_handler: str  # the lane that was handling an exception when it was asked for


def cleans_up(later: Made, first: Made, again: Sequence[Stage]) -> bool:
    """Whether an `except` or `finally` block around the first call or its retry made this write."""
    elsewhere = {stage.id for stage in {*later.route}.difference(first.route, again)}
    return bool(later.in_handler) and later.in_handler not in elsewhere


def follows(later: Made, first: Made, again: Sequence[Stage], was_going: bool) -> bool:
    """Whether this write comes after the first call in the code that retries, and not beside it.

    Args:
        again: The route of the retry.
        was_going: The later write's own call or branch began too soon to be what came next.
    """
    depth = shared(later.route, first.route)
    if depth < shared(again, first.route):
        return False
    if depth == len(later.route) or later.route[depth] in again:
        return True
    is_another_item = (
        depth < len(first.route) and first.route[depth].code == later.route[depth].code
    )
    return not (is_another_item or was_going)


def shared(one: Sequence[Stage], other: Sequence[Stage]) -> int:
    """How many stages two routes have in common."""
    return len([*takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))])
