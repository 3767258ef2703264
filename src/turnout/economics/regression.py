"""Whether a design costs more on the same cases than it did before."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from turnout.economics.costs import Costs, Scored, by_key, mean
from turnout.errors import TurnoutError
from turnout.text import counted, dollars

SHUFFLES = 3999
# Fees barely vary, so one more word in a prompt would otherwise fail a build.
TOLERANCE = 0.02


@dataclass(frozen=True)
class Regression:
    """Whether a design has got worse since a baseline.

    `increase` is in all-in dollars a request. `worse` lists the cases, worst first.
    """

    regressed: bool
    increase: float
    p_value: float
    cases: int
    worse: list[str]
    text: str


def regression(
    before: Sequence[Scored], after: Sequence[Scored], costs: Costs, alpha: float = 0.05
) -> Regression:
    """A one-sided permutation test that shuffles "before" and "after" within each case.

    The claim is about these cases, not about traffic, so repeats count as evidence: one case that
    fell from 8 of 8 to 0 of 8 is a regression.
    """
    import numpy as np

    old = by_key((trial.case, costs.parts(trial).total) for trial in before)
    new = by_key((trial.case, costs.parts(trial).total) for trial in after)
    changes = {case: mean(new[case]) - mean(old[case]) for case in sorted(old.keys() & new.keys())}
    if not changes:
        raise TurnoutError(
            "The baseline has no scored case in common with this run. Keep case ids the same, or "
            "save a new baseline."
        )
    random = np.random.default_rng(0)
    shuffled = np.zeros(SHUFFLES)
    for case in changes:
        pooled = random.permuted(np.tile(sorted(old[case] + new[case]), (SHUFFLES, 1)), axis=1)
        split = len(old[case])
        shuffled += pooled[:, split:].mean(axis=1) - pooled[:, :split].mean(axis=1)
    increase, was = mean(changes.values()), mean(mean(old[case]) for case in changes)
    p_value = (1 + int((shuffled / len(changes) >= increase - 1e-12).sum())) / (1 + SHUFFLES)
    material = increase > TOLERANCE * was
    worse = sorted((c for c in changes if changes[c] > TOLERANCE * was), key=lambda c: -changes[c])

    cases = counted(len(changes), "case")
    moved = f"from {dollars(was)} to {dollars(was + increase)} a request on {cases}"
    if not material:
        text = f"No regression: all-in cost went {moved}."
    elif p_value <= alpha:
        text = f"Regression: all-in cost rose {moved} (p = {p_value:.2g})."
    else:
        text = (
            f"No regression shown: all-in cost rose {moved}, which chance could explain "
            f"(p = {p_value:.2g}). More repeats would tell."
        )
    return Regression(material and p_value <= alpha, increase, p_value, len(changes), worse, text)
