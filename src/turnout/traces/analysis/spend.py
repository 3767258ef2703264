"""Tokens and fees: how input grows, how much of it is fixed, and what the costliest runs cost."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from turnout.economics.costs import spread
from turnout.traces.analysis.runs import MeasuredRun, share
from turnout.traces.tokens import Size

CURVE = 30  # model calls for which the mean input is kept
COSTLIEST = 5


@dataclass
class Tokens:
    """The tokens of all the runs, and how their input grows.

    Attributes:
        estimated_runs: Those with a call whose tokens were not recorded, but judged from its text.
        growth: The mean rise in input from one call of an agent to its next.
        overhead: System text and tool schemas, in the mean call.
        by_call: The mean input of a run's first model call, its second, and so on.
    """

    input: int
    cached: int
    output: int
    estimated_runs: int
    growth: float
    overhead: float
    overhead_share: float
    by_call: list[float]


@dataclass
class CostlyRun:
    """One of the most expensive runs."""

    id: str
    source: str
    cost: float
    model_calls: int
    outcome: str | None


@dataclass
class FeeSpread:
    """Model fees in dollars. `basis` counts the runs by where their price comes from."""

    total: float
    mean: float
    median: float
    p95: float
    max: float
    dearest_tenth_share: float
    basis: dict[str, int]
    dearest: list[CostlyRun]


class Growth:
    """Sums how input grows from one model call to the next."""

    def __init__(self) -> None:
        self._sums, self._counts = [0] * CURVE, [0] * CURVE
        self._rise = self._steps = 0

    def add(self, sizes: Sequence[Size]) -> None:
        last: dict[str, int] = {}
        for place, (sent, _, agent) in enumerate(sizes):
            if place < CURVE:
                self._sums[place] += sent
                self._counts[place] += 1
            if agent in last and last[agent] <= sent:  # a shorter input is a fresh context
                self._rise += sent - last[agent]
                self._steps += 1
            last[agent] = sent

    def tokens(self, runs: Sequence[MeasuredRun]) -> Tokens:
        sent = sum(run.input_tokens for run in runs)
        fixed = sum(min(run.overhead * run.model_calls, run.input_tokens) for run in runs)
        return Tokens(
            sent,
            sum(run.cached_tokens for run in runs),
            sum(run.output_tokens for run in runs),
            sum(not run.counted for run in runs),
            share(self._rise, self._steps),
            share(fixed, sum(run.model_calls for run in runs)),
            share(fixed, sent),
            [total / count for total, count in zip(self._sums, self._counts, strict=True) if count],
        )


def cost(runs: Sequence[MeasuredRun]) -> FeeSpread:
    costs = sorted(run.cost for run in runs)
    count, total, figures = len(costs), math.fsum(costs), spread(costs)
    dearest = heapq.nlargest(COSTLIEST, runs, key=lambda run: run.cost)
    return FeeSpread(
        total,
        total / count,
        figures["median"],
        figures["p95"],
        figures["worst"],
        share(math.fsum(costs[-math.ceil(count / 10) :]), total),
        dict(Counter(run.basis for run in runs)),
        [CostlyRun(run.id, run.source, run.cost, run.model_calls, run.outcome) for run in dearest],
    )
