"""Each design's cost on each case, and the difference between two designs, with its interval."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from turnout.economics.costs import Costs, Scored, case_means, mean, number
from turnout.economics.grades import Belief, Error, Key, beliefs, key_of
from turnout.economics.intervals import Interval, low_end, units_of, z_score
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


def strata(cases: Collection[str], traffic: Traffic | None) -> list[tuple[float, list[str]]]:
    """The cases on and off the paths with their shares of traffic, or else all of them as one."""
    if traffic is None:
        return [(1.0, list(cases))]
    sides = ((False, 1 - traffic.share), (True, traffic.share))
    return [
        (weight, [case for case in cases if (case in traffic.off_path) == off_path])
        for off_path, weight in sides
        if weight
    ]


@dataclass(frozen=True)
class Sample:
    """A value for each case, and the least and the most that an unseen case could have.

    Attributes:
        groups: The group of each case that has one.
        doubts: For each outcome that is estimated, the dollars that it adds to its case's value
            if it is wrong, and what is believed of it. One that two designs share cancels out of
            their difference.
        price: The price of a wrong reply.
    """

    values: Mapping[str, float]
    floor: float
    ceiling: float
    groups: Mapping[str, str] = field(default_factory=dict)
    doubts: Mapping[Key, tuple[float, Belief]] = field(default_factory=dict)
    price: float = 0.0

    def __neg__(self) -> Sample:
        values = {case: -value for case, value in self.values.items()}
        doubts = {key: (-stake, belief) for key, (stake, belief) in self.doubts.items()}
        return Sample(values, -self.ceiling, -self.floor, self.groups, doubts, self.price)

    def __sub__(self, other: Sample) -> Sample:
        """The difference on each case that both have."""
        theirs = other.values
        values = {case: v - theirs[case] for case, v in self.values.items() if case in theirs}
        doubts = dict(self.doubts)
        for key, (stake, belief) in other.doubts.items():
            doubts[key] = (doubts[key][0] - stake if key in doubts else -stake, belief)
        return Sample(
            values,
            self.floor - other.ceiling,
            self.ceiling - other.floor,
            self.groups or other.groups,
            {key: d for key, d in doubts.items() if abs(d[0]) > 1e-9 and key[0] in values},
            max(self.price, other.price),
        )

    def only(self, cases: Collection[str]) -> Sample:
        values = {case: value for case, value in self.values.items() if case in cases}
        doubts = {key: doubt for key, doubt in self.doubts.items() if key[0] in values}
        return replace(self, values=values, doubts=doubts)

    def mean(self, traffic: Traffic | None = None) -> float:
        return self.average(self.values, traffic) if traffic else mean(self.values.values())

    def average(self, amounts: Mapping[str, float], traffic: Traffic | None = None) -> float:
        """The mean of other amounts over the same cases. A case with no amount counts as zero."""
        return sum(
            weight * mean([amounts.get(case, 0.0) for case in cases])
            for weight, cases in strata(self.values, traffic)
        )

    def low(self, alpha: float = 0.05, traffic: Traffic | None = None) -> float:
        """The low end of the interval, with every unknown outcome at its worst.

        Strata and a judge's errors are independent sources of error, so their distances from the
        estimate add in squares (Zou and Donner's MOVER).
        """
        values = self.values
        if slack := self.slack:
            values = {case: value - slack.get(case, 0.0) for case, value in values.items()}
        doubts = self.doubts.values()
        under = max((belief.under for stake, belief in doubts if stake > 0), default=0.0)
        over = max((belief.over for stake, belief in doubts if stake < 0), default=0.0)
        floor = self.floor - self.price * (under + over)
        centre = below = 0.0
        for weight, cases in strata(values, traffic):
            seen = [values[case] for case in cases]
            bound = low_end(seen, floor, alpha, units_of(cases, self.groups))
            middle = mean(seen) if seen else floor
            centre += weight * middle
            below = math.hypot(below, weight * max(middle - bound, 0.0))
        scale = z_score(alpha) / z_score(0.05)
        falls = (scale * min(shift, 0.0) for shift in self.shifts(traffic).values())
        return max(centre - math.hypot(below, *falls), self.floor)

    def interval(self, alpha: float = 0.05, traffic: Traffic | None = None) -> Interval:
        low, high = self.low(alpha, traffic), -(-self).low(alpha, traffic)
        return Interval.around(self.mean(traffic), low, high)

    @cached_property
    def slack(self) -> dict[str, float]:
        """How far unknown outcomes could move each case's value, either way."""
        slack: dict[str, float] = defaultdict(float)
        for (case, _, _), (stake, belief) in self.doubts.items():
            if belief.unknown:
                slack[case] += abs(stake) / 2
        return dict(slack)

    def shifts(self, traffic: Traffic | None = None) -> dict[Error, float]:
        """How the mean moves if one of a judge's error rates is at one end of its interval."""
        return {error: self.average(moves, traffic) for error, moves in self._moves.items()}

    @cached_property
    def _moves(self) -> dict[Error, dict[str, float]]:
        moves: dict[Error, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for (case, _, _), (stake, belief) in self.doubts.items():
            if belief.shifts:
                for error, shift in belief.shifts.items():
                    moves[error][case] += stake * shift
        return moves

    @property
    def unchecked(self) -> bool:
        """Whether it rests on a judge whose errors are not known."""
        return any(belief.unchecked for _, belief in self.doubts.values())


def priced(trials: Sequence[Scored], costs: Costs) -> Sample:
    """Each case's mean all-in cost, for one design."""
    return priced_together({"": trials}, costs)[""]


def priced_together(designs: Designs, costs: Costs) -> dict[str, Sample]:
    """Each case's mean all-in cost, for designs whose trials may share outcomes."""
    believed, rows = beliefs(designs), {}
    for design, trials in designs.items():
        repeats = Counter(trial.case for trial in trials) if believed else {}
        doubts: dict[Key, tuple[float, Belief]] = {}
        totals = []
        for place, trial in enumerate(trials):
            wrong = float(trial.outcome == "wrong")
            if believed and (belief := believed.get(key := key_of(design, place, trial))):
                wrong = belief.wrong
                if belief.unknown or belief.pool or belief.shifts is not None:
                    earlier = doubts[key][0] if key in doubts else 0.0
                    doubts[key] = (earlier + costs.wrong / repeats[trial.case], belief)
            totals.append((trial.case, costs.parts(trial, wrong).total))
        groups = {trial.case: trial.group for trial in trials if trial.group}
        worst = costs.worst(trials)
        rows[design] = Sample(case_means(totals), 0.0, worst, groups, doubts, costs.wrong)
    return rows


def without_fees(designs: Designs) -> Designs:
    """The same trials with no fees, to compare the designs' mistakes alone."""
    return {
        name: [trial._replace(fees=0.0, most_fees=0.0) for trial in trials]
        for name, trials in designs.items()
    }


def require_both_sides(cases: Collection[str], traffic: Traffic | None) -> None:
    """Refuse to reweight to a kind of traffic that no case is of."""
    if traffic and not all(found for _, found in strata(cases, traffic)):
        side = "on" if any(case in traffic.off_path for case in cases) else "off"
        raise TurnoutError(
            f"Cannot reweight to {traffic.share:.0%} off-path traffic: no scored case is {side} "
            "the designed paths. Mark cases in an off_path column, which `turnout survey --out` "
            "can fill in."
        )
