"""What a study found. Rates and costs are means over cases, of each case's scored trials."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from turnout.economics.costs import Outcome
from turnout.economics.intervals import Interval
from turnout.economics.verdict import Verdict
from turnout.journal.records import Json
from turnout.study.results.departures import Failure
from turnout.study.trials.trial import Trial
from turnout.text import counted

Source = Literal["live", "recorded", "scripted", "none"]


@dataclass
class Cost:
    """Dollars a request. `low` to `high` is the interval of `all_in`."""

    model: float | None  # None if a price is unknown
    overhead: float | None  # the part of `model` that pays for system text, schemas and examples
    people: float
    mistakes: float
    all_in: float | None  # None if no trial was scored
    low: float
    high: float
    median: float | None  # of one trial's fees
    worst: float | None
    aside: float  # a judge's and a simulated customer's fees, which are no part of `all_in`


@dataclass
class Row:
    """One design on one model. The whole numbers count trials or events; the rest are means."""

    design: str
    model: str
    trials: int
    correct: int
    escalated: int
    wrong: int
    unscored: int
    crashed: int
    harmed: int
    approvals: int
    subagents: int
    rates: dict[str, Interval | None]
    pass_k: list[float]
    model_calls: float
    tokens_sent: float
    overhead_tokens: float
    cost: Cost
    seconds: dict[str, float]  # median, worst
    recovery: dict[str, int]  # trials with a `signalled` error, and how many of them `recovered`


@dataclass(slots=True)
class Tally:
    """How one design did on some cases."""

    trials: int
    scored: int
    passed: int
    wrong: int
    all_in: float | None


@dataclass(slots=True)
class CaseTally(Tally):
    """How one design did on one case. The lists have an item for each trial."""

    runs: list[str]
    outcomes: list[Outcome]
    fees: list[float | None]
    approvals: list[int]
    harmed: list[bool]
    outages: list[bool] = field(default_factory=list)  # unscored through no fault of the design


@dataclass
class Group:
    """How each design did on a set of cases."""

    cases: int
    designs: dict[str, Tally]


@dataclass(slots=True)
class CaseResult:
    """How each design did on one case."""

    id: str
    input: str
    expected: str
    tags: list[str]
    regression: bool
    designs: dict[str, CaseTally]
    digest: str = ""  # of all that is asked and expected; `input` and `expected` are previews


@dataclass
class Property:
    """One property of the task, and the designs that its evidence favours."""

    name: str
    evidence: str
    points_to: str  # "" if the evidence does not say


@dataclass(repr=False)
class Findings:
    """The fields of a `Report`."""

    id: str
    name: str
    headline: str
    source: Source
    models: list[str]
    cases: int
    repeats: int  # the most that ran on any case
    priced_as: str | None
    costs: dict[str, float | None]
    baseline: Json
    designs: dict[str, Row]
    verdict: Verdict
    tags: dict[str, Group]
    by_case: list[CaseResult]
    differing: list[str]
    paths: dict[str, Group] | None
    crossover: Json | None
    flip: Json | None
    traffic: Json | None
    regressions: Group | None
    properties: list[Property]
    notes: list[str]
    finished: bool = True  # False if it was stopped, or too many trials are unscored
    lock: Json | None = None
    failures: list[Failure] = field(default_factory=list)  # the most expensive first
    trials: list[Trial] = field(default_factory=list)

    @property
    def size(self) -> str:
        """The cases and repeats that ran, such as "30 cases x 3 repeats"."""
        ran = {cell.trials for case in self.by_case for cell in case.designs.values()}
        some = "up to " * (len(ran) > 1)
        return f"{counted(self.cases, 'case')} x {some}{counted(self.repeats, 'repeat')}"
