"""What the trials prove so far: who leads, who is beaten, and whether that decides the question."""

from __future__ import annotations

import math
from functools import cached_property

from turnout.economics.costs import Costs
from turnout.economics.grades import Key, key_of
from turnout.economics.intervals import Interval, units_of
from turnout.economics.paired import Designs, Sample, Traffic, priced_together

BASELINE = "send everything to a person"
MARGIN = 0.02  # of the price of a wrong reply: one more of them in fifty requests
ANY_TIME = math.inf  # as `looks`, for a verdict that anyone may read at any time
CHALLENGERS = 3  # only the cheapest rows are tried against each other row, to keep the work linear
_TUNED = 100  # the any-time bound is tightest at about ten times this many cases


def level(alpha: float, looks: float, units: int) -> float:
    """The level of this look, such that looking again and again seldom names a false winner.

    The first look has all of `alpha`, of which the cautious bound leaves a part unused. All later
    looks together share a fifth as much. With no count of looks, the level is that of Robbins's
    normal mixture boundary, which holds at every size at once.
    """
    if looks == ANY_TIME:
        ratio = max(units, 1) / _TUNED
        z = math.sqrt((1 + 1 / ratio) * math.log((1 + ratio) / alpha**2))
        return max(math.erfc(z / math.sqrt(2)), 1e-9)
    return alpha if looks <= 1 else alpha / (5 * looks * (looks - 1))


class Standing:
    """The designs and a person, compared on the trials so far.

    Args:
        alpha: The accepted chance of a false winner.
        margin: The dollars a request that are too few to matter. By default 2% of a wrong reply.
        looks: 1 for the first verdict on these trials, 2 after one top-up, or `ANY_TIME`.
        paired: False if each design saw different cases.
    """

    def __init__(
        self,
        designs: Designs,
        costs: Costs,
        *,
        alpha: float = 0.05,
        margin: float | None = None,
        looks: float = 1,
        paired: bool = True,
        traffic: Traffic | None = None,
    ) -> None:
        self._designs, rows = designs, priced_together(designs, costs)
        everything = {case: costs.escalated for row in rows.values() for case in row.values}
        self.rows = {**rows, BASELINE: Sample(everything, costs.escalated, costs.escalated)}
        self.cases, self.paired, self.traffic = len(everything), paired, traffic
        self.margin = MARGIN * costs.wrong if margin is None else margin
        self.alpha = level(alpha, looks, self.units)
        self.next_alpha = level(alpha, looks + 1, self.units)
        self.means = {name: row.mean(traffic) for name, row in self.rows.items()}
        self._gaps: dict[tuple[str, str], Sample] = {}
        self._lows: dict[tuple[str, str, float], float] = {}

    @cached_property
    def units(self) -> int:
        """How many independent cases there are: a group counts once."""
        groups = {case: g for row in self.rows.values() for case, g in row.groups.items()}
        return len(set(units_of(self.rows[BASELINE].values, groups))) or self.cases

    @cached_property
    def unchecked(self) -> bool:
        """Whether any grade rests on an unchecked judge. Then nothing counts as proven."""
        return any(row.unchecked for row in self.rows.values())

    @cached_property
    def ungraded(self) -> bool:
        """Whether every design awaits a first sample of grades, without which none can be priced.

        The designs can still be compared on the outcomes that they share, but not with a person.
        """
        return all(
            any(belief.unknown and belief.pool for _, belief in row.doubts.values())
            for name, row in self.rows.items()
            if name != BASELINE
        )

    @property
    def graded(self) -> tuple[int, int]:
        """How many answers have a grade or a ruling, and how many there are in all."""
        answers: dict[Key, bool] = {}
        for design, trials in self._designs.items():
            for place, trial in enumerate(trials):
                if trial.outcome != "escalated":
                    known = trial.outcome != "unknown" or trial.ruling is not None
                    answers.setdefault(key_of(design, place, trial), known)
        return sum(answers.values()), len(answers)

    @cached_property
    def ranked(self) -> list[str]:
        """Cheapest first. A design that only ties with a person has not beaten one."""
        means = self.means | ({BASELINE: math.inf} if self.ungraded else {})
        return sorted(means, key=lambda name: (round(means[name], 9), name != BASELINE))

    @cached_property
    def beaten(self) -> list[str]:
        """The rows that another beats at a stricter level, shared among all that could.

        At the usual `alpha`, that rules out the best design at most 1% of the time, and under ties
        rules out any design at most 5% of the time.
        """
        rivals = len(self.rows) - 1
        strict = self.alpha * min(0.4, 2 / rivals) / rivals
        out = [
            name
            for name in self.ranked
            if any(self.beats(other, name, alpha=strict) for other in self.ranked[:CHALLENGERS])
        ]
        return out if len(out) < len(self.rows) else []

    @cached_property
    def leader(self) -> str:
        return next(name for name in self.ranked if name not in self.beaten)

    @cached_property
    def rivals(self) -> list[str]:
        """The other rows that could still be the cheapest."""
        return [n for n in self.ranked if n != self.leader and n not in self.beaten]

    @cached_property
    def unbeaten(self) -> list[str]:
        return [rival for rival in self.rivals if not self.beats(self.leader, rival)]

    @cached_property
    def threats(self) -> list[str]:
        """The rivals that could be cheaper than the leader by more than the margin."""
        return [rival for rival in self.unbeaten if not self.beats(self.leader, rival, self.margin)]

    def beats(self, name: str, rival: str, grace: float = 0.0, alpha: float | None = None) -> bool:
        """Whether `name` is shown to cost less than `rival` plus `grace` dollars."""
        if self.unchecked or name == rival or self.lead(name, rival) <= -grace:
            return False
        return self.least_saving(name, rival, alpha) > -grace

    def gap(self, name: str, rival: str) -> Sample:
        """What `name` saves against `rival` on each case that both have."""
        if (name, rival) not in self._gaps:
            self._gaps[name, rival] = self.rows[rival] - self.rows[name]
        return self._gaps[name, rival]

    def lead(self, name: str, rival: str) -> float:
        """The estimate of what `name` saves against `rival` on each request."""
        if self._pairs(name, rival):
            return self.gap(name, rival).mean(self.traffic)
        return self.means[rival] - self.means[name]

    def least_saving(self, name: str, rival: str, alpha: float | None = None) -> float:
        """The low end of the interval for what `name` saves against `rival`."""
        key = (name, rival, alpha := alpha or self.alpha)
        if key not in self._lows:
            if self._pairs(name, rival):
                self._lows[key] = self.gap(name, rival).low(alpha, self.traffic)
            else:
                self._lows[key] = self._unpaired_low([self.rows[rival], -self.rows[name]], alpha)
        return self._lows[key]

    def saving(self, name: str, rival: str) -> Interval:
        low, high = self.least_saving(name, rival), -self.least_saving(rival, name)
        return Interval.around(self.lead(name, rival), low, high)

    def _pairs(self, name: str, rival: str) -> bool:
        return self.paired or BASELINE in (name, rival)

    def _unpaired_low(self, terms: list[Sample], alpha: float) -> float:
        """Chance errors add in squares, but unknown outcomes can be at their worst in both."""
        worst = [t.mean(self.traffic) - t.average(t.slack, self.traffic) for t in terms]
        below = (w - t.low(alpha, self.traffic) for w, t in zip(worst, terms, strict=True))
        # One judge's error moves both designs, so its two parts are not independent.
        judged = all(term.shifts() for term in terms)
        return sum(worst) - (sum(below) if judged else math.hypot(*below))
