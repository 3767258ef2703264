"""Starting and continuing runs: find the run and its design, and take its lease."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from turnout import secrets
from turnout.errors import SetupError, TurnoutError
from turnout.journal.labels import valid, valid_name
from turnout.journal.lease import LeaseLost, released
from turnout.journal.records import RunRecord
from turnout.journal.store import Journal, open_journal
from turnout.models.model import default_model, resolve
from turnout.runtime.engine.exceptions import StartOver
from turnout.runtime.engine.limits import UNSET
from turnout.runtime.engine.model_call import worst_cost
from turnout.runtime.engine.result import Result
from turnout.runtime.engine.run import Options, Run
from turnout.runtime.engine.scope import current
from turnout.runtime.engine.values import as_text, digest, whole_identity
from turnout.runtime.runs.execute import Execution, person_callback, take_up
from turnout.runtime.runs.finish import ended_before, stored_result
from turnout.runtime.runs.folders import working_folder
from turnout.runtime.runs.giving_back import GIVEN_BACK
from turnout.runtime.runs.notices import notify
from turnout.runtime.runs.queue import queue_for, refuse_changes, stopped, wake
from turnout.runtime.runs.recall import (
    CannotContinue,
    InAnotherFolder,
    Source,
    continue_in,
    find_design,
    recall,
)
from turnout.runtime.runs.replies import deliver
from turnout.runtime.runs.runnable import Runnable, importing

T = TypeVar("T")


async def start(design: Runnable[T], input: Any, options: Options) -> Result[T]:
    _refuse_misplaced_start(design)
    called, (design, options) = design, await design.assign(options)
    id, labels = _valid_id(options.id), valid(options.labels)
    tenant = "" if options.tenant is None else valid_name(options.tenant, "A tenant")
    design.locate()
    journal, input = open_journal(options.journal, near=design.home), design.accept(input)
    named = options.model or (design.model is None and default_model())
    model = resolve(named) if named else None
    if model and model is not options.model:
        options = replace(options, model=model)
    queue = queue_for(options)
    await _refuse_mistakes(design, options, queue)
    facts = {
        "input": design.input_codec.dump(input),
        "digest": digest(whole_identity(input)),
        "model": model and model.to_json(),
        "limits": (options.limits or UNSET).given(),
        "given_deps": options.deps is not None,
        "folder": design.folder,
        "cwd": working_folder(),
    }
    if queue:
        facts["queue"] = queue
        if not (design.named or design.target):
            raise SetupError("Workers find an agent by its name. Give this one name=.")
    new = RunRecord(0, id, options.space, design.label, design.target, as_text(input))
    new.tenant, new.labels, new.version = tenant, labels, "" if queue else design.version
    taken = await journal.create(new, facts, options.entry)
    with suppress(LeaseLost):
        if taken and queue:
            await taken[1].release("running", {})
        elif taken:
            run = Run(journal, *taken, options)
            run.model = model
            return await Execution(run, taken[0], design, (input,)).drive(0)
    record = await journal.run(id, options.space, tenant)
    if called.serving(record.name) not in (design, called):  # a process with other shares won
        return await start(called, input, options)
    if (record.name, (await journal.start_of(record))["digest"]) != (design.label, facts["digest"]):
        raise TurnoutError(
            f'Run "{id}" already exists, as {record.name} on another input or design. '
            "Use a new id, or `send` to add a message to that run."
        )
    return await _continue(journal, record, options, design, 0)


def _valid_id(id: str | None) -> str:
    return os.urandom(6).hex() if id is None else valid_name(id, "An id")


async def _refuse_mistakes(design: Runnable[Any], options: Options, queue: str) -> None:
    """A missing price or key is found before any write. A worker or a replay needs no key here."""
    if not (named := design.model or options.model):
        return
    model = resolve(named)
    if (options.limits or UNSET).within(design.limits).dollars is not None:
        worst_cost(model, 0)
    if not (queue or options.tape or design.uses_own_model()):
        await model.check()


def _refuse_misplaced_start(design: Runnable[Any]) -> None:
    if name := importing.get():
        raise SetupError(
            f'{name} starts a run when it is imported. Put that under `if __name__ == "__main__":`.'
        )
    # A run inside another would start anew on each resume, outside the limits and any study.
    outer = current()
    if outer and (outer.run.record.space or not (outer.rules.shielded or outer.run.closed)):
        advice = f"Inside a run, write `await {design.label}(input)` in place of `.run(input)`."
        if outer.run.closed:  # a trial's thread that has outlived it
            raise SetupError(advice)
        outer.run.abort(SetupError(advice))


async def _open(id: str, options: Options, source: Source) -> tuple[Journal, RunRecord]:
    near = source.home if isinstance(source, Runnable) else ""
    journal = open_journal(options.journal, create=False, near=near)
    record = await journal.run(id, options.space, options.tenant)
    await refuse_changes(journal, record, options)
    return journal, record


async def resume(id: str, options: Options, source: Source) -> Result[Any]:
    """Take a run as far as it can go. If a live process has it, wait for that one."""
    return await _continue(*await _open(id, options, source), options, source)


async def send(id: str, message: Any, options: Options, source: Source) -> Result[Any]:
    """Store a conversation's next message, whose own id is `options.id`, and get its answer."""
    journal, record = await _open(id, options, source)
    try:  # first, so that a message which nothing can answer is refused and not stored
        design, options = await recall(journal, record, options, source)
        source = design
    except CannotContinue as error:
        with_a_person = record.status == "handed_off" and record.cause != GIVEN_BACK
        if not (isinstance(error, InAnotherFolder) or with_a_person):
            raise
        design = await find_design(journal, record, source)
    data = secrets.to_json(design.input_codec.dump(design.accept(message)))
    number = await journal.add_message(record, _valid_id(options.id), data, valid(options.labels))
    return await _continue(journal, record, replace(options, labels=None), source, number)


async def _continue(
    journal: Journal,
    record: RunRecord,
    options: Options,
    source: Source,
    message: int | None = None,
) -> Result[Any]:
    """Advance a stored run here, or leave it to its queue's workers."""
    if not (labels := valid(options.labels)).items() <= record.labels.items():
        await journal.label(record, labels)
    if options.queue == "" or not (queue := await journal.queue_of(record)):
        return await advance(journal, record, options, source, message)
    if record.status in ("failed", "waiting"):
        await journal.mark_due(record)
    await wake(queue, record)  # after the journal has the news, so a lost signal only delays it
    if options.wait:
        await stopped(journal, record, message)
    design = source if isinstance(source, Runnable) else None
    return stored_result(await journal.reload(record), design, message=message)


async def advance(
    journal: Journal,
    record: RunRecord,
    options: Options,
    source: Source,
    message: int | None = None,
) -> Result[Any]:
    """Take a run as far as it can go. With `message`, the result is that message's own."""
    pause = 0.005
    while True:
        record = await journal.refresh(record)
        if record.owned and not record.has_answered(message):
            await released(journal.db, record.number, pause := min(pause * 2, 0.25))
            continue
        finished = record.owned or (record.status in ("done", "handed_off") and not record.due)
        design: Runnable[Any] | None = None
        try:
            design, options = await recall(journal, record, options, source)
        except CannotContinue as error:
            stored = await journal.reload(record)
            if not finished and not ended_before(stored):
                is_parked = stored.record.status == "waiting" and not stored.record.due
                if is_parked and message is not None:
                    return stored_result(stored, message=message)  # a redelivery changes nothing
                if not isinstance(error, InAnotherFolder):
                    raise
                await continue_in(error.folder, journal, record, options)
                return stored_result(await journal.reload(record), message=message)
            with suppress(CannotContinue):  # its output's type and its `on_person` still serve
                design = await find_design(journal, record, source)
        if finished:
            stored = await journal.reload(record)
            moved = stored.record.updated != record.updated or stored.record.owned
            if moved and not record.has_answered(message):
                continue
            if not moved and (design or options.on_person):
                await notify(journal, record, person_callback(options, design))
            if design and not record.space:
                await deliver(journal, record, design)
            return stored_result(stored, design, options.deps, message)
        if execution := await take_up(journal, record, design, options):
            with suppress(LeaseLost, StartOver):
                return await execution.drive(message)
