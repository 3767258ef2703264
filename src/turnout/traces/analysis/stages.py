"""What code could take over. Each tool is a stage, judged by where its arguments come from."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from turnout.text import counted
from turnout.traces.analysis.runs import MeasuredRun, share
from turnout.traces.analysis.tools import ToolUse
from turnout.traces.origins.runs import ChosenCall, prepare
from turnout.traces.origins.sample import AgentSample
from turnout.traces.origins.tracer import CONSTANT, USER, Origins

FEWEST_RUNS = 5  # fewer say too little about a stage
MOSTLY = 0.8
OFTEN = 0.5
MODEL = "the model"

Action = Literal["read ahead", "call from code", "gate", "keep", "too few runs"]


@dataclass
class ToolAdvice:
    """One tool, and what code could do about its calls.

    Attributes:
        model_call_share: Of all model calls, those that went on choosing this tool.
        traced: The share of its calls in which no argument is the model's own.
        sources: For each argument, where it is most often found, and in what share of calls.
    """

    tool: str
    action: Action
    evidence: str
    model_call_share: float
    traced: float
    sources: dict[str, tuple[str, float]]


@dataclass
class Advice:
    """What code could take over from the agent.

    `ceiling` is the share of model calls that code could remove at most, as `compile` has it.
    """

    headline: str
    sampled_runs: int
    reply_share: float  # of model calls, those that answer and call nothing
    stages: list[ToolAdvice]
    ceiling: float
    notes: list[str]


def advise(sample: AgentSample, uses: Sequence[ToolUse], runs: Sequence[MeasuredRun]) -> Advice:
    reads = {use.name for use in uses if use.kind == "read"}
    sampled = prepare(sample.traces, sample.agent, lambda call: call.name in reads)
    origins = Origins(sampled)
    steps = [(n, step) for n, run in enumerate(sampled) for step in run.steps if not step.message]
    calls: dict[str, dict[ChosenCall, int]] = defaultdict(dict)  # with the place of each one's run
    weights: dict[str, float] = defaultdict(float)
    for place, step in steps:
        for call in step.calls:
            calls[call.tool][call] = place
            weights[call.tool] += 1 / len(step.calls) / len(steps)
    reached = {tool: set(made.values()) for tool, made in calls.items()}
    reached[USER] = set(range(len(sampled)))
    stages = [
        _stage(use, calls[use.name], weights[use.name], origins, reached)
        for use in uses
        if use.name in calls
    ]
    stages.sort(key=lambda stage: -stage.model_call_share)
    path, taken = _usual_path(stages, runs)
    for stage in stages:
        if stage.action == "keep" and stage.tool in reads and stage.tool in path:
            stage.action = "call from code"  # however seldom the other runs need it
    replies = share(sum(not step.calls for _, step in steps), len(steps))
    ceiling = origins.ceiling()
    headline = _headline(stages, len(runs), taken, ceiling)
    return Advice(headline, len(sampled), replies, stages, ceiling, sample.notes if stages else [])


def _source(tool: str, given: list[set[str]]) -> tuple[str, float]:
    """Where an argument is most often found. A tool's own result only echoes what it was given."""
    places = Counter(place for found in given for place in sorted(found - {tool}))
    if max(places.values(), default=0) < OFTEN * len(given):
        return MODEL, sum(not found for found in given) / len(given)
    # A result is structured, so code reads it more surely than it does the user.
    best = max(places, key=lambda place: places[place] * (0.9 if place == USER else 1))
    return best, places[best] / len(given)


def _stage(
    use: ToolUse,
    made: dict[ChosenCall, int],
    weight: float,
    origins: Origins,
    reached: dict[str, set[int]],
) -> ToolAdvice:
    # An id that the model made up, and that failed, is nothing to copy.
    calls = [call for call in made if call.ok or use.kind != "read"] or [*made]
    runs = {made[call] for call in calls}
    given = defaultdict(list)
    for call in calls:
        for name, found in origins.found[call].items():
            given[name].append(found)
    sources = {name: _source(use.name, found) for name, found in given.items()}
    traced = sum(all(f - {use.name} for f in origins.found[c].values()) for c in calls) / len(calls)
    stage = ToolAdvice(use.name, "keep", _described(sources), weight, traced, sources)
    feeders = {source for source, _ in sources.values()} - {USER, CONSTANT, MODEL}
    if len(runs) < FEWEST_RUNS:
        stage.action = "too few runs"
    elif use.kind == "write":
        stage.action = "gate"
        stage.evidence = f"a write; code could find the arguments of {traced:.0%} of calls"
        stage.evidence += f"; {use.errors / use.calls:.0%} fail" * bool(use.errors)
    elif use.kind != "read":
        stage.evidence = f"a {use.kind}, in {len(runs) / len(reached[USER]):.0%} of runs"
    elif traced >= MOSTLY:
        possible = reached[USER].intersection(*(reached[name] for name in feeders))
        wanted = share(len(runs & possible), len(possible))
        stage.evidence += f"; {'follows ' * bool(feeders)}in {wanted:.0%} of runs"
        if wanted >= OFTEN:
            stage.action = "read ahead" if feeders else "call from code"
    return stage


def _described(sources: dict[str, tuple[str, float]]) -> str:
    by_source = defaultdict(list)
    for name, (source, part) in sources.items():
        by_source[source].append((name, part))
    pieces = []
    for source, found in by_source.items():
        names = (
            ", ".join(name for name, _ in found) if len(found) < 3 else f"{len(found)} arguments"
        )
        least = min(part for _, part in found)
        sure = "" if source in (CONSTANT, MODEL) else f" ({least:.0%})"
        pieces.append(f"{names} from {source}{sure}")
    return ", ".join(pieces) or "no arguments"


def _usual_path(
    stages: list[ToolAdvice], runs: Sequence[MeasuredRun]
) -> tuple[tuple[str, ...], float]:
    """The path that is worth making a workflow of, if any, and the share of runs that take it."""
    # Only runs in which a model chose the tools, and which did not fail, are worth copying.
    chosen = {stage.tool for stage in stages}
    steered = [run for run in runs if run.passed is not False and run.model_calls > 1]
    ranked = Counter(run.path for run in steered if run.path and chosen.issuperset(run.path))
    path, count = ranked.most_common(1)[0] if ranked else ((), 0)
    traced = all(stage.traced >= MOSTLY for stage in stages if stage.tool in path)
    usual = traced and count >= max(FEWEST_RUNS, OFTEN * len(steered))
    return (path, count / len(steered)) if usual else ((), 0.0)


def _headline(stages: list[ToolAdvice], runs: int, on_one_path: float, ceiling: float) -> str:
    if runs < FEWEST_RUNS:
        return f"{counted(runs, 'run')} cannot show what recurs. Record a few dozen."
    if not stages:
        return "No model chose a tool in these runs, so there is no steering for code to take over."
    if on_one_path:
        return (
            f"Make it a workflow, with the agent as the fallback. Of the agent's runs that are not "
            f"known to have failed, {on_one_path:.0%} take one path, and its arguments can be "
            "traced."
        )
    movable = [stage for stage in stages if stage.action in ("read ahead", "call from code")]
    most = f"Code could save at most {ceiling:.0%} of its model calls."
    if movable:
        kinds = counted(len(movable), "kind")
        return f"Keep the agent, and let code make {kinds} of read for it. {most}"
    if ceiling:
        return f"Keep the agent: it makes none of its reads often and predictably. {most}"
    return "Keep the agent: code could predict neither its path nor any of its reads."
