"""Time each feature through Python, the command and the page, at a usual size and ten times that.

    python benchmarks/features.py [compare] [grade] [status] [waiting] [--journals URL URL]

The model is scripted. Times are CPU milliseconds: the median of three tries in this process, or
one whole command with its start-up. Each size gets a new SQLite journal. `--journals` names two
empty PostgreSQL databases for one part, and the server's own time is not counted.
"""

import argparse
import asyncio
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from statistics import median

import turnout
from turnout import flow, tool

HERE = Path(__file__).resolve()


def erring(name, rate):
    async def answer(text: str) -> str:
        return "no" if random.Random(name + text).random() < rate else "yes"

    return flow(name=name)(answer)


def study():
    designs = {name: erring(name, 0.05 + n / 200) for n, name in enumerate("abc")}
    return turnout.Study(designs, Path("cases.csv").absolute(), repeats=1, margin=0, name="close")


@tool.read
async def look_up(invoice: str) -> int:
    return 400


@tool.write
async def refund(invoice: str, amount: int) -> None:
    pass


@flow
async def desk(invoice: str) -> None:
    await refund(invoice, await look_up(invoice))


async def cpu(work, tries=3):
    taken = []
    for _ in range(tries):
        began = time.process_time()
        await work()
        taken.append(time.process_time() - began)
    return median(taken)


def command(line):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    words = [sys.executable, "-m", "turnout", *line.split()]
    subprocess.run(words, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


async def page(path):
    import aiohttp

    from turnout.web.ui import serve

    async with serve() as url, aiohttp.ClientSession(raise_for_status=True) as client:

        async def get():
            await (await client.get(url + path)).read()

        return await cpu(get)


def row(what, *seconds):
    cells = ("-" if each is None else f"{1000 * each:,.0f}" for each in seconds)
    print(f"| {what} | {' | '.join(cells)} |", flush=True)


async def compare(times):
    count = 200 * times
    Path("cases.csv").write_text("input,expected\n" + "".join(f"{n},yes\n" for n in range(count)))
    Path("study.py").write_text(f"import runpy\nstudy = runpy.run_path({str(HERE)!r})['study']()\n")
    own, size = study(), f"{count:,} cases x 3 designs"
    await own.changed(cases=own.read_cases()[:20]).run()  # so that no figure includes imports
    row(f"compare, {size}", await cpu(own.run, 1), command("compare study.py"), None)
    report = await own.run(reuse=True)
    verdict = await cpu(lambda: own.run(reuse=True)), command("compare study.py --reuse")
    row("its verdict again", *verdict, await page(f"study?id={report.id}"))
    early = await cpu(own.changed(stop_early=True).run, 1)
    row("with --stop-early", early, command("compare study.py --stop-early"), None)


async def grade(times):
    from turnout.journal.store import open_journal
    from turnout.review.grading import give
    from turnout.review.sources import open_review
    from turnout.testing import ScriptedModel

    def logged(n):
        messages = [{"role": "user", "content": str(n)}, {"role": "assistant", "content": "yes"}]
        return json.dumps({"id": f"c-{n}", "messages": messages}) + "\n"

    count, journal = 150 * times, open_journal()
    Path("log.jsonl").write_text("".join(map(logged, range(count))))
    model = ScriptedModel(lambda request: "yes" if int(request.messages[-1].text) % 5 else "no")
    await turnout.Backtest("log.jsonl", models=model).run()
    review = await open_review(journal)
    for question in review.queue[:-1]:
        await give(journal, question.grades(next(iter(question.answers)), "qa", review.sample))
    asked = await cpu(lambda: open_review(journal)), command("grade --json")
    row(f"the next question, {count:,} conversations", *asked, await page(f"review?id={review.id}"))
    given = await cpu(lambda: turnout.grade("c-1", correct=True)), command("grade c-1 --correct")
    row("grade one by its id", *given, None)


async def status(times):
    from service_speed import enter_a_split, fill

    from turnout.journal.store import open_journal

    def prepare(tx):
        fill(tx, 10_000 * times)
        enter_a_split(tx)
        # Made-up runs have no events, so they must stay out of the inbox that each page counts.
        tx.run("UPDATE runs SET status = 'done' WHERE status = 'failed' AND target = ''")
        tx.run("DELETE FROM items WHERE data = '{{}}'")

    await open_journal().db.transact(prepare)
    counted = await cpu(lambda: turnout.status("all")), command("status --since all")
    row(f"status, {10_000 * times:,} runs and a split", *counted, await page("status?since=all"))
    row("list the runs", await cpu(open_journal().runs), command("runs"), await page("runs"))


async def waiting(times):
    count = 100 * times
    for n in range(count):
        await desk.run(f"INV-{n}", labels={"customer": f"c-{n // 10}", "half": str(n % 2)})
    row(f"inbox, {count:,} items", await cpu(turnout.inbox), command("inbox"), await page("inbox"))
    checked = await cpu(lambda: turnout.check_resume(desk), 1), command("resume --check")
    row("resume --check", *checked, None)
    one = await cpu(lambda: turnout.forget(labels={"customer": "c-1"}), 1)
    row("forget 10 runs", one, command("forget --label customer=c-2 --yes"), None)
    half = await cpu(lambda: turnout.forget(labels={"half": "0"}), 1)
    row("forget half of them", half, command("forget --label half=1 --yes"), None)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (compare, grade, status, waiting)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    parser.add_argument("--journals", nargs=2, default=[None, None])
    given = parser.parse_args()
    print("| CPU ms | Python | command | page |\n| --- | --- | --- | --- |")
    for name in given.parts or parts:
        for times, journal in zip((1, 10), given.journals, strict=True):
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                os.environ["TURNOUT_JOURNAL"] = journal or f"{folder}/journal.db"
                asyncio.run(parts[name](times))
