"""What a shadow adds to a live answer, and how long `turnout status` takes on a large journal.

    python benchmarks/service_speed.py shadow
    python benchmarks/service_speed.py status --runs 1000000

Both use a new SQLite journal, or the empty one that --journal names. No model is called.
"""

import argparse
import asyncio
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from itertools import product

import numpy as np

import turnout
from turnout import Agent, flow, shadow, tool
from turnout.journal.outcomes import DAY, Outcome, as_key
from turnout.journal.store import open_journal
from turnout.testing import ScriptedModel, call

DAYS, VERSIONS, TURNS = 90, 30, 4
# How a hundred runs in a row end: up to which of them, and the status, cause and off-path mark.
ENDINGS = [
    (78, "done", "", False),
    (88, "done", "", True),
    (93, "handed_off", "hand_off", True),
    (96, "handed_off", "limit", False),
    (98, "handed_off", "tool_failure", False),
    (99, "waiting", "waiting", False),
    (100, "failed", "crash", False),
]


@tool.read
async def get_order(order_id: str) -> dict:
    return {"id": order_id, "total": 40}


@flow
async def live(order: str) -> str:
    return f"The total is {(await get_order(order))['total']}."


def script(request):
    return call("get_order", order_id="A-1") if len(request.messages) == 1 else "It is 40."


def clocks():
    """The CPU time is the whole process's, so it holds any candidate that runs meanwhile."""
    return np.array([time.process_time(), time.perf_counter()])


def shadow_delay(requests=120):
    shadowed = shadow(
        live, Agent("Answer.", tools=[get_order], model=ScriptedModel(script)), max_dollars=1e6
    )

    async def served(design, apart):
        taken = []
        for _ in range(requests // TURNS):
            began = clocks()
            await design.run("A-1")
            taken.append(clocks() - began)
            await settled(apart)
        await shadowed.finished()
        return taken

    def called(design, apart):
        taken = []
        for _ in range(requests // TURNS):
            began = clocks()
            design.run_sync("A-1")
            taken.append(clocks() - began)
            if apart:
                asyncio.run(settled(apart))
        asyncio.run(shadowed.finished())
        return taken

    async def settled(apart):
        if apart:
            await shadowed.finished()
            await asyncio.sleep(0.01)

    ways = {"run": lambda *given: asyncio.run(served(*given)), "run_sync": called}
    for (way, serve), apart in product(ways.items(), (True, False)):
        taken, work = {live: [], shadowed: []}, {live: 0.0, shadowed: 0.0}
        for _, design in product(range(TURNS), taken):  # so that both meet the same load
            began = time.process_time()
            taken[design] += serve(design, apart)
            work[design] += time.process_time() - began
        alone, beside = (1000 * np.median(each, axis=0) for each in taken.values())
        print(
            f"{way}, {'one at a time' if apart else f'in bursts of {requests // TURNS}'}: the "
            f"median answer takes {alone[0]:.2f} ms of CPU alone and {beside[0]:.2f} ms with a "
            f"shadow (waits of {alone[1]:.2f} and {beside[1]:.2f} ms); the candidate then takes "
            f"{1000 * (work[shadowed] - work[live]) / requests:.1f} ms of CPU"
        )
    print("compared:", asyncio.run(turnout.status())["experiments"][0]["runs"], "runs")


def rows(runs):
    """Made-up runs of three designs, with a deploy every third day."""
    usage = {"model_calls": 3, "cost": 0.01}
    now, summary = time.time(), json.dumps({"output": "x" * 150, "usage": usage})
    for n in range(runs):
        started = now - DAYS * DAY * (1 - n / runs)
        name, version = (
            ("desk", "desk", "triage", "lookup")[n // 100 % 4],
            f"v{n * VERSIONS // runs}",
        )
        ending = next(ending[1:] for ending in ENDINGS if n % 100 < ending[0])
        key, fees = as_key(Outcome(name, version, *ending)), 0.002 + n * 7919 % 10007 / 500_000
        facts = (ending[0], summary, started, started, version, int(started // DAY), key, fees)
        yield (f"run-{n}", name, "y" * 100, *facts)


def fill(tx, runs):
    tx.many(
        "INSERT INTO runs (id, name, input, status, summary, started, updated, version, day, "
        "outcome, fees, space, target, lease, due) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, '', '', 0, 0)",
        rows(runs),
    )
    tx.run(
        "INSERT INTO grades (run, conversation, correct, who, source, drawn, judge, batch, at, "
        "stands, taken_back) SELECT n, '', CASE WHEN n & 2047 = 0 THEN 0 ELSE 1 END, '', 'person', "
        "'', '[]', '', 0, 1, 0 FROM runs WHERE n & 127 = 0"
    )
    tx.run(
        "INSERT INTO items SELECT id, n, 'approval', '{{}}', started, NULL, NULL, 1 FROM runs "
        "WHERE status = 'waiting'"
    )


def enter_a_split(tx):
    """Put a tenth of the runs of two designs in a split."""
    tx.run(
        "INSERT INTO entries SELECT n, 'split-1', 'two', ((n * 40503) & 1048575) / 1048576.0, "
        """'{{"unit": "' || (n & 4095) || '"}}' FROM runs """
        "WHERE name <> 'desk' AND n > (SELECT max(n) * 0.9 FROM runs)"
    )


def status_time(runs):
    open_journal().db.transact_blocking(lambda tx: fill(tx, runs))
    asyncio.run(turnout.status("1h"))  # so that the first figure includes no imports
    for since, with_split in (("7d", False), ("all", False), ("all", True)):
        if with_split:
            open_journal().db.transact_blocking(enter_a_split)
        began, wall = time.process_time(), time.perf_counter()
        found = asyncio.run(turnout.status(since))
        taken, wall = time.process_time() - began, time.perf_counter() - wall
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [sys.executable, "-m", "turnout", "status", "--since", since]
        subprocess.run(command, check=True, capture_output=True)
        whole = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        counted = sum(design["runs"] for design in found["designs"].values())
        print(
            f"--since {since}{', with a split' * with_split}: {counted:,} runs in "
            f"{taken:.2f} s of CPU ({wall:.2f} s of waiting); "
            f"the whole command takes {whole:.2f} s of CPU"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["shadow", "status"])
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--journal")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TURNOUT_JOURNAL"] = given.journal or os.path.join(folder, "journal.db")
        shadow_delay() if given.what == "shadow" else status_time(given.runs)
