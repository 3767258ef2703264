"""Whether a step can go. Finding no difference is not enough: the loss must be shown small."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from turnout.economics.costs import Costs, Scored
from turnout.economics.intervals import Interval
from turnout.economics.paired import Sample, Traffic, priced
from turnout.economics.verdict import more_cases
from turnout.text import counted, dollars

Decision = Literal["remove", "can go", "keep", "undecided"]
MARGIN = 0.02  # of the price of a wrong reply: one more of them in fifty requests


@dataclass(frozen=True)
class Removal:
    """`worth` is how much more a request costs, all-in, without the step."""

    decision: Decision
    worth: Interval
    text: str


def removal(
    kept: Sequence[Scored],
    removed: Sequence[Scored],
    costs: Costs,
    margin: float,
    traffic: Traffic | None = None,
) -> Removal:
    gap = priced(removed, costs) - priced(kept, costs)
    worth = gap.interval(traffic=traffic)
    if worth.high < 0:
        text = f"It does harm: a request is {dollars(-worth.value)} cheaper without it."
        return Removal("remove", worth, text)
    if worth.low > 0:
        return Removal("keep", worth, f"It saves {dollars(worth.value)} a request.")
    loss = f"up to {dollars(worth.high)} a request"
    if worth.high < margin:
        text = f"Leaving it out costs at most {dollars(worth.high)} a request, within the margin."
        return Removal("can go", worth, text)
    room = Sample(dict.fromkeys(gap.values, margin), margin, margin) - gap
    needs = (more_cases([side], len(gap.values), 0.05, traffic) for side in (gap, room))
    text = f"Keep it for now: leaving it out could cost {loss}, which is over the margin."
    if more := min(filter(None, needs), default=None):
        text += f" About {counted(more, 'more case')} like these would settle it."
    return Removal("undecided", worth, text)
