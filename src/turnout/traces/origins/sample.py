"""Pick the runs to learn from: one agent's, and a fair sample of them in bounded memory."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from turnout.errors import TurnoutError
from turnout.traces.origins.runs import case_of
from turnout.traces.trace import Trace

MOST_CASES = 375  # which leaves 300 once a fifth is held back
ENOUGH_CASES = 20  # to learn from; no case is held back below this
MOST_TRIALS = 4


@dataclass
class AgentSample:
    """The runs of one agent that rules and advice are learned from.

    Attributes:
        found: How many runs the agent has, of which `traces` is a sample.
        declared: Every tool called, and whether the recording says if it writes.
    """

    traces: list[Trace]
    agent: str
    found: int
    declared: dict[str, bool]
    notes: list[str]
    held_back: int = 0  # sampled cases that are left for a backtest


class _Pool:
    """Keeps the cases with the lowest hashes, so the order of the files does not matter."""

    def __init__(self) -> None:
        self.cases: dict[str, list[Trace]] = {}
        self.runs = self.calls = 0
        self._cut = "g"  # above any hash

    def add(self, trace: Trace, calls: int) -> None:
        self.runs += 1
        self.calls += calls
        if (case := case_of(trace)) < self._cut:
            trials = self.cases.setdefault(case, [])
            trials += [trace] if len(trials) < MOST_TRIALS else []
            if len(self.cases) > MOST_CASES:
                self._cut = max(self.cases)
                del self.cases[self._cut]


class Sampler:
    """Takes every run, and keeps a sample for each design and agent."""

    def __init__(self) -> None:
        self._pools: dict[tuple[str, str], _Pool] = defaultdict(_Pool)
        self._declared: dict[str, bool] = {}
        self._helped = 0

    def add(self, trace: Trace) -> None:
        calls: dict[str, int] = {}
        for turn in trace.model_turns:
            calls[turn.agent] = calls.get(turn.agent, 0) + len(turn.calls)
            for call in turn.calls:
                if call.effect or call.name not in self._declared:
                    self._declared[call.name] = bool(call.effect)
        for name, count in calls.items():
            if trace.format == "journal" and _read_ahead(trace, name):
                self._helped += 1
            else:
                self._pools[trace.design.partition("@")[0], name].add(trace, count)

    def sample(self, agent: str | None = None, *, hold_back: bool = True) -> AgentSample:
        """Of several designs and agents, the one that chose the most tool calls."""
        pools, declared, helped = self._pools, self._declared, self._helped
        steering = sorted((key for key in pools if pools[key].calls), key=lambda k: -pools[k].calls)
        wanted = [key for key in steering if agent in (None, key[1])]
        if steering and not wanted:
            names = ", ".join(sorted({name for _, name in steering if name})) or "none has a name"
            raise TurnoutError(
                f'No agent named "{agent}" calls tools in these runs (found: {names}).'
            )
        notes = [f"Left out {helped:,} runs that already read ahead."] if helped else []
        if not wanted:
            notes.append(
                "No model chose a tool in these runs, so there is no work to move into code."
            )
            return AgentSample([], "", sum(pool.runs for pool in pools.values()), declared, notes)
        if others := [_name(*key) for key in steering if key != wanted[0]]:
            notes.append(
                f"Used the runs of {_name(*wanted[0])}. --design and compile's --agent pick "
                f"another: {'; '.join(others[:5])}."
            )
        pool = pools[wanted[0]]
        cases = sorted(pool.cases)
        held = max(0, min(len(cases) // 5, len(cases) - ENOUGH_CASES)) if hold_back else 0
        kept = [trace for case in cases[: len(cases) - held] for trace in pool.cases[case]]
        return AgentSample(kept, wanted[0][1], pool.runs, declared, notes, held)


def _read_ahead(trace: Trace, agent: str) -> bool:
    """Such a run no longer shows the calls that the agent would have chosen."""
    return any(turn.by == "code" and turn.calls and turn.agent == agent for turn in trace.turns)


def _name(design: str, agent: str) -> str:
    return " in ".join(dict.fromkeys(filter(None, (agent, design)))) or "the unnamed agent"
