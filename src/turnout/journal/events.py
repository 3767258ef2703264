"""The kinds of event, each with the fields of its `data`.

To add a kind, declare it here. Write one with `scope.add(Gated, reason=...)`, or with `run.mark`
if it is about the whole run, and read one with `event.read(Gated)`. mypy checks the fields both
ways. An event about a call also holds the call's `name`, and `by`, which says who chose the call.
To have `turnout show` print it, give `shown=`, as `Decided` does.

Journals outlive releases, so a field that is added to an existing kind must be `NotRequired`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NotRequired, TypedDict, cast

from turnout.journal.records import Data, Event, Json, Status
from turnout.text import text_of, when

RESULTS: set[str] = set()
"""The kinds that end a call. A resumed run gets their data, and does not make the call again."""

SHOWN: dict[str, Callable[[Any], str]] = {}


def kind(
    name: str, *, result: bool = False, shown: Callable[[Any], str] | None = None
) -> Callable[[type[Data]], type[Data]]:
    """Declare a kind of event. `name` is stored in the journal, and is its `Event.kind`.

    `shown` makes a line from its data, which is printed under its step, or else after all steps.
    """

    def declare(fields: type[Data]) -> type[Data]:
        fields.kind = name  # type: ignore[attr-defined]
        if result:
            RESULTS.add(name)
        if shown:
            SHOWN[name] = shown
        return fields

    return declare


def each(kind: type[Data], events: Iterable[Event]) -> Iterator[tuple[Event, Data]]:
    """The events of one kind, each with its typed data."""
    return ((event, data) for event in events if (data := event.read(kind)) is not None)


def start_of(events: Sequence[Event]) -> "Started":
    """What a run was started with."""
    return cast("Started", events[0].data)


def answers(events: Iterable[Event]) -> "list[Closed]":
    """What became of each of a run's messages: its reply, or the `halt` that handed it off."""
    return [closed for event, closed in each(Closed, events) if not event.scope]


def usage_of(event: Event) -> Json | None:
    """The tokens and cost of an event that stands for a model call."""
    call = event.read(Replied) or event.read(Abandoned)
    return call["usage"] if call else None


# Events about a whole run. Their `key` and `scope` are empty.


@kind("start")
class Started(TypedDict):
    """The first event of every run: what it was started with."""

    input: Json
    digest: str  # of the input, to tell a redelivery from another request with the same id
    model: Json | None
    limits: dict[str, float]
    given_deps: bool
    folder: str
    queue: NotRequired[str]
    cwd: NotRequired[str]  # the working folder, which relative paths in its tools depend on


@kind("resume")
class Resumed(TypedDict):
    """A process took the run up again."""

    limits: NotRequired[dict[str, float]]


@kind("stop")
class Stopped(TypedDict):
    """A process put the run away. The fields are those of `Result`."""

    status: Status
    reason: str | None
    cause: str
    off_path: bool
    findings: Any
    traceback: str | None
    seconds: float


@kind("branch")
class Branched(TypedDict):
    """A concurrent branch was given a number, which tells it from others that are like it."""

    group: str
    number: int
    traits: list[str]


@kind("reopen")
class Reopened(TypedDict):
    """These calls failed or were cancelled, and a resumed run makes them again."""

    calls: list[str]
    not_renamed: NotRequired[list[str]]  # recorded calls that were wrongly taken for new ones


class TimerTraits(TypedDict):
    """What a resumed run knows a sleep or a timeout by."""

    inside: str  # the key of the flow or step that started it
    line: str  # a hash of the line of code that did
    seconds: float
    hints: list[str]  # which tell it from others that the same line started, the surest first
    is_sleep: bool
    raises: bool  # it cancels what is awaited, which `asyncio.wait` does not
    paces: bool  # it may be a rate limiter's, which a resumed run need not start again


@kind("timers")
class TimersEnded(TypedDict):
    """Sleeps or timeouts of the flow's own ended, at one moment. `Reopened` may name the `id`."""

    id: str
    timers: list[TimerTraits]
    ahead_of: list[str]  # calls whose results were stored by then, but had not reached the code


# Events about one call.


class _Result(TypedDict, total=False):
    """The fields of every event that ends a call."""

    seconds: float
    error: str


class _Value(_Result, total=False):
    """The fields of an event that ends a call which returns a value."""

    value: Any
    types: Any  # the names of the value's types, where its annotation says too little


@kind("open")
class Opened(TypedDict):
    """A call that can have other calls inside it began."""

    kind: str  # flow, step, ask, agent, attempt, delegate, tool or check
    input: NotRequired[str]
    limits: NotRequired[dict[str, float]]
    removable: NotRequired[bool]
    outside: NotRequired[str]  # the framework that an outside agent is written in
    # An ask or an agent also has these:
    system: NotRequired[str]
    tools: NotRequired[list[str]]
    overhead: NotRequired[int]  # tokens that go with every model call
    turns: NotRequired[int | None]


@kind("close", result=True)
class Closed(_Value, total=False):
    """A step, ask, agent or attempt returned, or the run answered a message."""

    halt: Json  # the hand-off that an attempt caught, or why a message was given to a person
    person: Json  # of a message that was given back: the closed `item`, the `input` and the `note`
    history: Json  # what an outside agent remembers, in its library's own form


@kind("raise", result=True)
class Raised(_Result):
    """A step, ask or agent raised an exception. A resumed run gets it again, until `Reopened`."""

    exception: Json
    causes: list[str]  # the calls inside it whose failure led to this one


@kind("cancel")
class Cancelled(TypedDict):
    """The flow stopped waiting for a call, as after a timeout or a lost race."""

    kind: str
    arguments: NotRequired[Json]  # a read's, which no other event holds


@kind("model", result=True)
class Replied(TypedDict):
    """A model replied. The fields are those of `Reply`."""

    message: Json
    stop: str
    usage: Json
    model: str
    seconds: float
    detail: NotRequired[str]
    summary: NotRequired[bool]  # it was asked to summarize, to make room in its context


@kind("abandon")
class Abandoned(TypedDict):
    """A model call was sent, and cancelled before its reply. Its `usage` is an estimate."""

    usage: Json


@kind("tool", result=True)
class ToolEnded(_Value, total=False):
    """A tool returned or failed. A model is given `text`, and code is given `value`."""

    arguments: Json | None
    text: str
    call: int  # its place among the calls of the model's reply
    retry: bool
    rejected: bool
    cause: Json  # the exception behind a read's error, for code that catches it
    asked: str  # a hash of a write as it was asked for, which its retry has too
    path: str  # a hash of the names and inputs of the calls around a write
    route: list[tuple[str, str]]  # the id and the code of each of those, and of each branch
    retried: list[str]  # the writes that its caller had given up waiting for
    went_on_to: list[str]  # the `asked` of the writes that followed those, in the try that failed
    in_handler: str  # the lane that asked for this write in an `except` or `finally` block
    skipped: bool  # an earlier write of the same turn did not go through
    writes: bool
    reused: str  # the run that had already made this write


@kind("check", result=True)
class Checked(_Result, total=False):
    """An answer was checked. It passed unless there is an `error`."""

    tool: str  # the tool whose failure kept the check from finishing


@kind("note")
class Noted(TypedDict):
    """Turnout said something to a model, such as why its answer cannot be used."""

    text: str
    fresh: bool  # it replaces the conversation so far


@kind("gate")
class Gated(TypedDict):
    """A write came to its gate. `item` is the inbox item, if it needs a person."""

    arguments: Json
    reason: str
    item: str | None
    rivals: list[str]  # other writes that hold its `once_per` key
    refused: NotRequired[str]  # why the edit in the last decision could not be used
    redoes: NotRequired[list[str]]  # the same writes before, and the one that may have undone them
    repeats: NotRequired[str]  # the write whose result it gets, if a person says that that stands


def _decision_line(decision: "Decided") -> str:
    edit = f", changed to {text_of(decision['edit'])}" if "edit" in decision else ""
    verdict = decision["verdict"].replace("_", " ")
    return f"{verdict} by {decision['who']}, {when(decision['at'])}{edit}"


@kind("decision", shown=_decision_line)
class Decided(TypedDict):
    """A person decided on a write."""

    item: str
    verdict: str
    by: str
    who: str | None
    at: float
    reason: NotRequired[str]
    edit: NotRequired[Json]


@kind("intent")
class Intended(TypedDict):
    """A write is about to be attempted. This is on disk before the attempt begins."""

    arguments: Json
    attempt: int
    write: str


# Events that go to listeners, and are never stored.


@kind("call")
class Calling(TypedDict):
    """A model or a tool is being called."""

    kind: str
    arguments: NotRequired[Json | None]


@kind("text")
class Streamed(TypedDict):
    """A piece of a model's reply. An empty one means that the reply starts again."""

    name: str  # of the ask or agent
    text: str
