"""A run that belongs to a queue is moved only by that queue's workers. Others wake it and wait."""

from __future__ import annotations

import asyncio
import os
from importlib import import_module
from typing import Any

from turnout.errors import SetupError, TurnoutError
from turnout.journal.records import RunRecord
from turnout.journal.store import Journal
from turnout.runtime.engine.run import Options, log


def dispatcher() -> Any:
    """Its `wake` has a worker look at a run. The journal says what there is to do."""
    return import_module("turnout.integrations.temporal").dispatcher()


def queue_for(options: Options) -> str:
    """Where a new run goes: "" is this process. Trials and drills never leave it."""
    queue = os.environ.get("TURNOUT_QUEUE", "") if options.queue is None else options.queue
    if not queue or options.space:
        return ""
    refuse_what_cannot_travel(queue, options, "deps", "on_person")
    dispatcher()  # a missing extra is refused before the run is stored
    return queue


def refuse_what_cannot_travel(queue: str, options: Options, *names: str) -> None:
    for name in names:
        if getattr(options, name) is not None:
            raise SetupError(
                f'{name}= cannot travel to the queue "{queue}". Set it on the flow or the agent '
                'that the workers serve, or go on in this process with queue="" (resume --here).'
            )


async def refuse_changes(journal: Journal, run: RunRecord, options: Options) -> None:
    """A worker goes on with what a run was started with, so other options must not be dropped."""
    if options.queue != "" and (queue := await journal.queue_of(run)):
        refuse_what_cannot_travel(queue, options, "deps", "on_person", "model", "limits")


async def wake(queue: str, run: RunRecord) -> bool:
    try:
        await dispatcher().wake(queue, run)
    except TurnoutError as error:
        log.warning("%s Run %s is in the journal, and a worker will find it there.", error, run.id)
        return False
    return True


async def stopped(journal: Journal, run: RunRecord, message: int | None = None) -> None:
    """Wait until a run has nothing left to act on, or has at least answered a message."""
    pause = 0.02
    while True:
        run = await journal.refresh(run)
        if run.has_answered(message) or not (run.status == "running" or run.owned or run.due):
            return
        await asyncio.sleep(pause := min(pause * 1.3, 1))
