"""The tokens of a run: as recorded where they were, otherwise estimated from its text."""

from __future__ import annotations

from math import ceil

from pydantic_core import to_json

from turnout.runtime.engine.limits import CHARACTERS_PER_TOKEN
from turnout.traces.trace import Trace, Turn

FRAME = 4  # tokens that a provider wraps around each message


Size = tuple[int, int, str]
"""The tokens that one model call was sent, those that it wrote, and the name of its agent."""


def _written(turn: Turn) -> int:
    """A turn's text, and what the model writes to make its calls."""
    tokens = FRAME + len(turn.text) // CHARACTERS_PER_TOKEN
    for call in turn.calls:
        tokens += FRAME + (len(call.name) + len(repr(call.arguments))) // CHARACTERS_PER_TOKEN
    return tokens


def _results(turn: Turn) -> int:
    """What the results of a turn's calls add to every later request."""
    if not turn.calls:
        return 0
    return sum(FRAME + len(call.result or "") // CHARACTERS_PER_TOKEN for call in turn.calls)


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
        said += _written(turn) + _results(turn)
    schemas = sum(len(t.name) + len(t.description) + len(to_json(t.schema)) for t in trace.tools)
    return ceil(len(trace.system) / CHARACTERS_PER_TOKEN) + schemas // CHARACTERS_PER_TOKEN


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
                context += _written(earlier) + _results(earlier)
            written, since = _written(turn), []
            found.append((context, written, turn.agent))
            context += written + _results(turn)
    return found
