"""Random kills and races over several processes. `make soak` runs these at full size."""

import asyncio
import multiprocessing
import os
import random
import signal
import time
from collections import Counter

import pytest
import tickets

import turnout
from turnout.journal.store import open_journal
from turnout.runtime.inbox.decisions import resume_all

KILLS, RACES = (1000, 200) if os.environ.get("SOAK") else (25, 10)
pytestmark = [pytest.mark.usefixtures("store"), pytest.mark.timeout(1800)]


@pytest.fixture
def processes(tmp_path, monkeypatch):
    """Starts a function of `tickets` in a new process, from a server that has done the imports."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TURNOUT_LEASE_SECONDS", "0.5")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["turnout.runtime.inbox.decisions", "turnout.journal.postgres", "pytest"]
    )
    started = []

    def start(job, *arguments):
        started.append(
            context.Process(target=tickets.child, args=(dict(os.environ), job, *arguments))
        )
        started[-1].start()
        return started[-1]

    start.context = context
    yield start
    for process in started:
        process.kill()


async def test_random_kills_repeat_no_write_and_lose_no_run(processes):
    rng = random.Random(7)

    def start_worker():
        busy = processes.context.RawValue("b")
        return processes(tickets.work, rng.random(), busy), busy

    asked = Counter()
    for _ in range(5):  # on a busy machine, a few kills may all miss the writes
        workers = [start_worker() for _ in range(3)]
        for _ in range(KILLS):
            process, busy = workers.pop(rng.randrange(3))
            while not busy.value:
                assert process.is_alive()
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.06))
            process.kill()
            process.join()
            assert process.exitcode == -signal.SIGKILL
            workers.append(start_worker())
        for process, _ in workers:
            process.kill()
            process.join()

        await resume_all()
        while items := await tickets.clear_inbox():
            asked += items
            await resume_all()
        if asked["unknown"]:
            break
    runs = await open_journal().runs(limit=10**6)
    assert {run.status for run in runs} == {"done"}
    assert tickets.ledger() == tickets.owed(int(run.id) for run in runs)
    assert asked["unknown"], "no kill fell inside a write"
    print(f"\n{KILLS} kills, {len(runs)} runs, {tickets.ledger().total()} writes, {dict(asked)}")


async def test_of_racing_reviewers_one_wins_and_the_write_follows_that_one(processes):
    results = [await tickets.big_refund.run(n, id=str(n)) for n in range(RACES)]
    items = [result.waiting[0].id for result in results]
    barrier, wins = processes.context.Barrier(3), processes.context.Queue()
    verdicts = (turnout.approve, turnout.approve, turnout.reject)
    reviewers = [processes(tickets.review, items, v.__name__, barrier, wins) for v in verdicts]
    won = [await asyncio.to_thread(wins.get, timeout=1500) for _ in reviewers]
    assert sorted(n for _, numbers in won for n in numbers) == list(range(RACES))
    approved = [n for verdict, numbers in won if verdict == "approve" for n in numbers]
    assert tickets.ledger() == Counter(f"big {n}" for n in approved)
    statuses = {int(run.id): run.status for run in await open_journal().runs(limit=RACES)}
    assert statuses == {n: "done" if n in approved else "handed_off" for n in range(RACES)}
    print(f"\n{RACES} races, won by each reviewer: {[(v, len(numbers)) for v, numbers in won]}")
