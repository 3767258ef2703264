"""Finding what a stored run needs in order to go on: its design, its options and its folder."""

from __future__ import annotations

import asyncio
import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from turnout.errors import TurnoutError
from turnout.journal.events import Started
from turnout.journal.records import RunRecord
from turnout.journal.store import Journal
from turnout.runtime.engine.run import Options
from turnout.runtime.runs.folders import Origin
from turnout.runtime.runs.remembered import recollect
from turnout.runtime.runs.runnable import Runnable

Source = Runnable[Any] | Callable[[str, str], Runnable[Any]]
"""A run's design, or a function that imports one from its stored target and folder."""


class CannotContinue(TurnoutError):
    """This process cannot run the design. Whatever was decided is kept."""


class InAnotherFolder(CannotContinue):
    """The run was started in another folder, and a new process in that folder can continue it."""

    def __init__(self, message: str, folder: str) -> None:
        super().__init__(message)
        self.folder = folder


async def recall(
    journal: Journal, record: RunRecord, options: Options, source: Source, only_checks: bool = False
) -> tuple[Runnable[Any], Options]:
    """A run's design and the options to continue it with, if this process may continue it.

    A process that `only_checks` an edit is no worker, even if the run is queued.
    """
    facts = await journal.start_of(record)
    options = recollect(journal, record, options)[1]
    if facts["given_deps"] and options.deps is None:
        raise _refusal(record, facts, "The run was started with deps= of its own.")
    # A caller that brings the design also chooses the folder, and so does a queue's worker.
    if not (isinstance(source, Runnable) or record.space or ("queue" in facts and not only_checks)):
        _refuse_another_folder(record, Origin(journal, record, facts), options)
    return _design(journal, record, facts, source), options


async def find_design(
    journal: Journal, record: RunRecord, source: Source, *, prefer_here: bool = False
) -> Runnable[Any]:
    """A run's design, for its types or its `on_person`. Only `recall` says whether it may run.

    `prefer_here` takes the working folder's copy of the code, even while the first is still there.
    """
    return _design(journal, record, await journal.start_of(record), source, prefer_here)


def _design(
    journal: Journal, record: RunRecord, facts: Started, source: Source, prefer_here: bool = False
) -> Runnable[Any]:
    origin = Origin(journal, record, facts)
    if isinstance(source, Runnable):
        design = source
    elif known := recollect(journal, record, Options())[0] or origin.successor:
        design = known
    elif not record.target:
        why = f"{record.name} was not defined at the top of a file that can be imported."
        raise _refusal(record, facts, why)
    else:
        try:
            design = source(*origin.code(prefer_here))
        except TurnoutError as error:
            raise _refusal(record, facts, str(error)) from error
    design.locate()
    design = design.serving(record.name)
    if design.label != record.name:
        why = f'Run "{record.id}" belongs to {record.name}, not to {design.label}.'
        raise _refusal(record, facts, why)
    return design


def _refusal(record: RunRecord, facts: Started, why: str) -> CannotContinue:
    tenant = record.tenant and f', tenant="{record.tenant}"'
    deps = ", deps=..." if facts["given_deps"] else ""
    resume = f'await {record.name}.resume("{record.id}"{tenant}{deps})'
    return CannotContinue(f"{why} From Python, run `{resume}`.")


def _refuse_another_folder(record: RunRecord, origin: Origin, options: Options) -> None:
    """A tool that opens "books.db" would pay out of a new, empty file in any other folder."""
    if not origin.is_elsewhere():
        return
    message = (
        f'Run "{record.id}" was started in {origin.folder}, and its tools may use files there. '
        f"Continue it from that folder, or import {record.name} and call its own `resume`."
    )
    model = None if isinstance(options.model, str) else options.model
    in_memory = (options.deps, options.on_person, options.limits, model)
    if not record.target or any(option is not None for option in in_memory):
        raise CannotContinue(message)
    raise InAnotherFolder(message, origin.folder)


async def continue_in(folder: str, journal: Journal, record: RunRecord, options: Options) -> None:
    flags = {"tenant": record.tenant, "model": options.model}
    given = [f"--{name}={value}" for name, value in flags.items() if value]
    if error := await command_in(folder, journal, "resume", "--here", *given, "--", record.id):
        raise CannotContinue(error)


async def command_in(folder: str, journal: Journal, command: str, *arguments: str) -> str:
    """Run a command in a run's folder, and return its error if it has one.

    Changing this process's own folder would move every other run.
    """
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "turnout", command, "--json", *arguments),
        cwd=folder,
        env=os.environ | {"TURNOUT_JOURNAL": journal.address},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
    )
    printed, _ = await process.communicate()
    with suppress(ValueError):
        return str(json.loads(printed[printed.rfind(b"\n{") + 1 :]).get("error", ""))
    return f"The process that took it up in {folder} exited with {process.returncode}."
