"""How many trials of the shop's workflow a model answers in an hour, eight at once.

python benchmarks/embedded.py local:HuggingFaceTB/SmolLM3-3B
python benchmarks/embedded.py chat:smollm3 --base-url http://127.0.0.1:8080/v1 --settings JSON

It uses nothing that 0.1.0 lacks, so that version's Python can run it too.
"""

import argparse
import asyncio
import csv
import json
import sys
import tempfile
import time
from pathlib import Path

from turnout import Model

SHOP = Path(__file__).resolve().parents[1] / "examples" / "shop"
AT_ONCE = 8


async def measure(model: Model, trials: int, journal: str) -> None:
    sys.path.insert(0, str(SHOP))
    from designs import workflow

    rows = csv.DictReader((SHOP / "cases.csv").read_text().splitlines())
    first, *emails = (row["input"] for row in rows if row["tags"] == "order-id")
    room = asyncio.Semaphore(AT_ONCE)

    async def trial(email: str):
        async with room:
            return await workflow.run(email, model=model, journal=journal)

    await trial(first)  # loads the model, and reads the worked examples
    started = time.perf_counter()
    runs = await asyncio.gather(*map(trial, emails[:trials]))
    seconds = time.perf_counter() - started
    calls = sum(run.usage.model_calls for run in runs)
    done = sum(run.status == "done" for run in runs)
    print(f"{done} of {len(runs)} trials answered, in {calls} calls and {seconds:.0f} s")
    print(f"{seconds / calls:.2f} s a call, {len(runs) / seconds * 3600:,.0f} trials an hour")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--base-url")
    parser.add_argument("--settings", type=json.loads, default={})
    parser.add_argument("--trials", type=int, default=24)
    given = parser.parse_args()
    chosen = Model(given.model, base_url=given.base_url, settings=given.settings)
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(chosen, given.trials, f"{folder}/journal.db"))
