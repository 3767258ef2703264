"""One agent's recorded runs, made ready for many replays: parsed and counted once."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from turnout.runtime.read_ahead import Key, call_key
from turnout.runtime.sources import Seen, parsed
from turnout.traces.tokens import FRAME, overhead
from turnout.traces.trace import Call, Trace, Turn

_SCHEMA = 100  # tokens for a tool; logs that count their tokens show 50 to 300
# Results are mostly JSON, which four characters a token would make a quarter too cheap to waste.
_PIECE = re.compile(r"\d{1,3}|[^\W\d_]{1,8}|[^\w\s]{1,3}")


def tokens(text: str) -> int:
    return FRAME + len(_PIECE.findall(text))


class ChosenCall:
    """One call that the model chose."""

    def __init__(self, call: Call, reads: bool) -> None:
        self.tool, self.text = call.name, call.result or ""
        self.seen = Seen(parsed(self.text), call.arguments)
        self.key = call_key(call.name, call.arguments)
        # A subagent's call is no cheap look-up, so it is never made on a guess either.
        self.writes = call.delegates or not reads
        self.ok = not call.error and call.result is not None

    @cached_property
    def call_tokens(self) -> int:
        return tokens("".join(self.key))

    @cached_property
    def result_tokens(self) -> int:
        return tokens(self.text)


@dataclass(slots=True)
class AgentStep:
    """A message to the agent, or one of its model calls."""

    message: Seen | None
    tokens: int
    calls: list[ChosenCall] = field(default_factory=list)


@dataclass(eq=False)
class AgentRun:
    """What one agent saw and did in a recorded run.

    Attributes:
        not_failed: It passed, or it was not graded.
        overhead: Tokens of system text and schemas in each model call.
        answered: It is one request and one answer, with every call between them in view.
        known: What each call gave, in this run or another.
    """

    case: str
    steps: list[AgentStep]
    overhead: int
    not_failed: bool
    graded: bool
    answered: bool
    known: dict[Key, ChosenCall] = field(default_factory=dict)
    calls: list[ChosenCall] = field(init=False)
    said: list[Seen] = field(init=False)

    def __post_init__(self) -> None:
        self.calls = [call for step in self.steps for call in step.calls]
        self.said = [step.message for step in self.steps if step.message]


def case_of(trace: Trace) -> str:
    """Where a recording names no case, runs in which the user said the same are one."""
    said = "\n".join(trace.messages)
    name = (trace.task, trace.case) if trace.case else said or trace.id
    return hashlib.sha256(ascii(name).encode()).hexdigest()


def mark(case: str) -> str:
    """Enough of a case's hash to know it again, and too little to confirm a guess at its text."""
    return case[-6:]


def count_cases(runs: Iterable[AgentRun]) -> int:
    return len({run.case for run in runs})


def prepare(traces: Sequence[Trace], agent: str, is_read: Callable[[Call], bool]) -> list[AgentRun]:
    tools = len({name for trace in traces for name in trace.path})
    runs = [_run(trace, agent, is_read, tools) for trace in traces]
    known = {call.key: call for run in runs for call in run.calls if call.ok}
    for run in runs:
        run.known = known
    return runs


def _run(trace: Trace, agent: str, is_read: Callable[[Call], bool], tools: int) -> AgentRun:
    """The part of a run that this agent saw: what it was told, and its own turns."""
    own = [turn for turn in trace.model_turns if turn.agent == agent]
    # A journal says what a flow passed to its agent. Other formats have only the user's words.
    briefed = own[0].brief is not None
    steps = []
    for turn in trace.turns:
        is_own = turn.by == "model" and turn.agent == agent
        if turn.by == "user" and not briefed:
            steps.append(_message(turn.text))
        elif is_own:
            steps += [] if turn.brief is None else [_message(turn.brief)]
            calls = [ChosenCall(call, is_read(call)) for call in turn.calls]
            steps.append(AgentStep(None, tokens(turn.text), calls))
    in_view = briefed or sum(len(turn.calls) for turn in own) == len(trace.calls)
    one_request = sum(step.message is not None for step in steps) == 1
    return AgentRun(
        case_of(trace),
        steps,
        _overhead(trace, own[0], tools),
        not_failed=trace.passed is not False and trace.outcome != "unscored",
        graded=trace.passed is not None,
        answered=in_view and one_request and not own[-1].calls and not trace.handed_off,
    )


def _message(text: str) -> AgentStep:
    return AgentStep(Seen(parsed(text)), tokens(text))


def _overhead(trace: Trace, first: Turn, tools: int) -> int:
    """Every call was sent the tools' schemas, even where the log leaves them out."""
    counted = trace.tools or (first.usage and first.usage.input_tokens)
    if first.brief is not None:
        trace = Trace("", [Turn("user", first.brief), first], trace.system, trace.tools)
    return overhead(trace) + (0 if counted else _SCHEMA * tools)
