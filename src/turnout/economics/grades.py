"""What is known of each trial's grade, when a judge gave it or people graded only a sample.

Each trial gets a number whose mean over trials estimates the share of wrong replies without bias:

- A graded trial counts 0 or 1.
- In a pool with a random sample graded, every trial counts the sample's rate, and a graded one
  adds its difference from that rate once for each trial that it stands for (double sampling).
- A judge's rulings are corrected by its measured error rates (Rogan and Gladen). If its check
  found it no better than a coin, they count for nothing.
- Any other trial is unknown. It counts a half, and a bound takes it as 0 or 1, whichever is worse.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from turnout.economics.costs import JudgeCheck, Scored, mean
from turnout.economics.intervals import Interval, share

FEWEST = 10  # fewer grades than this stand for no other trial
WEAKEST = 0.1  # a judge must fail bad answers this much more often than good ones to be of any use

Key = tuple[str, str, int]  # names one outcome, which several designs' trials may share
Error = tuple[JudgeCheck, int, int]  # a judge, which of its two error rates, and which end (±1)


@dataclass(frozen=True)
class Pool:
    """One design's trials from which people grade a random sample."""

    design: str
    name: str
    size: int
    graded: int


@dataclass(slots=True)
class Belief:
    """What stands in for a grade.

    Attributes:
        wrong: The estimate. It can lie outside 0 to 1, since a trial may stand for others.
        under: How far below 0 another trial's estimate could lie.
        over: How far above 1.
        unknown: Whether nothing at all is known of the grade.
        unchecked: Whether it rests on a judge whose errors are not known.
        shifts: How `wrong` moves if a judge's error rate is at one end of its 95% interval.
    """

    wrong: float
    under: float = 0.0
    over: float = 0.0
    unknown: bool = False
    unchecked: bool = False
    pool: Pool | None = None
    shifts: Mapping[Error, float] | None = None


def key_of(design: str, place: int, trial: Scored) -> Key:
    return (trial.case, trial.shared, -1) if trial.shared else (trial.case, design, place)


def beliefs(designs: Mapping[str, Sequence[Scored]]) -> dict[Key, Belief]:
    """A belief for each trial that is ungraded, judged, in a pool or shared."""
    found: dict[Key, Belief] = {}
    for design, trials in designs.items():
        own = {
            key: trial
            for place, trial in enumerate(trials)
            if trial.outcome == "unknown" or trial.ruling or trial.pool or trial.shared
            if trial.outcome != "escalated" and (key := key_of(design, place, trial)) not in found
        }
        pools: dict[tuple[str, bool | None], dict[Key, Scored]] = defaultdict(dict)
        judged: dict[JudgeCheck, dict[Key, bool]] = defaultdict(dict)
        for key, trial in own.items():
            pools[trial.pool, trial.ruling.passed if trial.ruling else None][key] = trial
            if trial.ruling:
                judged[trial.ruling.check][key] = trial.ruling.passed
        for (name, _), members in pools.items():
            found.update(_sampled(design, name, members))
        for check, rulings in judged.items():
            _correct(check, rulings, found)
    return found


def _sampled(design: str, name: str, trials: Mapping[Key, Scored]) -> Iterator[tuple[Key, Belief]]:
    grades = [trial.outcome == "wrong" for trial in trials.values() if trial.outcome != "unknown"]
    pool = Pool(design, name, len(trials), len(grades)) if name else None
    if pool and FEWEST <= pool.graded < pool.size:
        rate, others = mean(grades), pool.size / pool.graded - 1
        for key, trial in trials.items():
            miss = 0.0 if trial.outcome == "unknown" else (trial.outcome == "wrong") - rate
            wrong = rate + miss * (1 + others)
            yield key, Belief(wrong, rate * others, (1 - rate) * others, pool=pool)
        return
    for key, trial in trials.items():
        if trial.outcome == "unknown":
            yield key, Belief(0.5, unknown=True, pool=pool)
        else:
            yield key, Belief(float(trial.outcome == "wrong"))


def _correct(check: JudgeCheck, rulings: Mapping[Key, bool], found: Mapping[Key, Belief]) -> None:
    """Let a judge's rulings stand for the grades that people have not given."""
    left = {
        side: mean(found[key].unknown for key, passed in rulings.items() if passed is side)
        for side in (False, True)
    }
    if not any(left.values()):
        return
    failed = 1 - mean(rulings.values())

    def worth(false_fails: float, misses: float) -> tuple[float, float]:
        """What a fail and a pass each count for, given the judge's two error rates."""
        # The judge cannot have erred on more answers than it ruled that way.
        false_fails, misses = min(false_fails, failed), min(misses, 1 - failed)
        ungraded = left[False] * (1 - misses) + left[True] * misses  # of the wrong replies
        scale = ungraded / max(1 - false_fails - misses, WEAKEST)
        return scale * (1 - false_fails), -scale * false_fails

    rates = _error_rates(check)
    usable = bool(check.good and check.bad) and rates[0].value + rates[1].value < 1 - WEAKEST
    if check.good and check.bad and not usable:
        for key in rulings:
            found[key].unchecked = found[key].unknown
        return
    counts = worth(rates[0].value, rates[1].value) if usable else worth(0, 0)
    shifts: tuple[dict[Error, float], ...] = ({}, {})
    for which, rate in enumerate(rates if usable else ()):
        for end, bound in ((-1, rate.low), (1, rate.high)):
            moved = worth(*(bound if n == which else r.value for n, r in enumerate(rates)))
            for passed in (0, 1):
                shifts[passed][check, which, end] = moved[passed] - counts[passed]
    for key, passed in rulings.items():
        belief = found[key]
        known = 0.0 if belief.unknown else belief.wrong
        belief.over += max(counts[0] - belief.unknown, 0.0)
        belief.under -= counts[1]
        belief.wrong, belief.shifts = known + counts[passed], shifts[passed]
        belief.unknown, belief.unchecked = False, not usable


@cache
def _error_rates(check: JudgeCheck) -> tuple[Interval, Interval]:
    """How often the judge fails a good answer, and how often it passes a bad one."""
    good, passed, bad, failed = check
    return share(good - passed, good), share(bad - failed, bad)
