"""Holding one call, and all that is inside it, to the limits that were set on it."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Awaitable, Callable
from typing import NoReturn, TypeVar

from turnout.runtime.engine.activity import ActiveCall
from turnout.runtime.engine.exceptions import Halt
from turnout.runtime.engine.limits import Limits
from turnout.runtime.engine.run import Run
from turnout.runtime.engine.spending import SpendingCap

T = TypeVar("T")


class Budget:
    """What a call has used of its own `limits`. `tightest` also has those of the calls around."""

    def __init__(self, run: Run, call: ActiveCall, limits: Limits, around: Limits) -> None:
        self._run = run
        self.call: ActiveCall = weakref.proxy(call)  # so that a finished run is freed at once
        self.limits, self.tightest = limits, limits.within(around)
        # Model calls count when they start, so that concurrent branches cannot overdraw.
        self.turns = run.replay.calls[call.key]
        self.dollars = SpendingCap(limits.dollars, run.replay.spent[call.key])

    def reached(self, limit: str, verb: str = "reached") -> NoReturn:
        """Hand off. `limit` ends the sentence that says why."""
        self.call.stop(Halt(f"{self.call.name} {verb} its limit of {limit}.", "limit"))

    async def within(self, seconds: float, body: Callable[[], Awaitable[T]]) -> T:
        """Run the call's body, or hand off once the call has had so long on the run's clock."""
        run, key = self._run, self.call.key
        deadline = seconds + (run.replay.began.get(key, run.clock) if key else 0)
        alarm: asyncio.TimerHandle

        def look() -> None:  # the run's clock stops at times, so it may not be late yet
            nonlocal alarm
            if run.clock < deadline:
                alarm = run.loop.call_later(max(deadline - run.clock, 0.001), look)
            else:
                timer.reschedule(0)

        try:
            async with asyncio.timeout(None) as timer:
                alarm = run.loop.call_later(deadline - run.clock, look)
                try:
                    value = await body()
                finally:
                    alarm.cancel()
            if run.clock <= deadline:  # blocking code keeps a timer from firing
                return value
        except TimeoutError:
            if not timer.expired():
                raise
        for task in run.activity.cancellable(self.call) - {asyncio.current_task()}:
            task.cancel()  # such as one that `asyncio.wait` has left going
        self.reached(f"{seconds:g} seconds")
