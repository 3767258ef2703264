"""One number for each case, with the range it could take, and differences paired by case."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from turnout.economics.costs import Costs, Scored, case_means, mean, number
from turnout.economics.intervals import Interval, bounded_mean, weighted_sum
from turnout.errors import TurnoutError

Designs = Mapping[str, Sequence[Scored]]


@dataclass(frozen=True)
class Traffic:
    """Reweights the cases so that the `off_path` ones make up `share` of the whole."""

    off_path: Collection[str]
    share: float

    def __post_init__(self) -> None:
        number("The off-path share of traffic", self.share, most=1)
        object.__setattr__(self, "off_path", frozenset(self.off_path))


@dataclass(frozen=True)
class Sample:
    """A value for each case, and the least and the most that an unseen case could have."""

    values: Mapping[str, float]
    floor: float
    ceiling: float

    def __sub__(self, other: Sample) -> Sample:
        shared = {c: v - other.values[c] for c, v in self.values.items() if c in other.values}
        return Sample(shared, self.floor - other.ceiling, self.ceiling - other.floor)

    def mean(self, traffic: Traffic | None = None) -> float:
        return sum(weight * mean(values) for weight, values in self._strata(traffic))

    def interval(
        self, alpha: float = 0.05, traffic: Traffic | None = None, times: float = 1.0
    ) -> Interval:
        return weighted_sum(
            (weight, bounded_mean(values, self.floor, self.ceiling, alpha, times))
            for weight, values in self._strata(traffic)
        )

    def _strata(self, traffic: Traffic | None) -> list[tuple[float, list[float]]]:
        if traffic is None:
            return [(1.0, list(self.values.values()))]
        strata = []
        for off_path, weight in ((False, 1 - traffic.share), (True, traffic.share)):
            values = [v for c, v in self.values.items() if (c in traffic.off_path) == off_path]
            if weight and not values:
                raise TurnoutError(
                    f"Cannot reweight to {traffic.share:.0%} off-path traffic: no scored case is "
                    f"{'off' if off_path else 'on'} the designed paths. Mark cases in an off_path "
                    "column, which `turnout survey --out` can fill in."
                )
            if weight:
                strata.append((weight, values))
        return strata


def priced(trials: Sequence[Scored], costs: Costs) -> Sample:
    """Each case's mean all-in cost."""
    totals = case_means((trial.case, costs.parts(trial).total) for trial in trials)
    return Sample(totals, 0.0, costs.worst(trials))
