"""One agent's recorded runs, made ready for many replays: parsed and counted once."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from turnout.runtime.read_ahead import Key, call_key
from turnout.runtime.sources import Seen, parsed
from turnout.traces.tokens import FRAME, overhead
from turnout.traces.trace import Call, Trace, Turn

_SCHEMA = 100  # tokens for a tool; logs that count their tokens show 50 to 300
# Results are mostly JSON, which four characters a token would make a quarter too cheap to waste.
_PIECE = re.compile(r"\d{1,3}|[^\W\d_]{1,8}|[^\w\s]{1,3}")


def tokens(text: str) -> int:
    return FRAME + len(_PIECE.findall(text))


@dataclass(slots=True, eq=False)
class Made:
    """One call that the model chose."""

    tool: str
    seen: Seen
    text: str
    key: Key
    writes: bool
    ok: bool
    asking: int  # tokens
    answer: int


@dataclass(slots=True)
class Moment:
    """A message to the agent, or one of its model calls."""

    message: Seen | None
    tokens: int
    calls: list[Made] = field(default_factory=list)


@dataclass(eq=False)
class Run:
    """
    Attributes:
        overhead: Tokens of system text and schemas in each model call.
        answered: It is one request and one answer, with every call between them in view.
        known: What each call gave, in this run or another.
    """

    case: str
    moments: list[Moment]
    overhead: int
    succeeded: bool
    answered: bool
    known: dict[Key, Made] = field(default_factory=dict)
    calls: list[Made] = field(init=False)
    said: list[Seen] = field(init=False)

    def __post_init__(self) -> None:
        self.calls = [call for moment in self.moments for call in moment.calls]
        self.said = [moment.message for moment in self.moments if moment.message]


def case_of(trace: Trace) -> str:
    """Where a recording names no case, runs in which the user said the same are one."""
    said = "\n".join(turn.text for turn in trace.turns if turn.by == "user")
    name = (trace.task, trace.case) if trace.case else said or trace.id
    return hashlib.sha256(ascii(name).encode()).hexdigest()


def count_cases(runs: Iterable[Run]) -> int:
    return len({run.case for run in runs})


def prepare(traces: Sequence[Trace], agent: str, is_read: Callable[[Call], bool]) -> list[Run]:
    tools = len({name for trace in traces for name in trace.path})
    runs = [_run(trace, agent, is_read, tools) for trace in traces]
    known = {call.key: call for run in runs for call in run.calls if call.ok}
    for run in runs:
        run.known = known
    return runs


def _run(trace: Trace, agent: str, is_read: Callable[[Call], bool], tools: int) -> Run:
    """The part of a run that this agent saw: what it was told, and its own turns."""
    own = [turn for turn in trace.model_turns if turn.agent == agent]
    # A journal says what a flow passed to its agent. Other formats have only the user's words.
    briefed = own[0].brief is not None
    moments = []
    for turn in trace.turns:
        is_own = turn.by == "model" and turn.agent == agent
        if turn.by == "user" and not briefed:
            moments.append(_message(turn.text))
        elif is_own:
            moments += [] if turn.brief is None else [_message(turn.brief)]
            calls = [_made(call, is_read) for call in turn.calls]
            moments.append(Moment(None, tokens(turn.text), calls))
    in_view = briefed or sum(len(turn.calls) for turn in own) == len(trace.calls)
    one_request = sum(moment.message is not None for moment in moments) == 1
    return Run(
        case_of(trace),
        moments,
        _overhead(trace, own[0], tools),
        succeeded=trace.passed is not False and trace.outcome != "unscored",
        answered=in_view and one_request and not own[-1].calls and not trace.handed_off,
    )


def _message(text: str) -> Moment:
    return Moment(Seen(parsed(text)), tokens(text))


def _overhead(trace: Trace, first: Turn, tools: int) -> int:
    """Every call was sent the tools' schemas, even where the log leaves them out."""
    counted = trace.tools or (first.usage and first.usage.input_tokens)
    if first.brief is not None:
        trace = Trace("", [Turn("user", first.brief), first], trace.system, trace.tools)
    return overhead(trace) + (0 if counted else _SCHEMA * tools)


def _made(call: Call, is_read: Callable[[Call], bool]) -> Made:
    key = call_key(call.name, call.arguments)
    text = call.result or ""
    return Made(
        call.name,
        Seen(parsed(text), call.arguments),
        text,
        key,
        # A subagent's call is no cheap look-up, so it is never made on a guess either.
        writes=call.delegates or not is_read(call),
        ok=not call.error and call.result is not None,
        asking=tokens("".join(key)),
        answer=tokens(text),
    )
