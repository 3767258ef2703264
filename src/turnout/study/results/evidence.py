"""The trials that a study has so far, and what a verdict needs to know of them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from turnout.economics.costs import Costs, JudgeCheck, Ruling, Scored
from turnout.economics.paired import Designs, Traffic
from turnout.economics.standing import Standing
from turnout.economics.verdict import unfit
from turnout.models.model import Price
from turnout.models.recording import Recording
from turnout.study.cases.case import Case
from turnout.study.cases.groups import groups
from turnout.study.definition import Entry, StudyDefinition
from turnout.study.trials.trial import Trial


@dataclass
class Evidence:
    """The trials that a report rests on, and how they came about."""

    study: StudyDefinition
    entries: Sequence[Entry]
    cases: dict[str, Case]
    recording: Recording | None
    trials: list[Trial] = field(default_factory=list)
    id: str = ""
    price: Price | None = None
    priced_as: str | None = None
    alpha: float = 0.05
    looks: int = 1  # this report, and each earlier one on fewer of the same trials
    notes: list[str] = field(default_factory=list)
    grades: dict[str, bool] = field(default_factory=dict)  # people's, by the trial's run

    def graded(self) -> list[Trial]:
        """The trials, with people's grades in place of the grader's."""
        return [t.regraded(self.grades[t.run]) if t.run in self.grades else t for t in self.trials]

    def priced(self) -> list[Trial]:
        return [t.priced(self.price) for t in self.graded()] if self.price else self.graded()

    def sample(self, trials: Iterable[Trial]) -> dict[str, list[Trial]]:
        """By row, without regression cases: past failures are no fair sample of traffic."""
        rows: dict[str, list[Trial]] = {entry.name: [] for entry in self.entries}
        for trial in trials:
            if not self.cases[trial.case].regression:
                rows[trial.row].append(trial)
        return rows

    @property
    def costs(self) -> Costs:
        """With a harm check, harm has a price, so that intervals allow for harm not yet seen."""
        costs = self.study.costs
        return replace(costs, harm=costs.wrong) if self.study.harm and costs.harm is None else costs

    @property
    def off_path(self) -> frozenset[str]:
        return frozenset(case.id for case in self.cases.values() if case.off_path)

    @property
    def traffic(self) -> Traffic | None:
        share = self.study.traffic_off_path
        return None if share is None else Traffic(self.off_path, share)

    @cached_property
    def groups(self) -> dict[str, str]:
        """The group of each case that is not independent of the others."""
        return groups(self.cases.values())

    def scored(self, trials: Iterable[Trial]) -> list[Scored]:
        """The trials as a verdict sees them. One that is unscored has an unknown outcome."""
        found = []
        for trial in trials:
            scored, ruling = trial.scored(), None
            ruled = trial.extra.get("ruled", trial.outcome)
            if trial.judge is not None and ruled in ("correct", "wrong"):
                ruling = Ruling(ruled == "correct", JudgeCheck(*trial.judge))
                if trial.run not in self.grades:
                    scored = scored._replace(outcome="unknown")
            # A limit holds at the rates that were paid, and says nothing of other rates.
            most_fees = None if self.price else trial.most_fees
            group = self.groups.get(trial.case, "")
            found.append(scored._replace(group=group, most_fees=most_fees, ruling=ruling))
        return found

    def standing(self) -> Standing | None:
        """What the trials so far prove, or None if they support no verdict."""
        rows = self.sample(self.priced())
        scored = {name: self.scored(trials) for name, trials in rows.items()}
        return None if self.unfit(rows, scored) else self.compared(scored)

    def compared(self, scored: Designs) -> Standing:
        return Standing(
            scored,
            self.costs,
            alpha=self.alpha,
            margin=self.study.margin,
            looks=self.looks,
            traffic=self.traffic,
        )

    def unfit(self, rows: dict[str, list[Trial]], scored: Designs) -> str:
        """Why there can be no verdict, or "" if there can."""
        if all(case.regression for case in self.cases.values()):
            return "past failures are no fair sample of traffic."
        lost = {name: sum(t.outcome == "unscored" for t in found) for name, found in rows.items()}
        if reason := unfit(scored, lost):
            return reason
        shared = set.intersection(*({trial.case for trial in found} for found in rows.values()))
        if self.traffic and (shared <= self.off_path or not shared & self.off_path):
            return "reweighting needs scored cases both on and off the paths."
        return ""
