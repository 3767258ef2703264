"""Pydantic AI's messages, as `all_messages_json()` and `new_messages_json()` write them.

A list may stand alone, or under `messages` in a record with an id and a grade. Lists of one
conversation are joined, and a message that several of them repeat counts once.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any
from zlib import crc32

from turnout.models.messages import Json
from turnout.traces.readers import fields, messages
from turnout.traces.readers.fields import count, first, label, listed, mapping, text
from turnout.traces.readers.format import Format
from turnout.traces.readers.messages import Said
from turnout.traces.readers.sessions import once
from turnout.traces.trace import Trace

_HOLDERS = ("messages", "all_messages", "new_messages", "message_history", "history")


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and "kind" in value and "parts" in value and "role" not in value


def _messages(record: Json) -> list[Any]:
    return [record] if _is_message(record) else listed(first(record, *_HOLDERS))


def matches(record: Json) -> bool:
    return any(map(_is_message, _messages(record)[:1]))


def session(record: Json, before: str) -> str:
    opening, alone = _messages(record)[0], _is_message(record)
    own = fields.conversation(record) or (not alone and label(record.get("id")))
    if found := own or fields.conversation(opening) or (alone and before):
        return found
    # Older versions write no id, but every history of a conversation opens with the same message.
    began = next(filter(None, (first(part, "timestamp") for part in opening["parts"])), None)
    return f"{began}/{crc32(ascii(opening['parts']).encode()):08x}" if began else ""


def read(records: list[Json]) -> Trace | None:
    transcript = messages.Transcript()
    for message in once((each for record in records for each in _messages(record)), _identity):
        if message.get("kind") not in ("request", "response"):
            raise ValueError("a message is neither a request nor a response")
        if message.get("instructions") and not transcript.turns:
            transcript.add(Said("system", text(message["instructions"])))
        for said in _reply(message) if message["kind"] == "response" else _request(message):
            transcript.add(said)
    return transcript.trace("", "pydantic-ai", fields.labels(records[-1]))


def _identity(message: Json) -> object:
    stamps = [first(each, "timestamp") for each in (message, *message["parts"])]
    return any(stamps) and repr((stamps, message["parts"]))


def _request(message: Json) -> Iterator[Said]:
    for part in message["parts"]:
        kind, content = part["part_kind"], part.get("content")
        if kind == "system-prompt":
            yield Said("system", text(content))
        elif kind == "user-prompt":
            pieces = content if isinstance(content, list) else [content]
            words = (p if isinstance(p, str) else first(p, "content") for p in pieces)
            yield Said("user", "\n".join(text(piece) for piece in words if piece))
        elif kind == "speech":
            yield Said("user", text(part.get("transcript")))
        elif part.get("tool_name") and kind in ("tool-return", "retry-prompt"):
            yield _result(part)


def _reply(message: Json) -> Iterator[Said]:
    words, calls, results = [], [], []
    for part in message["parts"]:
        kind = part["part_kind"]
        if kind in ("text", "speech"):
            words.append(text(first(part, "content", "transcript")))
        elif kind.endswith("tool-call"):
            given = fields.arguments(part.get("args"))
            calls.append((text(part.get("tool_call_id")), text(part["tool_name"]), given))
        elif kind.endswith("tool-return"):
            results.append(_result(part))
        elif kind not in ("thinking", "file", "compaction"):
            raise ValueError(f'a reply has a part of the unknown kind "{kind[:40]}"')
    usage = mapping(message.get("usage"))
    sent = count(usage, "input_tokens", "request_tokens")
    written = count(usage, "output_tokens", "response_tokens")
    cached = count(usage, "cache_read_tokens"), count(usage, "cache_write_tokens")
    used = fields.used(sent, *cached, written, cost=usage.get("cost"))
    model = text(message.get("model_name"))
    yield Said("assistant", "".join(words), tuple(calls), name=model, used=used)
    yield from results


def _result(part: Json) -> Said:
    failed = part["part_kind"] == "retry-prompt" or part.get("outcome", "success") != "success"
    id, name = text(part.get("tool_call_id")), text(part.get("tool_name"))
    return Said("tool", text(part.get("content")), (), id, name, failed or None)


FORMAT = Format(name="Pydantic AI messages", matches=matches, session=session, lines=read)
