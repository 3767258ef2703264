"""Runs a second on each store, beside DBOS, or how quick commands are with 100,000 runs stored."""

from __future__ import annotations

import argparse
import asyncio
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import psycopg
from peers import HERE, python_for

from turnout import flow, step, tool

sys.path.insert(0, str(HERE.parent / "tests"))

import servers

COMMAND = [sys.executable, "-m", "turnout"]
Figures = dict[str, float]


def measure(python: str | Path, name: str, store: str, *flags: str, **more: str) -> Figures:
    command = [python, HERE / "contenders" / f"stores_{name}.py", store, *flags]
    printed = subprocess.check_output(command, env=os.environ | more)
    return json.loads(printed.splitlines()[-1])


def on_postgres(postgres: servers.Postgres, python: str | Path, name: str, *flags: str) -> Figures:
    figures = measure(python, name, url := postgres.new_database(), *flags)
    with psycopg.connect(url) as connection:
        size = "SELECT sum(pg_total_relation_size(relid))::float FROM pg_stat_user_tables"
        [(stored,)] = connection.execute(size)
    return figures | {"bytes": stored / figures["stored_runs"]}


def on_a_worker(postgres: servers.Postgres) -> Figures:
    url, design = postgres.new_database(), HERE / "contenders" / "stores_turnout.py"
    with servers.Temporal() as temporal:
        queue = {"TURNOUT_QUEUE": "bench", "TEMPORAL_ADDRESS": temporal.address}
        serve, env = [*COMMAND, "worker", f"{design}:ticket"], {"TURNOUT_JOURNAL": url, **queue}
        with subprocess.Popen(serve, stdout=subprocess.DEVNULL, env=os.environ | env) as worker:
            try:
                return {
                    "per_second": measure(sys.executable, "turnout", url, **queue)["per_second"]
                }
            finally:
                worker.terminate()


def stores(folder: Path, rounds: int, other: str | None, with_temporal: bool) -> None:
    found: dict[str, list[Figures]] = defaultdict(list)
    contenders = {
        "PostgreSQL": (sys.executable, "turnout"),
        "DBOS, async": (python_for("dbos"), "dbos", "--variant=async"),
        "DBOS, on threads": (python_for("dbos"), "dbos", "--variant=threads"),
    }
    if other:
        contenders["PostgreSQL, the other checkout"] = (other, "turnout")
    with servers.Postgres(fsync=True) as postgres:
        for round in range(rounds):
            for label in random.Random(round).sample([*contenders], len(contenders)):
                found[label].append(on_postgres(postgres, *contenders[label]))
        found["SQLite"].append(measure(sys.executable, "turnout", str(folder / "stores.db")))
        if with_temporal:
            found["PostgreSQL and Temporal"].append(on_a_worker(postgres))

    def figure(label: str, name: str, form: str) -> str:
        values = [each[name] for each in found[label] if name in each]
        return format(median(values), form) if values else ""

    print("| store | runs a second | CPU ms a run | bytes a run |\n" + "| --- " * 4 + "|")
    columns = {"per_second": ",.0f", "cpu_ms": ".1f", "bytes": ",.0f"}
    for label in sorted(found, reverse=True):
        print("|", " | ".join([label, *(figure(label, *each) for each in columns.items())]), "|")
    print()
    ours, *rivals = (median(each["per_second"] for each in found[label]) for label in contenders)
    for label, theirs in zip([*contenders][1:], rivals, strict=True):
        print(f"On PostgreSQL, {ours / theirs:.1f} times the runs a second of: {label}")


@step
async def add_one(count: int) -> int:
    return count + 1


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--beside", metavar="PYTHON", help="also measure another checkout's Python")
    parser.add_argument("--temporal", action="store_true", help="also measure a queue's worker")
    parser.add_argument("--commands", action="store_true", help="time the commands instead")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        if options.commands:
            commands(Path(temporary))
        else:
            stores(Path(temporary), options.rounds, options.beside, options.temporal)
