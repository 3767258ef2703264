"""What code could take over. Each tool is a stage, judged by where its arguments come from."""

from __future__ import annotations

import random
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from turnout.economics.costs import counted
from turnout.traces.analysis.runs import Run, share
from turnout.traces.analysis.tools import ToolUse
from turnout.traces.trace import Trace

SAMPLE = 500  # runs whose arguments are traced
THIN = 5  # runs that say too little about a stage
MOSTLY = 0.8
OFTEN = 0.5
USER = "the user's words"
_LOOK_BACK = 20  # results of one tool, or messages, in which a value is sought
_MOST_VALUES = 20  # in one argument

Action = Literal["read ahead", "call from code", "gate", "keep", "too few runs"]


@dataclass
class Stage:
    """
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
    headline: str
    sampled_runs: int
    reply_share: float  # of model calls, those that answer and call nothing
    stages: list[Stage]


class _Made(NamedTuple):
    """A call that a model chose. Each argument has its value's hash and where it could be found."""

    tool: str
    weight: float  # its share of the model call
    arguments: dict[str, tuple[int, frozenset[str]]]
    run: int


class Evidence:
    """A fair sample of the runs, of a fixed size however many there are."""

    def __init__(self) -> None:
        self._sample: list[tuple[list[_Made], set[str], int, int]] = []
        self._seen = 0
        self._random = random.Random(0)

    def add(self, trace: Trace) -> None:
        spoken = trace.model_turns
        if not spoken:
            return
        place = self._seen if self._seen < SAMPLE else self._random.randrange(self._seen + 1)
        self._seen += 1
        if place < SAMPLE:
            replies = sum(not turn.calls for turn in spoken)
            found = (list(_traced(trace, self._seen)), set(trace.path), len(spoken), replies)
            self._sample[place : place + 1] = [found]

    def advice(self, uses: Sequence[ToolUse], runs: Sequence[Run]) -> Advice:
        calls: dict[str, list[_Made]] = defaultdict(list)
        reached = Counter(tool for _, tools, _, _ in self._sample for tool in tools)
        for made in (made for found, *_ in self._sample for made in found):
            calls[made.tool].append(made)
        reached[USER] = len(self._sample)
        total = sum(spoken for _, _, spoken, _ in self._sample)
        stages = [_stage(use, calls[use.name], reached, total) for use in uses if use.name in calls]
        stages.sort(key=lambda stage: -stage.model_call_share)
        replies = share(sum(replies for *_, replies in self._sample), total)
        return Advice(_headline(stages, runs), len(self._sample), replies, stages)


def _traced(trace: Trace, run: int) -> Iterator[_Made]:
    known: dict[str, deque[str]] = defaultdict(lambda: deque(maxlen=_LOOK_BACK))
    for turn in trace.turns:
        if turn.by == "user":
            known[USER].append(turn.text.lower())
        for call in turn.calls if turn.by == "model" else ():
            found = {
                name: (hash(repr(value)), _origins(value, known, call.name))
                for name, value in call.arguments.items()
            }
            yield _Made(call.name, 1 / len(turn.calls), found, run)
        for call in turn.calls:
            if call.result and not call.error:
                known[call.name].append(call.result.lower())
        while len(known) > _LOOK_BACK:
            del known[next(name for name in known if name != USER)]


def _origins(value: Any, known: dict[str, deque[str]], tool: str) -> frozenset[str]:
    """The places that hold all of a value. A tool's own result only echoes what it was given."""
    parts = [*_parts(value)][:_MOST_VALUES]
    return frozenset(
        name
        for name, texts in known.items()
        if parts and name != tool
        if all(any(_mentions(text, part) for text in texts) for part in parts)
    )


def _parts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _parts(inner)
    elif value is not None and value != "":
        yield str(value).lower()


def _mentions(text: str, part: str) -> bool:
    """As a whole word, so that 42 is not found in 1420."""
    at = text.find(part)
    while at >= 0:
        end = at + len(part)
        if not (text[at - 1 : at].isalnum() or text[end : end + 1].isalnum()):
            return True
        at = text.find(part, end)
    return False


def _stage(use: ToolUse, calls: list[_Made], reached: Counter[str], total: int) -> Stage:
    runs = len({call.run for call in calls})
    given = defaultdict(list)
    for call in calls:
        for name, argument in call.arguments.items():
            given[name].append(argument)
    sources: dict[str, tuple[str, float]] = {}
    for name, found in given.items():
        places = Counter(place for _, origins in found for place in sorted(origins))
        if runs >= THIN and len({value for value, _ in found}) == 1:
            sources[name] = ("a constant", 1.0)
        elif places and max(places.values()) >= OFTEN * len(found):
            # A result is structured, so code reads it more surely than it does the user.
            best = max(places, key=lambda place: places[place] * (0.9 if place == USER else 1))
            sources[name] = (best, places[best] / len(found))
        else:
            sources[name] = ("the model", share(sum(not at for _, at in found), len(found)))
    fixed = {name for name, (source, _) in sources.items() if source == "a constant"}
    whole = (all(at or n in fixed for n, (_, at) in call.arguments.items()) for call in calls)
    traced = sum(whole) / len(calls)
    action, evidence = _judge(use, runs, traced, sources, reached)
    weight = sum(call.weight for call in calls)
    return Stage(use.name, action, evidence, share(weight, total), traced, sources)


def _judge(
    use: ToolUse,
    runs: int,
    traced: float,
    sources: dict[str, tuple[str, float]],
    reached: Counter[str],
) -> tuple[Action, str]:
    origins = _described(sources)
    if runs < THIN:
        return "too few runs", origins
    if use.kind == "write":
        failing = f"; {share(use.errors, use.calls):.0%} fail" if use.errors else ""
        return "gate", f"a write; {origins}{failing}"
    if use.kind != "read":
        return "keep", f"a {use.kind}, in {share(runs, reached[USER]):.0%} of runs"
    feeders = {source for source, _ in sources.values() if source in reached} - {USER}
    if traced < MOSTLY:
        return "keep", origins
    wanted = min(share(runs, min(reached[name] for name in feeders or [USER])), 1)
    evidence = f"{origins}; needed in {wanted:.0%} of {'those ' if feeders else ''}runs"
    if wanted < OFTEN:
        return "keep", evidence
    return "read ahead" if feeders else "call from code", evidence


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
        sure = "" if source in ("a constant", "the model") else f" ({least:.0%})"
        pieces.append(f"{names} from {source}{sure}")
    return ", ".join(pieces) or "no arguments"


def _headline(stages: list[Stage], runs: Sequence[Run]) -> str:
    if len(runs) < THIN:
        return f"{counted(len(runs), 'run')} cannot show what recurs. Record a few dozen."
    if not stages:
        return "No model chose a tool in these runs, so there is no steering for code to take over."
    # Only runs in which a model chose the tools, and which did not fail, are worth copying.
    chosen = {stage.tool for stage in stages}
    steered = [run for run in runs if run.passed is not False and run.model_calls > 1]
    ranked = Counter(run.path for run in steered if run.path and chosen.issuperset(run.path))
    path, count = ranked.most_common(1)[0] if ranked else ((), 0)
    traced = all(stage.traced >= MOSTLY for stage in stages if stage.tool in path)
    if count >= max(THIN, OFTEN * len(steered)) and traced:
        return (
            f"One path covers {count / len(steered):.0%} of the agent's runs that did not fail, and "
            "its arguments can be traced. Make it a workflow, with the agent as the fallback."
        )
    movable = [stage for stage in stages if stage.action in ("read ahead", "call from code")]
    if not movable:
        return "Keep the agent: no path dominates with traceable arguments, and no read is predictable."
    return (
        f"Keep the agent, and let code make {counted(len(movable), 'read')} for it. Choosing them "
        f"takes {sum(stage.model_call_share for stage in movable):.0%} of model calls, which is the "
        "most that this could save."
    )
