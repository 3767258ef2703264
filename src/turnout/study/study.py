"""A study: designs x models x cases x repeats."""

from __future__ import annotations

from typing import Unpack

from turnout.runtime.engine.threads import run_sync
from turnout.study.compare import CompareOptions, compare
from turnout.study.definition import StudyDefinition
from turnout.study.results.report import Report


class Study(StudyDefinition):
    """Runs several designs on the same cases, and reports which is the cheapest all-in.

    Args:
        designs: By name: a flow, an agent, or any function of the input.
        cases: A file, read when the study runs, or the cases themselves.
        grade: `(case, result)` to True or False, sync or async; asked only of runs that are done.
            By default the output must meet the case's assertions, or equal `case.expected`.
        deps: `(case)` to a new world for each trial. It may `yield` the world and then tidy up.
        models: Each design runs on each. By default TURNOUT_MODEL, or what the design names.
        limits: For each trial.
        concurrency: How many trials run at once.
        max_dollars: The study stops before its model fees could pass this.
        repeat_cases: Only this many cases, chosen at random, get the repeats beyond the first.
        stop_early: Drop designs that are beaten, and stop at a winner or within the margin.
        margin: The all-in dollars a request by which a design may miss the best and still do. By
            default 2% of the price of a wrong reply.
        writes: Let designs call their write tools. Say so only if `deps` makes a test world.
        approver: `(item)` or `(case, item)` to True or False. It stands in for the person.
        harm: `(case, result)` to True if a wrong action was taken, however the run ended.
        customer: `(case, exchanges)` to the customer's next message, or None when they are done.
        traffic_off_path: The off-path share of real traffic, to which the verdict is reweighted.
        file: Where the study is written. A relative path to cases starts from its folder.
    """

    async def run(self, **options: Unpack[CompareOptions]) -> Report:
        """An unfinished run of the same study continues; a finished one is done anew."""
        return await compare(self, **options)

    def run_sync(self, **options: Unpack[CompareOptions]) -> Report:
        return run_sync(self.run(**options))
