"""What a provider's error means: try again, fix the set-up, or give this request up."""

from __future__ import annotations

import contextlib
import json
import re
import time
import uuid
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from turnout.errors import SetupError
from turnout.models.base import Model
from turnout.models.messages import (
    ContextOverflow,
    Message,
    OutOfCredit,
    ProviderDown,
    Reply,
    RequestRejected,
    Stop,
    ToolCall,
    Usage,
)
from turnout.secrets import printable

_CREDIT = re.compile(
    r"insufficient_quota|billing_error|credit balance|spend(ing)?[ _-](limit|cap)|API usage limit",
    re.IGNORECASE,
)
_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) is too long|input token count"
    r"|maximum (prompt|model) length|request_too_large|request too large",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"API key (not valid|expired)|valid API key|API_KEY_INVALID")
_FLAGGED = re.compile(r"flagged|moderation|content_policy", re.IGNORECASE)
_RETRY_IN = re.compile(
    r"(?:try again in|retry in|retryDelay\W+) ?(?:(\d+)h)?(?:(\d+)m(?!s))?(\d+(?:\.\d+)?)(ms|s)\b"
)
# Gemini names a wait of a few seconds even for these.
_NO_QUOTA = re.compile(r"limit: 0\b|quotaId\W+\w*PerDay")
_PER_MINUTE = re.compile(r"too large.*tokens per min.*Limit (\d+), Requested (\d+)")
_SHORTEST_CAP = 256  # tokens

# An error inside a 200 reply has a name where the others have a status.
_STATUS_OF = (
    (429, re.compile("rate_limit|insufficient_quota")),
    (401, re.compile("authentication|permission")),
    (404, re.compile("not_found_error|model_not_found")),
    (400, re.compile("invalid|context_length|policy|image|too_large|mismatch|billing")),
)


class Fault(Exception):
    """One failed attempt. `status` is 0 when no reply arrived, or none that could be read."""

    def __init__(self, status: int, error: Any, headers: Mapping[str, str] | None = None) -> None:
        if isinstance(error, list) and error:  # Gemini wraps its errors in a list.
            error = error[0]
        if isinstance(error, dict) and error.get("error"):
            error = error["error"]
        self.status = _inner_status(error) if status == 200 else status
        self.message = _message(error)
        self.headers = headers or {}
        self._fields: Mapping[str, Any] = error if isinstance(error, dict) else {}
        self.text = str(error)[:20_000]

    def kind(self) -> type[Exception]:
        """What to raise once no attempt is left."""
        status = self.status
        if status == 402 or (status in (400, 403, 429) and _CREDIT.search(self.text)):
            return OutOfCredit
        if status == 429 and _NO_QUOTA.search(self.text):
            return OutOfCredit
        if status == 413 or (status in (400, 422, 429, 500) and _OVERFLOW.search(self.text)):
            return ContextOverflow
        if status in (0, 408, 409, 429) or status >= 500:
            return ProviderDown
        if status == 403 and _FLAGGED.search(self.text):
            return RequestRejected
        if status in (401, 403, 404, 405, 407) or status < 400 or _BAD_KEY.search(self.text):
            return SetupError
        return RequestRejected

    def may_retry(self) -> bool:
        told = self.headers.get("x-should-retry")
        return told == "true" if told in ("true", "false") else self.kind() is ProviderDown

    def wait(self) -> float | None:
        """The seconds that the server asked us to wait, if it said."""
        for header, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
            with contextlib.suppress(KeyError, ValueError):
                if (seconds := float(self.headers[header]) * unit) >= 0:
                    return seconds
        with contextlib.suppress(KeyError, ValueError):
            date = parsedate_to_datetime(self.headers["retry-after"])
            return max(date.timestamp() - time.time(), 0)
        if said := _RETRY_IN.search(self.text):
            seconds = float(said[3]) * (0.001 if said[4] == "ms" else 1)
            return float(said[1] or 0) * 3600 + float(said[2] or 0) * 60 + seconds
        return None

    def smaller_cap(self, cap: int | None) -> int | None:
        """A cap that would fit, if this one alone took the request past the tokens of a minute."""
        if cap and (said := _PER_MINUTE.search(self.text)):
            room = cap - (int(said[2]) - int(said[1]))
            return room if _SHORTEST_CAP <= room < cap else None
        return None

    def as_reply(self, model: Model) -> Reply | None:
        """The reply that this error stands for: Azure's refusal, or output that Groq rejected."""
        code = self._fields.get("code")
        if code not in (
            "content_filter",
            "tool_use_failed",
            "json_validate_failed",
            "output_parse_failed",
        ):
            return None
        stop: Stop = "refusal" if code == "content_filter" else "malformed"
        reply = Reply(Message("assistant"), stop, Usage(), detail=self._said(model))
        if code == "tool_use_failed":  # the tool's own validation tells the model what to fix
            with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
                call = json.loads(self._fields["failed_generation"])
                made = ToolCall(
                    uuid.uuid4().hex[:9], str(call["name"]), json.dumps(call["arguments"])
                )
                return Reply(Message("assistant", calls=(made,)), "tools", Usage())
        return reply

    def _said(self, model: Model) -> str:
        return printable(self.message, model.secrets())[:800].rstrip(".")

    def final(self, model: Model, where: str, note: str = "") -> Exception:
        """The error for the caller: what happened and the fix, with no key in it."""
        kind = self.kind()
        what = f"answered {self.status}" if self.status else "gave no reply"
        if kind is OutOfCredit and _NO_QUOTA.search(self.text):
            note = "Its quota is zero, or is used up for today. Raise it, or name another model."
        elif kind is OutOfCredit:
            note = "Add credit or raise the spending limit."
        elif kind is SetupError:
            note = self._fix(model)
        return kind(f"{model.name}{where} {what}: {self._said(model)}. {note}".rstrip())

    def _fix(self, model: Model) -> str:
        if self.status == 404 and model.provider == "ollama":
            return f"Fetch the model with `ollama pull {model.id}`."
        if self.status == 404 and "No endpoints found that" in self.message:
            return (
                "None of its hosts takes all that was sent: tools, a schema, reasoning or settings."
                ' Name another model, or pass settings={"provider": {"require_parameters": False}}.'
            )
        if self.status == 407:
            return "Check the proxy's user name and password."
        if self.status in (404, 405) or self.status < 400:
            fix = "Check the model's name and the server's address."
            if model.provider == "openai":
                fix += f" For a server that has only chat completions, write chat:{model.id}."
            return fix
        return key_advice(model)


def key_advice(model: Model) -> str:
    """How to give this model its key."""
    if not model.vendor.key_variables:
        return "Check the provider's credentials."
    variable = model.vendor.key_variables[0]
    if model.withholds_key() and model.key():
        return "Pass a valid key as Model(api_key=)."
    if model.withholds_key():
        return (
            f"{variable} is not sent to this address: pass Model(api_key=), or set "
            f"{model.vendor.url_variables[0]} to the address and {variable} to its key."
        )
    return f"Set {variable} to a valid key, or pass Model(api_key=)."


def _inner_status(error: Any) -> int:
    if not isinstance(error, dict):
        return 500
    code = str(error.get("code"))
    if re.fullmatch(r"[45]\d\d", code):
        return int(code)
    name = f"{code} {error.get('type')}"
    return next((status for status, pattern in _STATUS_OF if pattern.search(name)), 500)


def _message(error: Any) -> str:
    if not isinstance(error, dict):
        return str(error) or "(no message)"
    message = str(error.get("message") or error.get("detail") or error)
    # OpenRouter's own message says only that the provider behind it failed.
    metadata = error.get("metadata")
    raw = metadata.get("raw") if isinstance(metadata, dict) else None
    return f"{message}: {raw}" if raw else message
