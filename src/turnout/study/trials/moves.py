"""What a trial did, in a form that is small enough to keep and to compare with another's."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from turnout.journal.records import Event
from turnout.journal.steps import Step
from turnout.runtime.engine.values import digest

WRAPPERS = ("flow", "attempt", "ask", "agent")  # these only hold other steps


class Move(NamedTuple):
    """A tool call, a step that failed, or the end of the run. It holds none of the run's text."""

    step: int  # its number on the bench, from 1
    kind: str  # read, write, check, model or end
    name: str = ""
    failed: bool = False
    arguments: str = ""  # a hash
    result: str = ""  # a hash


def played(steps: Sequence[Step], events: Sequence[Event]) -> list[Step]:
    """The steps that the bench shows, in the order in which they ended.

    A step that only holds others is left out, unless it failed, or answered a message that was not
    the conversation's last.
    """
    ended = {event.key: place for place, event in enumerate(events)}
    answered = {step.key for step in [step for step in steps if not step.scope][:-1]}
    shown = (
        s for s in steps if s.kind not in WRAPPERS or (s.error and s.scope) or s.key in answered
    )
    return sorted(shown, key=lambda step: ended[step.key])


def moves(steps: Sequence[Step], events: Sequence[Event]) -> list[Move]:
    found, shown = [], played(steps, events)
    for number, step in enumerate(shown, 1):
        failed = bool(step.error)
        if step.kind == "tool":
            kind = "write" if step.details.get("writes") else "read"
            hashes = _hash(step.input), _hash(step.output)
            found.append(Move(number, kind, step.name, failed, *hashes))
        elif failed and step.kind in ("check", "model"):
            found.append(Move(number, step.kind, step.name, failed))
    return [*found, Move(len(shown) + 1, "end")]


def _hash(value: Any) -> str:
    return digest(json.dumps(value, sort_keys=True, default=str), size=4)
