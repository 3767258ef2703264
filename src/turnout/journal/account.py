"""What has happened in a run and what comes next, in the sentences that pages and commands show.

They are made from the journal alone, so they say the same in every process and on every day.
"""

from __future__ import annotations

import json
import re

from turnout.journal import messages
from turnout.journal.events import answers, start_of
from turnout.journal.records import Item, Json, RunRecord, Stored, Write, resume_command
from turnout.journal.steps import ending, steps
from turnout.text import one_line, text_of, when

KINDS = {
    "approval": "approval",
    "unknown": "unknown outcome",
    "hand_off": "hand-off",
    "failed": "failure",
    "stopped": "stopped",
}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_VERDICTS = {"happened": "Recorded as done", "not_happened": "Recorded as not done"}


def conversation(stored: Stored) -> list[Json]:
    """The request and each later message: its `id`, `at` and `input`, and `output` if answered."""
    first = start_of(stored.events)["input"] | {"id": stored.record.id, "at": stored.events[0].at}
    said = [*map(messages.shown, (first, *stored.messages))]
    for message, answer in zip(said, answers(stored.events), strict=False):
        if "halt" not in answer:
            message["output"] = answer["value"]
    return said


def write_call(tool: str | None, arguments: Json | None) -> str:
    """A write, for the person who decides on it. A Decimal is stored as text, and shown bare."""

    def shown(value: object) -> str:
        is_number = isinstance(value, str) and _NUMBER.fullmatch(value)
        return str(value) if is_number else json.dumps(value, ensure_ascii=False)

    return f"{tool}({', '.join(f'{n}={shown(value)}' for n, value in (arguments or {}).items())})"


def write_text(write: Write) -> str:
    state = "May have written" if write.state == "unknown" else "Wrote"
    result = "" if write.result is None else f" -> {one_line(text_of(write.result), 200)}"
    late = " (late)" if "late" in write.outcome else ""
    return f"{state} {write_call(write.tool, write.arguments)}{result}{late}"


def verdict_text(verdict: str) -> str:
    return _VERDICTS.get(verdict, verdict.replace("_", " ").capitalize())


def decision_text(stored: Stored, item: Item, with_call: bool = True) -> str:
    """Who decided what and when, with their edit or their note."""
    decision, before = item.decision or {}, item.arguments or {}
    refused = _refusal(stored, item) if "edit" in decision else None
    by = f" by {decision['by']}" if decision.get("by") else ""
    verdict = "Edited" if refused else verdict_text(decision["verdict"])
    text = f"{verdict}{by}, {when(decision['at'])}"
    if item.tool and with_call:
        text += f": {write_call(item.tool, before)}"
    for name, value in decision.get("edit", {}).items():
        text += f", with {name} changed from {_exact(before[name])} to {_exact(value)}"
    if refused:
        return f"{text}. The edit was refused: {refused}. It approved nothing."
    return text + (f". Note: {decision['reason']}" if decision.get("reason") else ".")


def _refusal(stored: Stored, item: Item) -> str | None:
    """Why the run refused an edit that could not be checked when it was made."""
    made = (each for step in steps(stored.events) for each in step.details.get("decisions", ()))
    return next((each.get("refused") for each in made if each["item"] == item.id), None)


def _exact(value: object) -> str:
    """A word as it is. Other text is quoted, so that its spaces and line breaks show."""
    if isinstance(value, str) and value.split() == [value] and value != "null":
        return value
    return json.dumps(value, ensure_ascii=False)


def decisions(stored: Stored) -> list[str]:
    """What people have decided on a run, oldest first."""
    made = {item.id: d for item in stored.items if (d := item.decision) and d.get("by")}
    decided = (item for item in stored.items if item.id in made)
    in_order = sorted(decided, key=lambda item: made[item.id]["at"])
    return [decision_text(stored, item) for item in in_order]


def state(record: RunRecord) -> str:
    """A run's status, or "no_process" if it has work to do and nothing is doing it."""
    has_work = record.status == "running" or record.due
    return "running" if record.owned else "no_process" if has_work else record.status


def can_give_back(stored: Stored) -> bool:
    """Whether a person has dealt with all of a run's hand-offs, and still has the run."""
    record = stored.record
    is_theirs = state(record) == "handed_off" and record.cause != "given_back"
    return is_theirs and not record.space and all(item.decision for item in stored.items)


def standing(stored: Stored) -> str:
    """Where a run stands, and what must happen next."""
    record, now = stored.record, state(stored.record)
    resume = f"`{resume_command(record.id, record.tenant)}`"
    waiting = [item for item in stored.items if not item.decision]
    reason = ending(stored.events).get("reason")
    if now == "running":
        return "The run is under way."
    if now == "done":
        reply = answers(stored.events)[-1].get("value")
        return "The run is done." if reply is None else f"The run is done: {text_of(reply)}"
    if now == "waiting":
        return f"The run is waiting: {reason}"
    if now == "handed_off" and record.cause == "given_back":
        return f"{reason} The design will answer the next message."
    if now == "handed_off":
        closed = not (waiting or record.space)
        return f"The run is handed off: {reason}" + "\nNothing more waits for a person." * closed
    if now == "failed":
        return f"The run has failed: {reason}\nOnce that is mended, {resume} goes on from there."
    if any(item.kind == "unknown" for item in waiting):
        return "Its process stopped during a write. A person must say whether that happened."
    if stop := next((item for item in waiting if item.kind == "stopped"), None):
        says_how = stop.details["cause"] == "cannot_continue"
        return stop.reason if says_how else f"{stop.reason} {resume} continues it."
    if "queue" in start_of(stored.events):
        return "The run is waiting for a worker."
    return f"The run has work left, and no process is doing it. {resume} continues it."
