"""Letting a resumed flow's sleeps and timeouts end in their recorded place among the results.

Recorded calls are answered at once, so the clock alone would give another order. A timer that is
due too soon waits its turn. One whose turn comes first ends early, or else the results wait for it.
"""

from __future__ import annotations

import asyncio
import linecache
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import Context
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from turnout.journal.events import TimerTraits
from turnout.runtime.engine.limits import Stopwatch
from turnout.runtime.engine.values import digest

_SAME_LENGTH = 0.01  # seconds; a length is worked out from two readings of the clock


@dataclass(eq=False)
class Timer:
    """A sleep or a timeout that a flow or a step has started."""

    action: partial[object]
    context: Context
    seconds: float
    inside: Any  # a `Scope`, which is built on this module
    source: tuple[str, int]  # the file and line that started it
    reads_clock: bool  # its code may, and so has to see time pass
    raises: bool  # it cancels what is awaited, which `asyncio.wait` and a sleep do not
    task: asyncio.Task[Any] | None  # that started it
    branch: list[str]  # names for that task by which it is known on resume
    when_due: Callable[[Timer], object]
    handle: Any = None  # which the code holds, and may cancel
    first_call: str = ""  # the first that its task made after starting it
    writes: set[str] = field(default_factory=set)  # the keys of those that it is a timeout for
    is_due: bool = False
    replay_waited: float = 0.0  # as much as had been waited when its time began

    @cached_property
    def line(self) -> str:
        """A hash of its line's text, which stays the same when other lines are edited."""
        return digest(linecache.getline(*self.source).strip(), size=4)

    @property
    def hints(self) -> list[str]:
        """What tells it from others that the same line has started, the surest first."""
        return [self.first_call] if self.first_call else self.branch

    @property
    def owner(self) -> Any:
        """The object that the code knows it by, such as an `asyncio.Timeout`."""
        return getattr(self.action.func, "__self__", self.handle)

    @property
    def is_sleep(self) -> bool:
        return getattr(self.action.func, "__module__", "") == "asyncio.futures"

    @property
    def paces(self) -> bool:
        """Whether it may be a rate limiter's, which waits at other points on each pass."""
        is_asyncios = getattr(self.action.func, "__module__", "") == "asyncio.tasks"
        return self.reads_clock if self.is_sleep else not (self.raises or is_asyncios)

    @property
    def may_end_early(self) -> bool:
        """Whether replay can skip the wait without the code noticing."""
        return self.inside.kind == "flow" and not (self.reads_clock or self.paces)

    def come_due(self) -> None:
        if not self.handle.cancelled():
            self.is_due = True
            self.when_due(self)

    def end(self) -> None:
        """Do what the event loop would have done, unless the code has cancelled it since."""
        if not self.handle.cancelled():
            self.handle.cancel()  # in case this is early
            self.action()

    def end_soon(self) -> None:
        asyncio.get_running_loop().call_soon(self.end, context=self.context)

    def traits(self) -> TimerTraits:
        return {
            "inside": self.inside.key,
            "line": self.line,
            "seconds": round(self.seconds, 4),
            "hints": self.hints,
            "is_sleep": self.is_sleep,
            "raises": self.raises,
            "paces": self.paces,
        }

    def is_as_long_as(self, recorded: TimerTraits) -> bool:
        return abs(self.seconds - recorded["seconds"]) < _SAME_LENGTH


def _most_like(
    recorded: TimerTraits, started: dict[Timer, None], taken: Container[Timer], hint: str = ""
) -> Timer | None:
    """The best match, and the oldest among equals. Ended timers are dropped along the way."""
    best, best_score, gone = None, -1, []
    for timer in started:
        if timer.handle.cancelled() or (hint and hint not in timer.hints):
            gone.append(timer)
        elif timer not in taken:
            is_as_long = timer.is_as_long_as(recorded)
            if (score := 2 * is_as_long + timer.is_due) > best_score:
                best, best_score = timer, score
            if hint and is_as_long:
                break
    for timer in gone:
        del started[timer]
    return best


class HeldTimers:
    """The timers that the code has started during replay, and the recorded ones still to come.

    Args:
        holds_new: Make a timer with no record wait for replay to end, as a new call does.
    """

    def __init__(
        self, recorded: Iterable[TimerTraits], stopwatch: Stopwatch, holds_new: bool
    ) -> None:
        self.to_come = Counter(timer["line"] for timer in recorded)
        self.held: dict[Timer, None] = {}
        self._started: dict[str, dict[Timer, None]] = defaultdict(dict)  # by line, oldest first
        self._by_hint: dict[tuple[str, str], dict[Timer, None]] = defaultdict(dict)
        self._stopwatch, self._holds_new = stopwatch, holds_new
        self._waited, self._is_waiting = 0.0, False

    def _has_a_place(self, timer: Timer) -> bool:
        return bool(self.to_come) and timer.line in self.to_come

    @property
    def any_new_is_held(self) -> bool:
        return not all(map(self._has_a_place, self.held))

    def note_start(self, timer: Timer) -> None:
        timer.replay_waited = self._waited
        self._index(timer)

    def note_call(self, timer: Timer, key: str) -> None:
        """Note the first call that a timer's task has made since starting it."""
        timer.first_call = key
        self._index(timer)

    def _index(self, timer: Timer) -> None:
        if self._has_a_place(timer):
            self._started[timer.line][timer] = None
            for hint in timer.hints:
                self._by_hint[timer.line, hint][timer] = None

    def put_off(self, timer: Timer) -> bool:
        """Whether a timer that is due must wait. Replay's own waits use up no timeout."""
        owed = 0.0 if timer.is_sleep else self._waited - timer.replay_waited
        if self._holds_new or self._has_a_place(timer) or (self._is_waiting and not timer.is_sleep):
            self.held[timer] = None
        elif owed:
            timer.replay_waited, timer.is_due = self._waited, False
            asyncio.get_running_loop().call_later(owed, timer.come_due, context=timer.context)
        else:
            return False
        return True

    def matching(self, recorded: Sequence[TimerTraits]) -> dict[Timer, TimerTraits]:
        """The started timer that is most like each of these, where there is one."""
        found: dict[Timer, TimerTraits] = {}
        for traits in recorded:
            line = traits["line"]
            hinted = (_most_like(traits, self._by_hint[line, h], found, h) for h in traits["hints"])
            best = next(filter(None, hinted), None)
            if best := best or _most_like(traits, self._started.get(line, {}), found):
                found[best] = traits
        return found

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Replay waits for a timer. The first pass has counted that time."""
        began, self._is_waiting = time.monotonic(), True
        try:
            with self._stopwatch.stopped():
                yield
        finally:
            self._waited += time.monotonic() - began
            self._is_waiting = False

    def end(self, timers: Iterable[Timer], recorded: Iterable[TimerTraits]) -> None:
        """End these timers, and expect the recorded ones no longer."""
        for timer in timers:
            self._started.get(timer.line, {}).pop(timer, None)
            self.held.pop(timer, None)
            timer.end_soon()
        self.to_come -= Counter(traits["line"] for traits in recorded)
        self._let_go()

    def give_up_on(self, recorded: Iterable[TimerTraits]) -> None:
        """Wait no more for the lines that have started no timer, since they must have changed."""
        for line in {traits["line"] for traits in recorded} - self._started.keys():
            del self.to_come[line]
            self._holds_new = False

    def unblock(self) -> None:
        """Replay is stuck, perhaps behind a held timer that newer code has started."""
        self._holds_new = False
        if not self.any_new_is_held:
            self.end(list(self.held)[:1], ())
        self._let_go()

    def close(self) -> None:
        self.to_come.clear()
        self._holds_new = self._is_waiting = False
        self._let_go()

    def _let_go(self) -> None:
        if not self._holds_new:
            for timer in [each for each in self.held if not self._has_a_place(each)]:
                del self.held[timer]
                timer.come_due()
