"""Keep each model reply of a study in a file, and play the replies back without the model."""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field, model_validator

from turnout import secrets
from turnout.errors import SetupError
from turnout.models.messages import (
    ContextOverflow,
    Json,
    Message,
    ProviderDown,
    ProviderError,
    Reply,
    Request,
    RequestRejected,
    Schema,
    Stop,
    once_each,
)
from turnout.text import counted

if TYPE_CHECKING:
    from turnout.models.base import Model, OnText

FORMAT, VERSION = "turnout-recording", 1
MAX_BYTES = 1_000_000_000

_HEADER = json.dumps({"format": FORMAT, "version": VERSION}) + "\n"
# The narrowest class comes first, since a fault is stored under the first that it belongs to.
_FAULTS: dict[str, type[ProviderError]] = {
    "context": ContextOverflow,
    "rejected": RequestRejected,
    "down": ProviderDown,
    "other": ProviderError,
}


class RecordingError(SetupError):
    """A recording that cannot be read, or that lacks a reply."""


class TrialName(NamedTuple):
    """The trial that a recorded reply belongs to."""

    design: str
    model: str
    case: str
    repeat: int  # from 0


_Count = Annotated[int, Field(ge=0, le=10**12)]
_Amount = Annotated[float, Field(ge=0, le=1e12)]


class _Message(BaseModel):
    """A recorded reply's message, checked."""

    role: Literal["assistant"]
    text: str = ""
    calls: list[tuple[str, str, str]] = []
    native: Json | None = None


class _Usage(BaseModel):
    """A recorded reply's usage, checked."""

    model_calls: _Count
    input_tokens: _Count
    cached_tokens: _Count
    cache_write_tokens: _Count
    output_tokens: _Count
    cost: _Amount | None


class _Reply(BaseModel):
    """`Reply.to_json`, checked, so that a damaged line is refused before any trial runs."""

    message: _Message
    stop: Stop
    usage: _Usage
    model: str
    seconds: _Amount
    detail: str = ""


class _Entry(BaseModel):
    """One line of the file: where a call stood, and what came of it."""

    design: str
    model: str
    case: str
    repeat: _Count
    scope: str
    place: _Count
    request: str
    reply: _Reply | None = None
    fault: Literal["context", "rejected", "down", "other"] | None = None
    message: str | None = None

    @model_validator(mode="after")
    def _has_one_outcome(self) -> _Entry:
        if (self.reply is None) == (self.fault is None):
            raise ValueError("a line holds either a reply or a fault")
        return self


class TrialPlan(BaseModel):
    """The options that chose which trials ran. A replay needs them to ask for the same trials."""

    repeats: Annotated[int, Field(ge=1, le=10_000)]
    stop_early: bool = False
    repeat_cases: _Count | None = None
    margin: _Amount | None = None
    traffic_off_path: Annotated[float, Field(ge=0, le=1)] | None = None


class Recording:
    """The replies of a study, by trial. Open one with `Recording.record` or `Recording.replay`."""

    def __init__(self, path: str | os.PathLike[str], *, replaying: bool) -> None:
        self.path = Path(path)
        self.replaying = replaying
        self.reused = 0  # calls that the file answered, so that a report can say what was not live
        self.plan: TrialPlan | None = None  # None if every trial was to run
        self._trials: dict[TrialName, dict[tuple[str, int], _Entry]] = {}
        try:
            self._open()
        except OSError as error:
            verb, fix = ("read", " Make one with --record.") if replaying else ("write", "")
            raise RecordingError(
                f"Cannot {verb} the recording {self.path}: {error.strerror}.{fix}"
            ) from None

    @classmethod
    def record(cls, path: str | os.PathLike[str]) -> Recording:
        """Start a recording, or continue one: only the replies that it lacks are asked for."""
        return cls(path, replaying=False)

    @classmethod
    def replay(cls, path: str | os.PathLike[str]) -> Recording:
        """Open a recording that answers every call. No model is ever asked."""
        return cls(path, replaying=True)

    @property
    def models(self) -> list[str]:
        """The names of the recorded models, in order of first appearance."""
        return list(dict.fromkeys(trial.model for trial in self._trials))

    @property
    def repeats(self) -> int:
        """How many repeats were recorded."""
        return max((trial.repeat + 1 for trial in self._trials), default=0)

    def tape(self, design: str, model: str, case: str, repeat: int) -> TrialTape:
        """The part of the recording that belongs to one trial."""
        return TrialTape(self, TrialName(design, model, str(case), repeat))

    def keep_plan(self, plan: TrialPlan) -> None:
        """Add a line for a plan that spares trials, or that replaces one which did."""
        spares = plan.stop_early or plan.repeat_cases is not None
        if not self.replaying and plan != self.plan and (spares or self.plan):
            self._write(json.dumps({"plan": plan.model_dump()}))
            self.plan = plan

    def _open(self) -> None:
        if not self.replaying:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.open("ab").close()
        if self.path.stat().st_size > MAX_BYTES:
            raise RecordingError(f"{self.path} is over 1 GB. Record the study in several files.")
        data = self.path.read_bytes()
        encoding = json.detect_encoding(data)
        try:
            text = data.decode(encoding)
        except UnicodeError:
            raise RecordingError(
                f"{self.path} is not UTF-8 text. Name a file that --record made, saved as UTF-8."
            ) from None
        if not self.replaying and _HEADER.startswith(text):
            self.path.write_bytes(_HEADER.encode())
            return
        torn = self._read(text)
        if self.replaying:
            return
        if not encoding.startswith("utf-8"):
            raise RecordingError(f"{self.path} is in {encoding}. Save it as UTF-8 to add to it.")
        if torn:
            os.truncate(self.path, data.rindex(b"\n") + 1)
        elif not data.endswith(b"\n"):
            self._write("")

    def _read(self, text: str) -> bool:
        """Take in every line, and say whether the last was cut short, as by a kill."""
        lines = text.split("\n")
        filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
        self._check_header(filled[0][1] if filled else "")
        for number, line in filled[1:]:
            try:
                if isinstance(fields := json.loads(line), dict) and "plan" in fields:
                    self.plan = TrialPlan.model_validate(fields["plan"])
                else:
                    self._keep(_Entry.model_validate(fields))
            except (ValueError, RecursionError):
                if number == len(lines):
                    return True
                raise RecordingError(
                    f"Line {number} of {self.path} is not a recorded reply. Restore the file, or "
                    f"delete that line and fill the gap with --record {self.path}."
                ) from None
        return False

    def _check_header(self, line: str) -> None:
        try:
            header = json.loads(line[:1000])
        except (ValueError, RecursionError):
            header = None
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise RecordingError(
                f"{self.path} is not a Turnout recording: its first line should be "
                f"{_HEADER.strip()}. Name a file that --record made, or a new one to record in."
            )
        if header.get("version") != VERSION:
            raise RecordingError(
                f"{self.path} is a version {header.get('version')!r} recording, and this Turnout "
                f"reads version {VERSION}. Upgrade Turnout, or record in a new file."
            )

    def _keep(self, entry: _Entry) -> None:
        trial = TrialName(entry.design, entry.model, entry.case, entry.repeat)
        self._trials.setdefault(trial, {})[entry.scope, entry.place] = entry

    def _add(self, fields: Json) -> None:
        entry = _Entry.model_validate(fields)
        self._write(secrets.to_json(fields))
        self._keep(entry)

    def _write(self, line: str) -> None:
        # One write a line, closed at once: a kill loses at most the reply that was in flight.
        try:
            with self.path.open("ab") as file:
                file.write(line.encode() + b"\n")
        except OSError as error:
            raise RecordingError(
                f"Cannot write the recording {self.path}: {error.strerror}."
            ) from None

    def _miss(self, trial: TrialName) -> RecordingError:
        if trial.model not in self.models:
            cause = f"it holds no reply from {trial.model} (found: {', '.join(self.models) or '-'})"
        elif trial.repeat >= self.repeats:
            cause = f"it holds only {counted(self.repeats, 'repeat')}"
        elif trial not in self._trials:
            cause = "that trial made no recorded call"
        else:
            cause = (
                "this request was not recorded. A prompt, a tool, a tool's result or the case has "
                "changed, or the recording was stopped early"
            )
        return RecordingError(
            f"{self.path} cannot answer design {trial.design!r} on case {trial.case!r}, repeat "
            f"{trial.repeat + 1}: {cause}. To record what is missing, run the same command with "
            f"--record {self.path} in place of --replay."
        )


@dataclass(slots=True)
class TrialTape:
    """What a trial's run calls in place of its model."""

    recording: Recording
    trial: TrialName
    replayed_seconds: float = 0.0  # the recorded time of the replies that came without a wait

    async def reply(
        self, scope: str, place: int, request: Request, model: Model, on_text: OnText | None = None
    ) -> Reply:
        """Give the reply for this place in this scope, from the file or else from the model."""
        recording, asked = self.recording, fingerprint(request)
        entry = recording._trials.get(self.trial, {}).get((scope, place))
        # An outage says nothing about a design, so a recording that continues tries again.
        if entry and entry.fault == "down" and not recording.replaying:
            entry = None
        if entry and (entry.request == asked or entry.request == _as_first_sent(request)):
            return self._play(entry, on_text)
        if recording.replaying:
            raise recording._miss(self.trial)
        where = {**self.trial._asdict(), "scope": scope, "place": place, "request": asked}
        try:
            reply = await model.complete(request, on_text)
        except ProviderError as error:
            fault = next(name for name, kind in _FAULTS.items() if isinstance(error, kind))
            recording._add({**where, "fault": fault, "message": secrets.mask(str(error))})
            raise
        recording._add({**where, "reply": reply.to_json()})
        return reply

    def _play(self, entry: _Entry, on_text: OnText | None) -> Reply:
        self.recording.reused += 1
        if entry.reply is None:
            raise _FAULTS[entry.fault or "other"](entry.message)
        reply = Reply.from_json(secrets.reveal(entry.reply.model_dump()))
        self.replayed_seconds += reply.seconds
        if on_text and reply.message.text:
            on_text(reply.message.text)
        return reply


def fingerprint(request: Request) -> str:
    """A hash of what the model is asked, the same in every wire format."""
    tools = [_digest(tool) for tool in request.tools]
    messages = [_digest(message) for message in request.messages]
    return _hash([request.system, messages, tools, request.output and _digest(request.output)])


def _as_first_sent(request: Request) -> str:
    """The hash in a recording by version 0.1.0, which sent only the opening of each docstring."""
    tools = [
        tool if tool.opening is None else Schema(tool.name, tool.opening, tool.schema)
        for tool in request.tools
    ]
    return fingerprint(replace(request, tools=tools))


@once_each
def _digest(part: Message | Schema) -> str:
    if isinstance(part, Message):
        return _hash({**part.to_json(), "native": None})
    return _hash([part.name, part.description, part.schema])


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
