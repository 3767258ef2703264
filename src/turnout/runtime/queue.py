"""A run that belongs to a queue is moved only by that queue's workers. Others wake it and wait."""

from __future__ import annotations

import asyncio
import os
from importlib import import_module
from typing import Protocol

from turnout.errors import SetupError, TurnoutError
from turnout.journal.records import RunRecord
from turnout.journal.store import Journal
from turnout.runtime.state import Options, log


class Dispatcher(Protocol):
    async def wake(self, queue: str, run: RunRecord) -> None:
        """Have a worker look at the run. The journal says what there is to do."""


def dispatcher() -> Dispatcher:
    found: Dispatcher = import_module("turnout.integrations.temporal").dispatcher()
    return found


def queue_for(options: Options) -> str:
    """Where a new run goes: "" is this process. Trials and drills never leave it."""
    queue = os.environ.get("TURNOUT_QUEUE", "") if options.queue is None else options.queue
    if not queue or options.space:
        return ""
    if options.deps is not None:
        raise SetupError(
            f'deps= cannot travel to the queue "{queue}". Give the flow or the agent its own '
            'deps=, or pass queue="" to run it here.'
        )
    dispatcher()  # a missing extra is refused before the run is stored
    return queue


async def wake(queue: str, run: RunRecord) -> bool:
    try:
        await dispatcher().wake(queue, run)
    except TurnoutError as error:
        log.warning("%s Run %s is in the journal, and a worker will find it there.", error, run.id)
        return False
    return True


async def stopped(journal: Journal, run: RunRecord) -> None:
    """Wait until a run has ended or waits for a person, with nothing left to act on."""
    pause = 0.02
    while True:
        run = await journal.run(run.id, run.space)
        if not (run.status == "running" or run.owned or run.due):
            return
        await asyncio.sleep(pause := min(pause * 1.3, 1))
