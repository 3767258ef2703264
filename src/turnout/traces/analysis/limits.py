"""Where Turnout's default limits would have stopped each run, by the runtime's own loop guard."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from turnout.runtime.engine.limits import AGENT_TURNS, REPEATS, RUN_TURNS, TOOL_FAILURES, LoopGuard
from turnout.traces.analysis.tools import Kind, signature
from turnout.traces.trace import Call, Trace, Turn

EXAMPLES = 5
_FEWEST_TURNS = min(REPEATS + 1, TOOL_FAILURES)  # in which the guard could stop an agent


@dataclass
class Stops:
    """What one limit would have done. `cut_short` counts runs that went on to be correct."""

    limit: str
    value: int
    runs: int = 0
    wrong: int = 0
    cut_short: int = 0
    model_calls_saved: int = 0
    cost_saved: float = 0.0
    examples: list[str] = field(default_factory=list)


@dataclass
class Loops:
    """How often runs repeated themselves, and what limits would have stopped.

    `longest` is the most model calls that an agent made before it answered.
    """

    repeated_calls: int = 0
    runs_with_repeats: int = 0
    longest: int = 0
    longest_correct: int = 0
    limits: list[Stops] = field(default_factory=list)


class LimitTally:
    """Counts the runs that each default limit would have stopped."""

    def __init__(self, kind: Callable[[Call], Kind]) -> None:
        self.kind = kind
        defaults = {
            "turns": AGENT_TURNS,
            "run_turns": RUN_TURNS,
            "repeats": REPEATS,
            "tool_failures": TOOL_FAILURES,
        }
        self._stops = {name: Stops(name, value) for name, value in defaults.items()}
        self.loops = Loops(limits=list(self._stops.values()))

    def add(self, trace: Trace, fees: Sequence[float]) -> None:
        """`fees` has the dollars of each model call."""
        loops, correct = self.loops, trace.outcome == "correct"
        may_loop = len(fees) >= _FEWEST_TURNS and _may_loop(trace)
        record = loops.longest_correct if correct else loops.longest
        if len(fees) <= min(record, AGENT_TURNS, RUN_TURNS) and not may_loop:
            return  # it is too short to set a record or to meet a limit
        stretches = _stretches(trace)
        longest = max(map(len, stretches), default=0)
        loops.longest = max(loops.longest, longest)
        if correct:
            loops.longest_correct = max(loops.longest_correct, longest)
        found = [(RUN_TURNS, "run_turns")] if len(fees) > RUN_TURNS else []
        if longest > AGENT_TURNS or (longest >= _FEWEST_TURNS and may_loop):
            found += filter(None, map(self._stop, stretches))
        if found:
            made, limit = min(found)
            stops = self._stops[limit]
            stops.runs += 1
            stops.wrong += trace.outcome == "wrong"
            stops.cut_short += correct
            stops.model_calls_saved += len(fees) - made
            stops.cost_saved += sum(fees[made:])
            if len(stops.examples) < EXAMPLES:
                stops.examples.append(trace.source)

    def _stop(self, stretch: list[tuple[int, Turn]]) -> tuple[int, str] | None:
        """How many of the run's model calls would have been made, and the limit that stops it."""
        guard = LoopGuard()
        for number, (place, turn) in enumerate(stretch):
            if number == AGENT_TURNS:
                return place, "turns"
            # A call whose result was not recorded cannot be known to be a repeat.
            calls = {signature(call): call for call in turn.calls if call.result is not None}
            if any(guard.before(call.name, key) for key, call in calls.items()):
                return place + 1, "repeats"
            for key, call in calls.items():
                wrote = not call.error and self.kind(call) == "write"
                guard.saw(key, call.result or "", wrote=wrote)
            failed = [call.name for call in turn.calls if call.error]
            if guard.after_turn(failed, [call.name for call in turn.calls if not call.error]):
                return place + 1, "tool_failures"
        return None


def _may_loop(trace: Trace) -> bool:
    """A quick test, which spares most runs the guard."""
    names, calls, errors = set(), 0, 0
    for turn in trace.turns:
        for call in turn.calls:
            names.add(call.name)
            calls, errors = calls + 1, errors + call.error
    return calls - len(names) >= REPEATS or errors >= TOOL_FAILURES


def _stretches(trace: Trace) -> list[list[tuple[int, Turn]]]:
    """Each call of an agent: its model calls up to an answer, with their places in the run."""
    found: list[list[tuple[int, Turn]]] = []
    going: dict[str, list[tuple[int, Turn]]] = {}
    place = 0
    for turn in trace.turns:
        if turn.by == "user":
            going.clear()
        elif turn.by == "model":
            if turn.agent not in going:
                going[turn.agent] = []
                found.append(going[turn.agent])
            going[turn.agent].append((place, turn))
            place += 1
            if not turn.calls:
                del going[turn.agent]
    return found
