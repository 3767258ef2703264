"""Whether a step can go. Finding no difference is not enough: the loss must be shown small."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from turnout.economics.chances import Chances
from turnout.economics.costs import Costs, Scored
from turnout.economics.intervals import Interval
from turnout.economics.needs import more_cases
from turnout.economics.paired import Traffic
from turnout.economics.standing import Standing
from turnout.text import dollars

Decision = Literal["remove", "can go", "keep", "undecided"]


def removal(
    kept: Sequence[Scored],
    removed: Sequence[Scored],
    costs: Costs,
    margin: float,
    traffic: Traffic | None = None,
) -> tuple[Decision, Interval, str]:
    """Whether a step is worth keeping, how much more a request costs without it, and the words."""
    standing = Standing({"kept": kept, "removed": removed}, costs, margin=margin, traffic=traffic)
    worth = standing.saving("kept", "removed")
    if standing.unchecked:
        return "undecided", worth, "Keep it for now: an unchecked judge proves nothing."
    if worth.high < 0:
        text = f"It does harm: a request is {dollars(-worth.value)} cheaper without it."
        return "remove", worth, text
    if worth.low > 0:
        return "keep", worth, f"It saves {dollars(worth.value)} a request."
    loss = f"up to {dollars(worth.high)} a request"
    if worth.high < margin:
        text = f"Leaving it out costs at most {dollars(worth.high)} a request, within the margin."
        return "can go", worth, text
    text = f"Keep it for now: leaving it out could cost {loss}, which is over the margin."
    if more := more_cases(standing, Chances(standing), {"kept": 0.0, "removed": margin}):
        text += f" {more.text(standing)}"
    return "undecided", worth, text
