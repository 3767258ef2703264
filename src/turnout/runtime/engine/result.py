"""What came of a run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import InitVar, dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from turnout.errors import TurnoutError
from turnout.journal.records import Event, Item, Json, Status, Write
from turnout.journal.steps import Step, steps
from turnout.models.messages import Message, Usage
from turnout.runtime.engine.transcript import transcript
from turnout.runtime.engine.values import jsonable

T = TypeVar("T", covariant=True)


@dataclass
class Result(Generic[T]):
    """What a run produced: its status, output, writes and cost.

    Attributes:
        status: "done", "handed_off", "waiting" for a person, or "failed" (it can be resumed).
        output: None unless the run is done.
        reason: Why it is not done, in words.
        cause: The same as one word: hand_off, limit, loop, tool_failure, check, unusable, refusal,
            context, rejected, expired, departed, unfinished, waiting, crash, provider_down or
            request_rejected; closed, once a person has taken over a run that failed or stopped; or
            given_back, while such a run waits for its next message.
        off_path: It fitted no designed path, so a person or a fallback's agent was given it.
        writes: Those that were made, or whose outcome is unknown.
        waiting: The inbox items that hold the run up.
        replies: Every answer of the conversation so far, as JSON: the `message` that it answers
            (the run's id, for the first), its `output`, and the time `at` which it was given.
        seconds: Working time, without any wait for a person.
    """

    id: str
    status: Status
    output: T | None = None
    reason: str | None = None
    cause: str = ""
    off_path: bool = False
    findings: Any = None
    usage: Usage = field(default_factory=Usage)
    seconds: float = 0.0
    writes: list[Write] = field(default_factory=list)
    waiting: list[Item] = field(default_factory=list)
    replies: list[Json] = field(default_factory=list)
    if TYPE_CHECKING:
        deps: Any = None
        traceback: str | None = None
        events: Sequence[Event] = ()
    else:
        deps: InitVar[Any] = None
        traceback: InitVar[str | None] = None
        events: InitVar[Sequence[Event]] = ()

        def __post_init__(self, deps: Any, traceback: str | None, events: Sequence[Event]) -> None:
            # No fields, so that a web framework that serializes a result sends none out.
            self.deps, self.traceback, self.events = deps, traceback, events

    @cached_property
    def steps(self) -> list[Step]:
        return steps(self.events)

    @cached_property
    def transcript(self) -> list[Message]:
        return transcript(self.events)

    def to_json(self) -> Json:
        lists = {
            "writes": [write.to_json() for write in self.writes],
            "replies": self.replies,
            "waiting": [item.to_json() for item in self.waiting],
        }
        plain = (each.name for each in fields(Result) if each.name not in lists)
        return {name: jsonable(getattr(self, name)) for name in plain} | lists


class NotDone(TurnoutError):
    """A design that was awaited outside a run gave no output. `result` has the rest."""

    def __init__(self, result: Result[Any]) -> None:
        super().__init__(f"Run {result.id} ended as {result.status}: {result.reason}")
        self.result = result
