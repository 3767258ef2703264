"""One pass over recorded runs, holding the text of a few at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import asdict, dataclass

from turnout.economics.costs import Costs
from turnout.economics.intervals import pass_k
from turnout.economics.verdict import Verdict
from turnout.models.messages import Json
from turnout.models.prices import Price
from turnout.traces.analysis.limits import LimitTally, Loops
from turnout.traces.analysis.outcomes import (
    Gap,
    Outcomes,
    RunSet,
    compare,
    grades,
    name_cases,
    outcomes,
)
from turnout.traces.analysis.paths import Paths, paths
from turnout.traces.analysis.runs import measure
from turnout.traces.analysis.spend import FeeSpread, Growth, Tokens, cost
from turnout.traces.analysis.stages import Advice, advise
from turnout.traces.analysis.tools import Kind, ToolErrors, ToolTally, ToolUse, Writes
from turnout.traces.effects import is_read, require_known
from turnout.traces.origins.sample import Sampler
from turnout.traces.read import Problem, Source, batches, read_traces
from turnout.traces.trace import Call


@dataclass(repr=False)
class Analysis:
    """What `analyze` found.

    Attributes:
        pass_k: From k=1. Empty where no run is graded.
        formats: The runs read in each format.
        models: The runs in which each model spoke, where the recording names it.
        replayed: Trials whose replies were played back from a recording.
        unread: Records that could not be read. `problems` locates the first twenty.
        duplicates: Files and records that came twice and were counted once.
        left_out: A journal's runs that are not counted, by the reason.
        sets: Each design, or each file or folder named, where there are several.
        costs: The prices of a hand-off and of a wrong reply that the verdict used.
    """

    runs: int
    cases: int
    model_calls: int
    tool_calls: int
    tool_errors: int
    pass_k: list[float]
    formats: dict[str, int]
    models: dict[str, int]
    replayed: int
    unread: int
    problems: list[Problem]
    duplicates: int
    left_out: dict[str, int]
    outcomes: Outcomes
    paths: Paths
    tools: list[ToolUse]
    errors: ToolErrors
    loops: Loops
    writes: Writes
    tokens: Tokens
    cost: FeeSpread
    sets: list[RunSet]
    verdict: Verdict | None
    gap: Gap | None
    costs: Json
    advice: Advice

    def to_json(self) -> Json:
        return asdict(self) | {"verdict": self.verdict and self.verdict.to_json()}

    def __repr__(self) -> str:
        return f"<Analysis of {self.runs:,} runs. {self.advice.headline}>"


def analyze(
    *sources: Source,
    design: str | None = None,
    reads: Collection[str] = (),
    writes: Collection[str] = (),
    hand_offs: Collection[str] = (),
    costs: Costs | None = None,
    prices: Price | None = None,
) -> Analysis:
    """Measure the runs in files, folders and journals.

    Args:
        design: Keep only this design's runs from a journal.
        reads: Tools that only read, where the name misleads.
        writes: Tools that change something, where the name misleads.
        hand_offs: Tools that pass a request to a person, where the name does not say so.
        costs: For the verdict. By default a study's own, or else `Costs()`.
        prices: What tokens cost where no fees were recorded, in place of the model's list price.
    """
    reading = read_traces(
        sources, design=design, hand_offs=hand_offs, not_hand_offs=[*reads, *writes], grades=True
    )

    def kind(call: Call) -> Kind:
        if call.delegates:
            return "subagent"
        if reading.is_hand_off(call.name):
            return "hand-off"
        return "read" if is_read(call, reads, writes) else "write"

    tools, limits, growth, sampler = ToolTally(kind), LimitTally(kind), Growth(), Sampler()
    runs, replayed, models = [], 0, Counter[str]()
    known: dict[tuple[str, ...], tuple[str, ...]] = {}  # runs on one path share its memory
    for batch in batches(iter(reading)):  # three short loops are faster than one long one
        for trace in batch:
            path = trace.path
            run, sizes, fees = measure(trace, known.setdefault(path, path), prices)
            runs.append(run)
            limits.add(trace, fees)
            growth.add(sizes)
        for trace in batch:
            tools.add(trace)
        for trace in batch:
            sampler.add(trace)
            for model in {turn.model: None for turn in trace.turns if turn.model}:
                models[model] += 1
            replayed += trace.replayed
            costs = costs or trace.costs

    uses, costs = tools.uses(), costs or Costs()
    require_known({*reads, *writes, *hand_offs}, [use.name for use in uses])
    name_cases(runs)
    sets, verdict, gap = compare(runs, costs)
    limits.loops.repeated_calls = sum(use.repeated for use in uses)
    limits.loops.runs_with_repeats = tools.runs_with_repeats
    return Analysis(
        runs=len(runs),
        cases=len({run.case for run in runs}),
        model_calls=sum(run.model_calls for run in runs),
        tool_calls=sum(use.calls for use in uses),
        tool_errors=sum(use.errors for use in uses),
        pass_k=pass_k(grades(runs)),
        formats=dict(reading.formats),
        models=dict(models.most_common()),
        replayed=replayed,
        unread=reading.unread,
        problems=reading.problems,
        duplicates=reading.repeats,
        left_out=dict(reading.left_out),
        outcomes=outcomes(runs),
        paths=paths(runs),
        tools=uses,
        errors=tools.errors,
        loops=limits.loops,
        writes=tools.writes,
        tokens=growth.tokens(runs),
        cost=cost(runs),
        sets=sets,
        verdict=verdict,
        gap=gap,
        costs=asdict(costs),
        advice=advise(sampler.sample(), uses, runs),
    )
