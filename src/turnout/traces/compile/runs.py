"""Recorded runs made ready for many replays: results parsed and tokens counted once."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from turnout.runtime.read_ahead import call_key
from turnout.runtime.sources import Seen, parsed
from turnout.traces.tokens import overhead, text_tokens
from turnout.traces.trace import Call, Trace

MOST_CASES = 300
MOST_TRIALS = 4
_FRAME = 4
# Results are mostly JSON, which four characters a token would make a quarter too cheap to waste.
_PIECE = re.compile(r"\d{1,3}|[^\W\d_]{1,8}|[^\w\s]{1,3}")


def tokens(text: str) -> int:
    return _FRAME + len(_PIECE.findall(text))


@dataclass(slots=True, eq=False)
class Made:
    """One recorded call."""

    tool: str
    seen: Seen
    text: str
    key: tuple[str, str]
    writes: bool
    ok: bool
    by_model: bool
    asking: int  # tokens
    answer: int


@dataclass(slots=True)
class Moment:
    """One turn of a run."""

    by: str
    text: str
    tokens: int
    calls: list[Made]
    agent: str = ""


@dataclass(eq=False)
class Run:
    case: str
    moments: list[Moment]
    overhead: int  # tokens of system text and schemas in each model call
    schemas: int
    succeeded: bool
    handed_off: bool
    calls: list[Made] = field(init=False)
    said: list[str] = field(init=False)

    def __post_init__(self) -> None:
        self.calls = [call for moment in self.moments for call in moment.calls]
        self.said = [moment.text for moment in self.moments if moment.by == "user"]


def case_of(trace: Trace) -> str:
    """Where a recording names no case, runs in which the user said the same are one."""
    said = "\n".join(turn.text for turn in trace.turns if turn.by == "user")
    return hashlib.sha256(ascii(trace.case or said or trace.id).encode()).hexdigest()


def sample(traces: Iterable[Trace]) -> list[Trace]:
    """A fair sample by case, in bounded memory, that does not depend on the order of the cases."""
    kept: dict[str, list[Trace]] = {}
    cut = None
    for trace in traces:
        case = case_of(trace)
        if cut is not None and case >= cut:
            continue
        trials = kept.setdefault(case, [])
        if len(trials) < MOST_TRIALS:
            trials.append(trace)
        if len(kept) > MOST_CASES:
            cut = max(kept)
            del kept[cut]
    return [trace for case in sorted(kept) for trace in kept[case]]


def prepare(trace: Trace, is_read: Callable[[Call], bool]) -> Run:
    moments = [
        Moment(
            turn.by,
            turn.text,
            tokens(turn.text),
            [_made(call, not is_read(call), turn.by == "model") for call in turn.calls],
            turn.agent,
        )
        for turn in trace.turns
    ]
    schemas = sum(text_tokens(t.name + t.description + json.dumps(t.schema)) for t in trace.tools)
    return Run(
        case_of(trace),
        moments,
        overhead(trace),
        schemas,
        succeeded=trace.passed is not False and trace.outcome != "unscored",
        handed_off=trace.handed_off,
    )


def count_cases(runs: Iterable[Run]) -> int:
    return len({run.case for run in runs})


def _made(call: Call, writes: bool, by_model: bool) -> Made:
    key = call_key(call.name, call.arguments)
    text = call.result or ""
    ok = not call.error and call.result is not None
    seen = Seen(parsed(text), call.arguments)
    return Made(
        call.name, seen, text, key, writes, ok, by_model, tokens("".join(key)), tokens(text)
    )
