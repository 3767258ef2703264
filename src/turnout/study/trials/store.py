"""Trials kept in the journal as they end, so that a run that was stopped can continue."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace

from turnout.errors import SetupError
from turnout.journal.records import Json
from turnout.runtime.engine.values import digest
from turnout.study.trials.spending import Resources
from turnout.study.trials.trial import Trial
from turnout.study.versions.data_files import DataFiles


@dataclass(frozen=True)
class TopUp:
    """How a study finds its trials in a run that had other cases, designs or models.

    Attributes:
        rows: Each row's name, by a hash of all that decides how its trials go but for the cases.
        cases: Each case's hash, by its id. An earlier trial applies only if it has the same.
    """

    rows: dict[str, str]
    cases: dict[str, str]


class TrialStore:
    """One run's trials and state. Runs of the same code, cases and models share an `identity`.

    Attributes:
        looks: A hash for each different set of these trials that a verdict has been given on.
    """

    def __init__(
        self, resources: Resources, identity: str, title: str, code: object, top_up: TopUp | None
    ) -> None:
        self._journal, self._spending = resources.journal, resources.spending
        self._identity, self._title, self._top_up = identity, title, top_up
        self._recording, self._rows = resources.recording, top_up.rows if top_up else {}
        self._report: Json | None = None  # an earlier one stays on show until there is a new one
        self.id = f"{identity}-{os.urandom(3).hex()}"
        self.files = DataFiles(code)
        self.looks: list[str] = []

    async def open(self, *, fresh: bool, reuse: bool) -> list[Trial]:
        """Continue the last run if it is unfinished or to be reused, and return its trials."""
        trials, recording = [], self._recording
        if recording and not recording.replaying and recording.models:
            # The file serves the earlier trials again, so their verdicts count too.
            self.looks = (await self._last(topping_up=True) or {}).get("looks", [])
        # With a recording, running every trial again is free.
        last = None if fresh or recording else await self._last(topping_up=reuse)
        if last and (reuse or not last["finished"]) and self._files_hold(last):
            trials = await self._keep(last)
        elif reuse:
            raise SetupError(
                "There is nothing to reuse: this journal has no run of any of the study's designs "
                "with the same code, data files and model. Run it without --reuse."
            )
        await self.save_state(False)
        return trials

    def looks_with(self, trials: Iterable[Trial]) -> list[str]:
        """The looks so far, and one at these trials unless it would show nothing new."""
        seen = sorted(f"{t.key}{t.outcome}{t.case_hash}" for t in trials)
        return [*dict.fromkeys([*self.looks, digest("".join(seen))])]

    def _files_hold(self, last: Json) -> bool:
        new_rows = self._rows.keys() - last.get("rows", self._rows)
        return self.files.take_up(last.get("files", {}), more_code=bool(new_rows))

    async def _keep(self, last: Json) -> list[Trial]:
        trials = [*map(Trial.from_json, (await self._journal.studies.trials(last["id"])).values())]
        # Version 0.1 kept no count of its looks.
        self.looks = last.get("looks", self.looks_with(trials) if last["finished"] else [])
        if self._top_up and not last["id"].startswith(self._identity):
            # The earlier run stays as it was, and this one gets copies.
            names = {was: self._rows[key] for key, was in last["rows"].items() if key in self._rows}
            kept = (t for t in trials if self._top_up.cases.get(t.case) == t.case_hash)
            trials = [replace(trial, row=names[trial.row]) for trial in kept if trial.row in names]
            self.looks = self.looks if trials else []
            for trial in trials:
                await self.save_trial(trial)
        else:
            self.id, self._report, self._spending.spent = last["id"], last["report"], last["spent"]
        self._spending.spent = max(self._spending.spent, sum(trial.spent for trial in trials))
        return trials

    async def save_trial(self, trial: Trial) -> None:
        if self.files.drop_written():
            await self.save_state(False)
        await self._journal.studies.save_trial(self.id, json.dumps(trial.key), trial.to_json())

    async def save_state(self, finished: bool, report: Json | None = None) -> None:
        state: Json = {"id": self.id, "finished": finished, "spent": self._spending.spent}
        state |= {"report": report or self._report, "files": self.files.hashes}
        state |= {"looks": self.looks, "rows": self._rows}
        if self._title:
            await self._journal.studies.save_state(self.id, self._title, state)
        else:  # kept out of the list of studies, so that nothing takes it for a comparison
            await self._journal.studies.save_trial(self._identity, "state", state)

    async def _last(self, topping_up: bool) -> Json | None:
        """The newest run with this identity, or for a top-up the newest with most of these rows."""
        if not self._title:
            return (await self._journal.studies.trials(self._identity)).get("state")
        best, most = None, 0
        for study in await self._journal.studies.listed():
            same = study["id"].startswith(self._identity)
            if same or (topping_up and study["name"] == self._title):
                state = study | await self._journal.studies.state(study["id"])
                shared = len(self._rows.keys() & state.get("rows", ()))
                if same or shared == len(self._rows):
                    return state
                if shared > most:
                    best, most = state, shared
        return best
