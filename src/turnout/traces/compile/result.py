"""What compiling gives: the code, the evidence for it, and what was left to the agent."""

from __future__ import annotations

import os
import pathlib
from dataclasses import dataclass, field

from turnout.errors import TurnoutError, trying_to
from turnout.models.messages import Json
from turnout.models.prices import Price
from turnout.runtime.read_ahead import Rule
from turnout.runtime.sources import EMAIL, Argument, Constant, Field, Source
from turnout.traces.compile.emit import MARK, emit, is_unedited
from turnout.traces.compile.estimate import Plan, Savings
from turnout.traces.compile.find_paths import Refusal

CAVEAT = (
    "These savings are estimates from replay, which assumes that the agent skips a read whose "
    "result it holds and does all else as before."
)


@dataclass
class Compilation:
    """What `compile_runs` found.

    Attributes:
        ceiling: The share of model calls that code could remove at most, as `analyze` gives it.
        held_back: How many cases were left unseen, for a backtest.
        learned_from: A short hash of each case that was used.
        calls_saved: For each rule, the share of model calls that would come back without it.
    """

    runs_found: int
    runs: int  # that were used
    cases: int
    prices: Price
    priced_as: str
    ceiling: float = 0.0
    held_back: int = 0
    learned_from: list[str] = field(default_factory=list)
    plan: Plan = field(default_factory=Plan)
    held_out: Savings = field(default_factory=Savings)
    calls_saved: list[float] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    assumed_reads: list[str] = field(default_factory=list)
    assumed_writes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def code(self) -> str | None:
        """The generated module, or None where nothing pays."""
        if not self.plan:
            return None
        calls, cost = map(self.held_out.saved, ("model_calls", "cached"))
        return emit(
            self.plan,
            f"Learned from {self.runs} runs of {self.cases} cases. Estimated on held-out cases:\n"
            f"{calls:.0%} fewer model calls, and {cost:.0%} less cost with caching.",
            self.calls_saved,
            self.held_out.falls_back,
            self.learned_from,
        )

    def write(self, path: str | os.PathLike[str]) -> bool:
        """Write the code, if there is any. Only its own, unedited file is replaced."""
        check_destination(path)
        if (code := self.code) is None:
            return False
        with trying_to("write", path):
            pathlib.Path(path).parent.mkdir(parents=True, exist_ok=True)
            pathlib.Path(path).write_text(code, encoding="utf-8")
        return True

    def to_json(self) -> Json:
        return {
            "format": 1,
            "runs_found": self.runs_found,
            "runs": self.runs,
            "cases": self.cases,
            "held_back": self.held_back,
            "held_out": self.held_out.to_json() | {"read_ahead_ceiling": self.ceiling},
            "rules": [
                {
                    "tool": rule.tool,
                    "after": rule.after,
                    "text": describe(rule),
                    "model_calls_saved": calls,
                }
                for rule, calls in zip(self.plan.rules, self.calls_saved, strict=True)
            ],
            "paths": [
                {
                    "tools": path.tools,
                    "cases": path.cases,
                    "model_calls": path.model_calls,
                    "writes": [stop.tool for stop in path.calls if stop.writes],
                }
                for path in self.plan.paths
            ],
            "not_compiled": [refusal._asdict() for refusal in self.refusals],
            "assumed_reads": self.assumed_reads,
            "assumed_writes": self.assumed_writes,
            "prices": {
                "of": self.priced_as,
                "input": self.prices.input,
                "output": self.prices.output,
                "cache_read": self.prices.read_rate,
                "cache_write": self.prices.write_rate,
            },
            "notes": [*self.notes, *([CAVEAT] if self.plan else [])],
        }


def check_destination(path: str | os.PathLike[str]) -> None:
    file = pathlib.Path(path)
    if file.suffix != ".py" or file.is_dir():
        raise TurnoutError(f"{path} is not a Python file's name. Pass one such as --out fast.py.")
    with trying_to("write", path):
        text = file.read_text("utf-8-sig", errors="replace") if file.exists() else ""
    if text.strip() and not is_unedited(text):
        why = "has been edited" if text.startswith(MARK) else "exists, and compile did not write it"
        raise TurnoutError(f"{path} {why}. Pass another --out, or delete it first.")


def describe(rule: Rule) -> str:
    sources = ", ".join(f"{name}={_source(source)}" for name, source in rule.arguments.items())
    text = f"{rule.after or 'a message'} -> {rule.tool}({sources})"
    if rule.where:
        text += f", where {_source(rule.where[0])} is {rule.where[1]}"
    if rule.mentioned:
        text += f", once {_source(rule.mentioned)} is mentioned"
    if rule.once_said:
        text += f", once a message says {' or '.join(rule.once_said)}"
    if rule.unless_read:
        text += ", unless it has been read"
    if rule.at_most != Rule.at_most:
        text += f", at most {rule.at_most}"
    return text


def _source(source: Source) -> str:
    if isinstance(source, Field):
        keys = [f".{key}" if isinstance(key, str) else "[*]" for key in source.path]
        return "".join(keys).lstrip(".") or "its result"
    if isinstance(source, Argument):
        return f"its {source.name}"
    if isinstance(source, Constant):
        return repr(source.value)
    return "an address" if source == EMAIL else f"/{source.pattern}/"
