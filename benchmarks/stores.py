"""What each store sustains, and how quick the commands are with 100,000 runs stored."""

from __future__ import annotations

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from turnout import flow, step, tool
from turnout.journal.store import open_journal

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

COMMAND = [sys.executable, "-m", "turnout"]
STEPS = 5


@step
async def add_one(count: int) -> int:
    return count + 1


@tool.write(approve=False, once_per="key")
async def pay(key: str) -> None:
    """Does nothing, so that all the cost is the journal's."""


@flow
async def steps(count: int) -> int:
    for _ in range(count):
        count = await add_one(count)
    return count


@flow
async def ticket(key: str) -> None:
    await steps(STEPS)
    await pay(key)


async def throughput(label: str, runs: int) -> None:
    await ticket.run("warm")
    slots, cpu, wall = asyncio.Semaphore(50), time.process_time(), time.perf_counter()

    async def one(number: int) -> None:
        async with slots:
            await ticket.run(str(number), id=f"{label} {number}", wait=False)

    await asyncio.gather(*map(one, range(runs)))
    while await open_journal().runs(status="running", limit=1):
        await asyncio.sleep(0.1)
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    assert len(await open_journal().runs(status="done", limit=runs + 1)) == runs + 1
    cells = [label, f"{runs / wall:,.0f}", "", "", ""]
    if not os.environ.get("TURNOUT_QUEUE"):  # or the work was another process's
        cells[2] = f"{1000 * cpu / runs:.1f}"
        cpu, wall = time.process_time(), time.perf_counter()
        await steps.run(1000)
        cells[3:] = f"{time.process_time() - cpu:.2f}", f"{time.perf_counter() - wall:.2f}"
    print("|", " | ".join(cells), "|", flush=True)


def stores(folder: Path) -> None:
    import servers

    print("| store | runs a second | CPU ms a run | CPU ms a step | wall ms a step |")
    print("| --- " * 5 + "|")
    os.environ["TURNOUT_JOURNAL"] = str(folder / "stores.db")
    asyncio.run(throughput("SQLite", 2000))
    with servers.Postgres(fsync=True) as postgres, servers.Temporal() as temporal:
        os.environ["TURNOUT_JOURNAL"] = postgres.new_database()
        asyncio.run(throughput("PostgreSQL", 1000))
        size = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
        [(stored,)] = open_journal().db.transact_blocking(lambda tx: tx.rows(size))
        os.environ["TURNOUT_JOURNAL"] = postgres.new_database()
        os.environ.update(TURNOUT_QUEUE="bench", TEMPORAL_ADDRESS=temporal.address)
        serve = [*COMMAND, "worker", f"{__file__}:ticket"]
        with subprocess.Popen(serve, stdout=subprocess.DEVNULL) as worker:
            asyncio.run(throughput("PostgreSQL and Temporal", 300))
            worker.terminate()
        del os.environ["TURNOUT_QUEUE"]
    print(f"\nPostgreSQL holds {stored / 1000:,.0f} bytes a run, indexes included.\n")


def commands(folder: Path) -> None:
    os.environ["TURNOUT_JOURNAL"] = str(folder / "commands.db")

    @flow
    async def gated(number: int) -> None:
        await (needs_person(number) if number % 1000 == 0 else add_one(number))

    @tool.write
    def needs_person(number: int) -> None: ...

    async def fill() -> None:
        for number in range(100_000):
            await gated.run(number, id=str(number))

    asyncio.run(fill())
    print("| with 100,000 runs stored | seconds |\n| --- | --- |")
    for words in ("--help", "inbox", "runs", "show 50000"):
        times = []
        for _ in range(5):
            began = time.perf_counter()
            subprocess.run([*COMMAND, *words.split()], check=True, stdout=subprocess.DEVNULL)
            times.append(time.perf_counter() - began)
        print(f"| `turnout {words}` | {median(times):.2f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        stores(Path(temporary))
        commands(Path(temporary))
