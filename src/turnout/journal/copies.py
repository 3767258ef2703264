"""The copies of runs that studies and backtests hold: their trials, reports and parcels.

A case is a copy of a run if it has the run's request, and either the run's id or a request that no
other real run has had. So "Where is my order?" from someone else is left alone.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from turnout.journal.database import Transaction, paged
from turnout.journal.experiments import SHADOW
from turnout.journal.records import Json, RunRecord, encode
from turnout.journal.studies import BACKTESTS, state_of, trials_of
from turnout.text import text_of, value_of

ERASED = "(erased)"


class Copies:
    """Finds the copies of some runs, and erases them.

    Attributes:
        runs: The numbers of the trials' own runs, and of their judges' and customers'.
        trials: Each stored trial, by its study and key.
        sources: By the name of each study or backtest, a sentence on the files that it read.
    """

    def __init__(self, tx: Transaction, originals: Sequence[RunRecord]) -> None:
        self._tx, self._numbers = tx, {run.number for run in originals}
        self.trials: dict[tuple[str, str], Json] = {}
        self.parcels: list[str] = []
        self.runs: set[int] = set()
        self.sources: dict[str, str] = {}
        self._cases: dict[str, set[str]] = defaultdict(set)  # by study
        if originals:
            self._read_requests(originals)
            self._find_trials({run.id for run in originals if run.space})
            self._find_parcels()

    def _read_requests(self, originals: Sequence[RunRecord]) -> None:
        self._ids: dict[str, set[str]] = defaultdict(set)  # by request
        for run in originals:
            self._ids[self._request(run.number)].update([run.id, f"{run.tenant}/{run.id}"])
        previews = {run.input for run in originals}
        self._common: set[str] = set()  # requests that others have made too
        self._trial_runs: dict[str, list[int]] = defaultdict(list)  # by the trial's id
        self._asked: dict[str, str] = {}  # the request of each trial that may be a copy
        sql = "SELECT n, id, space, input FROM runs WHERE n > ? ORDER BY n LIMIT 2000"
        for number, id, space, preview in paged(self._tx, sql, 0):
            if space and not space.startswith(SHADOW):
                # A judge's or a customer's run has its trial's id, and then its role.
                trial = "-".join(id.split("-")[:2]) if id.startswith("trial-") else id
                self._trial_runs[trial].append(number)
                if preview in previews and trial == id:
                    self._asked[id] = self._request(number)
            elif not space and preview in previews and number not in self._numbers:
                self._common.add(self._request(number))

    def _request(self, run: int) -> str:
        [(data,)] = self._tx.rows("SELECT data FROM events WHERE run = ? AND seq = 0", (run,))
        return _spelling(json.loads(data)["input"]["value"])

    def _is_copy(self, case: str, request: str | None) -> bool:
        if request is None or request not in self._ids:
            return False
        # A backtest adds "#2" to an id that it has seen before.
        named = not self._ids[request].isdisjoint([case, case.rpartition("#")[0]])
        return named or request not in self._common

    def _find_trials(self, named: set[str]) -> None:
        backtested: dict[int, list[tuple[str, str]]] = defaultdict(list)  # cases, by their run
        sql = "SELECT * FROM trials WHERE (study, key) > (?, ?) ORDER BY study, key LIMIT 2000"
        for study, key, text in paged(self._tx, sql, "", ""):
            if not (key.startswith("[") and "case" in (trial := json.loads(text))):
                continue
            logged = trial.get("extra", {}).get("logged", {})
            if logged.get("run"):  # the backtest read it from this journal, and says which run
                is_copy = logged["run"] in self._numbers
                backtested[logged["run"]].append((study, trial["case"]))
            elif logged:
                is_copy = self._is_copy(trial["case"], _spelling(logged["messages"][0]))
            else:
                is_copy = self._is_copy(trial["case"], self._asked.get(trial["run"]))
            if is_copy or trial["run"] in named:
                self._cases[study].add(trial["case"])
        self._find_in_reports()
        # A study that was stopped can leave a trial's run with no record of its case.
        for trial_id, request in self._asked.items():
            if self._is_copy("", request):
                self.runs.update(self._trial_runs[trial_id])
        self._take_cases()
        # A backtest of this journal can have read a trial that was itself a copy.
        while copied := self.runs & backtested.keys():
            for study, case in (each for run in copied for each in backtested.pop(run)):
                self._cases[study].add(case)
            self._take_cases()

    def _take_cases(self) -> None:
        for study, cases in self._cases.items():
            for key, trial in trials_of(self._tx, study).items():
                if key.startswith("[") and json.loads(key)[1] in cases:
                    self.trials[study, key] = trial
                    self.runs.update(self._trial_runs.get(trial["run"], ()))
            self._name(study)

    def _find_in_reports(self) -> None:
        """A report shows the start of each input, even after the trials' runs are pruned."""
        requests = {id: request for request, ids in self._ids.items() for id in ids}
        for (study,) in self._tx.rows("SELECT id FROM studies"):
            for case in (state_of(self._tx, study).get("report") or {}).get("by_case", ()):
                shown, own = _spelling(case["input"]), requests.get(case["id"])
                was_cut = len(case["input"]) > 200
                alike = own and was_cut and _squeezed(own).startswith(_squeezed(shown))
                if alike or self._is_copy(case["id"], shown):
                    self._cases[study].add(case["id"])

    def _name(self, study: str) -> None:
        for (name,) in self._tx.rows("SELECT name FROM studies WHERE id = ?", (study,)):
            self.sources.setdefault(name, f'The case files of the study "{name}".')
        if about := trials_of(self._tx, BACKTESTS).get(study):
            name = about["name"]
            self.sources.setdefault(name, f"The log that a backtest read: {name}.")

    def _find_parcels(self) -> None:
        """A parcel is an order for a trial, or the finished trial on its way back."""
        for id, text in self._tx.rows("SELECT id, data FROM parcels"):
            parcel = json.loads(text)
            case = parcel.get("order", {}).get("case", {})
            trial = parcel.get("result", {}).get("trial", {})
            ordered = "input" in case and self._is_copy(case["id"], _spelling(case["input"]))
            if ordered or (trial and self._is_copy(trial["case"], self._asked.get(trial["run"]))):
                self.parcels.append(id)
                self.runs.update(self._trial_runs.get(trial.get("run", ""), ()))

    def erase(self) -> None:
        """Delete the trials and parcels, and blank the cases in reports. The runs are left."""
        tx = self._tx
        tx.many("DELETE FROM parcels WHERE id = ?", zip(self.parcels))
        tx.many("DELETE FROM trials WHERE study = ? AND key = ?", list(self.trials))
        logged = (trial.get("extra", {}).get("logged", {}) for trial in self.trials.values())
        keys = {each["key"] for each in logged if "key" in each}
        tx.many("DELETE FROM grades WHERE run = 0 AND conversation = ?", zip(keys))
        for study, cases in self._cases.items():
            if (state := state_of(tx, study)).get("report"):
                own = [trial for (id, _), trial in self.trials.items() if id == study]
                state["report"] = _without(state["report"], cases, own)
                tx.run("UPDATE studies SET data = ? WHERE id = ?", (encode(state), study))


def _without(report: Json, cases: set[str], trials: list[Json]) -> Json:
    """A report that keeps its figures, and has none of these cases' words or ids."""
    taken = sum(case["id"].startswith(ERASED) for case in report["by_case"])
    ids = {id: f"{ERASED} {number}" for number, id in enumerate(sorted(cases), taken + 1)}
    runs = {trial["run"] for trial in trials}
    for case in report["by_case"]:
        if case["id"] in ids:
            case.update(id=ids[case["id"]], input=ERASED, expected="", digest="")
    for failure in report.get("failures", ()):
        if failure["case"] in ids or runs.intersection(failure["runs"]):
            failure.update(case=ids.get(failure["case"], failure["case"]), reason="")
    report["differing"] = [ids.get(id, id) for id in report["differing"]]
    quoted = {trial["reason"][:40] for trial in trials if trial["reason"]} | {
        id for id in ids if len(id) > 3
    }
    report["notes"] = [n for n in report["notes"] if not any(words in n for words in quoted)]
    return report


def _spelling(request: Any) -> str:
    """One text for a request, whether it is stored as JSON or as the text of that JSON."""
    return text_of(value_of(request) if isinstance(request, str) else request)


def _squeezed(text: str) -> str:
    return "".join(filter(str.isalnum, text))
