"""An ablation's rounds, kept in the journal so that one that was stopped can continue."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

from turnout.models.messages import Json
from turnout.study.fingerprint import fingerprint
from turnout.study.report import FORMAT
from turnout.study.sitting import Sitting
from turnout.study.trial import Trial

_STATE = "state"


@dataclass
class Round:
    """One trial of the whole design, and one without each step that came up in it."""

    whole: Trial
    removable: set[str]
    without: dict[str, Trial] = field(default_factory=dict)

    @property
    def trials(self) -> list[Trial]:
        return [self.whole, *self.without.values()]


class Rounds:
    """They are filed under no study, so nothing takes an ablation for a comparison."""

    def __init__(self, sitting: Sitting, steps: Sequence[str]) -> None:
        self._sitting = sitting
        self._family = self._id = fingerprint((_family(sitting), sorted(steps)))[:10]
        self.done: dict[tuple[str, str, int], Round] = {}

    async def take_up(self) -> None:
        """Continue the last ablation of the same study and steps, unless it finished."""
        sitting = self._sitting
        for number in count():
            self._id = f"ablate-{self._family}-{number}"
            saved = await sitting.journal.trials(self._id)
            state = saved.pop(_STATE, None)
            if state is None:
                return
            if not state["finished"]:
                if not (sitting.fresh or sitting.recording):  # a recording serves what it holds
                    break
                await self.save(finished=True)
        sitting.wallet.spent = state["spent"]
        for data in saved.values():
            without = {step: Trial.from_json(trial) for step, trial in data["without"].items()}
            round = Round(Trial.from_json(data["whole"]), set(data["removable"]), without)
            scored = all(trial.outcome != "unscored" for trial in round.trials)
            if scored and round.whole.repeat < sitting.study.repeats:
                self.done[round.whole.key] = round

    async def add(self, round: Round) -> None:
        self.done[round.whole.key] = round
        without = {step: trial.to_json() for step, trial in round.without.items()}
        data = {"whole": round.whole.to_json(), "removable": [*round.removable], "without": without}
        await self.save(finished=False)
        await self._put(json.dumps(round.whole.key), data)

    async def save(self, *, finished: bool) -> None:
        await self._put(_STATE, {"finished": finished, "spent": self._sitting.wallet.spent})

    async def _put(self, key: str, data: Json) -> None:
        await self._sitting.journal.save_trial(self._id, key, data, self._sitting.redact)


def _family(sitting: Sitting) -> object:
    """All that decides how a trial goes."""
    models = [(e.name, e.model and e.model.address(), e.model) for e in sitting.entries]
    addresses = sorted((k, v) for k, v in os.environ.items() if k.endswith("_BASE_URL"))
    recording = sitting.recording and str(sitting.recording.path)
    return FORMAT, sitting.study.code, [*sitting.cases.values()], models, addresses, recording
