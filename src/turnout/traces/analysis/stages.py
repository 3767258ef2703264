"""What code could take over. Each tool is a stage, judged by where its arguments come from."""

from __future__ import annotations

import random
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal, NamedTuple

from turnout.text import counted
from turnout.traces.analysis.runs import Run, share
from turnout.traces.analysis.tools import ToolUse
from turnout.traces.trace import Trace

SAMPLE = 500  # runs whose arguments are traced
THIN = 5  # runs that say too little about a stage
MOSTLY = 0.8
OFTEN = 0.5
USER = "the user's words"
CONSTANT = "a constant"
MODEL = "the model"
_NO_PATTERN = ", in no pattern"
_PATTERNED = re.compile(r"(?=.*[\d@])\S+")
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


class _Argument(NamedTuple):
    value: int  # its hash
    origins: frozenset[str]  # where it could have been found
    patterned: bool  # like an id or an address, which code can pick out of a message


class _Made(NamedTuple):
    """A call that a model chose."""

    tool: str
    weight: float  # its share of the model call
    arguments: dict[str, _Argument]
    run: int
    failed: bool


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
            found = (list(_traced(trace, place)), {USER, *trace.path}, len(spoken), replies)
            self._sample[place : place + 1] = [found]

    def advice(self, uses: Sequence[ToolUse], runs: Sequence[Run]) -> Advice:
        calls: dict[str, list[_Made]] = defaultdict(list)
        reached: dict[str, set[int]] = defaultdict(set)  # the runs in which each source occurs
        for place, (found, sources, _, _) in enumerate(self._sample):
            for made in found:
                calls[made.tool].append(made)
            for source in sources:
                reached[source].add(place)
        total = sum(spoken for _, _, spoken, _ in self._sample)
        stages = [_stage(use, calls[use.name], reached, total) for use in uses if use.name in calls]
        stages.sort(key=lambda stage: -stage.model_call_share)
        replies = share(sum(replies for *_, replies in self._sample), total)
        path, taken = _usual_path(stages, runs)
        reads = {use.name for use in uses if use.kind == "read"}.intersection(path)
        for stage in (stage for stage in stages if stage.tool in reads):
            if stage.action == "keep" and not stage.evidence.endswith(_NO_PATTERN):
                stage.action = "call from code"  # however seldom the other runs need it
        return Advice(_headline(stages, len(runs), taken), len(self._sample), replies, stages)


def _traced(trace: Trace, run: int) -> Iterator[_Made]:
    known: dict[str, deque[str]] = defaultdict(lambda: deque(maxlen=_LOOK_BACK))
    for turn in trace.turns:
        if turn.by == "user":
            known[USER].append(turn.text.lower())
        for call in turn.calls if turn.by == "model" else ():
            found = {name: _find(value, known, call.name) for name, value in call.arguments.items()}
            yield _Made(call.name, 1 / len(turn.calls), found, run, call.error)
        for call in () if turn.checking else turn.calls:  # no model sees a check's results
            if call.result and not call.error:
                known[call.name].append(call.result.lower())
        while len(known) > _LOOK_BACK:
            del known[next(name for name in known if name != USER)]


def _find(value: Any, known: dict[str, deque[str]], tool: str) -> _Argument:
    parts = [*islice(_parts(value), _MOST_VALUES)]
    origins = frozenset(
        name
        for name, texts in known.items()
        if parts and name != tool  # a tool's own result only echoes what it was given
        if all(any(_mentions(text, part) for text in texts) for part in parts)
    )
    return _Argument(hash(repr(value)), origins, all(map(_PATTERNED.fullmatch, parts)))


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


def _source(given: list[_Argument], runs: int) -> tuple[str, float]:
    places = Counter(place for argument in given for place in sorted(argument.origins))
    found = max(places.values(), default=0) / len(given)
    # One customer's id is the same in every run about them, and still no constant.
    if runs >= THIN and found < MOSTLY and len({argument.value for argument in given}) == 1:
        return CONSTANT, 1.0
    if found < OFTEN:
        return MODEL, sum(not argument.origins for argument in given) / len(given)
    # A result is structured, so code reads it more surely than it does the user.
    best = max(places, key=lambda place: places[place] * (0.9 if place == USER else 1))
    return best, places[best] / len(given)


def _stage(use: ToolUse, calls: list[_Made], reached: dict[str, set[int]], total: int) -> Stage:
    weight = share(sum(call.weight for call in calls), total)
    if use.kind == "read":  # an id that the model made up, and that failed, is nothing to copy
        calls = [call for call in calls if not call.failed] or calls
    runs = {call.run for call in calls}
    given = defaultdict(list)
    for call in calls:
        for name, argument in call.arguments.items():
            given[name].append(argument)
    sources = {name: _source(found, len(runs)) for name, found in given.items()}
    traced = sum(
        all(each.origins or sources[name][0] == CONSTANT for name, each in call.arguments.items())
        for call in calls
    ) / len(calls)
    stage = Stage(use.name, "keep", _described(sources), weight, traced, sources)
    quoted = [each for name in given if sources[name][0] == USER for each in given[name]]
    feeders = {source for source, _ in sources.values()} - {USER, CONSTANT, MODEL}
    if len(runs) < THIN:
        stage.action = "too few runs"
    elif use.kind == "write":
        stage.action = "gate"
        stage.evidence = f"a write; {traced:.0%} of calls use only values seen before"
        stage.evidence += f"; {use.errors / use.calls:.0%} fail" * bool(use.errors)
    elif use.kind != "read":
        stage.evidence = f"a {use.kind}, in {len(runs) / len(reached[USER]):.0%} of runs"
    elif sum(each.patterned for each in quoted) < MOSTLY * len(quoted):
        stage.evidence += _NO_PATTERN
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


def _usual_path(stages: list[Stage], runs: Sequence[Run]) -> tuple[tuple[str, ...], float]:
    """The path that is worth making a workflow of, if any, and the share of runs that take it."""
    # Only runs in which a model chose the tools, and which did not fail, are worth copying.
    chosen = {stage.tool for stage in stages}
    steered = [run for run in runs if run.passed is not False and run.model_calls > 1]
    ranked = Counter(run.path for run in steered if run.path and chosen.issuperset(run.path))
    path, count = ranked.most_common(1)[0] if ranked else ((), 0)
    traced = all(stage.traced >= MOSTLY for stage in stages if stage.tool in path)
    usual = traced and count >= max(THIN, OFTEN * len(steered))
    return (path, count / len(steered)) if usual else ((), 0.0)


def _headline(stages: list[Stage], runs: int, on_one_path: float) -> str:
    if runs < THIN:
        return f"{counted(runs, 'run')} cannot show what recurs. Record a few dozen."
    if not stages:
        return "No model chose a tool in these runs, so there is no steering for code to take over."
    if on_one_path:
        return (
            f"Make it a workflow, with the agent as the fallback. Of the agent's runs that did not "
            f"fail, {on_one_path:.0%} take one path, and its arguments can be traced."
        )
    movable = [stage for stage in stages if stage.action in ("read ahead", "call from code")]
    if not movable:
        return "Keep the agent: code could predict neither its path nor any of its reads."
    return (
        f"Keep the agent, and let code make {counted(len(movable), 'kind')} of read for it. "
        f"That saves at most {sum(stage.model_call_share for stage in movable):.0%} of model calls."
    )
