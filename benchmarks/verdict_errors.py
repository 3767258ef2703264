"""How often the verdict errs on simulated designs. Run: python benchmarks/verdict_errors.py

Thousands of studies go through the verdict's own bound as arrays; a test checks that this names
the same winners as `verdict`. No model takes part.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from turnout.economics.intervals import lower_bound
from turnout.economics.stopping import stopping_plan

ESCALATED, WRONG = 4.0, 25.0


@dataclass(frozen=True)
class Design:
    escalated: float
    wrong: float
    tied: float = 0.0  # the share of cases on which every repeat ends the same way
    fees: float = 0.0

    def costs(self, random, studies, cases, repeats):
        luck = random.random((studies, cases, repeats))
        luck = np.where(random.random((studies, cases, 1)) < self.tied, luck[..., :1], luck)
        return self.fees + WRONG * (luck < self.wrong) + ESCALATED * (luck > 1 - self.escalated)


WORKFLOW = Design(0.0706, 0.0706, fees=0.03)  # $2.08 in the cost model
AGENT = Design(0.1438, 0.1038, fees=0.1184)  # $3.29, with no recovery
EQUAL = {
    "two alike": [WORKFLOW] * 2,
    "two alike, often wrong": [Design(0, 0.5, tied=1)] * 2,
    "4% wrong, 25% escalated": [Design(0, 0.04), Design(0.25, 0)],
    "the same, tied to cases": [Design(0, 0.04, tied=1), Design(0.25, 0, tied=1)],
    "the same, half tied": [Design(0, 0.04, tied=0.5), Design(0.25, 0, tied=0.5)],
    "three unlike": [Design(0, 0.04, tied=1), Design(0.25, 0), Design(0.125, 0.02)],
    "five alike": [WORKFLOW] * 5,
    "6% wrong, $1.50 of fees": [Design(0, 0.06, tied=1), Design(0, 0, fees=1.5)],
}


def winners(means, designs, alpha=0.05, baseline=True):
    """The index of each study's winner, or -1. `means` is designs x studies x cases."""
    leader = means.mean(axis=-1).argmin(axis=0)
    studies = np.arange(means.shape[1])
    ceiling = WRONG + np.array([design.fees for design in designs])[leader, None]
    rivals = [means[(leader + ahead) % len(designs), studies] for ahead in range(1, len(designs))]
    rows = [(rival, 0.0) for rival in rivals] + [(ESCALATED, ESCALATED)] * baseline
    won = np.ones(len(studies), bool)
    for rival, least in rows:
        floor = least - ceiling
        won &= lower_bound(rival - means[leader, studies] - floor, 0, alpha) + floor[:, 0] > 0
    return np.where(won, leader, -1)


def draw(designs, studies, cases, repeats, seed=0):
    random = np.random.default_rng([seed, cases, repeats])
    return np.array([design.costs(random, studies, cases, repeats) for design in designs])


def false_winners(designs, studies, cases, repeats):
    """Leaves out the baseline, which could only take false winners away."""
    means = draw(designs, studies, cases, repeats).mean(axis=-1)
    return np.mean(winners(means, designs, baseline=False) >= 0)


def found(designs, studies, cases, repeats, baseline=True):
    means = draw(designs, studies, cases, repeats).mean(axis=-1)
    return np.mean(winners(means, designs, baseline=baseline) == 0)


def t_test(designs, studies, cases, repeats, padded=False):
    """For comparison: how often each of two designs wins a paired t-test, plain or with one
    worst-case difference added."""
    first, second = draw(designs, studies, cases, repeats).mean(axis=-1)
    rates = []
    for saving, design in zip((second - first, first - second), designs, strict=True):
        saving = np.pad(saving, [(0, 0), (0, int(padded))], constant_values=-WRONG - design.fees)
        size = saving.shape[1]
        error = saving.std(axis=1, ddof=1) / np.sqrt(size)
        rates.append(np.mean(saving.mean(axis=1) > stdtrit(size - 1, 0.975) * error))
    return rates


def stopped_early(designs, studies, cases, repeats, baseline=True):
    """Each study's winner under the stopping plan, and the share of the trials that it ran."""
    costs = draw(designs, studies, cases, repeats)
    plan = stopping_plan([str(case) for case in range(cases)], repeats)
    winner, used, run = np.full(studies, -1), np.ones(studies), 0
    for batch in plan.batches:
        run += len(batch)
        going = np.flatnonzero(winner < 0)
        means = costs[:, going, :run, : max(run // cases, 1)].mean(axis=-1)
        winner[going] = winners(means, designs, plan.alpha, baseline)
        used[going] = run / (cases * repeats)
    return winner, used


def main(studies=2000):
    sizes = list(itertools.product((20, 50, 200), (1, 3, 8)))

    def row(name, values):
        print(f"{name:<34}" + "".join(f"{value:>8.1%}" for value in values), flush=True)

    print(f"{studies} studies a cell".ljust(34) + "".join(f"{c:>6}x{r}" for c, r in sizes))
    print("Equal designs: a winner is named")
    for name, designs in EQUAL.items():
        row(name, [false_winners(designs, studies, *size) for size in sizes])
    unlike = EQUAL["4% wrong, 25% escalated"]
    row("(t-test, 4% wrong, 25% escalated)", [sum(t_test(unlike, studies, *s)) for s in sizes])

    for name, designs in {
        "$2.08 against $3.29": [WORKFLOW, AGENT],
        "2% wrong against 25% wrong": [Design(0, 0.02), Design(0, 0.25)],
    }.items():
        print(f"{name}: the cheaper one")
        row("beats the other", [found(designs, studies, *size, False) for size in sizes])
        row("beats a person too, and wins", [found(designs, studies, *size) for size in sizes])
        row("(t-test with one worst case)", [t_test(designs, studies, *s, True)[0] for s in sizes])

    print("Stopping early, equal designs: a winner is named")
    for name, designs in EQUAL.items():
        row(name, [np.mean(stopped_early(designs, studies, *s, False)[0] >= 0) for s in sizes])
    winner, used = stopped_early([WORKFLOW, AGENT], studies, 200, 8)
    print(
        f"Stopping early, $2.08 against $3.29 at 200x8: found {np.mean(winner == 0):.1%} of the "
        f"time, with {used.mean():.1%} of the trials on average"
    )


if __name__ == "__main__":
    main()
