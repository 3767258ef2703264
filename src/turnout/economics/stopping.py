"""When a study may look at its verdict and stop, without naming more false winners."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import NormalDist

FIRST_LOOK = 10
GROWTH = 1.3
PATHS = 100_000


@dataclass(frozen=True)
class Plan:
    """Run every design on a batch of (case, repeat), then ask for the verdict at `alpha`.

    The last verdict must use `alpha` too: a stricter level is the price of having looked.
    """

    batches: list[list[tuple[str, int]]]
    alpha: float


def stopping_plan(cases: Sequence[str], repeats: int, alpha: float = 0.05) -> Plan:
    """A group-sequential plan with Pocock's boundary.

    Every case runs once before any runs twice, since a new case tells more than a repeat. Cases
    are shuffled, because a file sorted by kind would make the early looks an unfair sample.
    """
    order = sorted(cases)
    random.Random(0).shuffle(order)
    trials = [(case, repeat) for repeat in range(repeats) for case in order]
    looks = [len(order) // part for part in (8, 4, 2) if len(order) // part >= FIRST_LOOK]
    rounds = 1
    while rounds * GROWTH <= repeats:
        looks.append(rounds * len(order))
        rounds = math.ceil(rounds * GROWTH)
    looks.append(len(trials))
    batches = [trials[start:end] for start, end in pairwise([0, *looks])]
    return Plan(batches, _level(looks, alpha) if len(looks) > 1 and trials else alpha)


def _level(looks: Sequence[int], alpha: float) -> float:
    """The level at which a random walk strays past its bound at any look `alpha` of the time."""
    import numpy as np

    steps = np.random.default_rng(0).normal(size=(PATHS, len(looks)))
    walks = np.cumsum(steps * np.sqrt(np.diff([0, *looks])), axis=1) / np.sqrt(looks)
    bound = float(np.quantile(np.abs(walks).max(axis=1), 1 - alpha))
    return math.floor(2000 * NormalDist().cdf(-bound)) / 1000 or alpha / len(looks)
