"""The calls that one task makes in one scope come in program order, so counting gives them keys."""

from __future__ import annotations

import asyncio
import sys
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from turnout.journal.events import Branched
from turnout.runtime.engine.activity import ActiveCall
from turnout.runtime.engine.branches import describe
from turnout.runtime.engine.run import Run
from turnout.runtime.engine.undoing import Waypoint
from turnout.runtime.engine.values import digest


@dataclass(eq=False, slots=True)
class Branch:
    """A task that the flow started, with the calls that it and its own tasks have made."""

    task: asyncio.Task[Any]
    calls: list[ActiveCall]
    is_one_tool_call: bool  # as in `create_task(refund(...))`, which cannot be part-way
    came_too_late: bool  # it can write, and a hand-off came before it was done

    @property
    def failed_unseen(self) -> bool:
        """Whether it raised an exception that no code has retrieved."""
        return bool(getattr(self.task, "_log_traceback", False))

    @property
    def may_be_unfinished(self) -> bool:
        task = self.task
        return not task.done() or task.cancelled() or self.failed_unseen or self.came_too_late


@dataclass(slots=True)
class Lane:
    """The calls that one task makes in one scope."""

    scope: Any  # a `Scope`, which is built on this module
    task: asyncio.Task[Any] | None
    seed: str
    branches: tuple[Branch, ...] = ()  # its task, and those that started it, within the scope
    route: tuple[Waypoint, ...] = ()  # the branches that lead to it within the scope, and its own
    counts: dict[str, int] = field(default_factory=dict)

    def take(self, *parts: str) -> str:
        """The key of the next call that these parts describe."""
        first = digest(self.seed, *parts)
        count = self.counts[first] = self.counts.get(first, 0) + 1
        return first if count == 1 else digest(first, count)

    def branch(self, run: Run, task: asyncio.Task[Any] | None, name: str, identity: str) -> Lane:
        """The lane of a task that was started from this one, and is making its first call."""
        key, traits = describe(task)
        run.replay.order.branched = True
        if traits and not run.closed:
            group = digest(self.seed, "like", key, name, identity)
            number, new = run.branches.number(group, traits)
            if new:
                run.mark(Branched, group=group, number=number, traits=traits)
            seed = digest(group, number)
        else:
            seed = self.take("branch", key, name, identity)
        point = Waypoint(seed, f"{getattr(task and task.get_coro(), '__name__', '')} {name}")
        return Lane(self.scope, task, seed, self.branches, (*self.route, point))


current_lane: ContextVar[Lane | None] = ContextVar("turnout_lane", default=None)


def lane_of(task: asyncio.Task[Any]) -> Lane | None:
    """Before Python 3.12, only the future that a task waits for knows the task's context."""
    if sys.version_info >= (3, 12):
        return task.get_context().get(current_lane)
    for wake, context in getattr(getattr(task, "_fut_waiter", None), "_callbacks", None) or ():
        if getattr(wake, "__self__", None) is task:
            return context.get(current_lane)  # type: ignore[no-any-return]
    return None
