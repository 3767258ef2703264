"""A worker: it advances the runs, and runs the trials, that Temporal offers it."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack
from datetime import timedelta
from functools import partial
from typing import Any

from turnout.errors import SetupError, TurnoutError
from turnout.integrations.temporal import dispatcher, task_queue  # explains a missing extra

# isort: split
from temporalio import activity
from temporalio.worker import Worker

from turnout.integrations.temporal.workflows import (
    ADVANCE,
    HEARTBEAT,
    TRIAL,
    RunWorkflow,
    Stop,
    TrialWorkflow,
)
from turnout.journal import parcels
from turnout.journal.database import JournalError
from turnout.journal.store import Journal, JournalLike, open_journal
from turnout.runtime.engine.run import Options, log
from turnout.runtime.runs import start as runs
from turnout.runtime.runs.design import Design
from turnout.runtime.runs.queue import wake
from turnout.runtime.runs.recall import CannotContinue
from turnout.runtime.runs.runnable import Runnable
from turnout.runtime.runs.stuck import report_cannot_continue, watch
from turnout.study.orders import run_order
from turnout.study.study import Study


async def serve(
    targets: Sequence[Design[Any] | Study],
    queue: str,
    *,
    until: Callable[[], Awaitable[object]],
    concurrency: int = 100,
    drain_seconds: float = 30,
    sweep_seconds: float = 10,
    journal: JournalLike = None,
) -> None:
    """Serve these targets and no others, and drain once `until()` returns.

    Args:
        concurrency: How many runs or trials of each target go at once.
        drain_seconds: How long runs then get to finish. The rest are left for another worker.
        sweep_seconds: How often to look in the journal for a run whose signal was lost.
    """
    store = open_journal(journal)
    await store.runs(limit=1)  # a wrong journal fails now, and not on the first run
    work: dict[str, tuple[type, Callable[..., Any]]] = {}
    served = [one for t in targets for one in ([t] if isinstance(t, Study) else t.arms)]
    for target in served:
        if isinstance(target, Study):
            name = task_queue(queue, target.title, "study")
            work[name] = TrialWorkflow, _heartbeating(TRIAL, partial(_try, store, target))
        else:
            target.locate()
            name = task_queue(queue, target.label)
            work[name] = RunWorkflow, _heartbeating(ADVANCE, partial(_go, store, target))
    if len(work) < len(served):
        raise SetupError("Two of these targets have one name. Give each its own name=.")
    client = await dispatcher().client()
    workers = [
        Worker(
            client,
            task_queue=name,
            workflows=[workflow],
            activities=[job],
            max_concurrent_activities=concurrency,
            max_cached_workflows=0,  # histories are short, and no run then waits on a dead worker
            graceful_shutdown_timeout=timedelta(seconds=drain_seconds),
        )
        for name, (workflow, job) in work.items()
    ]
    names = {target.label for target in served if not isinstance(target, Study)}
    async with AsyncExitStack() as stack:
        for worker in workers:
            await stack.enter_async_context(worker)
        stack.callback(asyncio.create_task(_sweep(store, queue, names, sweep_seconds)).cancel)
        await until()
        await asyncio.gather(*(worker.shutdown() for worker in workers))


def _heartbeating(name: str, job: Callable[[str], Coroutine[Any, Any, Stop]]) -> Callable[..., Any]:
    async def beat() -> None:
        while True:
            await asyncio.sleep(HEARTBEAT / 4)
            activity.heartbeat()

    @activity.defn(name=name)
    async def perform(id: str) -> Stop:
        heart = asyncio.create_task(beat())
        try:
            return await job(id)
        finally:
            heart.cancel()

    return perform


async def _go(journal: Journal, design: Runnable[Any], address: str) -> Stop:
    tenant, _, id = address.rpartition("\t")
    try:
        record = await journal.run(id, "", tenant)
        # A failed run goes on only when someone resumes it.
        if record.status == "failed" and not record.due:
            return Stop()
        result = await runs.advance(journal, record, Options(journal=journal), design)
    except JournalError:
        raise
    except TurnoutError as error:
        log.error("Run %s cannot go on: %s", id, error)
        if isinstance(error, CannotContinue):
            await report_cannot_continue(journal, record, error)
            await watch(journal, design)
        return Stop()
    expiries = [max(item.expires - time.time(), 0) + 0.5 for item in result.waiting if item.expires]
    return Stop(result.status == "waiting", min(expiries, default=None))


async def _try(journal: Journal, study: Study, id: str) -> Stop:
    parcel = await journal.read(lambda tx: parcels.get(tx, id))
    if parcel and "order" in parcel:
        answer: dict[str, Any]
        try:
            answer = {"result": await run_order(study, parcel["order"], journal)}
        except JournalError:
            raise
        except TurnoutError as error:
            answer = {"error": str(error)}
        await journal.db.transact(lambda tx: parcels.answer(tx, id, answer))
    return Stop()


async def _sweep(journal: Journal, queue: str, names: set[str], seconds: float) -> None:
    """Wake each run that has had something to do, and no owner, for two looks in a row. Once."""
    woken: dict[tuple[int, float], bool] = {}
    while True:
        try:
            idle = [
                run for run in await journal.unfinished() if run.name in names and not run.owned
            ]
            before, woken = woken, {(run.number, run.updated): False for run in idle}
            for run in idle:
                if (state := (run.number, run.updated)) in before:
                    woken[state] = (
                        before[state]
                        or await journal.queue_of(run) != queue
                        or await wake(queue, run)
                    )
        except JournalError as error:
            log.warning("%s", error)
        await asyncio.sleep(seconds)
