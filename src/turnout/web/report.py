"""A study's page: its report, followed by every run behind that."""

from __future__ import annotations

import os
from dataclasses import replace

from turnout.journal.store import JournalLike, open_journal
from turnout.runtime.engine.threads import run_sync
from turnout.study.results.report import Report
from turnout.study.results.sections import document
from turnout.study.trials.trial import Trial
from turnout.web.bench import TrialGrid, bench
from turnout.web.page import Page, Section


def write_html(report: Report, path: str | os.PathLike[str], journal: JournalLike = None) -> None:
    """Write the report as one file. Its runs are read from the journal that the study ran on."""
    run_sync(page(report, journal)).write(path)


def display(report: Report) -> str:
    return run_sync(page(report))._repr_html_()


async def page(report: Report, journal: JournalLike = None) -> Page:
    store = open_journal(journal, create=False)
    if not report.trials:
        stored = await store.studies.trials(report.id)
        report = replace(report, trials=[*map(Trial.from_json, stored.values())])
    made = Page.of(document(report, by_case=False))
    if report.by_case:
        runs = await bench(report, store)
        grid = TrialGrid(runs.data)
        made.scripts = ["bench.js", "grid.js"]
        lead = "Two designs on the same request, replayed from the journal."
        side_by_side = Section("Side by side", [runs], lead)
        every = Section("Every trial", [grid], "Choose a cell to open its run on the bench.")
        made.sections = [*made.sections, side_by_side, every]
    return made
