"""A backtest's report, and its place in the journal.

The journal holds each trial with the request and both endings. So `load` gives a report back
without the log or the designs, with a verdict on the grades that have been given since.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from os import PathLike

from turnout.backtest.log import LoggedConversation
from turnout.backtest.results import LOGGED, Results, logged_case
from turnout.backtest.sections import document, notes
from turnout.errors import TurnoutError
from turnout.journal import grades
from turnout.journal.grades import Grade, Subject
from turnout.journal.store import Journal, JournalLike, open_journal
from turnout.journal.studies import BACKTESTS
from turnout.models.messages import Json
from turnout.reporting.spreadsheet import write_csv
from turnout.reporting.terminal import render
from turnout.review.grading import give
from turnout.runtime.engine.values import as_text, jsonable
from turnout.study.trials.trial import Slot, Trial

TRIAL_COLUMNS = (
    "design",
    "case",
    "match",
    "repeat",
    "difference",
    "outcome",
    "fees",
    "model_calls",
    "run",
    "reason",
    "ending",
    "logged",
)


class BacktestReport(Results):
    """What a backtest found: `verdict`, `designs`, `differences` and `trials`."""

    def __str__(self) -> str:
        return render(document(self))

    __repr__ = __str__

    def to_json(self) -> Json:
        kept = ("format", "id", "name", "source", "finished", "repeats", "costs", "log", "tools")
        return {name: self.about[name] for name in kept} | {
            "cases": self.cases,
            "designs": {name: jsonable(row) for name, row in self.designs.items()},
            "verdict": self.verdict.to_json(),
            "notes": [*notes(self)],
            "trials": [self._line(trial) for trial in self.trials],
        }

    def write_csv(self, path: str | PathLike[str]) -> None:
        """One line for each trial, with both endings as JSON."""
        rows = ([line[name] for name in TRIAL_COLUMNS] for line in map(self._line, self.trials))
        cells = ([as_text(c) if isinstance(c, dict) else c for c in row] for row in rows)
        write_csv(path, TRIAL_COLUMNS, cells)

    def _line(self, trial: Trial) -> Json:
        return {
            "design": trial.row,
            "case": trial.case,
            "repeat": trial.repeat,
            "run": trial.run,
            "match": trial.extra.get("match", "unscored"),
            "difference": trial.extra.get("difference"),
            "outcome": self.scored[trial.row][trial.key].outcome,
            "fees": trial.usage.cost,
            "model_calls": trial.usage.model_calls,
            "reason": trial.reason,
            "ending": trial.extra.get("ending"),
            "logged": trial.extra["logged"]["ending"],
        }


async def save(journal: Journal, about: Json, trials: Sequence[Trial]) -> BacktestReport:
    """List a backtest whose trials are in the journal, with the grades that they start with."""
    now, listed = time.time(), await backtests(journal)
    created = next((each["created"] for each in listed if each["id"] == about["id"]), now)
    about = about | {"created": created, "updated": now}
    await journal.studies.save_trial(BACKTESTS, about["id"], about)
    await _keep_the_logs_grades(journal, about["name"], trials)
    of_log = (each for each in listed if each["log_digest"] == about["log_digest"])
    alike = [each["id"] for each in of_log if each["rows"].keys() & about["rows"].keys()]
    if alike and about["id"] not in alike:
        await _copy_grades(journal, await load(alike[0], journal), trials)
    return await _with_grades(journal, about, trials)


async def _keep_the_logs_grades(journal: Journal, name: str, trials: Sequence[Trial]) -> None:
    logged = {
        Subject(conversation=each["key"]): each["outcome"] == "correct"
        for each in (trial.extra["logged"] for trial in trials)
        if each["outcome"] in ("correct", "wrong") and not each["run"]
    }
    known = await journal.read(lambda tx: grades.standing(tx, logged))
    await give(journal, [Grade(s, logged[s], name, "log") for s in logged.keys() - known.keys()])


async def _copy_grades(journal: Journal, earlier: Results, trials: Sequence[Trial]) -> None:
    """A new trial that ends word for word as the last one of its log did has the same grades."""
    before = {trial.key: trial.extra for trial in earlier.trials}
    runs = await journal.read(lambda tx: grades.runs(tx, [trial.run for trial in trials]))
    copies = [
        replace(grade, subject=runs[trial.run])
        for trial in trials
        if trial.key in earlier.subjects and trial.run in runs
        if all(
            trial.extra.get(n) == before.get(trial.key, {}).get(n) for n in ("ending", "messages")
        )
        for grade in earlier.grades.get(earlier.subjects[trial.key], ())
    ]
    await give(journal, copies)


async def backtests(journal: JournalLike = None) -> list[Json]:
    """The `about` of each backtest in the journal, newest first."""
    found = await open_journal(journal, create=False).studies.trials(BACKTESTS)
    return sorted(found.values(), key=lambda about: -about["updated"])


async def load(id: str | None = None, journal: JournalLike = None) -> BacktestReport:
    """A stored backtest, or the newest."""
    opened = open_journal(journal, create=False)
    about = next((each for each in await backtests(opened) if id in (None, each["id"])), None)
    if about is None:
        fix = f" {id}. `turnout grade --list` lists them" if id else ""
        raise TurnoutError(f"The journal has no backtest{fix}.")
    trials = map(Trial.from_json, (await opened.studies.trials(about["id"])).values())
    return await _with_grades(opened, about, [t for t in trials if t.repeat < about["repeats"]])


async def _with_grades(journal: Journal, about: Json, trials: Sequence[Trial]) -> BacktestReport:
    ids = {trial.key: trial.run for trial in trials}
    runs = await journal.read(lambda tx: grades.runs(tx, ids.values()))
    subjects = {slot: runs[id] for slot, id in ids.items() if id in runs}
    for trial in trials:
        subjects[Slot(LOGGED, trial.case, 0)] = _subject(trial.extra["logged"])
    given = await journal.read(lambda tx: grades.history(tx, subjects.values()))
    return BacktestReport(about, trials, subjects, given)


async def graded_wrong(conversations: Iterable[LoggedConversation]) -> set[str]:
    """The ids of those that are wrong by their grade in the journal, or else by the log's."""
    journal = open_journal(None, create=False)
    cases = {each.id: logged_case(each, journal.location) for each in conversations}
    given = await journal.read(lambda tx: grades.standing(tx, [*map(_subject, cases.values())]))

    def is_wrong(case: Json) -> bool:
        grade = given.get(_subject(case))
        return not grade.correct if grade else case["outcome"] == "wrong"

    return {id for id, case in cases.items() if is_wrong(case)}


def _subject(logged: Json) -> Subject:
    return Subject(logged["run"], "" if logged["run"] else logged["key"])
