"""Telling an agent of the tool calls that were made for it, which are not in its own messages."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from turnout import secrets
from turnout.journal.events import Closed, ToolEnded, each
from turnout.journal.records import Event
from turnout.runtime.engine.run import Exchange
from turnout.runtime.engine.scope import Scope
from turnout.runtime.engine.values import as_text, bounded

# Recordings hash what a model is sent, so a change to these words makes them stale.
MADE = "These calls were already made for you, in this order. Do not repeat a change that was made."
BY_A_PERSON = "A person on the team dealt with this earlier message: {input}\nTheir note: {note}"


def calls_made(events: Sequence[Event], room: int) -> str:
    """Each call with its result, which is cut to `room` characters, and what a person then did."""
    lines: list[str] = []
    for wrote, group in groupby(each(ToolEnded, events), lambda call: "writes" in call[1]):
        told = [_told(event.name, call, room) for event, call in group]
        # Reads that ran together finish in any order, and a recording needs the same words.
        lines += told if wrote else sorted(set(told))
    lines = lines and [MADE, *lines]
    if events and (closed := events[-1].read(Closed)) and (person := closed.get("person")):
        said = bounded(as_text(person["input"]), room)
        lines.append(BY_A_PERSON.format(input=said, note=person["note"] or "(none)"))
    return secrets.mask("\n".join(lines))


def _told(name: str, call: ToolEnded, room: int) -> str:
    result = f"Error: {call['error']}" if "error" in call else call.get("text", call.get("value"))
    return f"{name}({as_text(call['arguments'])}) -> {bounded(as_text(result), room)}"


def earlier_messages(scope: Scope) -> Iterator[tuple[Exchange | None, str, list[Event]]]:
    """Each earlier message's exchange, key and events. One that a person got has no exchange."""
    history = iter(scope.run.history)
    events: list[Event] = []
    for event in scope.run.events:
        if not event.scope and (closed := event.read(Closed)):
            if "halt" in closed:
                yield None, event.key, [*events, event]
            else:
                yield next(history), event.key, events
            events = []
        else:
            events.append(event)
