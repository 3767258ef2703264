"""ShareGPT conversations, with tools as LLaMA-Factory writes them or in Hermes's tags."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from turnout.models.messages import Json
from turnout.traces.readers import fields, messages
from turnout.traces.readers.fields import decoded, first, label, listed, mapping, text
from turnout.traces.readers.format import Format
from turnout.traces.trace import Trace

_HOLDERS = ("conversations", "conversation", "messages", "items")
_ROLES = {
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard"), "assistant"),
    **dict.fromkeys(("observation", "function_response"), "tool"),
}
_THOUGHT = re.compile(r"\A\s*<think>.*?</think>\s*", re.DOTALL)


def matches(record: Json) -> bool:
    opening = listed(first(record, *_HOLDERS))[:1]
    return bool(opening) and ("conversations" in record or bool(first(opening[0], "from")))


def read(record: Json) -> Trace:
    said: list[Json] = [{"role": "system", "content": record.get("system")}]
    for message in listed(first(record, *_HOLDERS)):
        waiting = len(said[-1].get("tool_calls") or ())
        said += [message] if "role" in message else _messages(message, waiting)
    transcript, labels = messages.Transcript(messages.read_all(said)), fields.labels(record)
    id = fields.conversation(labels) or label(record.get("id"))
    trace = transcript.trace(id, "sharegpt", labels)
    trace.tools = fields.schemas(record.get("tools"))
    return trace


def _messages(message: Json, waiting: int) -> Iterator[Json]:
    """One message in OpenAI's words. `waiting` counts the calls in the message before."""
    if "from" not in message or "value" not in message:
        raise ValueError('a message has no "from" or no "value"')
    speaker, value = text(message["from"]).strip().lower(), text(message["value"])
    role = _ROLES.get(speaker, speaker)
    if role == "function_call":
        yield {"role": "assistant", "tool_calls": _calls(_THOUGHT.sub("", value))}
    elif role == "assistant":
        if "<functioncall>" in value:
            raise ValueError("a call is written after <functioncall>, which is not JSON")
        words, tagged = _tagged("tool_call", _THOUGHT.sub("", value))
        calls = [call for each in tagged for call in _calls(each)]
        yield {"role": role, "content": words, "tool_calls": calls or message.get("tool_calls")}
    elif role == "tool" or (waiting and value.lstrip().startswith("<tool_response>")):
        results: list[Any] = [*map(_unwrapped, _tagged("tool_response", value)[1])] or [value]
        several = decoded(value) if len(results) < waiting else None
        if isinstance(several, list) and len(several) == waiting:
            results = several
        yield from ({"role": "tool", "content": text(result)} for result in results)
    else:
        yield {"role": role, "content": value}


def _tagged(tag: str, value: str) -> tuple[str, list[str]]:
    """The text outside these tags, and what stands inside each."""
    before, *rest = value.split(f"<{tag}>")
    pieces = [piece.partition(f"</{tag}>") for piece in rest]
    outside = before + "".join(after for _, _, after in pieces)
    return outside.strip() if rest else value, [inside.strip() for inside, _, _ in pieces]


def _calls(value: str) -> list[Any]:
    calls = listed(value)
    if not calls or not all(first(call, "name", "function") for call in calls):
        raise ValueError('a tool call is not a JSON object with a "name"')
    return calls


def _unwrapped(result: str) -> Any:
    body = mapping(result)
    return body["content"] if "content" in body and "name" in body else result


FORMAT = Format(name="ShareGPT conversations", matches=matches, run=read, unique_ids=False)
