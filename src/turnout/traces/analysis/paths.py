"""How much the order of tool calls varies, over all runs and between trials of one case."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from turnout.traces.analysis.runs import MeasuredRun, share

LISTED = 10


@dataclass
class ToolSequence:
    """One sequence of tools, and the runs that took it."""

    tools: list[str]
    runs: int
    share: float
    graded: int
    passed: int


@dataclass
class Paths:
    """How much the runs' sequences of tools vary."""

    distinct: int
    for_most_runs: int  # the fewest paths that cover 80% of runs
    repeated_cases: int  # those with more than one trial
    steady_cases: int  # those of them whose trials all took one path
    commonest: list[ToolSequence]


def paths(runs: Sequence[MeasuredRun]) -> Paths:
    ranked = Counter(run.path for run in runs).most_common()
    grades = Counter((run.path, run.passed) for run in runs)
    covered = needed = 0
    while covered < 0.8 * len(runs):
        covered, needed = covered + ranked[needed][1], needed + 1
    cases, trials = Counter(run.case for run in runs), defaultdict(list)
    for run in runs:
        if cases[run.case] > 1:
            trials[run.agent, run.case].append(run.path)
    repeated = [taken for taken in trials.values() if len(taken) > 1]
    commonest = [
        ToolSequence([*path], n, share(n, len(runs)), n - grades[path, None], grades[path, True])
        for path, n in ranked[:LISTED]
    ]
    steady = sum(len(set(taken)) == 1 for taken in repeated)
    return Paths(len(ranked), needed, len(repeated), steady, commonest)
