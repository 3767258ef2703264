"""Noticing which of a flow's own timeouts run out, so that a resumed run can let them do so again.

Recorded calls are answered at once, which would leave a timeout around them with time to spare. It
could then end later than a timeout inside it, or not at all.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextvars import Context
from typing import Any, NamedTuple

from turnout.runtime.engine.activity import ActiveCall
from turnout.runtime.engine.blocks import Timer, deadline_of, timers_around

_JUST_BEFORE = 0.002  # seconds; once a timer has fired, `wait_for` leaves no sign of it

RanOut = Callable[[str, float], None]  # takes a timeout's first call, and the seconds since then


class _Asked(NamedTuple):
    """A call that may be the first inside a timeout."""

    key: str
    depth: int
    at: float
    ran_out: RanOut


class Deadlines:
    """Watches the timeouts around a run's calls."""

    def __init__(self) -> None:
        self._asked: dict[asyncio.Task[Any], _Asked] = {}  # since the tasks last stood still
        self._watched: dict[Timer, asyncio.TimerHandle] = {}

    def look_around(self, call: ActiveCall, task: asyncio.Task[Any], ran_out: RanOut) -> None:
        """Find the timeouts around a call, once its task is waiting and so can be read."""
        *callers, root = call.outwards()
        if not self._asked:
            task.get_loop().call_soon(self._look, root.task)
        if task not in self._asked or len(callers) < self._asked[task].depth:
            self._asked[task] = _Asked(call.key, len(callers), time.time(), ran_out)

    def close(self) -> None:
        self._asked.clear()
        for watch in self._watched.values():
            watch.cancel()
        self._watched.clear()

    def _look(self, outermost: asyncio.Task[Any] | None) -> None:
        asked, self._asked = self._asked, {}
        seen: set[asyncio.Task[Any]] = set()
        for task, first in asked.items():
            for timer in timers_around(task, outermost, seen):
                if timer not in self._watched:
                    self._watch(timer, first)

    def _watch(self, timer: Timer, first: _Asked) -> None:
        loop = asyncio.get_running_loop()
        if (deadline := deadline_of(timer)) is None:
            self._watched.pop(timer, None)
        elif deadline - loop.time() < 2 * _JUST_BEFORE and timer in self._watched:
            first.ran_out(first.key, time.time() - first.at)
        else:  # in no run's context, since it is not the flow's timer
            self._watched[timer] = loop.call_at(
                deadline - _JUST_BEFORE, self._watch, timer, first, context=Context()
            )
