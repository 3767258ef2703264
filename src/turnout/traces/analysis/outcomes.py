"""Outcomes and pass^k, and the paired verdict between sets of runs on the same cases."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from turnout.economics.costs import Costs, Scored
from turnout.economics.intervals import Interval, pass_k, rate
from turnout.economics.paired import priced
from turnout.economics.verdict import Verdict, verdict
from turnout.traces.analysis.runs import MeasuredRun

MOST_SETS = 12  # more are the shards of one export, not rivals


@dataclass
class Outcomes:
    """Runs counted by their outcome.

    `escalated` failed or stopped with a hand-off; `wrong` failed with none.
    """

    correct: int
    escalated: int
    wrong: int
    unscored: int
    ungraded: int
    handed_off: int  # whatever the grade
    pass_rate: Interval | None


@dataclass
class RunSet:
    """The figures of one design, file or folder of runs."""

    name: str
    runs: int
    cases: int
    outcomes: Outcomes
    pass_k: list[float]
    model_calls: float  # in the mean run, as is the cost
    cost: float
    all_in: float | None  # as the verdict counts it: with recorded fees only


@dataclass
class Gap:
    """What the cheapest set saves all-in on a request against the next, paired by case."""

    cheaper: str
    rival: str
    saving: Interval


def name_cases(runs: Sequence[MeasuredRun]) -> None:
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


def grades(runs: Sequence[MeasuredRun]) -> list[tuple[str, bool]]:
    fair = (run for run in runs if not run.regression)
    return [(repr((run.agent, run.case)), run.passed) for run in fair if run.passed is not None]


def outcomes(runs: Sequence[MeasuredRun]) -> Outcomes:
    count = Counter(run.outcome for run in runs)
    return Outcomes(
        count["correct"],
        count["escalated"],
        count["wrong"],
        count["unscored"],
        count[None],
        sum(run.handed_off for run in runs),
        rate(grades(runs)),
    )


def compare(
    runs: Sequence[MeasuredRun], costs: Costs
) -> tuple[list[RunSet], Verdict | None, Gap | None]:
    """Each set's figures, a verdict on those graded on the same cases, and the best two's gap."""
    studies = {run.case[0] for run in runs if run.agent[0] and run.outcome}
    sets: dict[str, list[MeasuredRun]] = defaultdict(list)
    for run in runs:
        ambiguous = len(studies) > 1 and run.case[0] in studies
        sets[f"{run.case[0] or 'real runs'}: {run.set}" if ambiguous else run.set].append(run)
    if not 1 < len(sets) <= MOST_SETS:
        return [], None, None
    scored = {name: _scored(found) for name, found in sets.items()}
    graded = {name: [t for t in found if t.outcome != "unknown"] for name, found in scored.items()}
    rows = [
        RunSet(
            name,
            len(found),
            len({run.case for run in found}),
            outcomes(found),
            pass_k(grades(found)),
            sum(run.model_calls for run in found) / len(found),
            sum(run.cost for run in found) / len(found),
            costs.mean(graded[name]).total if graded[name] else None,
        )
        for name, found in sets.items()
    ]
    rivals = _rivals(scored)
    if not rivals:
        return rows, None, None
    if all(sets[name][0].agent[0] for name in rivals):
        # A journal is read newest first. In the study's order, the seeded draws are compare's too.
        rivals = {name: rivals[name][::-1] for name in reversed(rivals)}
    lost = {name: len(scored[name]) - len(graded[name]) for name in rivals}
    samples = {name: priced(trials, costs) for name, trials in rivals.items()}
    best, second, *_ = sorted(samples, key=lambda name: samples[name].mean())
    gap = samples[second] - samples[best]
    margin = Gap(best, second, gap.interval()) if gap.values else None
    return rows, verdict(rivals, costs, unscored=lost), margin


def _rivals(scored: dict[str, list[Scored]]) -> dict[str, list[Scored]]:
    """The first set that shares cases with others, and those others."""
    cases = {name: {trial.case for trial in trials} for name, trials in scored.items()}
    for own in cases.values():
        sharing = {name: scored[name] for name in scored if not own.isdisjoint(cases[name])}
        if len(sharing) > 1:
            return sharing
    return {}


def _scored(runs: Sequence[MeasuredRun]) -> list[Scored]:
    return [
        Scored(
            repr(run.case),
            "unknown" if run.outcome == "unscored" else run.outcome,
            run.cost if run.basis == "recorded" else None,
            run.approvals,
            run.harmed,
        )
        for run in runs
        if run.outcome is not None and not run.regression
    ]
