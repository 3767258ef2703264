"""Giving a resumed run its recorded results in the order in which they first came."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import NamedTuple

from turnout.journal.events import TimerTraits
from turnout.runtime.engine.activity import wake
from turnout.runtime.engine.limits import Stopwatch
from turnout.runtime.engine.replay.held_timers import HeldTimers, Timer

# Turns of the event loop that a result gets to travel up through gather and as_completed.
_TICKS = 10
# asyncio cannot tell us whether the flow is asleep or will never make a call. So the flow gets as
# long to make it as it took the first time, if it may have slept then, and this many seconds more.
_PATIENCE = 1.0
_PATIENCE_ONCE_CHANGED = 0.01
_MOST_HIDDEN_SLEEP = 10.0  # another branch's events can hide a sleep from the journal


class PlaceInLine(NamedTuple):
    """The place in line of a recorded call, or of recorded timers."""

    key: str
    due: float  # seconds into the message at which the first pass came to it
    slept: bool  # the flow slept or timed out just before
    in_aftermath: bool  # of a call that is now made again, and which must not wait for it
    was_cancelled: bool = False
    timers: Sequence[TimerTraits] = ()  # that ended together, if this is their place


class ReplayOrder:
    """Holds each recorded result back until all those before it have been given out.

    `find_renamed` is called when the code does not come back to the next call in line. It returns
    True if it has found any recorded calls under other keys. `has_timers` is false for a run
    that began before the journal recorded them.
    """

    def __init__(
        self,
        turns: Iterable[PlaceInLine],
        find_renamed: Callable[[], bool],
        stopwatch: Stopwatch,
        has_timers: bool,
    ) -> None:
        self._line = deque(turns)
        self._held = {turn.key for turn in self._line}
        self._find_renamed = find_renamed
        self._asked: dict[str, asyncio.Future[None] | None] = {}
        self._skipped: dict[str, asyncio.Future[None]] = {}
        self._latest_task: asyncio.Task[object] | None = None
        self._stirred = asyncio.Event()
        self._live_calls: list[asyncio.Future[None]] = []
        self._releaser: asyncio.Task[None] | None = None
        self._began = self._moved = time.monotonic()  # the latter by a call, or along the line
        self._patience = _PATIENCE
        timers = (timer for place in self._line for timer in place.timers)
        self.timers = HeldTimers(timers, stopwatch, holds_new=has_timers and bool(self._line))
        self.under_way = bool(self._line)
        self.branched = False

    def holds(self, key: str) -> bool:
        return key in self._held

    def note_timer(self, timer: Timer) -> None:
        """Note that the code has started a sleep or a timeout."""
        self.timers.note_start(timer)
        if self.under_way:
            self._stir(by_a_timer=True)

    def put_off(self, timer: Timer) -> bool:
        """Whether a timer that is due must wait. If so, replay ends it or it comes due again."""
        if (must_wait := self.timers.put_off(timer)) and self.under_way:
            self._stir(by_a_timer=True)
        return must_wait

    def reach(self, key: str) -> None:
        """Note that the code has come to a call, which has no result to wait for."""
        if key in self._held:
            self._asked[key] = None
            self._stir()

    def turn(self, key: str, must_wait: bool) -> asyncio.Future[None] | None:
        """What to await before taking a recorded result, or None if it may be taken now."""
        if key not in self._held:
            return None
        task = asyncio.current_task()
        is_next = not (must_wait or self._asked) and self._line[0].key == key
        if is_next and task is self._latest_task:
            self._advance()  # straight-line code needs no turn of the event loop
            self._stir()
            return None
        self._latest_task = task
        turn = self._asked[key] = asyncio.get_running_loop().create_future()
        self._stir()
        return turn

    def skipped(self, key: str) -> asyncio.Future[None]:
        """Done once the line has stopped waiting for the code to `reach` this call."""
        self._skipped[key] = asyncio.get_running_loop().create_future()
        self._stir()
        return self._skipped[key]

    def drained(self) -> asyncio.Future[None]:
        """Done once everything recorded has been given out. Only for a replay `under_way`."""
        self._live_calls.append(asyncio.get_running_loop().create_future())
        self._stir()
        return self._live_calls[-1]

    def close(self) -> None:
        if self._releaser:
            self._releaser.cancel()
        for waiting in (*self._asked.values(), *self._skipped.values()):
            if waiting:
                waiting.cancel()
        self._finish()

    def _stir(self, by_a_timer: bool = False) -> None:
        self._moved = self._moved if by_a_timer else time.monotonic()
        self._stirred.set()
        self._releaser = self._releaser or asyncio.create_task(self._release())

    def _advance(self) -> None:
        key, self._moved = self._line.popleft().key, time.monotonic()
        self._held.discard(key)
        wake(self._asked.pop(key, None) or self._skipped.pop(key, None))

    def _finish(self) -> None:
        self.under_way = False
        self._line.clear()
        self._held.clear()
        self.timers.close()
        for call in self._live_calls:
            wake(call)

    async def _release(self) -> None:
        while self._line:
            head = self._line[0]
            if head.timers:
                await self._end_timers(head)
                continue
            if head.key not in self._asked:
                await self._wait_for(head)
                continue
            if self._asked[head.key] or head.slept:
                await let_others_run()
            self._advance()
        await let_others_run()
        self._finish()

    async def _wait_for(self, head: PlaceInLine) -> None:
        if await self._unblock(head) or await self._is_stirred_within(self._time_for(head)):
            return
        if head.key not in self._skipped:
            self._patience = _PATIENCE_ONCE_CHANGED
            if self._find_renamed():
                return
        self._advance()  # its result stays on offer, in no order

    async def _end_timers(self, head: PlaceInLine) -> None:
        """Wait for the timers that ended here to be started and come due, and end them."""
        timers = self.timers
        await let_others_run()
        recorded = [traits for traits in head.timers if traits["line"] in timers.to_come]
        found = timers.matching(recorded)
        matched = set(map(id, found.values()))
        needed = sum(id(traits) in matched or not traits["paces"] for traits in recorded)
        sure = {timer for timer, traits in found.items() if timer.is_as_long_as(traits)}
        after = self._line[1] if len(self._line) > 1 else None
        in_time = not after or not after.was_cancelled or after.key in self._skipped  # it hangs
        ready = [t for t in found if t.is_due or (in_time and t.may_end_early and t in sure)]
        if len(ready) < needed:
            if not found and await self._unblock(head):
                return
            longest = max((t.seconds for t in found if t in sure or t.reads_clock), default=0)
            has_gone_past = self._asked and not (found or self.branched or head.in_aftermath)
            seconds = self._patience if has_gone_past else self._time_for(head) + longest
            with timers.waiting() if found else nullcontext():
                if await self._is_stirred_within(seconds):
                    return
            if not (found or head.in_aftermath or self._find_renamed()):
                timers.give_up_on(recorded)
        self._advance()
        timers.end(ready, recorded)
        await let_others_run()

    async def _unblock(self, head: PlaceInLine) -> bool:
        """Let held timers go, if the code does not come to the head of the line without them."""
        if head.in_aftermath or not self.timers.held:
            return False
        if pacing := [timer for timer in self.timers.held if timer.paces]:
            if not await self._is_stirred_within(0):
                self.timers.end(pacing, ())
            return True
        if self._is_overdue(self._patience):
            return False
        if head.key in self._skipped and self.timers.any_new_is_held:  # which may cancel it
            self.timers.unblock()
            return False
        with self.timers.waiting():
            is_stuck = not await self._is_stirred_within(self._patience)
        if is_stuck:
            self.timers.unblock()
        return True

    async def _is_stirred_within(self, seconds: float) -> bool:
        """Wait for the code to move. There is no limit while the line holds nothing up."""
        self._stirred.clear()
        holds_up = self._holds_up_calls or self.timers.held
        try:
            async with asyncio.timeout(seconds if holds_up else None):
                await self._stirred.wait()
        except TimeoutError:
            await let_others_run()  # the loop may only have been busy
        return self._stirred.is_set() and not self._is_overdue(seconds)

    @property
    def _holds_up_calls(self) -> bool:
        return bool(self._asked or self._live_calls or self._skipped)

    def _is_overdue(self, seconds: float) -> bool:
        """Timers alone, such as a heartbeat's, must not keep the calls waiting for ever."""
        return self._holds_up_calls and time.monotonic() - self._moved > seconds + self._patience

    def _time_for(self, head: PlaceInLine) -> float:
        if head.in_aftermath:
            return _PATIENCE_ONCE_CHANGED
        due = head.due if head.slept else 0.0
        if self.branched and self._patience == _PATIENCE:
            due = max(due, min(head.due, _MOST_HIDDEN_SLEEP))
        more = _PATIENCE if head.slept else self._patience
        return max(self._began + due - time.monotonic(), 0) + more


def others_are_ready() -> bool:
    """Whether any other task could run now. Only asyncio's own loop can say that none could."""
    return bool(getattr(asyncio.get_running_loop(), "_ready", True))


async def let_others_run() -> None:
    """Yield until the code has done all that it can do at once."""
    for _ in range(_TICKS):
        if not others_are_ready():
            return
        await asyncio.sleep(0)
