"""One suite for both stores. The tests of writes and recovery run on both as well."""

import asyncio
import json
import os
import subprocess
import sys
import time

import pytest
import tickets
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import turnout
from turnout import flow, step
from turnout.journal.copy import copy_journal
from turnout.journal.database import JournalError
from turnout.journal.lease import LeaseLost
from turnout.journal.records import Event, RunRecord
from turnout.journal.store import open_journal

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@flow
async def echo(value):
    return value


async def create(id="a"):
    return await open_journal().create(RunRecord(0, id, "", "f", "", ""), {})


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(value=JSON)
def test_any_json_comes_back_as_it_went_in(store, value):
    id = echo.run_sync(value).id
    assert asyncio.run(echo.look_up(id)).output == value


async def test_an_id_is_taken_once(store):
    assert sum(bool(taken) for taken in await asyncio.gather(*(create() for _ in range(8)))) == 1


async def test_a_lease_that_was_taken_over_can_append_nothing(store, monkeypatch):
    monkeypatch.setenv("TURNOUT_LEASE_SECONDS", "0.5")
    journal, (stored, old) = open_journal(), await create()
    assert await journal.acquire(stored.record) is None
    old.drop()
    await asyncio.sleep(0.8)
    takers = await asyncio.gather(*(journal.acquire(stored.record) for _ in range(4)))
    assert sum(map(bool, takers)) == 1
    old.add(Event("note", "k", "", 0, {}))
    with pytest.raises(LeaseLost):
        await old.commit()
    assert [event.kind for event in await journal.events(stored.record)] == ["start"]


async def test_a_search_takes_wildcards_and_quotes_as_text(store):
    for text in ("100% sure", "a_b", "it's ? {now}", "plain"):
        await echo.run(text)
    for text, found in (("%", "100% sure"), ("_", "a_b"), ("'S ? {now}", "it's ? {now}")):
        assert [run.input for run in await open_journal().runs(search=text)] == [found]


async def test_studies_and_trials_are_replaced_by_key(store):
    journal = open_journal()
    for version in (1, 2):
        await journal.studies.save_state("s", "shop", {"v": version})
        await journal.studies.save_trial("s", "k", {"v": version})
    assert [study["name"] for study in await journal.studies.listed()] == ["shop"]
    assert await journal.studies.state("s") == {"v": 2}
    assert await journal.studies.trials("s") == {"k": {"v": 2}}


async def test_processes_that_start_together_make_the_tables_once(store):
    code = "from turnout import flow; flow(lambda text: text).run_sync('hello')"
    started = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(5)]
    assert [process.wait() for process in started] == [0] * 5
    assert [run.status for run in await open_journal().runs()] == ["done"] * 5


def test_a_newer_format_is_refused(store, turnout):
    open_journal().db.transact_blocking(lambda tx: tx.run("UPDATE meta SET version = 99"))
    assert "format 99" in turnout("runs", code=2).stderr


async def test_a_copy_keeps_runs_approvals_and_once_per_keys(store, tmp_path):
    old = tmp_path / "old.db"
    waiting = await tickets.ticket.run(0, id="waits", journal=old)
    await tickets.ticket.run(2, id="pruned", journal=old)
    await open_journal(old).prune(0)
    for n in range(1100):  # more than a page
        await open_journal(old).studies.save_trial("s", str(n), {"n": n})
    command = [
        sys.executable,
        "-m",
        "turnout",
        "copy",
        old,
        os.environ["TURNOUT_JOURNAL"],
        "--json",
    ]
    assert json.loads(subprocess.check_output(command))["runs"] == 1
    assert await open_journal().studies.trials("s") == await open_journal(old).studies.trials("s")
    assert (await turnout.approve(waiting.waiting[0].id)).output == 0
    fresh = await tickets.ticket.run(3)
    assert sorted(write.arguments["line"] for write in fresh.writes) == ["note 3", "refund 3"]
    assert tickets.ledger() == tickets.owed([0, 2, 3])
    with pytest.raises(turnout.TurnoutError, match="in use already"):
        copy_journal(old, None)
    assert copy_journal(None, tmp_path / "back.db")["runs"] == 2


async def test_a_journal_with_a_run_under_way_is_not_copied(store, tmp_path):
    _, lease = await create()
    with pytest.raises(turnout.TurnoutError, match="under way"):
        copy_journal(None, tmp_path / "copy.db")
    lease.drop()


@pytest.mark.parametrize("patience", [60, 0.5])
async def test_a_lost_server_stalls_no_loop_and_lets_no_write_through(
    postgres, monkeypatch, patience
):
    monkeypatch.setenv("TURNOUT_JOURNAL", postgres.new_database())
    monkeypatch.setenv("TURNOUT_LEASE_SECONDS", "1")
    monkeypatch.setattr("turnout.journal.postgres.PATIENCE", patience)
    crashed = asyncio.Event()

    @step
    def look() -> None:
        pass

    @flow
    async def pay(text):
        await look()
        if not crashed.is_set():
            postgres.crash()
            crashed.set()
        await tickets.pay(text, 1)

    run = asyncio.create_task(pay.run("once", id="r"))
    await crashed.wait()
    try:
        until = time.monotonic() + 2.5
        while time.monotonic() < until:  # which ends only if the loop turns
            await asyncio.sleep(0.05)
        assert not tickets.ledger()
    finally:
        postgres.start()
    if patience < 1:
        with pytest.raises(JournalError, match="resume --all"):
            await run
        run = pay.resume("r")
    assert (await run).status == "done" and tickets.ledger() == {"once": 1}


@pytest.mark.parametrize("tail", ["/absent", "/x?nonsense=1", "%zz/x", "@again/x"])
def test_a_bad_url_is_explained_without_its_password(postgres, monkeypatch, turnout, tail):
    monkeypatch.setenv("TURNOUT_JOURNAL", postgres.url("").rstrip("/") + tail)
    message = turnout("runs", code=2).stderr
    assert "journal" in message and "sesame" not in message
