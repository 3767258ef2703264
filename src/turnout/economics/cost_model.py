"""What a workflow and an agent would cost, from assumptions and before either is built."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from turnout.economics.costs import LARGEST, number
from turnout.errors import TurnoutError

MOST_CALLS = 10_000


def _input(default: float, kind: str, meaning: str) -> Any:
    return field(default=default, metadata={"kind": kind, "meaning": meaning})


@dataclass(frozen=True)
class Assumptions:
    """The inputs of the cost model. No default was measured."""

    step_success: float = _input(0.97, "share", "a model step on a designed path is right")
    workflow_steps: int = _input(5, "calls", "the workflow's model calls for a request")
    agent_turns: int = _input(8, "calls", "the agent's model calls for a request")
    recovery: float = _input(0.4, "share", "step errors that the agent mends itself")
    workflow_recovery: float = _input(0, "share", "step errors that the workflow mends itself")
    check_catches: float = _input(0.5, "share", "bad drafts that the last check stops")
    misroute: float = _input(0.3, "share", "off-path requests that the workflow answers anyway")
    off_path_step_success: float = _input(0.95, "share", "an agent's step off the paths is right")
    stall: float = _input(0.04, "share", "the agent reaches its cap on a designed path")
    off_path_stall: float = _input(0.08, "share", "the agent reaches its cap off the paths")
    off_path: float = _input(0, "share", "requests that no designed path fits")
    escalated_cost: float = _input(4, "amount", "dollars when a person takes over")
    wrong_cost: float = _input(25, "amount", "dollars when a wrong reply is sent")
    workflow_tokens_in: float = _input(1500, "amount", "tokens sent in each workflow call")
    workflow_tokens_out: float = _input(300, "amount", "tokens written in each workflow call")
    agent_tokens_in: float = _input(3000, "amount", "tokens sent in the agent's first turn")
    agent_tokens_growth: float = _input(900, "amount", "tokens that each turn adds to the next")
    agent_tokens_out: float = _input(250, "amount", "tokens written in each turn")
    price_in: float = _input(2, "amount", "dollars a million tokens sent")
    price_out: float = _input(10, "amount", "dollars a million tokens written")
    price_cache_read: float = _input(0.1, "amount", "dollars a million tokens read from cache")
    price_cache_write: float = _input(2.5, "amount", "dollars a million tokens written to cache")
    volume: float = _input(100_000, "amount", "requests a month")

    def __post_init__(self) -> None:
        for name, kind in KINDS.items():
            given = getattr(self, name)
            if kind == "calls":
                object.__setattr__(self, name, calls(name, given))
            else:
                object.__setattr__(self, name, number(name, given, MOST[kind]))

    def changed(self, inputs: Mapping[str, Any]) -> Assumptions:
        for name in inputs.keys() - KINDS.keys():
            close = difflib.get_close_matches(name, KINDS, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"It has: {', '.join(KINDS)}."
            raise TurnoutError(f'The cost model has no input "{name}". {hint}')
        return replace(self, **inputs)


KINDS: dict[str, str] = {each.name: each.metadata["kind"] for each in fields(Assumptions)}
MEANINGS: dict[str, str] = {each.name: each.metadata["meaning"] for each in fields(Assumptions)}
MOST = {"share": 1, "calls": MOST_CALLS, "amount": LARGEST}


@dataclass(frozen=True)
class Expectation:
    """One request: its chances, tokens and dollars. `cost` is all-in, with fees uncached."""

    correct: float
    escalated: float
    wrong: float
    tokens_in: float
    tokens_out: float
    fees: float
    cached_fees: float
    people: float
    mistakes: float
    cost: float


def calls(name: str, value: Any) -> int:
    if isinstance(value, bool) or value not in range(1, MOST_CALLS + 1):
        raise TurnoutError(
            f"{name} must be a whole number from 1 to {MOST_CALLS:,}, not {value!r}."
        )
    return int(value)


def chain(step_success: float, steps: int, recovery: float = 0.0) -> float:
    """The chance that every step is right, or is mended."""
    return (1 - (1 - step_success) * (1 - recovery)) ** steps


def tokens_sent(first: float, growth: float, turns: int) -> float:
    """A loop sends its whole transcript again at each turn."""
    return turns * first + growth * turns * (turns - 1) / 2


def workflow(a: Assumptions) -> Expectation:
    correct = (1 - a.off_path) * chain(a.step_success, a.workflow_steps, a.workflow_recovery)
    sent, written = (a.workflow_steps * n for n in (a.workflow_tokens_in, a.workflow_tokens_out))
    # Each call has a prompt of its own, so there is nothing to read back from a cache.
    return _outcome(a, correct, a.off_path * (1 - a.misroute), sent, written, sent * a.price_in)


def agent(a: Assumptions) -> Expectation:
    def mixed(on_path: float, off_path: float) -> float:
        return (1 - a.off_path) * on_path + a.off_path * off_path

    stalled = mixed(a.stall, a.off_path_stall)
    right = mixed(
        chain(a.step_success, a.agent_turns, a.recovery),
        chain(a.off_path_step_success, a.agent_turns, a.recovery),
    )
    sent = tokens_sent(a.agent_tokens_in, a.agent_tokens_growth, a.agent_turns)
    new = a.agent_tokens_in + a.agent_tokens_growth * (a.agent_turns - 1)
    cached = new * a.price_cache_write + (sent - new) * a.price_cache_read
    written = a.agent_turns * a.agent_tokens_out
    return _outcome(a, (1 - stalled) * right, stalled, sent, written, cached)


def person(a: Assumptions) -> Expectation:
    return _outcome(a, correct=0, handed_off=1, sent=0, written=0, cached_input=0)


def break_even_recovery(a: Assumptions) -> float:
    """The least recovery at which the agent's chain of steps is as reliable as the workflow's."""
    if a.step_success == 1:
        return 0.0
    step_error = (1 - a.step_success) * (1 - a.workflow_recovery)
    allowed = 1 - (1 - step_error) ** (a.workflow_steps / a.agent_turns)
    return max(1 - float(allowed) / (1 - a.step_success), 0.0)


def _outcome(
    a: Assumptions,
    correct: float,
    handed_off: float,
    sent: float,
    written: float,
    cached_input: float,
) -> Expectation:
    bad_drafts = max(1 - correct - handed_off, 0.0)
    escalated = handed_off + bad_drafts * a.check_catches
    wrong = bad_drafts * (1 - a.check_catches)
    fees = (sent * a.price_in + written * a.price_out) / 1e6
    cached = (cached_input + written * a.price_out) / 1e6
    people, mistakes = escalated * a.escalated_cost, wrong * a.wrong_cost
    total = fees + people + mistakes
    return Expectation(
        correct, escalated, wrong, sent, written, fees, cached, people, mistakes, total
    )
