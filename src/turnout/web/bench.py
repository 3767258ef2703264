"""The parts of a page that hold a study's runs: the bench, and the grid that opens them on it."""

from __future__ import annotations

import gzip
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar

from turnout.errors import TurnoutError
from turnout.journal.database import JournalError
from turnout.journal.records import Json, encode
from turnout.journal.store import Journal
from turnout.models.model import price_of
from turnout.models.prices import Price
from turnout.study.results.findings import CaseResult, CaseTally, Findings
from turnout.study.results.sections import short_names
from turnout.study.trials.trial import PREVIEW, Trial
from turnout.text import clip
from turnout.web.html import shown
from turnout.web.replay import replay

MOST_BYTES = 15_000_000  # of packed runs, so that the page can still be mailed
SIGNS = {"correct": "✓", "escalated": "↑", "wrong": "✗", "harmed": "!", "unscored": "?"}


@dataclass
class Bench:
    """Two runs side by side. `data` is all that `bench.js` and `grid.js` draw."""

    macro: ClassVar[str] = "bench"
    data: Json


class TrialGrid(Bench):
    """Every trial on the bench, by case and design."""

    macro = "grid"


async def bench(report: Findings, journal: Journal) -> Bench:
    """Each case's runs are packed apart, and a browser unpacks only the case that it shows."""
    price = None
    with suppress(TurnoutError):  # a price of the user's own is known only by the trials' totals
        price = price_of(report.priced_as) if report.priced_as else None
    by_run, differing = {trial.run: trial for trial in report.trials}, set(report.differing)
    cases = {case.id: _case(case, report, case.id in differing) for case in report.by_case}
    # If room runs short, it goes to the cases that the page links to, then to those that differ.
    linked = {report.by_case[0].id, *(failure.case for failure in report.failures)}
    room = MOST_BYTES
    for case in sorted(report.by_case, key=lambda c: (c.id not in linked, c.id not in differing)):
        source = journal if room > 0 else None
        runs = [await _runs(case.designs.get(n), source, by_run, price) for n in report.designs]
        requests = [run.pop("request", "") for trials in runs for run in trials]
        data = encode({"request": max(requests, key=len, default=""), "runs": runs})
        cases[case.id]["packed"] = b64encode(gzip.compress(data.encode(), 6, mtime=0)).decode()
        room -= len(cases[case.id]["packed"])
    designs = [
        {"name": shown(name), "short": shown(short), "model": shown(report.designs[name].model)}
        for name, short in short_names(report).items()
    ]
    return Bench({"designs": designs, "cases": [*cases.values()], "signs": SIGNS})


def _case(case: CaseResult, report: Findings, differs: bool) -> Json:
    def signs(cell: CaseTally | None) -> str:
        trials = zip(cell.outcomes, cell.harmed, strict=True) if cell else ()
        return "".join(SIGNS["harmed" if harmed else outcome] for outcome, harmed in trials)

    return {
        "id": shown(case.id),
        # A report of the first format cut these previews without a mark.
        "input": shown(clip(case.input, PREVIEW - 1)),
        "expected": shown(clip(case.expected, PREVIEW - 1)),
        "tags": [shown(tag) for tag in case.tags],
        "regression": case.regression,
        "differs": differs,
        "signs": [signs(case.designs.get(name)) for name in report.designs],
    }


async def _runs(
    cell: CaseTally | None, journal: Journal | None, trials: dict[str, Trial], price: Price | None
) -> list[Json]:
    runs = []
    ran = zip(cell.runs, cell.outcomes, cell.fees, cell.harmed, strict=True) if cell else ()
    for id, outcome, fees, harmed in ran:
        run: Json = {"id": id, "outcome": outcome, "fees": fees, "harmed": harmed}
        run["said"] = "The page had no room for it. `turnout show` prints any run."
        if journal:
            try:
                run |= replay(await journal.load(id), price)
            except JournalError:
                run["said"] = "The journal could not be read when this page was made."
            except TurnoutError:
                run["said"] = "The journal no longer holds it."
        if trial := trials.get(id):  # an outside design has totals, and no frames to add up
            used = trial.usage
            run["totals"] = [used.model_calls, used.input_tokens, used.output_tokens]
            run["passed"] = trial.passed
        runs.append(run)
    return runs
