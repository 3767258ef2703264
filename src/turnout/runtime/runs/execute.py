"""Driving a run that this process owns: call its design for each message, then put the run away."""

from __future__ import annotations

import asyncio
import traceback
from contextlib import suppress
from dataclasses import replace
from typing import Any

from turnout import secrets
from turnout.errors import SetupError, TurnoutError
from turnout.journal.database import JournalError
from turnout.journal.events import Resumed
from turnout.journal.items import Notice
from turnout.journal.lease import Lease, LeaseLost, heart
from turnout.journal.records import RunRecord, Stored
from turnout.journal.store import InMemory, Journal
from turnout.runtime.engine.exceptions import Halt, is_shutdown, tool_failure
from turnout.runtime.engine.limits import UNSET, Limits
from turnout.runtime.engine.model_call import choose_model
from turnout.runtime.engine.result import Result
from turnout.runtime.engine.run import Exchange, Options, Run, log
from turnout.runtime.engine.scope import Scope
from turnout.runtime.engine.threads import abandon
from turnout.runtime.engine.timers import watch_timers
from turnout.runtime.runs import suspended
from turnout.runtime.runs.collector import pace_collector
from turnout.runtime.runs.conversation import Conversation, exchange_key
from turnout.runtime.runs.finish import answer_to, ended_before, give_message_to_person, put_away
from turnout.runtime.runs.notices import notify
from turnout.runtime.runs.remembered import key_of, remember
from turnout.runtime.runs.replies import deliver
from turnout.runtime.runs.runnable import OnPerson, Runnable
from turnout.runtime.runs.stuck import watch

# Failures that can be one message's own. An outage or a mistake in set-up would fail the next too.
_OF_ONE_MESSAGE = ("crash", "request_rejected")


def person_callback(options: Options, design: Runnable[Any] | None) -> OnPerson | None:
    if options.space:  # a trial or a drill calls nobody
        return None
    return options.on_person or (design.on_person if design else None)


class Execution:
    """One process's turn with a run, from taking its lease to giving it up.

    Args:
        design: None for a run that ends whatever its code would do.
        inputs: A new run's input, as the caller gave it. Other messages come from the journal.
    """

    def __init__(
        self, run: Run, stored: Stored, design: Runnable[Any] | None, inputs: tuple[Any, ...] = ()
    ) -> None:
        self.run, self.design, self._inputs = run, design, inputs
        self._root = Scope(run, None, "", "run", "The run")
        self.conversation = Conversation(stored)
        self._ended_before = None if inputs else ended_before(stored)
        self._next = 0  # the first message that this process has not gone through
        self._main: asyncio.Task[Any] | None = None
        self._is_suspended = False
        self._delivers = bool(design and design.on_reply and not run.record.space)

    async def drive(self, message: int | None = None) -> Result[Any]:
        """Take the run as far as it can go. With `message`, the result is that message's own."""
        run, design, conversation = self.run, self.design, self.conversation
        on_person = person_callback(run.options, design)
        notice = Notice.OWED if on_person else Notice.GIVEN if design else Notice.UNCLAIMED
        pace_collector(len(heart.leases))
        try:
            if design and not run.record.version:  # it was queued, or is older than versions
                run.record.version = design.version
            output = await self.work()
            halt = run.halt
            if design and halt and halt.cause in _OF_ONE_MESSAGE and conversation.later:
                await give_message_to_person(run, conversation, design, notice)
                stored = await run.journal.reload(run.record)
                again = Run(run.journal, stored, run.lease, run.options)
                return await Execution(again, stored, design).drive(message)
            if design:
                remember(run, design)
            if halt and halt.error:
                await self._put_away_before_raising(halt, notice, on_person)
                raise halt.error
            result = await put_away(run, conversation, output, notice, self._delivers)
        except BaseException:
            self.end()
            raise
        finally:
            run.closed = True
            run.lease.drop()
            pace_collector(len(heart.leases))
        if design:
            design.stopped(run)
        if self._is_suspended:
            self._keep()
        if message is not None and message < conversation.current:
            result = answer_to(message, result, conversation, design)
        # A message makes an approval's notice due again, even where there is nobody to call.
        if on_person or (design and conversation.later):
            await notify(run.journal, run.record, on_person)
        if design and self._delivers:
            with suppress(JournalError):  # the reply stays in the outbox
                await deliver(run.journal, run.record, design, conversation)
        if design and (on_person or self._delivers):
            await watch(run.journal, design)
        return result

    async def _put_away_before_raising(
        self, halt: Halt, notice: Notice, on_person: OnPerson | None
    ) -> None:
        if isinstance(halt.error, LeaseLost):
            return
        with suppress(TurnoutError, LeaseLost):  # on a full disk, the lease just runs out
            await put_away(self.run, self.conversation, None, notice, self._delivers)
            if on_person and halt.status == "failed":
                await notify(self.run.journal, self.run.record, on_person)

    async def work(self) -> Any:
        """Run the design until it has answered every message, has stopped, or must wait."""
        run, root = self.run, self._root
        if not self._inputs:
            limits = run.options.limits
            run.mark(Resumed, **({"limits": limits.given()} if limits else {}))
        run.halt = self._ended_before
        watch_timers(run.loop)
        main = self._main = self._main or asyncio.create_task(self._guarded())
        try:
            await asyncio.wait([main, run.driver.alarm], return_when=asyncio.FIRST_COMPLETED)
            if run.halt or not main.done():
                await run.settle(root)
        except asyncio.CancelledError as error:
            run.halt = run.halt or _interrupted(error)
            run.halt.error = error
        output = main.result() if main.done() and not main.cancelled() else None
        if main.cancelled():  # before it began
            run.halt = run.halt or _interrupted(asyncio.CancelledError())
        elif not main.done() and run.halt is None:
            run.halt = Halt("It waits for a person.", "waiting", "waiting")
        self._is_suspended = self._is_worth_keeping(main)
        if main.done() or not self._is_suspended:
            self._main = None
            await run.end(main)
        if self._is_suspended:
            run.suspend()
        self.conversation.follow()
        return output

    def _is_worth_keeping(self, main: asyncio.Task[Any]) -> bool:
        run, halt = self.run, self.run.halt
        if self._inputs or len(run.events) < suspended.LEAST_EVENTS:
            return False
        if halt is None:
            return True
        only_approvals = all(item.kind == "approval" for item in run.waiting)
        parked = halt.status == "waiting" and not (
            halt.error or main.done() or run.replay.unmatched
        )
        return parked and only_approvals and not suspended.may_have_timers(run)

    def _keep(self) -> None:
        run, design, conversation = self.run, self.design, self.conversation
        if design and self._main is None:  # it has answered, and its caller now has that answer
            run.deps = self._root.deps = None
            run.options = replace(run.options, deps=None, listen=None)
            try:
                input = design.input_codec.load(conversation.messages[-1])
                output = design.output_codec.load(conversation.outcomes[-1])
            except (ValueError, SetupError):
                return  # a replay will say what is wrong with them
            run.history = (*run.history[:-1], Exchange(input, output))
        suspended.keep(key_of(run.journal, run.record), self, has_tasks=self._main is not None)

    def known(self, design: Runnable[Any] | None, options: Options) -> InMemory | None:
        """What a suspended run has of the journal, or None if it cannot go on with these."""
        run, before = self.run, self.run.options
        same_deps = self._main is None or options.deps is before.deps
        same = design is self.design and options.model == before.model and same_deps
        if not same or options.limits or not run.can_go_on:
            return None
        waiting = {item.id for item in run.waiting}
        return InMemory(
            len(run.events), len(self.conversation.messages) - 1, len(run.items), waiting
        )

    def wake(self, news: Stored, lease: Lease, options: Options) -> None:
        self.conversation.messages += news.messages
        self.run.record = news.record
        self.run.go_on(lease, options, news.items)

    def end(self) -> None:
        """Cancel the code that a suspended run still has waiting."""
        if self._is_suspended and self._main:
            abandon(asyncio.create_task(self.run.end(self._main)))
        self._is_suspended = False

    async def _guarded(self) -> Any:
        """Run the design, and turn whatever it raises into the state of the run."""
        run, root = self.run, self._root
        try:
            with root:
                assert self.design
                if self._next == 0:
                    root.limit(_last_limits(run).within(self.design.limits))
                run.deps = root.deps = run.options.deps
                await self.design.provide_deps(root)
                run.deps = root.deps
                if run.options.model is not None and run.model is None:
                    choose_model(run, None)
                return await root.timed(self._converse)
        except BaseException as error:
            run.halt = run.halt or _halt_for(run, error)
        return None

    async def _converse(self) -> Any:
        run, design, conversation = self.run, self.design, self.conversation
        assert design
        output = None
        while (number := self._next) < len(conversation.messages):
            scope = Scope(run, self._root, exchange_key(number), design.kind, design.name)
            if number < len(conversation.outcomes) and "halt" in conversation.outcomes[number]:
                await scope.recorded()  # a person has this message, and the writes made for it
            else:
                output = await self._answer(design, scope, number)
            self._next += 1
        return output

    async def _answer(self, design: Runnable[Any], scope: Scope, number: int) -> Any:
        run = self.run
        if number < len(self._inputs):
            input = self._inputs[number]
        else:
            input = run.decode(design.input_codec, self.conversation.messages[number])

        output = await scope.once(design.output_codec, lambda: design.perform(scope, input))
        run.history = (*run.history, Exchange(input, output))
        return output


async def take_up(
    journal: Journal, record: RunRecord, design: Runnable[Any] | None, options: Options
) -> Execution | None:
    """Own a run, ready to drive it. None if another process has come first."""
    kept: Execution | None = suspended.take(key_of(journal, record))
    try:
        taken = await journal.acquire(record, kept.known(design, options) if kept else None)
        if taken is None:
            return None
        stored, lease = taken
        if kept and not stored.events:  # which means that it holds only what is new
            if kept.run.can_go_on:
                woken, kept = kept, None
                woken.wake(stored, lease, options)
                return woken
            try:
                stored = await journal.reload(record)
            except BaseException:
                lease.drop()
                raise
        return Execution(Run(journal, stored, lease, options), stored, design)
    finally:
        if kept:
            kept.end()


def _last_limits(run: Run) -> Limits:
    """The limits that a caller gave most recently stand."""
    marks = (event.data for event in reversed(run.events) if event.kind in ("start", "resume"))
    given = next(data["limits"] for data in marks if "limits" in data)
    return Limits(**given) if given else UNSET


def _interrupted(error: BaseException) -> Halt:
    return Halt("It was interrupted.", "interrupted", "running", error=error)


def _halt_for(run: Run, error: BaseException) -> Halt:
    task = asyncio.current_task()
    # When `asyncio.run` ends it cancels every task, and this one may hear of it before its driver.
    cancelled = isinstance(error, asyncio.CancelledError) and task and task.cancelling()
    if cancelled or is_shutdown(error):
        return _interrupted(error)
    if halt := error if isinstance(error, Halt) else tool_failure(error):
        return halt
    if isinstance(error, SetupError):
        return Halt(str(error), "setup", "failed", error=error)
    trace = secrets.mask("".join(traceback.format_exception(error)))
    # A study and a rehearsal show their own crashes.
    (log.debug if run.record.space or run.options.space else log.error)(
        "Run %s failed.\n%s", run.record.id, trace
    )
    return Halt(f"{type(error).__name__}: {error}", "crash", "failed", traceback=trace)
