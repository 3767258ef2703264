"""The chance that each design is the cheapest, from plausible values of their true costs.

The values are draws of the Bayesian bootstrap that the intervals use, with a quarter of a worst
case added to each design in place of three quarters: a bound should be cautious, and a chance
should come true as often as it says. The draws are seeded, so the same trials give the same result.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING

from turnout.economics.grades import Key
from turnout.economics.intervals import numbered, units_of, z_score
from turnout.economics.paired import Sample, strata
from turnout.economics.standing import BASELINE, Standing

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Draws = NDArray[np.float64]

DRAWS = 4000
UNSEEN = 0.25
# A small sample understates its own spread, and its leader is partly lucky. Without this widening,
# a stated 88% came true 79% of the time at 30 cases. It is 15% there, and 5% at 100 cases.
THIN = 10
EXACT = 100  # the most unusual cases get their own weights, and the sum of the others is normal


class Chances:
    """Draws of each row's true cost. Arrays have a line for each draw and a column for each row.

    Attributes:
        sampled: The draws if every grade were known, which is the part that more cases narrow.
        costs: The draws, allowing also for unknown outcomes, a judge's errors and a small sample.
    """

    def __init__(self, standing: Standing) -> None:
        import numpy as np

        self.names = list(standing.rows)
        self._standing, self._random = standing, np.random.default_rng(1)
        rows = [standing.rows[name] for name in self.names[:-1]]
        sides = strata(standing.rows[BASELINE].values, standing.traffic)
        designs = sum(weight * self._bootstrap(rows, cases) for weight, cases in sides)
        self.sampled = np.column_stack([designs, np.full(DRAWS, standing.means[BASELINE])])
        self._plain = self.sampled.copy()
        self._plain[:, :-1] += self._doubt(rows)
        if standing.ungraded and standing.leader != BASELINE:
            self._plain[:, -1] = np.inf
        wider = min(math.sqrt(1 + THIN / standing.units), 1.25) - 1
        self.costs = self._plain + wider * (self.sampled - self.sampled.mean(axis=0))

    @property
    def best(self) -> dict[str, float]:
        """The share of draws in which each row is the cheapest. Rows that tie share a draw.

        All rows share one more draw, since no number of them can show that a chance is 0 or 1.
        """
        cheapest = self.costs <= self.costs.min(axis=1, keepdims=True) + 1e-12
        wins = (cheapest / cheapest.sum(axis=1, keepdims=True)).sum(axis=0)
        shares = (wins + 1 / len(wins)) / (DRAWS + 1)
        return dict(zip(self.names, shares.tolist(), strict=True))

    def beating(self, name: str, rivals: Iterable[str]) -> float:
        """The share of draws, before widening, in which this row costs no more than any rival."""
        theirs = self._plain[:, [self.names.index(rival) for rival in rivals]].min(axis=1)
        return float((self._plain[:, self.names.index(name)] <= theirs).mean())

    def regret(self, name: str) -> float:
        """The expected extra dollars a request of shipping this row and not the true best."""
        return float((self.costs[:, self.names.index(name)] - self.costs.min(axis=1)).mean())

    def _bootstrap(self, rows: list[Sample], cases: list[str]) -> Draws:
        import numpy as np

        values = np.array([[row.values.get(case, np.nan) for case in cases] for row in rows]).T
        ran = ~np.isnan(values)
        centres = np.nansum(values, axis=0) / np.maximum(ran.sum(axis=0), 1)
        table = np.hstack([np.where(ran, values - centres, 0.0), ran])
        groups = {case: group for row in rows for case, group in row.groups.items()}
        size = 1.0  # of an unseen group
        if places := numbered(units_of(cases, groups)):
            table = np.column_stack([np.bincount(places, column) for column in table.T])
            size = float(np.bincount(places)[places].mean())
        order = np.argsort(-(table[:, : len(rows)] ** 2).sum(axis=1), kind="stable")
        unusual, rest = table[order[:EXACT]], table[order[EXACT:]]
        sums = _weights()[:, : len(unusual)] @ unusual + rest.sum(axis=0)
        if len(rest):
            spreads, axes = np.linalg.eigh(rest.T @ rest)
            sums += self._random.standard_normal(sums.shape) @ (axes * np.sqrt(abs(spreads))).T
        totals, counts = np.hsplit(sums, 2)
        unseen = size * self._random.gamma(UNSEEN, size=totals.shape)
        worst = np.array([row.ceiling for row in rows])
        draws: Draws = centres + (totals + unseen * (worst - centres)) / (abs(counts) + unseen)
        return draws

    def _doubt(self, rows: list[Sample]) -> Draws:
        """What ungraded trials and a judge's errors add. Designs that share one move together."""
        import numpy as np

        traffic, added = self._standing.traffic, np.zeros((DRAWS, len(rows)))
        holders: dict[Key, tuple[int, ...]] = defaultdict(tuple)
        for place, row in enumerate(rows):
            for key in row.doubts:
                holders[key] += (place,)
        rates: dict[tuple[int, ...], Draws] = defaultdict(lambda: self._random.random(DRAWS) - 0.5)
        missed: dict[tuple[int, ...], Draws]
        missed = defaultdict(lambda: self._random.gamma(UNSEEN, size=DRAWS))
        errors: dict[object, Draws] = defaultdict(lambda: self._random.standard_normal(DRAWS))
        for place, row in enumerate(rows):
            unknown: dict[tuple[int, ...], dict[str, float]] = defaultdict(lambda: defaultdict(int))
            reach: dict[tuple[int, ...], float] = defaultdict(float)
            for key, (stake, belief) in row.doubts.items():
                if belief.unknown:
                    unknown[holders[key]][key[0]] += stake
                elif belief.over > reach[holders[key]]:
                    reach[holders[key]] = belief.over
            # Any share of the unknown trials is as likely to be wrong as any other.
            for sharing, stakes in unknown.items():
                added[:, place] += rates[sharing] * row.average(stakes, traffic)
            # A mistake that a sample of grades missed stands for many trials.
            for sharing, over in reach.items():
                added[:, place] += missed[sharing] * over * row.price / len(row.values)
            for (check, which, end), shift in row.shifts(traffic).items():
                added[:, place] += np.maximum(end * errors[check, which], 0) * shift / z_score(0.05)
        return added


@cache
def _weights() -> Draws:
    import numpy as np

    return np.random.default_rng(0).exponential(size=(DRAWS, EXACT))
