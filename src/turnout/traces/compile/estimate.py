"""What a compiled design would have done with recorded runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from turnout.economics.intervals import rate
from turnout.models.messages import Json
from turnout.runtime.read_ahead import Rule
from turnout.traces.compile.path import Fit, Path, walk
from turnout.traces.compile.replay import NOTE, Bill, Replay, Replayer, Sizes, bill, total
from turnout.traces.origins.runs import AgentRun, ChosenCall, count_cases, tokens

_QUESTION = 120  # tokens that ask the model whether to make a call, with the answer's schema


@dataclass(frozen=True)
class Plan:
    """What gets emitted. Paths are tried first, and the agent with its rules takes the rest."""

    rules: tuple[Rule, ...] = ()
    paths: tuple[Path, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.rules or self.paths)


class Replayed(NamedTuple):
    """One run's bill before and after compiling."""

    run: AgentRun
    before: Bill
    after: Bill
    fit: Fit
    tools: list[str] | None = None  # of the path that took it


def replayed(plan: Plan, run: AgentRun, replayer: Replayer) -> Replayed:
    """A run on which a path departs from the agent is credited with no saving."""
    [before] = replayer.bills([run])
    fit, path, found, questions = _try(plan.paths, run)
    used = sum(call in run.calls for call in found)
    if path is None:
        spent = bill(questions, replayer.prices, used, len(found) - used)
        agent = Replay(replayer, _remainder(run, found), plan.rules).bill()
        return Replayed(run, before, total([agent, spent]), fit)
    if fit != "agrees":
        return Replayed(run, before, before, fit, path.tools)
    answer = _context(run, found, len(questions)), run.steps[-1].tokens
    after = bill([*questions, answer], replayer.prices, used, len(found) - used)
    return Replayed(run, before, after, fit, path.tools)


def left_to_agent(paths: Sequence[Path], runs: Sequence[AgentRun]) -> list[AgentRun]:
    """The work that remains for the agent, and so for read-ahead rules."""
    left = []
    for run in runs:
        _, path, found, _ = _try(paths, run)
        if path is None:
            left.append(_remainder(run, found))
    return left


def _try(paths: Sequence[Path], run: AgentRun) -> tuple[Fit, Path | None, list[ChosenCall], Sizes]:
    """Try each path in turn. Gives the one that took the run, and all calls and questions made."""
    found: list[ChosenCall] = []
    questions: Sizes = []
    for path in paths:
        fit, made = walk(path, run)
        for stop, call in zip(path.calls, made, strict=False):
            if stop.asks:
                questions.append((_context(run, found, len(questions) + 1), call.call_tokens))
            found += [call] if call not in found else []
        if fit != "falls back":
            return fit, path, found, questions
    return "falls back", None, found, questions


def _remainder(run: AgentRun, found: Sequence[ChosenCall]) -> AgentRun:
    """The run of an agent that is shown these results at the start."""
    if not found:
        return run
    steps = [
        replace(step, calls=calls)
        for step in run.steps
        if (calls := [call for call in step.calls if call not in found]) or not step.calls
    ]
    return replace(run, steps=steps, overhead=run.overhead + _size(found))


def _size(found: Sequence[ChosenCall]) -> int:
    return NOTE + sum(call.call_tokens + call.result_tokens for call in found)


def _context(run: AgentRun, found: Sequence[ChosenCall], questions: int) -> int:
    """Priced as one growing conversation. That is too high by the tools' schemas, which are not
    sent, and by the earlier questions.
    """
    return run.overhead + tokens(run.said[0].text) + _size(found) + _QUESTION * questions


class Savings:
    """Replayed runs, summed. Each saving is a share of what the agent used, net of waste."""

    def __init__(self, runs: Sequence[Replayed] = ()) -> None:
        self.runs = runs
        self.before = total(run.before for run in runs)
        self.after = total(run.after for run in runs)
        # The share of runs that no path takes.
        self.falls_back = sum(run.fit == "falls back" for run in runs) / max(len(runs), 1)

    def saved(self, what: str) -> float:
        before = getattr(self.before, what)
        return float(1 - getattr(self.after, what) / before) if before else 0.0

    def to_json(self) -> Json:
        taken = [run for run in self.runs if run.fit != "falls back"]
        checked = [run for run in taken if run.run.not_failed]
        differs = rate([(run.run.case, run.fit == "disagrees") for run in checked])
        helped = [r for r in self.runs if r.fit != "falls back" or r.after.used]
        return {
            "runs": len(self.runs),
            "cases": count_cases(run.run for run in self.runs),
            "model_calls_saved": self.saved("model_calls"),
            "cost_saved": self.saved("cached"),
            "cost_saved_uncached": self.saved("uncached"),
            "input_tokens_saved": self.saved("input_tokens"),
            "output_tokens_saved": self.saved("output_tokens"),
            "before": _spent(self.before),
            "after": _spent(self.after),
            "coverage": len(helped) / len(self.runs) if self.runs else 0.0,
            "reads": {"used": self.after.used, "wasted": self.after.wasted},
            "paths": {
                "taken": len(taken),
                "falls_back": self.falls_back,
                "compared": len(checked),
                "agent_succeeded": sum(run.run.graded for run in checked),
                "disagreed": sum(run.fit == "disagrees" for run in checked),
                "other_reads": sum(run.fit == "other reads" for run in checked),
                "disagreement": differs.value if differs else None,
                "disagreement_high": differs.high if differs else None,
                "differed_where_agent_failed": sum(
                    run.fit != "agrees" and not run.run.not_failed for run in taken
                ),
            },
        }


def _spent(spent: Bill) -> Json:
    return {
        "model_calls": spent.model_calls,
        "input_tokens": spent.input_tokens,
        "output_tokens": spent.output_tokens,
        "cost": spent.cached,
        "cost_uncached": spent.uncached,
    }
