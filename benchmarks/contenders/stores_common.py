"""Timing for the stores benchmark: runs of five steps and one write, 50 at a time."""

from __future__ import annotations

import argparse
import asyncio
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from itertools import count

import common  # noqa: F401  (switches telemetry off)

STEPS = 5
AT_ONCE = 50
Run = Callable[[str], Awaitable[int]]
"""Takes a new run's id, and returns the number of steps that it made."""

Contender = Callable[[str, str], AsyncIterator[Run]]


def main(contender: Contender, variants: Sequence[str]) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("store")
    parser.add_argument("--variant", choices=variants, default=variants[0])
    parser.add_argument("--seconds", type=float, default=4)
    print(json.dumps(asyncio.run(_measure(contender, parser.parse_args()))))


async def _measure(contender: Contender, args: argparse.Namespace) -> dict[str, float]:
    ids = map(str, count())
    async with asynccontextmanager(contender)(args.variant, args.store) as run:

        async def keep_running(until: float) -> int:
            done = 0
            while not done or time.perf_counter() < until:
                if await run(next(ids)) != STEPS:
                    raise RuntimeError("the run skipped a step")
                done += 1
            return done

        async def runs_until(until: float) -> int:
            return sum(await asyncio.gather(*(keep_running(until) for _ in range(AT_ONCE))))

        await keep_running(0)  # makes the tables
        untimed = 1 + await runs_until(0)  # opens the connections
        cpu, wall = time.process_time(), time.perf_counter()
        runs = await runs_until(wall + args.seconds)
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    return {"per_second": runs / wall, "cpu_ms": 1000 * cpu / runs, "stored_runs": untimed + runs}
