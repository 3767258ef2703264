"""Which of a run's calls are under way, and which wait for a person."""

from __future__ import annotations

import asyncio
import sys
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple, NoReturn, Protocol

from turnout.journal.records import Item, Json, Write
from turnout.runtime.engine.exceptions import Halt


def wake(waiting: asyncio.Future[None] | None) -> None:
    """End a wait, unless it is already over."""
    if waiting and not waiting.done():
        waiting.set_result(None)


class WriteRules(NamedTuple):
    """What holds for the writes inside a call. A call starts with the rules of its caller."""

    forbidden_by: str = ""  # such as "the read find_order"
    shielded: bool = False  # inside a write that has started, which no halt may interrupt
    repeatable: bool = False  # inside an idempotent write
    earlier: tuple[Write, ...] = ()  # made by a workflow that then gave up, and not to be repeated
    in_handler: str = ""  # the lane that asked for this call in an `except` or `finally` block


class ActiveCall(Protocol):
    """What the modules that a `Scope` is built on need to know about one."""

    key: str
    kind: str
    name: str
    rules: WriteRules
    task: asyncio.Task[Any] | None

    def outwards(self) -> Iterator[ActiveCall]: ...
    def halted(self) -> Halt | None: ...
    def stop(self, halt: Halt) -> NoReturn: ...


class Driver:
    """The task that drives a run, from when it takes the run up until it puts it away."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.alarm: asyncio.Future[None] = loop.create_future()  # the run stopped, or must wait
        self.ended: asyncio.Future[None] = loop.create_future()
        self.handling = sys.exception()  # which is no failure of the run's own code
        self._task = asyncio.current_task(loop)
        self._cancellations = self._task.cancelling() if self._task else 0

    @property
    def is_cancelled(self) -> bool:
        return self._task is not None and self._task.cancelling() > self._cancellations


class Activity:
    """A call that has been entered is going, unless something inside it waits for a person."""

    def __init__(self) -> None:
        self._going: set[ActiveCall] = set()
        self._blocked: Counter[ActiveCall] = Counter()  # with how many waits each has inside
        self._waits: dict[str, tuple[Item, asyncio.Future[Json]]] = {}
        self._watchers: list[asyncio.Future[None]] = []
        self.moved = False  # since `freeze`
        self.writes: set[asyncio.Task[Any]] = set()  # that are under way or waiting
        self.finishing: dict[str, None] = {}  # keys of results that have yet to reach the code
        self.due_timers: list[Any] = []  # that are about to end together
        self.at_finish_line = 0
        self._finish_line = asyncio.Lock()

    @asynccontextmanager
    async def finish_line(self) -> AsyncIterator[None]:
        """Results and timers that might race reach the code one at a time, as they do in replay."""
        self.at_finish_line += 1
        try:
            async with self._finish_line:
                yield
        finally:
            self.at_finish_line -= 1

    def enter(self, call: ActiveCall) -> None:
        self._going.add(call)
        self.changed()

    def leave(self, call: ActiveCall) -> None:
        self._going.discard(call)
        self._blocked.pop(call, None)
        self.changed()

    def changed(self) -> None:
        """Note that the run's code has moved, and wake whoever waits for that."""
        self.moved = True
        while self._watchers:
            wake(self._watchers.pop())

    async def next_change(self, seconds: float | None = None) -> bool:
        """Wait until a call begins, ends, is replayed or waits for a person. False if none does."""
        self._watchers.append(change := asyncio.get_running_loop().create_future())
        await asyncio.wait([change], timeout=seconds)
        return change.done()

    def freeze(self) -> None:
        """Start watching whether the code stays just as it is."""
        self.moved = bool(self._going)

    def kinds_going(self, inside: ActiveCall) -> set[str]:
        return {c.kind for c in self._going if c is not inside and inside in c.outwards()}

    def cancellable(self, inside: ActiveCall | None = None) -> set[asyncio.Task[Any]]:
        """The tasks of all calls but writes, and those inside a write that has started."""
        calls = (c for c in (*self._going, *self._blocked) if not inside or inside in c.outwards())
        return {call.task for call in calls if call.task and not call.rules.shielded} - self.writes

    @property
    def waiting(self) -> list[Item]:
        return [item for item, _ in self._waits.values()]

    async def hold(self, call: ActiveCall, item: Item) -> Json:
        """Block a call and those around it until `decide` brings the item's decision."""
        decision: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._waits[item.id] = item, decision
        callers = [c for c in call.outwards() if c in self._going or c in self._blocked]
        self._going.difference_update(callers)
        self._blocked.update(callers)
        self.changed()
        try:
            return await decision
        finally:
            for caller in self._blocked.keys() & callers:
                self._blocked[caller] -= 1
                if not self._blocked[caller]:
                    del self._blocked[caller]
                    self._going.add(caller)

    def decide(self, item: Item) -> None:
        if item.decision and (wait := self._waits.pop(item.id, None)):
            wait[1].set_result(item.decision)

    def cancel_waits(self) -> None:
        for _, decision in self._waits.values():
            decision.cancel()
