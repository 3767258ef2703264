"""What a trial costs, all-in: model fees, people's time and mistakes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from statistics import median
from typing import Literal

from turnout.errors import TurnoutError

LARGEST = 1e12
Outcome = Literal["correct", "escalated", "wrong", "unscored"]


@dataclass(frozen=True, slots=True)
class Scored:
    """One scored trial. `fees` is None when the model's price is unknown."""

    case: str
    outcome: Literal["correct", "escalated", "wrong"]
    fees: float | None = 0.0
    approvals: int = 0
    harmed: bool = False


@dataclass(frozen=True, slots=True)
class Parts:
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
        prices = {name: getattr(self, name) for name in ("escalated", "wrong", "approval", "harm")}
        assumed = [name for name, price in prices.items() if isinstance(price, _Assumed)]
        object.__setattr__(self, "assumed", assumed)
        for name, price in prices.items():
            if name != "harm" or price is not None:
                object.__setattr__(self, name, number(f"Costs({name}=)", price))

    def parts(self, trial: Scored) -> Parts:
        """Price one trial. Unknown fees are left out."""
        return Parts(
            fees=trial.fees or 0.0,
            people=self.escalated * (trial.outcome == "escalated")
            + self.approval * trial.approvals,
            mistakes=self.wrong * (trial.outcome == "wrong") + self._harm * trial.harmed,
        )

    def mean(self, trials: Iterable[Scored]) -> Parts:
        """The mean over cases of each case's mean, so that every case counts once."""
        priced = [(trial.case, self.parts(trial)) for trial in trials]
        return Parts(
            *(
                mean(case_means((case, getattr(parts, name)) for case, parts in priced).values())
                for name in ("fees", "people", "mistakes")
            )
        )

    def worst(self, trials: Sequence[Scored]) -> float:
        """The most that a request could cost this design, counting mistakes it has not yet made."""
        running = max(((t.fees or 0.0) + self.approval * t.approvals for t in trials), default=0.0)
        can_harm = self.harm is not None or any(trial.harmed for trial in trials)
        return running + max(self.wrong, self.escalated) + self._harm * can_harm

    @property
    def _harm(self) -> float:
        return self.wrong if self.harm is None else self.harm


def case_means(pairs: Iterable[tuple[str, float]]) -> dict[str, float]:
    """Each case's mean, from (case, value) pairs."""
    values: dict[str, list[float]] = defaultdict(list)
    for case, value in pairs:
        values[case].append(value)
    return {case: mean(found) for case, found in values.items()}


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
