"""What a person needs in order to decide on an item: what was asked, found and done so far.

It is read from the item's run each time, so it is up to date and the journal holds it only once.
"""

from __future__ import annotations

from collections.abc import Sequence

from turnout.journal.account import conversation
from turnout.journal.events import Cancelled, Closed, Gated, Intended, answers
from turnout.journal.records import Event, Item, Stored
from turnout.journal.steps import steps

_FINDING_OUT = ("tool", "step", "ask", "agent")
_GIVEN_UP = "; the flow has stopped waiting for this call, so see what it did instead"


def add_background(items: Sequence[Item], stored: Stored) -> None:
    """Fill in items of this run, but for their `steps`."""
    if not items:
        return
    messages, made = conversation(stored), [write.to_json() for write in stored.writes]
    current = min(len(answers(stored.events)), len(messages) - 1)
    given_up = {event.key for event in stored.events if event.read(Cancelled)}
    for item in items:
        if item.kind == "approval" and item.details.get("key") in given_up:
            item.reason = item.reason.removesuffix(_GIVEN_UP) + _GIVEN_UP
        item.request = messages[item.details.get("message", current)]["input"]
        item.conversation, item.writes = messages, made
        item.findings = item.details.get("findings")


def add_steps(items: Sequence[Item], events: Sequence[Event]) -> None:
    """Give each item the reads and model steps that had ended for the latest message."""
    answered = [n for n, e in enumerate(events) if not e.scope and e.read(Closed) is not None]
    latest = {event.key for event in events[answered[-1] + 1 if answered else 0 :]}
    ended = [step for step in steps(events) if step.finished and step.key in latest]
    writes = {e.key for e in events if e.read(Gated) or e.read(Intended)}  # whose checks read
    found = [
        {name: getattr(step, name) for name in ("kind", "name", "input", "output", "error")}
        for step in ended
        if step.kind in _FINDING_OUT and "writes" not in step.details and step.scope not in writes
    ]
    caught = [step.details["halt"]["findings"] for step in ended if "halt" in step.details]
    for item in items:
        item.steps = found
        if item.findings is None and caught:  # a workflow gave them to its fallback agent
            item.findings = caught[-1]
