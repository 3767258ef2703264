"""Concurrent runs share commits on PostgreSQL, and each still gets just what it would alone."""

import asyncio
import random
from collections import Counter
from contextlib import closing, suppress

import psycopg
import pytest

import turnout
from turnout import flow, step, tool
from turnout.journal.lease import LeaseLost
from turnout.journal.postgres import shared_commits
from turnout.journal.records import Event, RunRecord
from turnout.journal.store import open_journal


@pytest.fixture(params=["postgres", "pgbouncer"])
async def journal(request, own_journal, monkeypatch):
    monkeypatch.setenv("TURNOUT_JOURNAL", request.getfixturevalue(request.param).new_database())
    monkeypatch.setenv("TURNOUT_LEASE_SECONDS", "600")
    await open_journal().runs()
    return open_journal()


async def leases(journal, count):
    """So many new runs, each with one event to commit."""
    taken = await asyncio.gather(
        *(journal.create(RunRecord(0, str(n), "", "f", "", ""), {}) for n in range(count))
    )
    for _, lease in taken:
        lease.add(Event("note", "k", "", 0, {}))
        lease.drop()
    return [lease for _, lease in taken]


async def noted(journal):
    rows = await journal.read(lambda tx: tx.rows("SELECT run FROM events WHERE kind = 'note'"))
    return {run for (run,) in rows}


async def test_concurrent_runs_need_far_fewer_commits_than_steps(journal):
    @step
    async def add_one(count: int) -> int:
        return count + 1

    @flow
    async def count_up(count: int) -> int:
        for _ in range(5):
            count = await add_one(count)
        return count

    results = await asyncio.gather(*map(count_up.run, range(40)))
    assert [result.output for result in results] == [*range(5, 45)]
    commits = "SELECT count(DISTINCT xmin::text) FROM events"
    assert (await journal.read(lambda tx: tx.rows(commits)))[0][0] < 40 * 8 / 2


async def test_a_lost_lease_appends_nothing_and_stops_no_other_run(journal):
    held = await leases(journal, 10)
    take_over = "UPDATE runs SET owner = 'another' WHERE n = ?"
    await journal.db.transact(lambda tx: tx.run(take_over, (held[4].run,)))
    ended = await asyncio.gather(*(lease.commit() for lease in held), return_exceptions=True)
    assert isinstance(ended.pop(4), LeaseLost) and ended == [None] * 9
    assert await noted(journal) == {lease.run for lease in held} - {held[4].run}


@pytest.mark.parametrize("value", ["not a number", "\0", "\ud800"])
async def test_a_value_that_the_server_refuses_fails_only_its_own_run(journal, value):
    first, *rest = await leases(journal, 5)
    bad = first.commit(lambda tx: tx.run("UPDATE runs SET due = ? WHERE n = ?", (value, first.run)))
    commits = [rest[0].commit(), bad, *(lease.commit() for lease in rest[1:])]
    ended = await asyncio.gather(*commits, return_exceptions=True)
    assert isinstance(ended.pop(1), turnout.TurnoutError) and ended == [None] * 4
    assert await noted(journal) == {lease.run for lease in rest}
    await first.commit()
    assert first.run in await noted(journal)


async def test_a_locked_run_holds_up_no_other(journal):
    locked, *rest = await leases(journal, 5)
    with psycopg.connect(journal.address) as other:
        other.execute("SELECT 1 FROM turnout.runs WHERE n = %s FOR UPDATE", (locked.run,))
        waiting = asyncio.create_task(locked.commit())
        await asyncio.gather(*(lease.commit() for lease in rest))
        assert not waiting.done()
    await waiting
    assert len(await noted(journal)) == 5


async def test_events_larger_than_the_sockets_buffers_arrive_whole(journal):
    held = await leases(journal, 4)
    for lease in held:
        lease.add(Event("note", "k", "", 0, {"text": "é" * 500_000}))
    await asyncio.gather(*(lease.commit() for lease in held))
    assert (await journal.numbered(held[3].run)).events[-1].text == "é" * 500_000


async def test_runs_that_race_for_keys_make_each_write_once(journal):
    paid = Counter()

    @tool.write(approve=False, once_per="key")
    async def pay(key: int) -> int:
        paid[key] += 1
        return key

    @flow
    async def ticket(keys: list[int]) -> list[int]:
        return [await pay(key) for key in keys]

    draw = random.Random(0)
    asked = [draw.sample(range(6), 3) for _ in range(20)]
    results = await asyncio.gather(*map(ticket.run, asked))
    assert [result.output for result in results] == asked
    assert paid == dict.fromkeys(range(6), 1)


async def test_a_cancelled_commit_leaves_no_gap_and_no_repeat(journal):
    held = await leases(journal, 10)
    commits = [asyncio.create_task(lease.commit()) for lease in held]
    await asyncio.sleep(0)
    for commit in commits[::2]:
        commit.cancel()
    for lease in held:
        lease.add(Event("note", "k", "", 0, {}))
    await asyncio.gather(*(lease.commit() for lease in held), *commits[1::2])
    rows = await journal.read(lambda tx: tx.rows("SELECT run, seq FROM events"))
    assert sorted(rows) == sorted((lease.run, seq) for lease in held for seq in range(3))


@pytest.mark.parametrize("has_landed", [False, True])
async def test_a_connection_that_drops_at_any_commit_loses_and_repeats_nothing(
    postgres, monkeypatch, has_landed
):
    commits, paid, drop_at = 0, Counter(), 0

    async def relay(reader, writer, cuts):
        nonlocal commits
        with suppress(ConnectionError), closing(writer):
            while data := await reader.read(65536):
                if cuts and b"COMMIT\0" in data and (commits := commits + 1) == drop_at:
                    break
                writer.write(data)

    async def connect(from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", postgres.port)
        await asyncio.gather(
            relay(from_client, to_server, cuts=not has_landed),
            relay(from_server, to_client, cuts=has_landed),
        )

    @tool.write(approve=False, once_per="key")
    async def pay(key: str) -> str:
        paid[key] += 1
        return key

    @flow
    async def ticket(key: str) -> str:
        return await pay(key)

    with closing(await asyncio.start_server(connect, "127.0.0.1")) as proxy:
        port = proxy.sockets[0].getsockname()[1]
        url = postgres.new_database().replace(f":{postgres.port}/", f":{port}/")
        monkeypatch.setenv("TURNOUT_JOURNAL", url)
        await open_journal().runs()
        while commits >= drop_at:  # until the runs end before the commit that is to be cut
            commits, drop_at = 0, drop_at + 1
            keys = [f"{drop_at}-{n}" for n in range(3)]
            results = await asyncio.gather(*map(ticket.run, keys))
            assert [result.output for result in results] == keys
    assert drop_at > 5 and set(paid.values()) == {1}


async def test_an_approval_whose_commit_is_not_acknowledged_continues_its_run(
    postgres, monkeypatch
):
    paid, cut = [], []

    @tool.write
    async def pay() -> None:
        paid.append(1)

    @flow
    async def ticket(_):
        await pay()

    async def connect(from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", postgres.port)

        async def relay(reader, writer):
            with suppress(ConnectionError), closing(writer):
                while data := await reader.read(65536):
                    if b'"approved"' in data and not cut:
                        cut.append(from_server)
                    elif b"COMMIT\0" in data and cut == [reader]:
                        break
                    writer.write(data)

        await asyncio.gather(relay(from_client, to_server), relay(from_server, to_client))

    with closing(await asyncio.start_server(connect, "127.0.0.1")) as proxy:
        port = proxy.sockets[0].getsockname()[1]
        url = postgres.new_database().replace(f":{postgres.port}/", f":{port}/")
        monkeypatch.setenv("TURNOUT_JOURNAL", url)
        [item] = (await ticket.run("")).waiting
        assert (await turnout.approve(item.id)).status == "done"
    assert cut and paid == [1]


async def test_a_table_that_was_small_is_not_scanned_once_it_has_grown(postgres, monkeypatch):
    monkeypatch.setattr(shared_commits, "_REPLAN_EVERY", 50)
    journal = open_journal(postgres.new_database())
    await journal.runs()
    scans = "SELECT seq_scan FROM pg_stat_xact_user_tables WHERE relname = 'parcels'"

    def look_up(tx):
        [(before,)] = tx.rows(scans, likely=[(0,)])
        tx.rows("SELECT data FROM parcels WHERE id = ?", ("1",), likely=[])
        return tx.rows(scans, likely=[(0,)])[0][0] - before

    with psycopg.connect(journal.address, autocommit=True) as other:
        other.execute("ALTER TABLE parcels SET (autovacuum_enabled = off); ANALYZE parcels")
        assert [await journal.db.transact(look_up) for _ in range(20)] == [1] * 20
        other.execute("INSERT INTO parcels SELECT n, '' FROM generate_series(1, 5000) n")
    assert [await journal.db.transact(look_up) for _ in range(50)][-1] == 0
