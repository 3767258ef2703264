"""Starting and continuing runs: take the lease, run the design again, and put the run away."""

from __future__ import annotations

import asyncio
import inspect
import os
import traceback
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from turnout.errors import SetupError, TurnoutError
from turnout.journal.lease import LeaseLost, Redactor
from turnout.journal.records import Item, RunRecord
from turnout.journal.store import Journal, NewRun, Stored, open_journal
from turnout.models.model import resolve
from turnout.runtime import targets
from turnout.runtime.ending import ended_before, notify, put_away, stored_result
from turnout.runtime.limits import UNSET, Limits
from turnout.runtime.model_call import choose_model, worst_cost
from turnout.runtime.queue import queue_for, stopped, wake
from turnout.runtime.result import Result
from turnout.runtime.scope import Exchange, Scope, current
from turnout.runtime.state import Options, Run, log
from turnout.runtime.stops import Halt, tool_failure
from turnout.runtime.values import as_text, digest, identity
from turnout.runtime.write import require_recorded_writes

if TYPE_CHECKING:
    from turnout.runtime.design import Design

__all__ = ["CannotContinue", "Options", "advance", "resume", "send", "start"]

T = TypeVar("T")

# The runs that stopped lately in this process, with what they were started with: a notebook's
# flow or a scripted model cannot be found again from the journal.
_recent: OrderedDict[tuple[str, str, str], tuple[Design[Any], Options]] = OrderedDict()
_MOST_RECENT = 1_000


class CannotContinue(TurnoutError):
    """This process cannot run the design. Whatever was decided is kept."""


def exchange_key(number: int) -> str:
    return digest("exchange", number)


async def start(design: Design[T], input: Any, options: Options) -> Result[T]:
    targets.refuse_while_importing()
    _refuse_inside_a_run(design)
    id = os.urandom(6).hex() if options.id is None else options.id
    if not (isinstance(id, str) and 0 < len(id) <= 300 and id.isprintable()):
        raise TurnoutError(
            f"A run's id is text of 1 to 300 printable characters, and not {id!r:.80}."
        )
    journal, redact, input = open_journal(options.journal), Redactor(), design.accept(input)
    named = options.model or (design.model is None and os.environ.get("TURNOUT_MODEL"))
    model = resolve(named) if named else None
    if model:
        options = replace(options, model=model)
        redact.add(model.secrets())
    if (options.limits or UNSET).within(design.limits).dollars is not None and (
        design.model or model
    ):
        worst_cost(resolve(design.model or model), 0)  # type: ignore[arg-type]
    facts = {
        "input": design.input_codec.dump(input),
        "digest": digest(identity(input)),
        "model": model and model.to_json(),
        "limits": (options.limits or UNSET).given(),
        "given_deps": options.deps is not None,
        "folder": targets.locate(design),
    }
    if queue := queue_for(options):
        facts["queue"] = queue
        if not (design.named or design.target):
            raise SetupError("Workers find an agent by its name. Give this one name=.")
    new = NewRun(design.label, design.target, as_text(input), facts)
    taken = await journal.create(id, options.space, new, redact)
    if taken and queue:
        with suppress(LeaseLost):
            await taken[1].release("running", {})
        return await _leave_to_workers(journal, taken[0].record, queue, options, design)
    if taken:
        run = Run(journal, *taken, options)
        run.model = model
        with suppress(LeaseLost):
            return await _drive(run, taken[0], design, [input])
    stored = await journal.load(id, options.space)
    if (stored.record.name, stored.events[0].data["digest"]) != (design.label, facts["digest"]):
        raise TurnoutError(
            f'Run "{id}" already exists, as {stored.record.name} on another input or design. '
            "Use a new id, or `send` to add a message to that run."
        )
    return await _continue(journal, stored.record, options, design)


def _refuse_inside_a_run(design: Design[Any]) -> None:
    """A run of its own would start anew on each resume, outside the limits and any study."""
    outer = current()
    if outer and not outer.run.closed and (outer.run.record.space or not outer.shielded):
        advice = f"Inside a run, write `await {design.name}(input)` in place of `.run(input)`."
        outer.run.abort(SetupError(advice))


async def resume(id: str, options: Options, design: Design[Any] | None = None) -> Result[Any]:
    """Take a run as far as it can go. If a live process has it, wait for that one."""
    journal = open_journal(options.journal, create=False)
    return await _continue(journal, await journal.run(id, options.space), options, design)


async def send(
    id: str, message: Any, options: Options, design: Design[Any] | None = None
) -> Result[Any]:
    """Store a conversation's next message, whose own id is `options.id`, and go on."""
    journal = open_journal(options.journal, create=False)
    record = await journal.run(id, options.space)
    design, options = await recall(journal, record, options, design)
    data = Redactor()(design.input_codec.dump(design.accept(message)))
    await journal.add_message(record, options.id or os.urandom(8).hex(), data)
    return await _continue(journal, record, options, design)


async def recall(
    journal: Journal, record: RunRecord, options: Options, design: Design[Any] | None = None
) -> tuple[Design[Any], Options]:
    """A run's design, and the options to continue it with."""
    if recent := _recent.get((journal.location, record.space, record.id)):
        design, names = design or recent[0], ("model", "deps", "on_person")
        kept = {n: getattr(recent[1], n) for n in names if getattr(options, n) is None}
        options = replace(options, **kept)
    facts = (await journal.events(record, limit=1))[0].data
    deps = ", deps=..." if facts["given_deps"] else ""
    advice = f'From Python, run `await {record.name}.resume("{record.id}"{deps})`.'
    if design is None:
        if not record.target:
            raise CannotContinue(
                f"{record.name} was not defined at the top of a file that can be imported. {advice}"
            )
        try:
            design = targets.load_design(record.target, facts["folder"])
        except TurnoutError as error:
            raise CannotContinue(f"{error} {advice}") from error
    targets.locate(design)
    if design.label != record.name:
        raise CannotContinue(
            f'Run "{record.id}" belongs to {record.name}, not to {design.label}. {advice}'
        )
    if facts["given_deps"] and options.deps is None:
        raise CannotContinue(f"The run was started with deps= of its own. {advice}")
    return design, options


async def _continue(
    journal: Journal, record: RunRecord, options: Options, design: Design[Any] | None
) -> Result[Any]:
    if options.queue == "" or not (queue := await journal.queue_of(record)):
        return await advance(journal, record, options, design)
    if record.status in ("failed", "waiting"):
        await journal.mark_due(record)
    return await _leave_to_workers(journal, record, queue, options, design)


async def _leave_to_workers(
    journal: Journal, record: RunRecord, queue: str, options: Options, design: Design[Any] | None
) -> Result[Any]:
    await wake(queue, record)  # after the journal has the news, so a lost signal only delays it
    if options.wait:
        await stopped(journal, record)
    return stored_result(await journal.load(record.id, record.space), design)


async def advance(
    journal: Journal, record: RunRecord, options: Options, design: Design[Any] | None
) -> Result[Any]:
    """Take a run as far as it can go, in this process."""
    pause = 0.005
    while True:
        record = await journal.run(record.id, record.space)
        if record.owned:
            await asyncio.sleep(pause := min(pause * 2, 0.25))
            continue
        finished = record.status in ("done", "handed_off") and not record.due
        try:
            design, options = await recall(journal, record, options, design)
        except CannotContinue:
            if not finished and not ended_before(await journal.load(record.id, record.space)):
                raise
        if finished:
            stored = await journal.load(record.id, record.space)
            if stored.record.updated != record.updated or stored.record.owned:
                continue
            await notify(journal, record, _on_person(options, design))
            return stored_result(stored, design, options.deps)
        if taken := await journal.acquire(record, Redactor()):
            with suppress(LeaseLost):
                return await _drive(Run(journal, *taken, options), taken[0], design, [])


async def _drive(
    run: Run, stored: Stored, design: Design[Any] | None, inputs: list[Any]
) -> Result[Any]:
    root = run.root
    try:
        if not inputs:
            run.mark("resume", {"limits": run.options.limits.given()} if run.options.limits else {})
        root.halt = ended_before(stored)
        main = asyncio.create_task(_main(run, stored, design, inputs))
        try:
            await asyncio.wait([main, run.alarm], return_when=asyncio.FIRST_COMPLETED)
            if root.halt or not main.done():
                await run.settle(root)
        except asyncio.CancelledError as error:
            root.halt = root.halt or Halt("It was interrupted.", "interrupted", "running")
            root.halt.error = error
        output = main.result() if main.done() and not main.cancelled() else None
        if not main.done() and root.halt is None:
            root.halt = Halt("It waits for a person.", "waiting", "waiting")
        await run.end(main)
        on_person = _on_person(run.options, design)
        if design:
            _remember(run, design)
        result = await put_away(run, stored, output, notified=on_person is None)
    finally:
        run.closed = True
        run.lease.drop()
    if on_person:
        await notify(run.journal, run.record, on_person)
    return result


def _on_person(options: Options, design: Design[Any] | None) -> Callable[[Item], object] | None:
    if options.space:  # a trial or a drill calls nobody
        return None
    return options.on_person or (design.on_person if design else None)


def _remember(run: Run, design: Design[Any]) -> None:
    findable = design.target and run.options.deps is None and not run.options.model
    if run.record.space or (findable and not run.root.halt):
        return
    key = (run.journal.location, run.record.space, run.record.id)
    _recent[key] = (design, replace(run.options, listen=None))
    _recent.move_to_end(key)
    if len(_recent) > _MOST_RECENT:
        _recent.popitem(last=False)


async def _main(run: Run, stored: Stored, design: Design[Any] | None, inputs: list[Any]) -> Any:
    """Run the design, and turn whatever it raises into the state of the run."""
    root = run.root
    try:
        with root:
            assert design
            for event in run.events:  # the last limits that a caller gave stand
                if event.kind in ("start", "resume") and "limits" in event.data:
                    given = Limits(**event.data["limits"]) if event.data["limits"] else UNSET
            root.limit(given.within(design.limits))
            root.deps = run.options.deps
            await provide_deps(root, design)
            if run.options.model is not None and run.model is None:
                choose_model(run, None)
            sent = [run.events[0].data["input"], *stored.messages][len(inputs) :]
            inputs = inputs + [run.decode(design.input_codec, message) for message in sent]
            return await root.timed(lambda: _converse(run, design, inputs))
    except (KeyboardInterrupt, SystemExit) as error:
        root.halt = root.halt or Halt("It was interrupted.", "interrupted", "running", error=error)
    except BaseException as error:
        root.halt = (
            root.halt
            or (error if isinstance(error, Halt) else tool_failure(error))
            or _crash(run, error)
        )
    return None


async def _converse(run: Run, design: Design[Any], inputs: list[Any]) -> Any:
    for number, input in enumerate(inputs):
        scope = Scope(run, run.root, exchange_key(number), design.kind, design.name)

        async def answer(scope: Scope = scope, input: Any = input) -> Any:
            output = await design.perform(scope, input)
            await asyncio.sleep(0)  # so that a write which was started and never awaited is seen
            await require_recorded_writes(run, 0)
            return output

        output = await scope.once(design.output_codec, answer)
        run.history = (*run.history, Exchange(input, output))
    return output


def _crash(run: Run, error: BaseException) -> Halt:
    if isinstance(error, SetupError):
        return Halt(str(error), "setup", "failed", error=error)
    run.traceback = run.lease.redact.text("".join(traceback.format_exception(error)))
    # A study counts and shows its own crashes.
    (log.debug if run.record.space else log.error)(
        "Run %s failed.\n%s", run.record.id, run.traceback
    )
    return Halt(f"{type(error).__name__}: {error}", "crash", "failed")


async def provide_deps(scope: Scope, design: Design[Any]) -> None:
    if scope.deps is None and design.deps is not None:
        made = design.deps() if callable(design.deps) else design.deps
        scope.deps = await made if inspect.isawaitable(made) else made
