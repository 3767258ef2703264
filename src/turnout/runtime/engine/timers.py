"""Journaling each sleep and timeout of a flow's own that ends, in order with the calls' results.

asyncio tells nobody when a timer is started, so the event loop's method for that is wrapped. Timers
of Turnout's own, of tools, and of code outside a run go straight through.
"""

from __future__ import annotations

import asyncio
import sys
from contextvars import Context, ContextVar, copy_context
from functools import partial
from types import FrameType
from typing import Any

from turnout.journal.events import TimersEnded
from turnout.runtime.engine.blocks import is_timeout
from turnout.runtime.engine.branches import describe
from turnout.runtime.engine.lanes import Lane, current_lane
from turnout.runtime.engine.replay.held_timers import Timer
from turnout.runtime.engine.replay.order import let_others_run
from turnout.runtime.engine.run import Run
from turnout.runtime.engine.threads import abandon

_LOOPS_OWN = ("asyncio.events", "asyncio.runners")  # frames beyond these are not the task's
_CLOCKS = frozenset({"time", "monotonic", "perf_counter", "now"})
_LOOK_AGAIN = 0.05  # seconds between looks at a timeout whose write waits for a person

open_timers: ContextVar[tuple[Timer, ...]] = ContextVar("turnout_timers", default=())
"""Those that this task started, or that were open where it was started. Some may have ended."""


def watch_timers(loop: asyncio.AbstractEventLoop) -> None:
    """From now on, see each timer that a flow or a step starts on this loop."""
    # asyncio's own loop builds `call_later` on `call_at`, and uvloop does the reverse.
    is_absolute = isinstance(loop, asyncio.BaseEventLoop)
    name = "call_at" if is_absolute else "call_later"
    schedule = getattr(loop, name)
    if getattr(schedule, "__module__", "") == __name__:
        return

    def watched(when: float, callback: Any, *args: Any, context: Context | None = None) -> Any:
        lane = current_lane.get()
        in_code = lane and lane.scope.kind in ("flow", "step") and lane.scope.run.loop is loop
        if not (lane and in_code) or (frames := _users_frames(sys._getframe(1))) is None:
            return schedule(when, callback, *args, context=context)
        task, caller = asyncio.current_task(loop), sys._getframe(1)
        delay = caller.f_locals.get("delay") if is_absolute else when  # as `call_later` got it
        timer = Timer(
            partial(callback, *args),
            copy_context() if context is None else context,
            seconds=when - loop.time() if is_absolute else when,
            inside=lane.scope,
            source=(frames[0].f_code.co_filename, frames[0].f_lineno) if frames else ("", 0),
            reads_clock=_may_read_the_clock(frames),
            raises=is_timeout(getattr(callback, "__self__", None)) or _is_wait_for(caller),
            task=task,
            branch=_names_of(task, lane, delay),
            when_due=_when_due,
        )
        timer.handle = schedule(when, timer.come_due, context=timer.context)
        lane.scope.run.replay.order.note_timer(timer)
        still = (each for each in open_timers.get() if not each.handle.cancelled())
        open_timers.set((*(each for each in still if each.raises or not each.first_call), timer))
        return timer.handle

    setattr(loop, name, watched)


def _names_of(task: asyncio.Task[Any] | None, lane: Lane, delay: float | None) -> list[str]:
    """Names for the task that is starting a timer, the surest first.

    A task gets a lane at its first call. Until then, those that look alike are numbered. The first
    name survives another order of starting, and the second survives a random length.
    """
    if task is lane.task:
        return [lane.seed]
    key, traits = describe(task)
    return [lane.take("timer", key, repr(delay), *traits), lane.take("timer", key)]


def _users_frames(frame: FrameType | None) -> list[FrameType] | None:
    """The user's code that is starting a timer, from the inside out.

    That is an empty list for `create_task(asyncio.sleep(1))`. It is None if the timer is started by
    Turnout, by a library that Turnout uses, or by a listener.
    """
    frames: list[FrameType] = []
    while frame and (module := frame.f_globals.get("__name__", "")) not in _LOOPS_OWN:
        if module.startswith("turnout."):
            runs_designs = module.startswith("turnout.runtime.") and module != Run.__module__
            return frames if frames and runs_designs else None
        if not module.startswith("asyncio."):
            frames.append(frame)
        frame = frame.f_back
    return frames


def _is_wait_for(frame: FrameType) -> bool:
    """Before Python 3.12 it has no `asyncio.Timeout`, and calls `call_later` itself."""
    return any(f and f.f_code is asyncio.wait_for.__code__ for f in (frame, frame.f_back))


def _may_read_the_clock(frames: list[FrameType]) -> bool:
    """A library that the code calls may do so out of sight, such as one for retries."""
    installed = {"-packages" in frame.f_code.co_filename for frame in frames}
    return len(installed) > 1 or any(_CLOCKS.intersection(f.f_code.co_names) for f in frames)


def _when_due(timer: Timer) -> None:
    scope, run = timer.inside, timer.inside.run
    order, due = run.replay.order, run.activity.due_timers
    if not run.is_ending and order.put_off(timer):
        return
    waiting = (item.details["key"] for item in run.waiting)
    if timer.writes and not (order.under_way or timer.writes.isdisjoint(waiting)):
        # A run parks with its timeouts open, and a slower branch must not change that.
        run.loop.call_later(_LOOK_AGAIN, timer.come_due, context=timer.context)
    elif run.is_ending or order.under_way or any(each.kind == "tool" for each in scope.outwards()):
        timer.end_soon()
    elif scope.kind == "step" and (early := scope.early_timers) is not None:
        if not early or early[-1][-1].handle.cancelled():  # the one before has ended
            early.append([])
        early[-1].append(timer)
        timer.end_soon()
    else:
        if not due:
            abandon(run.loop.create_task(_end_together(run), context=Context()))
        due.append(timer)


async def _end_together(run: Run) -> None:
    """End the timers that are due, at a moment when no result is on its way to the code."""
    activity = run.activity
    async with activity.finish_line():
        await let_others_run()
        due, activity.due_timers = activity.due_timers, []
        not_cancelled = (timer for timer in due if not timer.handle.cancelled())
        run.loop.call_soon(lambda: record_timers(run, list(not_cancelled)))  # just before they end
        for timer in due:
            timer.end_soon()
        await let_others_run()


def record_timers(run: Run, timers: list[Timer]) -> None:
    """Journal that these timers ended together."""
    if run.is_ending or not timers:
        return
    key = f"timers-{len(run.events)}"
    for timer in timers:
        timer.inside.open()
        run.failures.note_timer(timer.owner, key)
    traits = [timer.traits() for timer in timers]
    run.mark(TimersEnded, id=key, timers=traits, ahead_of=list(run.activity.finishing))
