"""Replaying a stored run under today's code, to see whether it would go on. Nothing is stored.

This is the engine's own replay, so it forgives just what a real resume forgives. It differs only
where a real resume would make a call that is not on record. If the code has come back to all its
recorded writes by then, the run would continue. If not, the call is skipped, and the code gets a
placeholder for its result. Code that looks at a placeholder cannot be judged without that call.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple, NoReturn

from turnout import secrets
from turnout.journal.events import Reopened, ToolEnded, each, start_of
from turnout.journal.lease import Lease
from turnout.journal.records import Event, Json, Stored
from turnout.journal.store import Journal
from turnout.runtime.engine.exceptions import Halt, StartOver, ToolError
from turnout.runtime.engine.run import Options, Run
from turnout.runtime.engine.scope import Scope
from turnout.runtime.engine.stored.codec import Codec
from turnout.runtime.engine.values import jsonable
from turnout.runtime.runs.execute import Execution
from turnout.runtime.runs.runnable import Runnable
from turnout.text import call_text

AtWrite = Callable[[Any, Scope, Json], Awaitable[object]]

_SKIPPED: Json = {"value": None}  # stands for the result of a call that was not made
_MOST_SKIPPED = 100
_SECONDS = 60.0  # more than the run's own working time, for a flow that sleeps or hangs


class Rehearsal(NamedTuple):
    """Whether a stored run would go on under today's code, and why not."""

    verdict: Literal["continues", "stranded", "unknown"]
    reason: str = ""


class _Placeholder:
    """Stands for deps or a result that the rehearsal does not have, and reports any use."""

    def __init__(self, used: Callable[[], None]) -> None:
        object.__setattr__(self, "used", used)

    def _use(self, *_: object, **__: object) -> NoReturn:
        object.__getattribute__(self, "used")()
        raise LookupError("This value is not known in a check of waiting runs.")

    __getattribute__ = __setattr__ = __bool__ = __eq__ = __hash__ = __repr__ = _use


for _name in "getitem setitem iter aiter len contains call enter aenter lt le gt ge".split():  # noqa: SIM905
    setattr(_Placeholder, f"__{_name}__", _Placeholder._use)


class _NoLease(Lease):
    """A lease that stores nothing."""

    def __init__(self) -> None:
        """It is never renewed, because it owns nothing."""

    def add(self, event: Event) -> None:
        pass

    async def commit(self, *_: Any, **__: Any) -> Any:
        pass


class _DryRun(Run):
    """A run that makes no call. `skipped` names those that it has had to leave out."""

    def __init__(
        self,
        journal: Journal,
        stored: Stored,
        design: Runnable[Any],
        options: Options,
        at_write: AtWrite | None,
    ) -> None:
        super().__init__(journal, stored, _NoLease(), options)
        self.design, self.at_write = design, at_write
        self.skipped: list[str] = []
        self.used_a_result = False
        self.new_write = ""  # the first that it asks for, and that is not on record
        replay = self.replay
        replay.before_live = self._before_live
        self._around_writes = {key for w in replay.writes.values() for key in replay.around(w)}

    def tell(self, event: Event) -> None:
        """No listener hears of a rehearsal."""

    def decode(self, codec: Codec, stored: Json) -> Any:
        if stored is _SKIPPED:
            return _Placeholder(lambda: setattr(self, "used_a_result", True))
        return super().decode(codec, stored)

    async def _before_live(self, scope: Scope, call: Any) -> Json | None:
        """None lets the code go inside a call. Each call inside it then comes here too."""
        replay = self.replay
        if scope.is_message and self.design.uses_own_model() and scope.key not in replay.opened:
            self._would_continue()
        if call and isinstance(call.arguments, ToolError):  # it is refused, and no tool runs
            return None
        if call and call.tool.policy:
            if scope.key not in replay.writes:
                self.new_write = self.new_write or call_text(scope.name, jsonable(call.arguments))
            await self.require_recorded_writes()
            if self.at_write:
                await self.at_write(call.tool, scope, call.arguments)
            self._would_continue()
        holds_calls = scope.kind in ("flow", "attempt") or scope.is_message
        resumes = scope.kind in ("ask", "agent") and scope.key in replay.opened
        if holds_calls or resumes or scope.key in self._around_writes:
            return None
        await replay.caught_up()
        if replay.unmatched:
            self.skipped.append(scope.name or "the model")
            has_value = scope.by == "code" and scope.kind not in ("model", "check")
            if has_value and len(self.skipped) < _MOST_SKIPPED:
                return _SKIPPED
            await self.require_recorded_writes()  # another branch may yet come to them
        self._would_continue()

    def _would_continue(self) -> NoReturn:
        self.stop(Halt("The check is over.", "rehearsed", "running"))


async def rehearse(
    journal: Journal,
    stored: Stored,
    design: Runnable[Any],
    options: Options,
    at_write: AtWrite | None = None,
    real_deps: bool = False,
) -> Rehearsal:
    """Whether a run would come back to all that it has written, or has asked a person about.

    Args:
        at_write: Called with a write's tool, scope and arguments, just before it would go on.
        real_deps: Call the design's `deps` at once. By default only code that uses them gets them.
    """
    first = start_of(stored.events)
    if len(stored.events) == 1:  # nothing has run, so there is nothing to come back to
        try:
            design.input_codec.load(first["input"])
        except ValueError as error:
            return Rehearsal("stranded", secrets.mask(f"Its input no longer fits: {error}"))
        return Rehearsal("continues")
    options = replace(options, space="check", listen=None)
    dry_run = partial(_DryRun, journal, design=design, at_write=at_write)
    used: list[bool] = []
    if options.deps is None and (first["given_deps"] or not real_deps):
        lazy = replace(options, deps=_Placeholder(lambda: used.append(True)))
        found = await _replay(stored, partial(dry_run, options=lazy))
        if not used:
            return found
        if first["given_deps"]:
            return Rehearsal("unknown", "Its code uses the deps= that the run was started with.")
    return await _replay(stored, partial(dry_run, options=options))


async def _replay(stored: Stored, dry_run: Callable[[Stored], _DryRun]) -> Rehearsal:
    known = stored.events
    while True:
        run = dry_run(copy := replace(stored, events=known[:]))
        async with asyncio.timeout(run.replay.clock + _SECONDS) as timer:
            await Execution(run, copy, run.design).work()
        run.closed = True
        new, error = run.events[len(known) :], run.halt and run.halt.error
        if timer.expired():
            return Rehearsal("unknown", f"Its code made no call for {_SECONDS:g} seconds.")
        if isinstance(error, StartOver):
            known = [*known, *(event for event, _ in each(Reopened, new))]
        elif error and not isinstance(error, Exception):  # Ctrl-C, or a cancellation
            raise error
        else:
            return _judge(run, new)


def _judge(run: _DryRun, new: list[Event]) -> Rehearsal:
    halt, calls = run.halt, ", ".join(dict.fromkeys(run.skipped))
    failed = [(e, ended) for e, ended in each(ToolEnded, new) if e.key in run.replay.writes]
    # A hand-off that comes after all the recorded writes is the design's own decision.
    goes_on = halt is None or halt.cause == "rehearsed"
    goes_on |= bool(halt and halt.status == "handed_off" and not run.replay.unmatched)
    if goes_on and not (failed or run.used_a_result):
        return Rehearsal("continues", calls and f"It would first call {calls}.")
    if calls:
        return Rehearsal("unknown", f"It depends on {calls}, which a check does not call.")
    for event, ended in failed:
        asked = call_text(event.name, run.replay.writes[event.key].data["arguments"])
        return Rehearsal("stranded", f"{asked} would now be refused: {ended['error']}")
    assert halt
    if halt.cause == "departed" and (lost := next(iter(run.replay.unmatched.values()), None)):
        before = call_text(lost.name, lost.data["arguments"])
        now = f"asks for {run.new_write}" if run.new_write else "does not"
        reason = f"It would be handed off: it asked for {before}, and the new code {now}."
        return Rehearsal("stranded", secrets.mask(reason))
    ending = "It would be handed off" if halt.status == "handed_off" else "It would fail"
    return Rehearsal("stranded", secrets.mask(f"{ending}: {halt.reason}"))
