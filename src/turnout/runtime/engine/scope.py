"""Each call in a run has a scope, whose key names it the same way every time the run is resumed."""

from __future__ import annotations

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, NoReturn, ParamSpec, TypeVar, cast

from turnout import secrets
from turnout.errors import SetupError
from turnout.journal.events import Cancelled, Closed, Opened, Raised, Reopened
from turnout.journal.records import Event, Json
from turnout.runtime.engine.activity import WriteRules
from turnout.runtime.engine.blocks import blocks_around, is_awaited_by
from turnout.runtime.engine.budgets import Budget
from turnout.runtime.engine.exceptions import Halt, tool_failure
from turnout.runtime.engine.lanes import Branch, Lane, current_lane
from turnout.runtime.engine.limits import TOOL_SECONDS, UNSET, Limits
from turnout.runtime.engine.reach import may_write
from turnout.runtime.engine.replay.held_timers import Timer
from turnout.runtime.engine.replay.order import let_others_run, others_are_ready
from turnout.runtime.engine.replay.renames import NewCall
from turnout.runtime.engine.replay.stored_errors import restore_error, store_error
from turnout.runtime.engine.run import Exchange, Run
from turnout.runtime.engine.stored.codec import Codec
from turnout.runtime.engine.timers import open_timers, record_timers
from turnout.runtime.engine.undoing import Waypoint
from turnout.runtime.engine.unfinished import LooseEnds
from turnout.runtime.engine.values import bounded, digest, jsonable

T = TypeVar("T")
Fields = ParamSpec("Fields")
Deps = TypeVar("Deps", covariant=True)

# A flow is always run again, and a model call is part of its ask or agent.
_CANCELLED_WHOLE = frozenset({"step", "ask", "agent", "tool", "delegate"})


@dataclass(frozen=True, slots=True)
class Context(Generic[Deps]):
    """Given to any flow, step, tool, gate or check that has a parameter of this type.

    Attributes:
        idempotency_key: The same for every attempt at this call, and for no other call.
        history: The conversation so far, oldest first.
        tenant: The `tenant=` that the run was started with, or "".
        labels: The `labels=` that the run was started with.
    """

    deps: Deps
    run_id: str = ""
    idempotency_key: str = ""
    history: tuple[Exchange, ...] = ()
    tenant: str = ""
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)


@dataclass(slots=True)
class Catcher:
    """Keeps a hand-off inside one call from ending the run. `halt` is the one that it caught."""

    outer: Catcher | None
    halt: Halt | None = None


class Scope:
    """One call of a flow, step, ask, agent, tool, check or model. Entering it makes it current."""

    def __init__(
        self, run: Run, parent: Scope | None, key: str, kind: str, name: str, by: str = "code"
    ) -> None:
        self.run, self.parent, self.key = run, parent, key
        self.kind, self.name, self.by = kind, name, by
        # A call starts with its parent's values of these.
        self.deps: Any = parent.deps if parent else None
        self.rules: WriteRules = parent.rules if parent else WriteRules()
        self.budgets: tuple[Budget, ...] = parent.budgets if parent else ()  # from the outside in
        self._catcher: Catcher | None = parent._catcher if parent else None
        self._branches: tuple[Branch, ...] = parent._branches if parent else ()  # that it is in

        self.task: asyncio.Task[Any] | None = None  # the one that entered it
        self._is_open = parent is None
        # A step that makes no call is never replayed inside, so its timers wait for its first one.
        self.early_timers: list[list[Timer]] | None = []
        self._was_cancelled = False
        self._started = 0.0
        self._asked: tuple[Lane, str] | None = None  # where it was asked for, and its identity
        self._loose_ends: LooseEnds | None = None  # most calls have none

    def __enter__(self) -> Scope:
        self.raise_if_halted()
        self.task, self._started = asyncio.current_task(self.run.loop), time.perf_counter()
        self.run.activity.enter(self)
        self._outer = current_lane.get()
        current_lane.set(Lane(self, self.task, self.key))
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        self.run.activity.leave(self)
        if kind is not GeneratorExit:  # which comes from the garbage collector, in any context
            current_lane.set(self._outer)
        if error is None:
            return
        if isinstance(error, asyncio.CancelledError):
            if self.kind in _CANCELLED_WHOLE:
                self.cancelled(error)
            else:
                self._note_cut()
        if isinstance(error, Exception | asyncio.CancelledError):
            self.run.write_history.given_up.add(self.key)

    @property
    def loose_ends(self) -> LooseEnds:
        self._loose_ends = self._loose_ends or LooseEnds(self.run, self)
        return self._loose_ends

    @property
    def is_message(self) -> bool:
        """Whether this is the call of the run's own design, which answers one message."""
        return self.parent is not None and self.parent.parent is None

    @property
    def root(self) -> Scope:
        """The scope of the whole run, which has its limits."""
        return self.parent.root if self.parent else self

    def outwards(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    @property
    def path(self) -> str:
        """The names and inputs of this call and those around it. A retry has the same path."""
        if not (self.parent and self._asked) or self.is_message:
            return ""
        return digest(self.parent.path, self.name, self._asked[1])

    @property
    def lane_seed(self) -> str:
        return self._asked[0].seed if self._asked else ""

    def route(self) -> list[Waypoint]:
        """The calls and branches that lead from the message to this call."""
        if not (caller := self.parent) or self.is_message:
            return []
        outer = [] if caller.is_message else [*caller.route(), Waypoint(caller.key, caller.name)]
        return [*outer, *(self._asked[0].route if self._asked else ())]

    def context(self) -> Context[Any]:
        record = self.run.record
        tenant = [record.tenant] if record.tenant else []
        key = digest(record.space, record.id, record.started, self.key, *tenant, size=16)
        return Context(self.deps, record.id, key, self.run.history, record.tenant, record.labels)

    @property
    def limits(self) -> Limits:
        """The tightest of those that are set on this call and around it."""
        return self.budgets[-1].tightest if self.budgets else UNSET

    @property
    def _own_budget(self) -> Budget | None:
        return self.budgets[-1] if self.budgets and self.budgets[-1].call == self else None

    def limit(self, limits: Limits | None) -> None:
        if limits is not None and limits is not UNSET:
            self.budgets += (Budget(self.run, self, limits, self.limits),)
            self.run.make_room(limits.turns)

    def timed(self, body: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        """Run the body within this call's own limit on seconds, if it has one."""
        budget = self._own_budget
        return (
            budget.within(budget.limits.seconds, body)
            if budget and budget.limits.seconds
            else body()
        )

    def forbid_writes(self, inside: str) -> None:
        self.rules = self.rules._replace(forbidden_by=inside)

    def open(self, **data: Any) -> None:
        """Journal that this call began. It goes out with the next commit."""
        if not self._is_open and self.key not in self.run.replay.opened:
            if budget := self._own_budget:
                data["limits"] = budget.limits.given()
            self.add(Opened, kind=self.kind, **data)
        self._is_open = True

    def add(
        self, kind: Callable[Fields, object], /, *_: Fields.args, **data: Fields.kwargs
    ) -> None:
        """Journal an event about this call. It goes out with the next commit."""
        self.run.add(self._event(kind, data))

    def tell(
        self, kind: Callable[Fields, object], /, *_: Fields.args, **data: Fields.kwargs
    ) -> None:
        """Give listeners an event about this call, without storing it."""
        self.run.tell(self._event(kind, data))

    def _event(self, kind: Any, data: Json) -> Event:
        assert self.parent
        if not self.parent._is_open:
            self.parent.open()
        data = {"name": self.name, "by": self.by, **data}
        return Event(kind.kind, self.key, self.parent.key, time.time(), data)

    @property
    def is_recorded(self) -> bool:
        """Whether `recorded` has an answer. Asking this does not take the answer."""
        return self.key in self.run.replay.results

    async def recorded(
        self,
        codec: Codec | None = None,
        preview: Callable[[], str] | None = None,
        call: object = None,
    ) -> Json | None:
        """The result that an earlier process recorded for this call, or None if it must be made.

        Results are given out in the order in which they first came, so this may wait its turn. A
        call that raised an exception raises it again, and one that was cancelled hangs until it is
        cancelled again. `codec` and `preview` help to recognise a call that has been renamed.
        `call` is a tool's `Invocation`, which a rehearsal needs.
        """
        run, replay = self.run, self.run.replay
        if self._asked and self.by == "code":
            lane, task = self._asked[0], asyncio.current_task(run.loop)
            assert task
            self._branches += lane.branches
            if task is not lane.task:  # it has a task of its own
                self._branches += lane.scope._start_branch([self], self.kind == "tool")
            for timer in open_timers.get():
                if not timer.first_call:
                    replay.order.timers.note_call(timer, self.key)
        if not replay.known:
            return None
        self.raise_if_halted()
        if self.key in replay.renames.guessed:  # its own call has come, so the guess was wrong
            run.stop(run.start_over([]))
        if not (replay.has_begun(self.key) or await self._find_under_old_key(codec, preview)):
            return await replay.before_live(self, call) if replay.before_live else None
        answered = self.is_recorded or self.key in replay.cancelled
        writes = self.key in replay.unmatched or self.key in replay.retries
        if wrote := answered and writes and replay.order.holds(self.key):
            self.note_blocks()
        replay.reach(self.key)
        run.activity.changed()
        if self.key in replay.cancelled and replay.order.holds(self.key):
            await self._hang()
        if not self.is_recorded:
            replay.cancel_if_owed()
            return await replay.before_live(self, call) if replay.before_live else None
        with run.stopwatch.stopped():  # the first pass has counted any wait
            event = await replay.take(self.key, must_wait=wrote or self._may_have_started_a_task())
        try:
            data = cast(Json, secrets.reveal(event.data))
            if not (raised := event.read(Raised)):
                return data
            error = restore_error(data["exception"])
        except (SetupError, ValueError, LookupError) as trouble:
            run.abort(SetupError(str(trouble)))
        run.failures.note(error, [*raised["causes"], self.key])
        raise error

    def _start_branch(self, calls: list[Any], is_one_tool_call: bool = False) -> tuple[Branch, ...]:
        """Tell this call and those around it that the current task is a branch, if it can write."""
        task = asyncio.current_task()
        if not task or self.rules.forbidden_by:
            return ()
        task.add_done_callback(self.run.hide_halt)
        branch = Branch(task, calls, is_one_tool_call, bool(self.halted()) and may_write(task))
        for scope in self.outwards():
            if scope.parent:
                scope.loose_ends.branches.append(branch)
        return (branch,)

    def start_write(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Give this call, a write, a task of its own. No call around it ends before that does."""
        task = asyncio.create_task(work)
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        _, *callers, _ = self.outwards()
        for writes in (self.run.activity.writes, *(caller.loose_ends.writes for caller in callers)):
            writes.add(task)
            task.add_done_callback(writes.discard)
        return task

    def note_blocks(self) -> None:
        """Find the timeouts and tasks around this call, which writes. It must be about to wait."""
        task, scopes = asyncio.current_task(), list(self.outwards())

        def note() -> None:
            assert task
            timeouts = [t for t in open_timers.get() if t.raises and not t.handle.cancelled()]
            blocks = blocks_around(task, scopes[-1].task, self.kind == "tool", timeouts)
            for scope in scopes[1:]:  # an agent makes a turn's calls in tasks that it alone knows
                if scope.kind == "agent" and scope.task and scope.task is not task:
                    blocks += blocks_around(scope.task, scopes[-1].task, False, timeouts)
            for timer in timeouts:
                if any(block.bound is timer.owner for block in blocks):
                    timer.writes.add(self.key)
            self.run.cuts.note_write(self.key, blocks)
            for scope in scopes[1:-1]:
                scope.loose_ends.blocks += [(self.key, block) for block in blocks if block.goes_on]

        self.run.loop.call_soon(note)

    def _note_cut(self) -> None:
        if self._asked:
            self.run.cuts.note_cancelled(self.path)

    async def _find_under_old_key(
        self, codec: Codec | None, preview: Callable[[], str] | None
    ) -> bool:
        replay = self.run.replay
        replay.cancel_if_owed()
        if not (replay.order.under_way and self.parent):
            return False
        identity, shown = self._asked[1] if self._asked else "", preview() if preview else None
        call = NewCall(
            self.kind, self.name, self.parent.key, identity, shown, codec, replay.order.drained()
        )
        if (key := await replay.earlier_key(call)) is None:
            return False
        self.key = key
        if budget := self._own_budget:  # it goes on from what the recorded call had used
            self.budgets = self.budgets[:-1]
            self.limit(budget.limits)
        return True

    def _may_have_started_a_task(self) -> bool:
        """Such a task began while this call was being made, so it must begin on resume too."""
        outer = (scope._loose_ends for scope in self.outwards())
        return bool(self.run.replay.cancelled) or any(ends and ends.starts_tasks for ends in outer)

    async def _hang(self) -> None:
        try:
            with self.run.stopwatch.stopped():  # the first pass has counted this wait
                await self.run.replay.wait_to_be_cancelled(self.key)
        except asyncio.CancelledError as error:
            self._note_cut()
            self.run.failures.note(error, [self.key])
            raise
        self.run.mark(Reopened, calls=[self.key])

    def cancelled(self, error: asyncio.CancelledError, **data: Any) -> None:
        """Journal that the flow has stopped waiting for this call."""
        run = self.run
        self._note_cut()
        if run.is_ending:
            run.activity.changed()
        elif not (self.is_message or self.halted() or self._was_cancelled):
            self._was_cancelled = True
            self.add(Cancelled, kind="tool" if self.kind == "delegate" else self.kind, **data)
            run.failures.note(error, [self.key])

    async def finish(
        self, kind: Callable[Fields, object], /, *_: Fields.args, **data: Fields.kwargs
    ) -> None:
        """Commit this call's result."""
        run = self.run
        # A result would hide from a resumed run a write inside that is still open.
        while self._loose_ends and self._loose_ends.writes:
            await asyncio.wait(self._loose_ends.writes)
        if self._is_open:  # code in here may have swallowed a stop, and made up a value
            assert self.parent  # a hand-off that this call has itself caught is its result
            (self if self._catcher is self.parent._catcher else self.parent).raise_if_halted()
        if run.replay.order.under_way:
            await run.replay.caught_up()
        data.setdefault("seconds", round(time.perf_counter() - self._started, 4))
        run.add(self._event(kind, data))
        run.activity.finishing[self.key] = None
        try:
            await run.commit()
            if self._branches or run.activity.at_finish_line:
                await self._end_alone()
        finally:
            run.activity.finishing.pop(self.key, None)

    async def _end_alone(self) -> None:
        """Keep a call from ending at once with its rival or a timer, which replay cannot do."""
        is_racing = any(is_awaited_by("_wait", branch.task) for branch in self._branches)
        if is_racing or self.run.activity.at_finish_line:
            async with self.run.activity.finish_line():
                if is_racing:
                    await let_others_run()

    async def once(
        self,
        codec: Codec,
        body: Callable[[], Awaitable[T]],
        preview: Callable[[], str] | None = None,
    ) -> T:
        """Do the work and journal its value or exception, unless an earlier process has."""
        if (stored := await self.recorded(codec, preview)) is not None:
            value: T = self.run.decode(codec, stored)
            return value
        with self:
            try:
                value = await self.timed(body)
            except Exception as error:
                await self._failed(error)
                raise
            if first := self.run.replay.run_again.get(self.key):
                return cast(T, self.run.decode(codec, first.data))
            await self.finish_branches(value)
            await self.finish(Closed, **self.run.encode(codec, value))
            return value

    async def _failed(self, error: Exception) -> None:
        run = self.run
        if self.is_message:
            if not (run.is_ending or tool_failure(error)):  # which is a hand-off
                run.crashed(error)
            return
        causes = run.failures.behind(error)
        await run.replay.caught_up()
        await self._end_alone()
        # A recorded exception would hide from a resumed run the branches that outlive this call.
        outlived = self._loose_ends and self._loose_ends.outlive_an_exception()
        if outlived or run.is_ending or self.halted():
            return run.failures.note(error, causes)
        text = bounded(secrets.mask(f"{type(error).__name__}: {error}"), 8_000)
        seconds = round(time.perf_counter() - self._started, 4)
        self.add(Raised, error=text, seconds=seconds, exception=store_error(error), causes=causes)
        run.failures.note(error, [*causes, self.key])

    async def finish_branches(self, value: object) -> None:
        """Before a call returns, finish its branches that are part-way through their writes."""
        run = self.run
        if self.kind in ("flow", "step") and others_are_ready():
            # So that a task which was started and never awaited is seen.
            starts_tasks = self._loose_ends and self._loose_ends.starts_tasks
            await (let_others_run() if starts_tasks else asyncio.sleep(0))
        trouble = ""
        if self._loose_ends and self._loose_ends.may_be_unfinished:
            trouble = await self._loose_ends.see_through(self.limits.tool_seconds or TOOL_SECONDS)
            self.raise_if_halted()
        if run.wrote and self.is_message and not trouble:
            skipped = run.write_history.skipped_wrongly([self.key])
            trouble = skipped and f"{skipped}."
        if trouble:
            findings = {"returned": jsonable(value)}
            self.stop(Halt(f"{self.name} returned. {trouble}", "unfinished", findings=findings))
        if run.replay.unmatched and self.is_message:
            await run.require_recorded_writes()

    def stop(self, halt: Halt) -> NoReturn:
        """End the nearest call that catches hand-offs, or else the run. The first stop stands."""
        if self._catcher is None or self.run.replay.is_guessing:
            self.run.stop(halt)
        self._catcher.halt = self._catcher.halt or halt
        raise self._catcher.halt

    def catch_hand_offs(self) -> Catcher:
        self._catcher = Catcher(self._catcher)
        return self._catcher

    def halted(self) -> Halt | None:
        """The stop that has ended the run, this call or one around it."""
        catcher, halt = self._catcher, self.run.halt
        while catcher and not halt:
            halt, catcher = catcher.halt, catcher.outer
        return halt

    def raise_if_halted(self) -> None:
        if self.rules.shielded:
            return
        if halt := self.halted() if self._catcher else self.run.halt:
            self.run.activity.changed()  # a suspended run cannot go on once its code has moved
            raise halt
        if self.run.driver.ended.done():  # a task that the flow left behind
            raise asyncio.CancelledError


def current() -> Scope | None:
    """The call that this code is running in, if any."""
    lane = current_lane.get()
    return lane.scope if lane else None


def never_replay_inside(scope: Scope) -> None:
    """What a write, its check or its reconcile reads must be the world as it is now."""
    if (lane := current_lane.get()) and scope.run.replay.known:
        lane.seed = digest(scope.key, scope.run.replay.known)


def child(kind: str, name: str, identity: str, by: str = "code") -> Scope:
    """The scope of a new call. Take it when the call is made, not when it is first awaited."""
    lane = current_lane.get()
    assert lane, "not in a run"
    caller: Scope = lane.scope
    run = caller.run
    if asyncio._get_running_loop() is not run.loop:
        run.abort(SetupError(f"{caller.name} calls {name}. Make it async, and await that."))
    if run.replay.is_format_1:
        identity = secrets.as_in_format_1(identity)
    if (task := asyncio.current_task(run.loop)) is not lane.task:
        current_lane.set(lane := lane.branch(run, task, name, identity))
        lane.branches += caller._start_branch([])
    scope = Scope(run, caller, lane.take(kind, name, identity), kind, name, by)
    scope._asked = lane, identity
    early, caller.early_timers = caller.early_timers, None
    for timers in early or ():
        record_timers(run, timers)
    if cut := run.cuts.not_asked_again:
        cut.pop(scope.path, None)
    if (handled := sys.exception()) and handled is not run.driver.handling:
        scope.rules = scope.rules._replace(in_handler=scope.rules.in_handler or lane.seed)
    for branch in lane.branches:
        branch.calls.append(scope)
    return scope


def hand_off(reason: str, *, off_path: bool = False, findings: Any = None) -> NoReturn:
    """End the run and give it to a person, with the work so far.

    Args:
        off_path: The request fits no designed path. A fallback gives these to its agent.
        findings: What the person should know, as any JSON-like value.
    """
    scope = current()
    if scope is None:
        raise SetupError(f"hand_off({reason!r}) was called outside a run. Start one with `.run()`.")
    scope.stop(Halt(str(reason), "hand_off", off_path=off_path, findings=jsonable(findings)))
