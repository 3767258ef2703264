"""Intervals that take the case as their unit and allow for values not yet seen; pass^k.

There is one method. A bound on a mean is a quantile of the Bayesian bootstrap (Dirichlet weights
on the cases) after adding part of a case at the worst value that could occur. With a whole case
added it is Gaffke's bound, and Clopper and Pearson's on yes-or-no data.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist
from typing import TYPE_CHECKING

from turnout.economics.costs import by_key, case_means, mean

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# The hardest data is a rare mistake that the sample missed altogether. Only one end of the interval
# can fail then, and this weight holds that failure to 4.4%; a whole case would spend only 2.5% of
# the 5% allowed, and half a case 8%.
UNSEEN = 0.75
BINS = 1000  # more values than this are merged with their neighbours, which keeps their mean


@dataclass(frozen=True, slots=True)
class Interval:
    """An estimate with its bounds, 95% unless the caller asked for another level."""

    value: float
    low: float
    high: float

    @classmethod
    def around(cls, value: float, low: float, high: float) -> Interval:
        """Widened to hold the estimate if need be. Adding 0.0 turns a bound of -0.0 into 0.0."""
        return cls(value, min(low, value), max(high, value) + 0.0)

    @property
    def percent(self) -> str:
        return f"{self.value:.1%} ({self.low:.1%} to {self.high:.1%})"


def lower_bound(
    values: ArrayLike, floor: float, alpha: float = 0.05, counts: ArrayLike = 1.0
) -> float:
    """The low end of the interval for the mean. No value is under `floor`.

    The quantile comes from the saddlepoint approximation (Barndorff-Nielsen's r*), so the same
    data always gives the same bound. `counts` says how many cases hold each value.
    """
    import numpy as np

    above = np.append(np.maximum(np.subtract(values, floor), 0.0), 0.0)
    weights = np.full(len(above), UNSEEN)
    weights[:-1] = counts
    total = float(weights.sum())
    if not (summed := float(weights @ above)):
        return floor
    scale, target = summed / (total - UNSEEN) or 1.0, z_score(alpha)
    above /= scale

    # Tilting the weights by 1 / (value + gap) sweeps the mean from the floor (no gap) to its
    # centre (a wide one). We look for the log(gap) at which r* hits the target: by the secant
    # method, since log(r*) is nearly straight in it, and by halving when that overshoots.
    near, far, slope, before = -30.0, 14.0, -1.0, None
    place = math.log(math.sqrt(weights @ (above - 1) ** 2) / target)
    for _ in range(50):
        shifted = above + (gap := math.exp(place))
        harmonic = total / float(weights @ (1 / shifted))
        r = math.sqrt(max(2 * float(weights @ np.log(shifted / harmonic)), 1e-12))
        u = math.sqrt(max(float(weights @ (1 - harmonic / shifted) ** 2), 1e-12))
        miss = math.log(max(r + math.log(u / r) / r, 1e-9) / target)
        near, far = (place, far) if miss > 0 else (near, place)
        if abs(miss) < 1e-8 or far - near < 1e-8:
            break
        if before:
            slope = min((miss - before[1]) / (place - before[0]), -1e-3)
        before, place = (place, miss), place - miss / slope
        if not near < place < far:
            place = (near + far) / 2
    return floor + scale * min(max(harmonic - gap, 0.0), 1.0)


def low_end(
    values: Sequence[float], floor: float, alpha: float = 0.05, groups: Sequence[str] = ()
) -> float:
    """The low end for the mean of one value for each case. Given groups, a group is the unit."""
    import numpy as np

    if not values:
        return floor
    units, counts, unseen = np.array(values, float), np.ones(1), floor
    if groups:
        # The mean over cases is a ratio of two sums over groups, so each group pulls on it in
        # proportion to its size. An unseen group is as large as the one that a typical case is in.
        places, centre = numbered(groups), units.mean()
        sizes = np.bincount(places)
        units = centre + np.bincount(places, units - centre) / sizes.mean()
        unseen = min(centre + (floor - centre) * sizes[places].mean() / sizes.mean(), units.min())
    if len(units) > BINS:
        bins = ((units - units.min()) * (BINS / (np.ptp(units) or 1))).astype(int)
        tally = np.bincount(bins)
        counts = tally[tally > 0].astype(float)
        units = np.bincount(bins, units)[tally > 0] / counts
    return max(lower_bound(units, unseen, alpha, counts), floor)


def numbered(names: Iterable[str]) -> list[int]:
    """A number for each name, the same for equal names, counting up from 0."""
    numbers: dict[str, int] = {}
    return [numbers.setdefault(name, len(numbers)) for name in names]


@lru_cache
def z_score(alpha: float) -> float:
    """How many standard errors a normal interval at this level reaches each way."""
    return NormalDist().inv_cdf(1 - alpha / 2)


def share(count: int, total: int, alpha: float = 0.05) -> Interval:
    """The share of independent units, such as requests. With none, it could be anything."""
    if not total:
        return Interval(0.0, 0.0, 1.0)
    rest = total - count
    low, low_of_rest = (lower_bound([1, 0], 0, alpha, c) for c in ([count, rest], [rest, count]))
    return Interval(count / total, low, 1 - low_of_rest)


def rate(
    pairs: Iterable[tuple[str, bool]], groups: Mapping[str, str] | None = None
) -> Interval | None:
    """The mean over cases of each case's rate, from (case, happened) for each trial."""
    if not (rates := case_means(pairs)):
        return None
    values, units = [*rates.values()], units_of(rates, groups)
    high = -low_end([-value for value in values], -1, groups=units)
    return Interval.around(mean(values), low_end(values, 0, groups=units), high)


def units_of(cases: Iterable[str], groups: Mapping[str, str] | None) -> list[str]:
    """Each case's group, where a case that has none stands alone. Empty if no case has one."""
    return [groups.get(case) or f"\0{case}" for case in cases] if groups else []


def weighted_sum(terms: Iterable[tuple[float, Interval]]) -> Interval:
    """Add independent estimates, keeping each one's lopsidedness (Zou and Donner's MOVER)."""
    value = down = up = 0.0
    for weight, term in terms:
        low, high = sorted((weight * term.low, weight * term.high))
        value += weight * term.value
        down = math.hypot(down, weight * term.value - low)
        up = math.hypot(up, high - weight * term.value)
    return Interval(value, value - down, value + up)


def corrected_share(flagged: int, total: int, checked: Sequence[tuple[bool, bool]]) -> Interval:
    """The true share, when an erring sorter flagged some of a total and a random part was checked.

    `checked` has (flagged, truly so) pairs. This is Tenenbein's double sampling: what is truly so
    among the flagged and among the rest, weighted by their sizes. Unlike dividing by the sorter's
    accuracy, it stays steady when the sorter is poor.
    """
    if len(checked) == total:
        return share(sum(truth for _, truth in checked), total)
    truly = {}
    for side in (True, False):
        truths = [truth for flag, truth in checked if flag == side]
        truly[side] = share(sum(truths), len(truths)) if truths else Interval(float(side), 0, 1)
    raw = share(flagged, total)
    drift = Interval(0.0, raw.low - raw.value, raw.high - raw.value)
    spread = truly[True].value - truly[False].value
    found = weighted_sum([(raw.value, truly[True]), (1 - raw.value, truly[False]), (spread, drift)])
    return Interval(found.value, max(found.low, 0.0), min(found.high, 1.0))


def pass_k(pairs: Iterable[tuple[str, bool]]) -> list[float]:
    """The chance that k trials of a case all pass, from k=1, over the cases with k or more."""
    trials = by_key((case, bool(passed)) for case, passed in pairs)
    chances: dict[int, list[float]] = defaultdict(list)
    for results in trials.values():
        chance, passes = 1.0, sum(results)
        for drawn in range(len(results)):  # C(c, k) / C(n, k), one factor at a time
            chance *= max(passes - drawn, 0) / (len(results) - drawn)
            chances[drawn].append(chance)
    return [mean(found) for found in chances.values()]


def log_choices(n: int, k: int) -> float:
    """The logarithm of the binomial coefficient."""
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
