"""What a trial costs, all-in: model fees, people's time and mistakes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from statistics import median
from typing import Literal, NamedTuple, TypeVar

from turnout.errors import TurnoutError

K = TypeVar("K")
V = TypeVar("V")
LARGEST = 1e12
Outcome = Literal["correct", "escalated", "wrong", "unscored"]
Graded = Literal["correct", "escalated", "wrong", "unknown"]

# With no limit on a run's fees, we allow for a run that costs this many times the average.
RUNAWAY = 100


class JudgeCheck(NamedTuple):
    """How a judge did on answers whose grade was known. All zeros if it was never checked."""

    good: int = 0
    good_passed: int = 0
    bad: int = 0
    bad_failed: int = 0

    @property
    def accuracy(self) -> float:
        """On the kind of answer that it judges worse, or -1 if it was never checked."""
        return min(self.good_passed / self.good, self.bad_failed / self.bad) if self.good else -1


class Ruling(NamedTuple):
    """What a judge said of an answer, and how that judge did in its check."""

    passed: bool
    check: JudgeCheck = JudgeCheck()


class Scored(NamedTuple):
    """One trial, as a verdict sees it.

    Attributes:
        outcome: "unknown" until code or a person has graded it, even if a judge has ruled.
        fees: None when the model's price is unknown.
        group: Cases with the same group are not independent, and count as one unit.
        most_fees: The most that the run's limits let it spend, if they set a bound.
        ruling: A judge's ruling. Keep it after a person has graded the trial.
        pool: Names a set of trials from which people grade a random sample. The graded trials of
            a design's pool stand for its ungraded ones. Leave it empty on a trial that was graded
            for any other reason, or that nobody can grade.
        shared: Trials of one case with the same text here have one outcome, known or not. The
            first of them, in the order of the designs, supplies the outcome, ruling and pool.
    """

    case: str
    outcome: Graded
    fees: float | None = 0.0
    approvals: int = 0
    harmed: bool = False
    group: str = ""
    most_fees: float | None = None
    ruling: Ruling | None = None
    pool: str = ""
    shared: str = ""


class Parts(NamedTuple):
    """All-in dollars, by where they go."""

    fees: float
    people: float
    mistakes: float

    @property
    def total(self) -> float:
        return self.fees + self.people + self.mistakes


class _Assumed(float):
    """A default price, told apart from the same figure given on purpose."""


_ESCALATED, _WRONG = _Assumed(4), _Assumed(25)


@dataclass(frozen=True)
class Costs:
    """Dollars for what model fees leave out.

    Args:
        escalated: A request that a person has to handle.
        wrong: A wrong reply that gets out.
        approval: One decision by a person on a write.
        harm: A wrong action, on top of the reply's outcome. By default the same as `wrong`.
    """

    escalated: float = _ESCALATED
    wrong: float = _WRONG
    approval: float = 0.0
    harm: float | None = None
    assumed: list[str] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        assumed = [name for name, price in self.prices.items() if isinstance(price, _Assumed)]
        object.__setattr__(self, "assumed", assumed)
        for name, price in self.prices.items():
            if name != "harm" or price is not None:
                object.__setattr__(self, name, number(f"Costs({name}=)", price))

    @property
    def prices(self) -> dict[str, float | None]:
        return {name: getattr(self, name) for name in ("escalated", "wrong", "approval", "harm")}

    @property
    def assumption(self) -> str:
        """A sentence that names the prices which are only defaults."""
        words = {"escalated": "a hand-off", "wrong": "a wrong reply"}
        prices = " and ".join(f"${getattr(self, n):g} for {words[n]}" for n in self.assumed)
        return f"Assumed, not measured: {prices}."

    def parts(self, trial: Scored, wrong: float | None = None) -> Parts:
        """Price one trial. Unknown fees are left out, and so is an unknown outcome.

        `wrong` is the chance that its reply is wrong, where that is only estimated.
        """
        wrong = trial.outcome == "wrong" if wrong is None else wrong
        people = self.escalated * (trial.outcome == "escalated") + self.approval * trial.approvals
        return Parts(trial.fees or 0.0, people, self.wrong * wrong + self._harm * trial.harmed)

    def mean(self, trials: Iterable[Scored]) -> Parts:
        """The mean over cases of each case's mean, so that every case counts once."""
        priced = [(trial.case, self.parts(trial)) for trial in trials]
        by_case = (case_means((case, parts[n]) for case, parts in priced) for n in range(3))
        return Parts._make(mean(part.values()) for part in by_case)

    def worst(self, trials: Sequence[Scored]) -> float:
        """The most that a request could cost this design, counting mistakes it has not yet made."""
        running = max(((t.fees or 0.0) + self.approval * t.approvals for t in trials), default=0.0)
        can_harm = self.harm is not None or any(trial.harmed for trial in trials)
        ending = max(self.wrong, self.escalated) + self._harm * can_harm
        limits = {trial.most_fees for trial in trials}
        if None in limits:
            return max(running + ending, RUNAWAY * mean(trial.fees or 0.0 for trial in trials))
        approvals = self.approval * max((trial.approvals for trial in trials), default=0)
        return max([running, *(limit + approvals for limit in limits if limit)]) + ending

    @property
    def _harm(self) -> float:
        return self.wrong if self.harm is None else self.harm


def by_key(pairs: Iterable[tuple[K, V]]) -> dict[K, list[V]]:
    """The values of each key in order, from (key, value) pairs."""
    values = defaultdict(list)
    for key, value in pairs:
        values[key].append(value)
    return dict(values)


def case_means(pairs: Iterable[tuple[str, float]]) -> dict[str, float]:
    """Each case's mean, from (case, value) pairs."""
    pairs = list(pairs)
    if len(once := {case: float(value) for case, value in pairs}) == len(pairs):
        return once
    return {case: math.fsum(found) / len(found) for case, found in by_key(pairs).items()}


def mean(values: Iterable[float]) -> float:
    found = list(values)
    return math.fsum(found) / len(found) if found else 0.0


def spread(values: Iterable[float]) -> dict[str, float]:
    """The median, the 95th percentile and the largest of one or more values."""
    ranked = sorted(values)
    p95 = ranked[math.ceil(0.95 * len(ranked)) - 1]
    return {"median": median(ranked), "p95": p95, "worst": ranked[-1]}


def number(name: str, value: object, most: float = LARGEST) -> float:
    """Return a number from 0 to `most`, or refuse it by name."""
    numeric = isinstance(value, int | float | Decimal) and not isinstance(value, bool)
    if not (numeric and 0 <= float(value) <= most):  # type: ignore[arg-type]
        raise TurnoutError(f"{name} must be a number from 0 to {most:,.0f}, not {value!r}.")
    return float(value)  # type: ignore[arg-type]
