"""What the journal holds: runs, their events, their writes, and what waits for a person."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, TypeVar

Json = dict[str, Any]
Data = TypeVar("Data", bound=Mapping[str, object])
Status = Literal["running", "done", "handed_off", "waiting", "failed"]

encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


@dataclass(slots=True)
class Event:
    """One fact about a run. `key` names the call it concerns, `scope` the call around that.

    `events.py` declares each `kind`, and the fields of its `data`.
    """

    kind: str
    key: str
    scope: str
    at: float
    data: Json

    def read(self, kind: type[Data]) -> Data | None:
        """The typed data if the event is of this kind, as in `if gate := event.read(Gated)`."""
        return self.data if self.kind == kind.kind else None  # type: ignore[attr-defined,return-value]

    @property
    def name(self) -> str:
        return str(self.data.get("name", ""))

    @property
    def by(self) -> str:
        """Who chose the call: "code" or "model"."""
        return str(self.data.get("by", ""))

    @property
    def text(self) -> str:
        return str(self.data.get("text", ""))

    @property
    def draft(self) -> bool:
        """True for a model's words that have not passed their check yet."""
        return self.kind in ("text", "model")


@dataclass(slots=True)
class RunRecord:
    """A run as a list shows it. `input` and `output` are previews; the events hold them whole."""

    number: int
    id: str
    space: str  # "" for real runs; each trial and each drill has its own
    name: str
    target: str
    input: str
    status: Status = "running"
    started: float = 0.0
    updated: float = 0.0
    tenant: str = ""
    version: str = ""  # of the code that first ran it
    labels: dict[str, str] = field(default_factory=dict)
    owned: bool = False  # a live process holds it
    due: bool = False  # a decision or a message has come since it last moved
    output: str = ""
    reason: str = ""
    cause: str = ""
    off_path: bool = False
    seconds: float = 0.0
    usage: Json = field(default_factory=dict)
    answered: int = 0  # messages that it had dealt with when it last stopped

    def has_answered(self, message: int | None) -> bool:
        """Whether that message is dealt with, and the run has gone on to a later one."""
        return message is not None and message < self.answered and self.owned

    def to_json(self) -> Json:
        return asdict(self)


@dataclass(slots=True)
class Write:
    """One effect on the world.

    Its state is "unknown" from the moment that its intent is on record until it is "done", has
    definitely "failed", or is found not to have happened ("undone").
    """

    id: str
    run: str
    tool: str
    arguments: Json
    state: Literal["unknown", "done", "failed", "undone"] = "unknown"
    attempt: int = 0
    deadline: float = 0.0  # when the latest attempt runs out of time
    outcome: Json = field(default_factory=dict)
    origin: str = ""  # the tool's module
    tenant: str = ""  # whose `once_per` key it holds, as in `once_per.Key`
    running: float = 0.0  # until when the latest attempt's lease lasts, or 0 once that is over

    @property
    def is_running(self) -> bool:
        return self.state == "unknown" and self.running > 0

    @property
    def is_erased(self) -> bool:
        """Whether its run is gone, and only hashes of its key and its arguments are left."""
        return not self.run

    @property
    def lacks_result(self) -> bool:
        """Whether a person or `reconcile` said that it happened, but not what it returned."""
        return self.state == "done" and "found_by" in self.outcome and self.result is None

    @property
    def result(self) -> Any:
        return self.outcome.get("value")

    def to_json(self) -> Json:
        names = ("id", "run", "tool", "arguments", "state", "result")
        return {name: getattr(self, name) for name in names} | {"late": "late" in self.outcome}


@dataclass(slots=True)
class Item:
    """Something that needs a person.

    Attributes:
        kind: An "approval", a write's "unknown" outcome, a "hand_off", a run that has "failed", or
            one that has "stopped" with no process to continue it.
        details: For the last three: the `cause`, the `input`, the `writes` so far, and the
            `decisions` that people have made on the run.
        messages: Those that have come since, and that the run has not read: `id`, `input` and `at`.
        request: The message that the item is about.
        conversation: All the run's messages, in the same form, with the `output` of those answered.
        findings: What the design passed to `hand_off`.
        writes: Those that the run has made, or may have made.
        steps: The reads, steps and model answers for the latest message: `kind`, `name`, `input`,
            `output` and `error`. A `Result` often goes to the customer, so its items have none.
    """

    id: str
    run: str
    kind: Literal["approval", "unknown", "hand_off", "failed", "stopped"]
    reason: str
    tool: str | None = None
    arguments: Json | None = None
    details: Json = field(default_factory=dict)
    created: float = 0.0
    expires: float | None = None
    expired: bool = False
    decision: Json | None = None  # verdict, by, at, and a reason or an edit
    space: str = ""
    tenant: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    messages: list[Json] = field(default_factory=list)
    request: Any = None
    conversation: list[Json] = field(default_factory=list, repr=False)
    findings: Any = None
    writes: list[Json] = field(default_factory=list, repr=False)
    steps: list[Json] = field(default_factory=list, repr=False)

    @property
    def may_be_a_retry(self) -> bool:
        """Whether the run has made this write before, so that `settle` can let that one stand."""
        return "repeats" in self.details

    @property
    def next(self) -> list[str]:
        """The commands that a person can choose from."""
        if self.kind == "approval":
            done = [f"turnout settle {self.id} --happened"] if self.may_be_a_retry else []
            return [f"turnout approve {self.id}", f"turnout reject {self.id} --reason TEXT", *done]
        if self.kind == "unknown":
            return [f"turnout settle {self.id} --{way}" for way in ("happened", "not-happened")]
        resume = [] if self.kind == "hand_off" else [resume_command(self.run, self.tenant)]
        return [*resume, f"turnout close {self.id}"]

    def to_json(self) -> Json:
        return asdict(self) | {"next": self.next, "may_be_a_retry": self.may_be_a_retry}


@dataclass(slots=True)
class Stored:
    """All that the journal holds of one run."""

    record: RunRecord
    events: list[Event]
    items: list[Item] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    messages: list[Json] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Delivery:
    """One reply of a run, as `on_reply` is given it.

    Attributes:
        id: The same each time that this reply is delivered, so that a receiver can drop repeats.
        message: The id of the message that it answers, which is the run's id for the first.
    """

    id: str
    run: str
    message: str
    output: Any
    tenant: str = ""
    labels: dict[str, str] = field(default_factory=dict)


def resume_command(run: str, tenant: str = "") -> str:
    flags = [f"--tenant={tenant}"] if tenant else []
    return shlex.join(["turnout", "resume", *flags, *["--"] * run.startswith("-"), run])
