"""Long runs that stay in memory for a moment after they stop, so that a burst needs no replay.

A run goes on by running its code again from the top. Two hundred approvals in a row would do that
two hundred times. So a long run that has just been resumed is kept as it is, without its lease, in
case the next decision or message comes at once. This only saves time: the journal is complete, and
if anything has changed or could behave differently, the run is ended and replayed as usual.
"""

from __future__ import annotations

import asyncio
from contextlib import suppress
from contextvars import Context, copy_context
from dataclasses import dataclass
from typing import Any

from turnout.runtime.engine.run import Run
from turnout.runtime.engine.scope import current
from turnout.runtime.runs.remembered import RunKey

LEAST_EVENTS = 50  # a shorter run replays in about the time that its next commit takes
SECONDS = 2.0
_MOST = 32


@dataclass(slots=True)
class _Kept:
    """A stopped run that is still in memory."""

    execution: Any  # an `Execution`, which is built on this module
    loop: asyncio.AbstractEventLoop
    timer: asyncio.TimerHandle
    context: Context | None  # of the caller, if the run has tasks that inherited it

    def fits_here(self) -> bool:
        """Whether its tasks have the loop and the context variables that new ones would get."""
        if self.loop is not asyncio.get_running_loop() or self.loop.time() >= self.timer.when():
            return False
        then, now = self.context, copy_context()
        return then is None or (set(then) == set(now) and all(now[v] is then[v] for v in now))


_kept: dict[RunKey, _Kept] = {}


def keep(key: RunKey, execution: Any, has_tasks: bool) -> None:
    """Keep a run's execution. Its `end` is called if it is not taken up again."""
    for old in (key, *list(_kept)[:-_MOST]):
        drop(old)
    loop = asyncio.get_running_loop()
    timer = loop.call_later(SECONDS, drop, key, context=Context())
    _kept[key] = _Kept(execution, loop, timer, copy_context() if has_tasks else None)


def take(key: RunKey) -> Any:
    kept = _kept.get(key)
    if kept and kept.fits_here() and _kept.pop(key, None):
        kept.timer.cancel()
        return kept.execution
    drop(key)
    return None


def drop(key: RunKey) -> None:
    if kept := _kept.pop(key, None):
        with suppress(RuntimeError):  # its loop has closed, and cancelled its tasks
            kept.loop.call_soon_threadsafe(kept.timer.cancel)
            kept.loop.call_soon_threadsafe(kept.execution.end)


def may_have_timers(run: Run) -> bool:
    """Whether a run's code may be in a sleep or a timeout, which would count a person's time.

    Only asyncio's own event loop can be asked, and only through its private list.
    """
    timers = getattr(run.loop, "_scheduled", None)
    if timers is None:
        return True
    scopes = (timer._context.copy().run(current) for timer in timers if not timer.cancelled())
    return any(scope and scope.run is run for scope in scopes)
