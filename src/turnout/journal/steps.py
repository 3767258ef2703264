"""A run's events, folded into the steps that a person reads."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from turnout.journal.events import (
    RESULTS,
    Abandoned,
    Cancelled,
    Decided,
    Gated,
    Intended,
    Noted,
    Replied,
    Stopped,
    ToolEnded,
    usage_of,
)
from turnout.journal.records import Event, Json
from turnout.text import call_text


@dataclass(slots=True)
class Step:
    """One call in a run, with what went in and what came out.

    Attributes:
        kind: flow, step, ask, agent, attempt, model, tool, check or note.
        by: Who chose it: "code" or "model".
        scope: The key of the step around it, and "" at the top.
        usage: A model call's tokens and cost.
        details: All that its events hold, such as a write's `gate` and `decisions`.
    """

    kind: str
    name: str
    by: str
    key: str
    scope: str
    depth: int
    at: float
    finished: bool = False
    seconds: float = 0.0
    input: Any = None
    output: Any = None
    error: str | None = None
    usage: Json | None = None
    details: Json = field(default_factory=dict, repr=False)

    def to_json(self) -> Json:
        shown = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "details"}
        more = ("writes", "gate", "decisions", "invalid_arguments", "first_error", "reused")
        return shown | {name: self.details[name] for name in more if name in self.details}

    @property
    def call(self) -> str:
        """A tool's call. Arguments that it refused are shown as the model wrote them."""
        written = self.details.get("invalid_arguments")
        return call_text(self.name, self.input) if written is None else f"{self.name}({written})"

    @property
    def remarks(self) -> list[str]:
        """What its place among the steps and its result would not tell a reader."""
        said = []
        if error := self.details.get("first_error"):
            said.append(f"This was tried again on resume. Before that, it failed: {error}")
        if run := self.details.get("reused"):
            said.append(f"This was not made again. Run {run} had already made the same write.")
        return said


_KINDS = {"gate": "tool", "intent": "tool", "decision": "tool", "abandon": "model"}


def steps(events: Iterable[Event]) -> list[Step]:
    """In the order in which they were first recorded."""
    found: dict[str, Step] = {}
    asked: dict[str, list[Any]] = {}  # by scope, the calls of the model's last reply
    for event in events:
        if not event.key:
            continue
        data, step = event.data, found.get(event.key)
        if step is None:
            kind = data.get("kind") or _KINDS.get(event.kind, event.kind)
            depth = found[event.scope].depth + 1 if event.scope else 0
            began = event.at - data.get("seconds", 0)
            step = found[event.key] = Step(
                kind, event.name, data["by"], event.key, event.scope, depth, began
            )
        _fold(step, event)
        if reply := event.read(Replied):
            asked[event.scope] = reply["message"].get("calls", [])
        elif step.input is None and "call" in data and event.scope in asked:
            step.details["invalid_arguments"] = asked[event.scope][data["call"]][2]
    return list(found.values())


def _fold(step: Step, event: Event) -> None:
    """Add an event to its step. A kind that is not named here only adds to the details."""
    data = event.data
    if event.read(Decided):
        step.details.setdefault("decisions", []).append(data)
    elif write := event.read(Gated) or event.read(Intended):
        step.input = write["arguments"]
        if "refused" in data:
            earlier = step.details["decisions"]
            earlier[-1] = earlier[-1] | {"refused": data["refused"]}
        step.details |= {"writes": True, "gate": data.get("reason", step.details.get("gate"))}
    elif event.read(Cancelled):
        if not (step.finished or "writes" in step.details):  # a write goes on without its caller
            step.error, step.input = "cancelled", data.get("arguments", step.input)
    elif abandoned := event.read(Abandoned):
        step.usage, step.error = abandoned["usage"], "cancelled"
    else:
        step.details |= data
        step.input = data.get("arguments", data.get("input", step.input))
        if event.kind in RESULTS or event.read(Noted):
            _finish(step, event)


def _finish(step: Step, event: Event) -> None:
    data = event.data
    if step.error and event.scope:
        step.details["first_error"] = step.error
    step.finished, step.seconds, step.error = True, data.get("seconds", 0.0), data.get("error")
    if event.read(ToolEnded):
        step.kind = "tool"
    if reply := event.read(Replied):
        step.usage, step.output = reply["usage"], reply["message"].get("text", "")
        if reply["stop"] not in ("end", "tools", "paused"):
            step.error = f"unusable reply ({reply['stop']})"
    elif step.error is None:
        step.output = data.get("value", data.get("text"))


def ending(events: Sequence[Event]) -> Json:
    """How the run last stopped: its status, reason, cause and findings."""
    return next((event.data for event in reversed(events) if event.read(Stopped)), {})


def total_usage(events: Iterable[Event], earlier: Json | None = None) -> Json:
    """The sum over a run's model calls and any `earlier` sum. One unknown cost makes it unknown."""
    total: Json = {
        "model_calls": 0,
        "input_tokens": 0,
        "cached_tokens": 0,
        "output_tokens": 0,
        "cost": 0.0,
        **(earlier or {}),
    }
    for event in events:
        if usage := usage_of(event):
            for name, amount in usage.items():
                so_far = total.get(name, 0)
                total[name] = None if amount is None or so_far is None else so_far + amount
    return total
