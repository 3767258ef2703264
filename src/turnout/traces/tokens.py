"""Tokens and fees of a run: as recorded where they were, otherwise estimated from its text."""

from __future__ import annotations

from collections.abc import Iterable

from pydantic_core import to_json

from turnout.models.prices import Price
from turnout.runtime.engine.limits import CHARACTERS_PER_TOKEN
from turnout.traces.trace import Call, Trace, Turn

FRAME = 4  # tokens that a provider wraps around each message


Size = tuple[int, int, str]
"""The tokens that one model call was sent, those that it wrote, and the name of its agent."""


def text_tokens(text: str) -> int:
    return -(-len(text) // CHARACTERS_PER_TOKEN)


def call_tokens(call: Call) -> int:
    """What the model writes to make this call."""
    return FRAME + (len(call.name) + len(repr(call.arguments))) // CHARACTERS_PER_TOKEN


def result_tokens(call: Call) -> int:
    """What this call's result adds to every later request."""
    return FRAME + len(call.result or "") // CHARACTERS_PER_TOKEN


def written_tokens(turn: Turn) -> int:
    """A turn's text and calls, without their results."""
    words = FRAME + len(turn.text) // CHARACTERS_PER_TOKEN
    return words + sum(map(call_tokens, turn.calls)) if turn.calls else words


def results_tokens(turn: Turn) -> int:
    return sum(map(result_tokens, turn.calls)) if turn.calls else 0


def overhead(trace: Trace) -> int:
    """The system text and tool schemas that each call pays for.

    A recorded first call gives the better figure, as it includes schemas that the log left out.
    """
    said = 0
    for turn in trace.turns:
        if turn.by == "model":
            if turn.usage and turn.usage.input_tokens:
                return max(turn.usage.input_tokens - said, 0)
            break
        said += written_tokens(turn) + results_tokens(turn)
    schemas = sum(len(t.name) + len(t.description) + len(to_json(t.schema)) for t in trace.tools)
    return text_tokens(trace.system) + schemas // CHARACTERS_PER_TOKEN


def sizes(trace: Trace, fixed: int) -> list[Size]:
    """One size for each model call. `fixed` is the run's overhead."""
    context, found = fixed, []
    since: list[Turn] = []  # the turns that `context` leaves out, counted only if need be
    for turn in trace.turns:
        if turn.by != "model":
            since.append(turn)
        elif turn.usage and turn.usage.input_tokens:
            context, since = turn.usage.input_tokens, [turn]
            found.append((context, turn.usage.output_tokens, turn.agent))
        else:
            for earlier in since:
                context += written_tokens(earlier) + results_tokens(earlier)
            written, since = written_tokens(turn), []
            found.append((context, written, turn.agent))
            context += written + results_tokens(turn)
    return found


def fees(calls: Iterable[Size], *, cached: bool, prices: Price) -> float:
    """Dollars for a run's calls.

    With caching, a call reads its agent's previous input from the cache and writes what is new.
    """
    total = 0.0
    before: dict[str, int] = {}
    for sent, written, agent in calls:
        total += written * prices.output
        if cached:
            known = before.get(agent, 0)
            known = known if known <= sent else 0  # a shorter input is a fresh context
            total += known * prices.read_rate + (sent - known) * prices.write_rate
            before[agent] = sent
        else:
            total += sent * prices.input
    return total / 1e6
