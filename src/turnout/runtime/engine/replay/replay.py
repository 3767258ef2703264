"""Answering a resumed run's calls from the journal, so that it sees what the first pass saw."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from turnout.journal.records import Event, Json
from turnout.runtime.engine.limits import Stopwatch
from turnout.runtime.engine.replay.order import ReplayOrder
from turnout.runtime.engine.replay.recorded_calls import RecordedCalls
from turnout.runtime.engine.replay.renames import NewCall, Renames


class Replay(RecordedCalls):
    """The recorded calls of a run, and how far its code has come through them."""

    # Set by a rehearsal, to stop or answer each call that has no recorded result.
    before_live: Callable[[Any, Any], Awaitable[Json | None]] | None = None

    def __init__(self, events: Sequence[Event]) -> None:
        super().__init__(events)
        self.renames = Renames(self)
        self.stopwatch = Stopwatch(self.clock)
        self.order = ReplayOrder(
            self.turns(), self.renames.find, self.stopwatch, has_timers=not self.is_format_1
        )
        self._cancelled_early: set[asyncio.Task[object]] = set()
        self._closed = False

    @property
    def is_guessing(self) -> bool:
        """Whether calls were taken for renamed ones, and the recorded writes have yet to agree."""
        return bool(self.renames.guessed) and bool(self.unmatched or self.order.under_way)

    def reach(self, key: str) -> None:
        """Note that the code has come back to a recorded call."""
        self.reached.add(key)
        self.unmatched.pop(key, None)
        if key not in self.results and key not in self.cancelled:
            self.order.reach(key)

    async def take(self, key: str, must_wait: bool) -> Event:
        """A recorded result, once all that came before it have been given out."""
        while turn := self.order.turn(key, must_wait):
            try:
                await turn
                break
            except asyncio.CancelledError:
                # The call ended in time before, so a timeout must not count its wait in this line.
                if self._closed or not (task := asyncio.current_task()):
                    raise
                self._cancelled_early.add(task)
        return self.results[key]

    def cancel_if_owed(self) -> None:
        """Deliver a cancellation that `take` put off, if it still stands."""
        if self._cancelled_early and (task := asyncio.current_task()) in self._cancelled_early:
            assert task
            self._cancelled_early.remove(task)
            if task.cancelling():
                raise asyncio.CancelledError

    async def wait_to_be_cancelled(self, key: str) -> None:
        """Hang as the call did before. This returns only if the code now waits longer for it."""
        try:
            self.cancel_if_owed()
            await self.order.skipped(key)
        except asyncio.CancelledError:
            self.order.reach(key)
            raise
        del self.cancelled[key]

    async def caught_up(self) -> None:
        """New work waits for this, since all that is recorded finished before it did."""
        if self.order.under_way:
            await self.order.drained()

    async def earlier_key(self, call: NewCall) -> str | None:
        """Wait for replay to end, unless this call turns out to be recorded under another key."""
        self.renames.waiting.append(call)
        await call.woken
        return call.recorded_key

    def close(self) -> None:
        self._closed = True
        self.order.close()
