"""Outcomes and pass^k, and the paired verdict between sets of runs on the same cases."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from turnout.economics.costs import Costs, Scored
from turnout.economics.intervals import Interval, pass_k, rate
from turnout.economics.verdict import Verdict, verdict
from turnout.traces.analysis.runs import Run

MOST_SETS = 12  # more are the shards of one export, not rivals


@dataclass
class Outcomes:
    """`escalated` failed or stopped with a hand-off; `wrong` failed with none."""

    correct: int
    escalated: int
    wrong: int
    unscored: int
    ungraded: int
    handed_off: int  # whatever the grade
    pass_rate: Interval | None


@dataclass
class RunSet:
    name: str
    runs: int
    cases: int
    outcomes: Outcomes
    pass_k: list[float]
    model_calls: float  # in the mean run, as is the cost
    cost: float
    all_in: float | None  # as the verdict counts it: with recorded fees only


def name_cases(runs: Sequence[Run]) -> None:
    """Make each run with no case its own, and find the suite of one that lost it in a crash."""
    suites = defaultdict(set)
    for suite, id in {run.case for run in runs}:
        if suite:
            suites[id].add(suite)
    for place, run in enumerate(runs):
        suite, id = run.case
        if not id:
            run.case = ("\0", str(place))
        elif not suite and len(suites[id]) == 1:
            run.case = (min(suites[id]), id)


def _passes(runs: Sequence[Run]) -> list[tuple[str, bool]]:
    fair = (run for run in runs if not run.regression)
    return [(repr((run.agent, run.case)), run.passed) for run in fair if run.passed is not None]


def passes_in_a_row(runs: Sequence[Run]) -> list[float]:
    return pass_k(_passes(runs))


def outcomes(runs: Sequence[Run]) -> Outcomes:
    count = Counter(run.outcome for run in runs)
    return Outcomes(
        count["correct"],
        count["escalated"],
        count["wrong"],
        count["unscored"],
        count[None],
        sum(run.handed_off for run in runs),
        rate(_passes(runs)),
    )


def compare(runs: Sequence[Run], costs: Costs) -> tuple[list[RunSet], Verdict | None]:
    """Each set's figures, and a verdict on those that were graded on cases in common."""
    sets: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        sets[run.set].append(run)
    if not 1 < len(sets) <= MOST_SETS:
        return [], None
    scored = {name: _scored(found) for name, found in sets.items()}
    cases = {name: {trial.case for trial in trials} for name, trials in scored.items()}
    everywhere = Counter(case for found in cases.values() for case in found)
    rivals = {n: scored[n] for n, found in cases.items() if any(everywhere[c] > 1 for c in found)}
    lost = {name: sum(run.outcome == "unscored" for run in sets[name]) for name in rivals}
    rows = [
        RunSet(
            name,
            len(found),
            len({run.case for run in found}),
            outcomes(found),
            passes_in_a_row(found),
            sum(run.model_calls for run in found) / len(found),
            sum(run.cost for run in found) / len(found),
            costs.mean(scored[name]).total if scored[name] else None,
        )
        for name, found in sets.items()
    ]
    return rows, verdict(rivals, costs, unscored=lost) if rivals else None


def _scored(runs: Sequence[Run]) -> list[Scored]:
    return [
        Scored(
            repr(run.case),
            run.outcome,
            run.cost if run.basis == "recorded" else None,
            run.approvals,
            run.harmed,
        )
        for run in runs
        if run.outcome is not None and run.outcome != "unscored" and not run.regression
    ]
