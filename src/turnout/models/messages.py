"""What is said to a model and what it says back, in no provider's wire format."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import Any, Literal, TypeVar

from turnout.errors import SetupError, TurnoutError

Json = dict[str, Any]
T = TypeVar("T")
Part = TypeVar("Part", bound="Message | Schema")

Stop = Literal["end", "tools", "paused", "length", "refusal", "context", "malformed", "unknown"]
"""Why a reply ended. Only "end" and "tools" are usable, and "paused" asks to be sent again.
"malformed" is a call or a typed answer that the server could not parse."""

MAX_ATTACHMENT_BYTES = 32_000_000
_SIGNATURES = {
    "application/pdf": rb".{0,1000}%PDF-",
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb"RIFF....WEBP",
}


@dataclass(frozen=True, slots=True)
class Attachment:
    """An image or a PDF that goes to the model with an input."""

    media_type: str
    data: str = field(repr=False)  # base64
    name: str = ""

    @classmethod
    def from_file(cls, path: str | Path) -> Attachment:
        """Read a PNG, JPEG, GIF, WebP or PDF file of up to 32 MB."""
        try:
            with open(path, "rb") as file:
                return cls.from_bytes(file.read(MAX_ATTACHMENT_BYTES + 1), Path(path).name)
        except OSError as error:
            raise TurnoutError(f"Can't attach {path}: {error.strerror}.") from None

    @classmethod
    def from_bytes(cls, content: bytes, name: str = "") -> Attachment:
        """The type comes from the content, as providers reject a file whose name misleads."""
        shown = name or "The attachment"
        if len(content) > MAX_ATTACHMENT_BYTES:
            raise TurnoutError(f"{shown} is over 32 MB. Attach a smaller file.")
        for media_type, signature in reversed(_SIGNATURES.items()):
            if re.match(signature, content, re.DOTALL):
                return cls(media_type, base64.b64encode(content).decode(), name)
        raise TurnoutError(
            f"{shown} is not a PNG, JPEG, GIF, WebP or PDF file. Convert it, or pass its text."
        )

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.data}"


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's request to call one tool."""

    id: str
    name: str
    arguments: str  # the model's own text, which need not be valid JSON


@dataclass(slots=True)
class Message:
    """One turn. It never changes once sent, so a provider may keep its encoding in `encoded`."""

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""  # the call that a tool message answers
    is_error: bool = False
    attachments: tuple[Attachment, ...] = ()
    native: Json | None = None  # what must go back unchanged (thinking), under its format's name
    encoded: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)

    def to_json(self) -> Json:
        data: Json = {"role": self.role}
        if self.text:
            data["text"] = self.text
        if self.calls:
            data["calls"] = [[call.id, call.name, call.arguments] for call in self.calls]
        if self.call_id:
            data["call_id"] = self.call_id
        if self.is_error:
            data["is_error"] = True
        if self.attachments:
            data["attachments"] = [[a.media_type, a.data, a.name] for a in self.attachments]
        if self.native:
            data["native"] = self.native
        return data

    @classmethod
    def from_json(cls, data: Json) -> Message:
        return cls(
            data["role"],
            data.get("text", ""),
            tuple(ToolCall(*call) for call in data.get("calls", ())),
            data.get("call_id", ""),
            data.get("is_error", False),
            tuple(Attachment(*attachment) for attachment in data.get("attachments", ())),
            data.get("native"),
        )


@dataclass(slots=True)
class Schema:
    """A tool's arguments, or the shape of a typed answer. The root is always an object."""

    name: str
    description: str
    schema: Json
    encoded: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    # The description up to its first section, if there is more. Version 0.1.0 sent only this.
    opening: str | None = field(default=None, repr=False, compare=False)


def once_each(work: Callable[[Part], T]) -> Callable[[Part], T]:
    """Keep a function's result on the message or schema, which a loop sends again on every turn."""
    key = f"{work.__module__}.{work.__name__}"

    @wraps(work)
    def kept(part: Part) -> T:
        if key not in part.encoded:
            part.encoded[key] = work(part)
        result: T = part.encoded[key]
        return result

    return kept


@dataclass(slots=True)
class Request:
    """All that is sent to a model in one call."""

    system: str
    messages: Sequence[Message]
    tools: Sequence[Schema] = ()
    output: Schema | None = None  # None asks for plain text
    examples: int = 0  # how many of the first messages are worked examples
    # Shared by the turns of one loop, so that a provider encodes all but the messages only once.
    encoded: dict[Any, Any] | None = field(default=None, init=False, repr=False, compare=False)

    def with_messages(self, messages: Sequence[Message]) -> Request:
        """The same request, for a later turn."""
        later = Request(self.system, messages, self.tools, self.output, self.examples)
        later.encoded = self.encoded = self.encoded or {}
        return later


@dataclass(slots=True)
class Usage:
    """Tokens and dollars. `input_tokens` includes the cached ones; an unknown cost is None."""

    model_calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.model_calls + other.model_calls,
            self.input_tokens + other.input_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.output_tokens + other.output_tokens,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
        )

    def to_json(self) -> Json:
        return {name: getattr(self, name) for name in self.__slots__}


@dataclass(slots=True)
class Reply:
    """What a model gave back for one request."""

    message: Message
    stop: Stop
    usage: Usage
    model: str = ""  # "provider:name" of the model that spoke
    seconds: float = 0.0
    served: Json = field(default_factory=dict, compare=False)  # the modes it is billed in
    detail: str = ""  # why it is unusable, in the server's words if it gave any

    def to_json(self) -> Json:
        data = {
            "message": self.message.to_json(),
            "stop": self.stop,
            "usage": self.usage.to_json(),
            "model": self.model,
            "seconds": round(self.seconds, 4),
        }
        return data | {"detail": self.detail} if self.detail else data

    @classmethod
    def from_json(cls, data: Json) -> Reply:
        message, usage = Message.from_json(data["message"]), Usage(**data["usage"])
        detail = data.get("detail", "")
        return cls(message, data["stop"], usage, data["model"], data["seconds"], detail=detail)


class ProviderError(Exception):
    """A model call that gave no reply."""


class ProviderDown(ProviderError):
    """A passing fault that outlasted the retries. The run fails, and can be resumed."""


class RequestRejected(ProviderError):
    """The provider refused this request, and would again."""


class ContextOverflow(RequestRejected):
    """The request is longer than the model's context."""


class OutOfCredit(SetupError):
    """The account has run out of credit or met its spending limit, so waiting will not help."""
