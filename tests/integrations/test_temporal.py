"""Real workers, a real Temporal and a real PostgreSQL. `make soak` runs the last at full size."""

import asyncio
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
import servers
import tickets
from temporalio.client import Client

import turnout as library
from turnout.journal import items
from turnout.journal.store import open_journal

RUNS, KILLS = (500, 12) if os.environ.get("SOAK") else (40, 2)


@pytest.fixture
def worker(tmp_path, monkeypatch, postgres, temporal):
    shutil.copy(tickets.__file__, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TURNOUT_JOURNAL", postgres.new_database())
    monkeypatch.setenv("TURNOUT_QUEUE", os.urandom(4).hex())
    monkeypatch.setenv("TURNOUT_LEASE_SECONDS", "2")
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal.address)
    started = []

    def start(*arguments, ready=True):
        command = [sys.executable, "-m", "turnout", "worker", *arguments]
        started.append(process := subprocess.Popen(command, stdout=subprocess.PIPE))
        assert not ready or process.stdout.readline().startswith(b"Serving")
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


async def until(test, seconds=90):
    give_up = time.monotonic() + seconds
    while not (await found if asyncio.iscoroutine(found := test()) else found):
        assert time.monotonic() < give_up
        await asyncio.sleep(0.1)


async def reaches(id, status):
    async def there():
        return (await open_journal().run(id)).status == status

    await until(there)


async def test_a_run_waits_for_a_worker_that_serves_it_and_no_payload_reaches_temporal(
    worker, temporal
):
    worker("tickets.py:ticket")
    queued = await tickets.slow.run("private words", id="r", wait=False)
    assert (await tickets.ticket.run(1)).output == 1
    assert queued.status == (await tickets.slow.look_up("r")).status == "running"
    assert "before" not in tickets.ledger()
    worker("tickets.py:slow")
    assert (await tickets.slow.resume("r")).output == "private words"
    client = await Client.connect(temporal.address)
    history = await client.get_workflow_handle(f"{os.environ['TURNOUT_QUEUE']}/r").fetch_history()
    assert history.events and not any(b"private" in e.SerializeToString() for e in history.events)


def test_the_commands_leave_the_work_to_a_worker(worker, turnout, tmp_path):
    worker("tickets.py:big_refund")
    laptop = tmp_path / "laptop"
    laptop.mkdir()
    run = json.loads(turnout("run", "../tickets.py:big_refund", 7, "--json", cwd=laptop).stdout)
    decided = turnout("approve", run["waiting"][0]["id"], "--json", cwd=laptop)
    assert json.loads(decided.stdout)["status"] == "done"
    assert tickets.ledger() == {"big 7": 1} and not (laptop / "ledger").exists()


async def test_workers_keep_tenants_and_the_answers_to_messages_apart(worker):
    worker("tickets.py:ticket")
    tenants = {"acme": 1, "globex": 2}
    runs = (tickets.ticket.run(n, id="r", tenant=tenant) for tenant, n in tenants.items())
    assert [result.output for result in await asyncio.gather(*runs)] == [1, 2]
    sent = (tickets.ticket.send("r", n, tenant="acme") for n in (3, 5))
    assert [result.output for result in await asyncio.gather(*sent)] == [3, 5]


async def test_a_lost_signal_only_delays_a_run(worker):
    worker("tickets.py:big_refund", "--sweep-seconds", "0.3")
    [item] = (await tickets.big_refund.run(1, id="r")).waiting
    decision = {"verdict": "approved", "by": "test", "at": 0}
    await open_journal().db.transact(items.deciding(item.id, decision, {}))
    await reaches("r", "done")
    assert tickets.ledger() == {"big 1": 1}


async def test_a_run_started_while_temporal_is_out_of_reach_is_found_in_the_journal(
    worker, monkeypatch, turnout
):
    worker("tickets.py:ticket", "--sweep-seconds", "0.3")
    monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{servers.free_port()}")
    assert "Cannot use Temporal" in turnout("worker", "tickets.py:ticket", code=2).stderr
    assert (await tickets.ticket.run(1)).output == 1


async def test_an_approval_expires_on_a_timer(worker):
    worker("tickets.py:expiring", "--sweep-seconds", "1000")
    await tickets.expiring.run("", id="r", wait=False)
    await reaches("r", "handed_off")
    assert (await tickets.expiring.look_up("r")).cause == "expired" and not tickets.ledger()


@pytest.mark.parametrize("drain_seconds", ["60", "0"])
async def test_sigterm_lets_a_run_finish_or_passes_it_on(worker, drain_seconds):
    first = worker("tickets.py:slow", "--drain-seconds", drain_seconds)
    Path("linger").touch()
    await tickets.slow.run("kept", id="r", wait=False)
    await until(Path("lingering").exists)
    first.terminate()
    if drain_seconds == "0":
        assert first.wait(30) == 0
        worker("tickets.py:slow")
    await asyncio.sleep(0.5)
    Path("linger").unlink()
    await reaches("r", "done")
    assert first.wait(30) == 0 and tickets.ledger() == {"before": 1}


def test_deps_that_cannot_travel_are_refused(worker):
    with pytest.raises(library.SetupError, match="cannot travel"):
        tickets.ticket.run_sync(1, deps=object())
    assert tickets.ticket.run_sync(1, deps=object(), queue="").output == 1
    tickets.ticket.run_sync(1, id="r", wait=False)
    with pytest.raises(library.SetupError, match="limits= cannot travel"):
        asyncio.run(library.send("r", 2, limits=library.Limits(turns=1)))


def test_a_namespace_that_does_not_exist_is_explained(worker, monkeypatch, turnout):
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "absent")
    assert "TEMPORAL_NAMESPACE" in turnout("worker", "tickets.py:ticket", code=2).stderr


def test_a_study_over_workers_counts_as_on_one_process(worker, turnout):
    turnout("init", "shop")
    compare = ("compare", "shop", "--replay", "shop/upgrade.jsonl", "--cases", "shop/upgrade.csv")
    compare += ("--model", "local:HuggingFaceTB/SmolLM3-3B", "--repeats", 1, "--json")
    here = json.loads(turnout(*compare).stdout)
    for _ in range(2):
        worker("shop/study.py:study")
    there = json.loads(turnout(*compare, "--queue", os.environ["TURNOUT_QUEUE"]).stdout)
    for name, row in here["designs"].items():
        for count in ("trials", "correct", "escalated", "wrong", "unscored"):
            assert there["designs"][name][count] == row[count]
    assert here["designs"]["workflow"]["correct"]


@pytest.mark.timeout(1200)
async def test_kills_a_freeze_and_restarts_repeat_no_write(worker, postgres, temporal):
    rng, journal = random.Random(3), open_journal()
    arguments = ("tickets.py:ticket", "--concurrency", "4", "--sweep-seconds", "2")
    workers = [worker(*arguments) for _ in range(3)]

    async def kill():
        victim = workers.pop(rng.randrange(3))
        victim.kill()
        workers.append(await asyncio.to_thread(worker, *arguments))

    async def freeze():
        (frozen := rng.choice(workers)).send_signal(signal.SIGSTOP)
        await asyncio.sleep(8)  # four leases
        frozen.send_signal(signal.SIGCONT)

    async def restart(server):
        server.crash()
        await asyncio.to_thread(server.start)

    faults = [kill] * KILLS + [freeze, lambda: restart(postgres), lambda: restart(temporal)]
    rng.shuffle(faults)
    for place, fault in enumerate(faults):  # each fault meets a batch in mid-flight
        made = tickets.ledger().total()
        batch = range(place, RUNS, len(faults))
        await asyncio.gather(*(tickets.ticket.run(n, id=str(n), wait=False) for n in batch))
        await until(lambda made=made: tickets.ledger().total() > made)
        await fault()

    async def at_rest():
        # One reading serves the test too: a late retry may replay a waiting run at any moment.
        runs[:] = await journal.runs(limit=RUNS + 1)
        return not any(run.status == "running" or run.due for run in runs)

    runs = []
    await until(at_rest, 600)
    statuses = Counter(run.status for run in runs)
    assert statuses.keys() == {"done", "waiting"} and statuses.total() == RUNS
    assert max(tickets.ledger().values()) == 1
    asked = Counter()
    while cleared := await tickets.clear_inbox():
        asked += cleared
        await until(at_rest, 600)
    assert {run.status for run in runs} == {"done"}
    assert tickets.ledger() == tickets.owed(range(RUNS))
    print(f"\n{RUNS} runs, {KILLS} kills: {dict(statuses)}, then {dict(asked)}")
