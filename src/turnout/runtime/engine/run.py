"""A run while this process owns it: its events, its totals, and whether it can move."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn, ParamSpec, Protocol, TypeVar

from turnout.errors import SetupError, TurnoutError
from turnout.journal.database import JournalError, Mode, Transaction
from turnout.journal.events import Reopened
from turnout.journal.experiments import Entry
from turnout.journal.lease import Lease, LeaseLost
from turnout.journal.records import Event, Item, Json, Status, Stored, Write
from turnout.journal.steps import ending
from turnout.journal.store import Journal, JournalLike
from turnout.models.messages import Reply, Request
from turnout.models.model import Model, ModelLike
from turnout.runtime.engine.activity import ActiveCall, Activity, Driver, wake
from turnout.runtime.engine.blocks import Cuts
from turnout.runtime.engine.branches import Branches
from turnout.runtime.engine.exceptions import Halt, StartOver
from turnout.runtime.engine.limits import RUN_TURNS, Limits, run_turns
from turnout.runtime.engine.replay.failures import Failures
from turnout.runtime.engine.replay.replay import Replay
from turnout.runtime.engine.stand_in import StandIn
from turnout.runtime.engine.stored.codec import Codec
from turnout.runtime.engine.values import digest
from turnout.runtime.engine.write_history import WriteHistory
from turnout.text import call_text

T = TypeVar("T")
Fields = ParamSpec("Fields")
Listener = Callable[[Event], object]
log = logging.getLogger("turnout")

observers: list[Callable[[Run, Event], object]] = []
"""Called with each new event of every run in the process, but for text deltas."""

# asyncio cannot tell us whether plain code is about to make a call, so a run that must wait for a
# person gives its other branches this many seconds to begin one.
_QUIET = 0.02
_STEP_PATIENCE = 2.0  # a step that is still going may itself be stuck behind the waiting write
_BRANCH_PATIENCE = 10.0  # for a branch of changed code to come back to its recorded write
_ALWAYS_END = frozenset({"model", "tool", "check"})  # kinds of call that have a time limit


@dataclass(frozen=True, slots=True)
class Exchange:
    """An earlier message in a conversation, and the run's answer to it."""

    input: Any
    output: Any


class Tape(Protocol):
    """Stands between a run and its models, to record their replies or to play them back."""

    async def reply(
        self,
        scope: str,
        place: int,
        request: Request,
        model: Model,
        on_text: Callable[[str], None] | None,
    ) -> Reply: ...


@dataclass(slots=True)
class Options:
    """How one run is started or continued. Those from `space` on are for trials and drills."""

    id: str | None = None
    model: ModelLike | None = None
    deps: Any = None
    limits: Limits | None = None
    journal: JournalLike = None
    listen: Listener | None = None
    on_person: Callable[[Item], object] | None = None
    queue: str | None = None
    wait: bool = True
    tenant: str | None = None
    labels: Mapping[str, str] | None = None
    entry: Entry | None = None  # a new run's part in a split
    space: str = ""
    tape: Tape | None = None
    stand_in: StandIn | None = None  # answers reads and captures writes, in place of the tools
    overrule: Callable[[str, Json, str], bool] | None = None  # sets a check's objection aside
    approver: Callable[[Item], bool | Awaitable[bool]] | None = None
    writes: bool = True
    why_no_writes: str = (
        "A study would call it for real on every trial. Give each trial a test world with deps=, "
        "then say Study(..., writes=True)."
    )
    witness: Callable[[Write, Json, bool], object] | None = None  # each effect; is it idempotent?
    without: frozenset[str] = frozenset()


class Run:
    """What the calls of one run share: its journal, its replay, and the calls under way."""

    def __init__(self, journal: Journal, stored: Stored, lease: Lease, options: Options) -> None:
        self.journal, self.lease, self.options = journal, lease, options
        self.record, self.events = stored.record, stored.events
        self.items = {item.id: item for item in stored.items}
        self.replay = Replay(stored.events)
        self.failures, self.cuts = Failures(stored.events), Cuts()
        self.stopwatch = self.replay.stopwatch
        self.turns = self.replay.calls[""]  # model calls so far
        self.most_turns = RUN_TURNS  # unless the run has such a limit of its own
        for event in self.replay.opened.values():
            self.make_room(event.data.get("limits", {}).get("turns"))
        self.loop = asyncio.get_running_loop()
        self.driver, self.activity = Driver(self.loop), Activity()
        self.deps: Any = options.deps
        self.model: Model | None = None
        self.history: tuple[Exchange, ...] = ()
        self.wrote = bool(self.replay.intents)
        self.halt: Halt | None = None  # why it has stopped
        self.closed = False  # it has been put away, and takes no more events

    @cached_property
    def write_history(self) -> WriteHistory:
        return WriteHistory(self.events, self.cuts)

    @cached_property
    def branches(self) -> Branches:
        return Branches(self.events)

    @property
    def clock(self) -> float:
        """Seconds of work, over all the processes that have had the run."""
        return self.stopwatch.read()

    @property
    def is_ending(self) -> bool:
        """Whether a cancellation comes from the run's end or a shutdown, and not from its code."""
        driver = self.driver
        return bool(self.halt or self.closed or driver.ended.done() or driver.is_cancelled)

    def make_room(self, turns_inside: int | None) -> None:
        self.most_turns = max(self.most_turns, run_turns(turns_inside))

    def write_id(self, key: str) -> str:
        """The id in the ledger of the write that the scope with this key makes."""
        return digest(self.record.number, self.record.started, key, size=12)

    def add(self, event: Event) -> None:
        if self.closed:
            self.activity.changed()
            raise self.halt or asyncio.CancelledError
        self.events.append(event)
        self.lease.add(event)
        if self.options.listen or observers:
            self.tell(event)

    def mark(
        self, kind: Callable[Fields, object], /, *_: Fields.args, **data: Fields.kwargs
    ) -> None:
        """Add an event about the run as a whole."""
        self.add(Event(kind.kind, "", "", time.time(), data))  # type: ignore[attr-defined]

    def tell(self, event: Event) -> None:
        try:
            if self.options.listen:
                self.options.listen(event)
            for observer in observers if event.kind != "text" else ():
                observer(self, event)
        except Exception:
            log.exception("A listener to run %s raised. The run goes on.", self.record.id)

    async def commit(
        self, also: Callable[[Transaction], T] | None = None, mode: Mode = "write"
    ) -> T:
        try:
            return await self.lease.commit(also, mode)
        except (TurnoutError, LeaseLost) as error:
            self.abort(error)

    async def query(self, work: Callable[[Transaction], T], mode: Mode = "read") -> T:
        try:
            return await self.journal.db.transact(work, mode)
        except TurnoutError as error:
            self.abort(error)

    def encode(self, codec: Codec, value: Any) -> Json:
        try:
            return codec.dump(value)
        except SetupError as error:
            self.abort(error)

    def decode(self, codec: Codec, stored: Json) -> Any:
        try:
            return codec.load(stored)
        except SetupError as error:
            self.abort(error)
        except ValueError as error:
            self.abort(
                SetupError(
                    f"Run {self.record.id} recorded a value that no longer fits its type: {error}\n"
                    "Make the type accept it, for example with defaults for new fields, and resume."
                )
            )

    def abort(self, error: BaseException) -> NoReturn:
        """Stop for a fault that is not the design's. No code can catch it; the run can resume."""
        if self.halt and self.halt.status == "waiting":
            self.halt = None
        # After a fault of the store nothing needs mending, so `resume --all` must find the run.
        status: Status = "running" if isinstance(error, JournalError) else "failed"
        self.stop(Halt(str(error), "setup", status, error=error))

    def stop(self, halt: Halt) -> NoReturn:
        """End the run, whatever its code catches. The first stop stands."""
        if halt.status == "handed_off" and self.replay.is_guessing and not self.is_ending:
            halt = self.start_over([])  # a wrong guess may be what led here
        self.halt = self.halt or halt
        if self.halt.status == "waiting":  # a suspended run has moved
            self.activity.changed()
        self._ring()
        raise self.halt

    def start_over(self, reopened: list[str]) -> Halt:
        """The stop after which the run is taken up again, without its guesses at renamed calls."""
        self.mark(Reopened, calls=reopened, not_renamed=sorted(self.replay.renames.guessed))
        self.replay.renames.guessed.clear()
        reason = f"Run {self.record.id} has to start its replay over. Resume it again."
        return Halt(reason, "interrupted", "running", error=StartOver(reason))

    def crashed(self, error: Exception) -> None:
        """An exception is about to end the run. Decide which calls a resume will make again."""
        if self.replay.is_guessing:
            self.stop(self.start_over([]))
        if reopened := self.failures.to_reopen(error):
            return self.mark(Reopened, calls=reopened)
        stuck = ending(self.events).get("cause") == "crash" and not any(
            event.key for event in self.events[self.replay.known + 1 :]
        )
        if stuck and (untried := self.failures.untried() or self.failures.polls()):
            self.stop(self.start_over(untried))

    def _ring(self) -> None:
        """Wake the driver. A sync tool may call this from its thread."""
        self.loop.call_soon_threadsafe(self._sound)

    def _sound(self) -> None:
        wake(self.driver.alarm)
        if self.halt and self.halt.status != "waiting":  # `settle` need not wait any longer
            self.activity.changed()

    async def pause(self, seconds: float | None) -> None:
        """Sleep, unless the run ends first."""
        await asyncio.wait([self.driver.ended], timeout=seconds)
        if self.driver.ended.done():
            raise self.halt or asyncio.CancelledError

    @property
    def waiting(self) -> list[Item]:
        return self.activity.waiting

    async def wait_for_person(self, scope: ActiveCall, item: Item) -> Json:
        """Hold this branch while the run parks.

        The decision usually goes to a later process, and this raises when the run ends. It returns
        the decision only if the run was suspended, and `go_on` brings one.
        """
        if self.driver.ended.done():
            raise self.halt or asyncio.CancelledError
        self._ring()
        return await self.activity.hold(scope, item)

    async def require_recorded_writes(self) -> None:
        """Hand off if a resumed run's code no longer makes the writes that it made before."""
        replay = self.replay
        await replay.caught_up()
        if replay.unmatched and replay.order.branched:
            with self.stopwatch.stopped():
                give_up = time.monotonic() + _BRANCH_PATIENCE
                while replay.unmatched and not self.is_ending and time.monotonic() < give_up:
                    await self.activity.next_change(give_up - time.monotonic())
        for event in replay.unmatched.values():
            call = call_text(event.name, event.data["arguments"])
            reason = (
                f"The resumed run did not come back to {call}. "
                "Its code has changed, loops over an unsorted set, or uses the clock, randomness "
                "or I/O outside a step."
            )
            self.stop(Halt(reason, "departed"))

    async def settle(self, inside: ActiveCall) -> None:
        """Wait until the work that has started in a scope is finished, or can go no further."""
        while True:
            going = self.activity.kinds_going(inside)
            if going & _ALWAYS_END:
                await self.activity.next_change()
            elif inside.halted():
                return
            elif self.replay.order.under_way:
                await self.replay.caught_up()
            else:
                with self.stopwatch.stopped():  # this is part of the wait for a person
                    if not await self.activity.next_change(_STEP_PATIENCE if going else _QUIET):
                        return

    async def end(self, main: asyncio.Task[Any]) -> None:
        """Cancel what is left, but see each started write through."""
        self.driver.ended.set_result(None)
        self.replay.close()
        self.activity.changed()
        left = {task for task in (*self.activity.cancellable(), main) if not task.done()}
        for task in left:
            task.cancel()
        self.activity.cancel_waits()
        if self.activity.writes:
            await asyncio.wait(self.activity.writes)
        if left:
            await asyncio.wait(left, timeout=2)
        for task in left | {main}:
            if task.done() and not task.cancelled():
                task.exception()  # it is the halt, which needs no report

    def hide_halt(self, task: asyncio.Task[Any]) -> None:
        """Keep asyncio from logging the exception of a branch that the run's stop has ended."""
        has_stopped = self.halt and (self.halt.status != "waiting" or self.driver.ended.done())
        if has_stopped and not task.cancelled():
            task.exception()

    def suspend(self) -> None:
        """Keep the run in memory: after `settle` in place of `end`, or after a message's `end`."""
        self.stopwatch.stop()
        self.activity.freeze()

    @property
    def can_go_on(self) -> bool:
        """Whether a suspended run is just as it was left."""
        return not self.activity.moved and not (self.driver.ended.done() and self.waiting)

    def go_on(self, lease: Lease, options: Options, decided: Iterable[Item] = ()) -> None:
        """Wake a suspended run under a new lease, with the decisions that have come since."""
        self.lease, self.options, self.closed, self.halt = lease, options, False, None
        self.stopwatch.start()
        self.driver = Driver(self.loop)
        for item in decided:
            self.items[item.id] = item
            self.activity.decide(item)
        if self.waiting:
            self._ring()
