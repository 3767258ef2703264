"""Branches that are still going, or were cut short, when the code that started them returns."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from turnout.journal.events import Gated, Intended, ToolEnded, each
from turnout.journal.records import Event
from turnout.runtime.engine.activity import ActiveCall
from turnout.runtime.engine.blocks import Block, is_awaited_by, left_by_gather
from turnout.runtime.engine.exceptions import Halt, Rejected
from turnout.runtime.engine.lanes import Branch, lane_of
from turnout.runtime.engine.reach import may_write
from turnout.runtime.engine.replay.order import let_others_run
from turnout.runtime.engine.replay.recorded_calls import is_a_retry
from turnout.runtime.engine.run import Run
from turnout.text import call_text


class LooseEnds:
    """What the code inside one call has started, at any depth, and might not see to its end."""

    def __init__(self, run: Run, call: ActiveCall) -> None:
        self._run, self._call = run, call
        self.branches: list[Branch] = []
        self.writes: set[asyncio.Task[Any]] = set()  # that are under way or waiting
        self.blocks: list[tuple[str, Block]] = []  # around each write, with the write's key
        self.starts_tasks = False  # whether the code may leave going a task that makes no call

    def outlive_an_exception(self) -> bool:
        """Whether any of them goes on after the call has raised."""
        wrote = self._run.wrote
        return (
            any(not b.task.done() or (wrote and b.may_be_unfinished) for b in self.branches)
            or bool(self.starts_tasks and self._tasks_that_may_write())
            or bool(self.writes)
        )

    @property
    def may_be_unfinished(self) -> bool:
        return (
            any(branch.may_be_unfinished for branch in self.branches)
            or any(block.was_cut_short for _, block in self.blocks)
            or bool(self._tasks_that_may_write())
        )

    async def left_by(self, halt: Halt) -> str:
        """After a hand-off that the call has caught: which branch has writes left to make."""
        going = self._tasks_that_may_write()
        for branch in self.branches:  # the hand-off ends each at its next call
            branch.came_too_late |= branch.task in going or left_by_gather(branch.task, halt)
        if self.starts_tasks:
            await let_others_run()
        return await self.see_through(0) if self.may_be_unfinished else ""

    async def see_through(self, seconds: float) -> str:
        """Let the branches that write finish. Returns why a person is needed, or ""."""
        branches, events = self.branches, self._run.events
        # When one task of a `gather` raises, the rest are left going.
        gathered = {b for b in branches if not b.task.done() and is_awaited_by("gather", b.task)}
        await self._run.replay.caught_up()  # a branch may have yet to come back to its writes
        deadline = time.monotonic() + seconds
        while True:
            writes, left = _last_writes(events), deadline - time.monotonic()
            wrote = {b: w for b in branches if (w := _last_write(b, writes))}
            going = [branch.task for branch in {*gathered, *wrote} if not branch.task.done()]
            going += (expected := self._tasks_that_may_write())
            if left <= 0 or not (going or self.writes):
                break
            until = asyncio.ALL_COMPLETED if going else asyncio.FIRST_COMPLETED
            await asyncio.wait(going or self.writes, timeout=left, return_when=until)
        later, retried = f" {seconds:g} seconds later" if seconds else "", _retried(self._run)
        for branch, (write, happened) in wrote.items():
            task, call = branch.task, call_text(write.name, write.data["arguments"])
            part_way = happened and not branch.is_one_tool_call
            if not task.done():
                if part_way:
                    return f"A branch was still going{later}, after {call}."
            elif task.cancelled():
                if part_way and write.key not in retried:
                    return f"A branch was cancelled after {call}, and may have had more to do."
            elif branch.failed_unseen or branch in gathered:
                error = task.exception()
                if error and (part_way or not isinstance(error, Rejected)):  # else a person knows
                    raised = f"{type(error).__name__}: {error}"
                    return f"A branch asked for {call}, and then raised {raised}"
        late = [*expected, *(branch.task for branch in branches if branch.came_too_late)]
        # One tool call is not part-way. It goes on if it has begun, or else a hand-off ends it.
        single = {branch.task for branch in branches if branch.is_one_tool_call}
        if late := [task for task in late if task not in single]:
            name = getattr(late[0].get_coro(), "__name__", "")
            return f"The task {name}, which can write, was still going{later}."
        return self._cut_short(writes, retried)

    def _cut_short(self, writes: dict[str, tuple[Event, bool]], retried: set[str]) -> str:
        """Why a person is needed, if a block was cut after a write and before its own end."""
        for key, block in reversed(self.blocks):
            if not (block.was_cut_short and key in writes and writes[key][1]):
                continue
            write = writes[key][0]
            call = call_text(write.name, write.data["arguments"])
            if write.key not in retried:
                return f"Its code was cut short after {call}, and may have had more to do."
            if self._run.cuts.moved_on(block):
                return (
                    f"Its code was cut short after {call}. The same call came again and was taken "
                    "for a retry, but the code then went another way."
                )
        return ""

    def _tasks_that_may_write(self) -> list[asyncio.Task[Any]]:
        """Those that the code has left going, even if they have made no call yet."""
        if self._call.rules.forbidden_by:
            return []
        tasks = {branch.task for branch in self.branches}
        for task in asyncio.all_tasks() if self.starts_tasks else ():
            lane = lane_of(task)
            if lane and not lane.scope.rules.forbidden_by and self._call in lane.scope.outwards():
                tasks.add(task)
        tasks -= {self._call.task, *self._run.activity.writes}
        return [t for t in tasks if not (t.done() or t.cancelling()) and may_write(t)]


def _retried(run: Run) -> set[str]:
    """The keys of the writes that were asked for again, as by a retry after a timeout."""
    ids = {id for _, ended in each(ToolEnded, run.events) for id in ended.get("retried", ())}
    ids.update(id for _, gate in each(Gated, run.events) for id in gate.get("redoes", ()))
    tries = (event.key for event in run.events if event.read(Intended) or is_a_retry(event))
    return {key for key in tries if run.write_id(key) in ids}


def _last_write(branch: Branch, writes: dict[str, tuple[Event, bool]]) -> tuple[Event, bool] | None:
    found = [writes[call.key] for call in branch.calls if call.key in writes]
    return max(found, key=lambda write: (write[1], write[0].at), default=None)


def _last_writes(events: Sequence[Event]) -> dict[str, tuple[Event, bool]]:
    """For each call with a write in it, the last that may have happened (True), or any other.

    A retry stands for the write whose result it took, since its code too may stop part-way.
    """
    scopes = {event.key: event.scope for event in events}
    failed = {e.key for e in events if "error" in (e.read(ToolEnded) or ())}
    writes: dict[str, tuple[Event, bool]] = {}
    for event in events:
        gate = event.read(Gated)
        if event.read(Intended) or is_a_retry(event) or (gate and gate["item"]):
            key, happened = event.key, event.key not in failed
            while key:
                if happened or key not in writes:
                    writes[key] = event, happened
                key = scopes[key]
    return writes
