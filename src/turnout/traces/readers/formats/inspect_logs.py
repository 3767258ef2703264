"""Inspect's evaluation logs. A `.json` log holds its samples, and an `.eval` log is a zip of them.

A sample's messages are the conversation. Its events add the tokens, and the model calls that the
messages do not show, such as a subagent's. A scorer's model calls are not the agent's.
"""

from __future__ import annotations

import copy
import json
import zipfile
import zlib
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

from turnout.models.messages import Json, Usage
from turnout.traces.readers import fields, files, messages
from turnout.traces.readers.fields import count, first, label, listed, mapping, text
from turnout.traces.readers.format import Complain, Format
from turnout.traces.readers.messages import Said
from turnout.traces.trace import Trace

_ZSTANDARD = 93  # the number that zip gives to this compression
_ATTACHMENT = "attachment://"
_LETTERS = {"C": 1, "I": 0, "P": 0.5, "N": 0}


def unwrap(log: Json) -> list[Any] | None:
    if "eval" not in log or not first(log["eval"], "task"):
        return None
    if not log.get("samples"):
        raise ValueError("the Inspect log holds no samples")
    return [sample | {"log": log["eval"]} for sample in log["samples"]]


def matches(record: Json) -> bool:
    return "epoch" in record and "messages" in record and "target" in record


def read(sample: Json) -> Trace:
    log, attachments = mapping(sample.get("log")), mapping(sample.get("attachments"))
    events = listed(sample.get("events"))
    events = [*takewhile(lambda event: event.get("type") not in ("scorer", "scorers"), events)]
    asked = [e for e in events if e["event"] == "model" and not e.get("error") and _reply(e)]
    said = _whole(listed(sample["messages"]), attachments)
    places = [place for place, message in enumerate(said) if message["role"] == "assistant"]
    by_id = {said[place].get("id"): place for place in places}
    # Early versions gave messages no ids.
    own = dict(zip(reversed(range(len(asked))), reversed(places), strict=False))
    if None not in by_id:
        own = {n: by_id[id] for n, e in enumerate(asked) if (id := _reply(e).get("id")) in by_id}
    results = {e.get("id"): e for e in events if e["event"] == "tool"}
    transcript, done = messages.Transcript(), 0

    def hear(until: int) -> None:
        for place in range(done, until):
            for message in _said(said[place]):
                transcript.add(message)
                if message.role == "assistant" and said[place].get("source") == "input":
                    transcript.turns[-1].by = "code"  # the data set wrote it

    for n, event in enumerate(asked):
        if n in own and own[n] >= done:
            hear(own[n] + 1)
            done = own[n] + 1
        else:
            start = next((place for place in places if place >= done), len(said))
            hear(start)
            done = start
            [reply] = _said(_whole(_reply(event), attachments))
            transcript.add(reply, "subagent")
            for id in (id for id, _, _ in reply.calls if id in results):
                ended = _whole(results[id], attachments)
                answer = {"role": "tool", "tool_call_id": id, "content": ended.get("result")}
                transcript.add(_said(ended | answer)[0])
        used = _used(event["output"].get("usage"))
        transcript.turns[-1].usage = used and Usage(1, *used)
        transcript.turns[-1].model = text(event.get("model"))
    hear(len(said))
    for call in (call for turn in transcript.turns for call in turn.calls):
        call.delegates = bool(first(results.get(call.id), "agent", "agent_span_id"))
    broken = bool(sample.get("error") or sample.get("invalidation"))
    return Trace(
        f"{label(sample['id'])}/{label(sample['epoch'])}",
        transcript.turns,
        transcript.system,
        fields.schemas(_whole(asked[0].get("tools"), attachments) if asked else None),
        case=label(sample["id"]),
        task=text(log.get("task")),
        passed=None if broken else _passed(mapping(sample.get("scores"))),
        outcome="unscored" if broken else None,
        aliases=(text(sample["uuid"]),) if sample.get("uuid") else (),
        format="inspect",
    )


def _reply(event: Json) -> Json:
    return mapping(first(next(iter(listed(first(event["output"], "choices"))), None), "message"))


def _said(message: Json) -> list[Said]:
    calls = [
        {"id": call["id"], "name": call["function"], "arguments": call["arguments"]}
        for call in listed(message.get("tool_calls"))
    ]
    content = first(message.get("error"), "message") or message["content"]
    return messages.read_all([message | {"tool_calls": calls, "content": content}])


def _whole(value: Any, attachments: Json) -> Any:
    """Inspect stores a long text once, and refers to it."""
    if isinstance(value, str) and value.startswith(_ATTACHMENT):
        return attachments.get(value.removeprefix(_ATTACHMENT), value)
    if isinstance(value, dict) and attachments:
        return {key: _whole(inner, attachments) for key, inner in value.items()}
    if isinstance(value, list) and attachments:
        return [_whole(inner, attachments) for inner in value]
    return value


def _used(usage: Any) -> fields.Used | None:
    cached, stored = (count(usage, f"input_tokens_cache_{way}") for way in ("read", "write"))
    sent, written = count(usage, "input_tokens"), count(usage, "output_tokens")
    if count(usage, "total_tokens") != sent + written:  # else the input already holds them
        sent += cached + stored
    return fields.used(sent, cached, stored, written, cost=first(usage, "total_cost"))


def _passed(scores: Json) -> bool | None:
    """Every scorer that gives a single mark must give full marks."""
    values = [score["value"] for score in scores.values()]
    marks = [fields.passed(_LETTERS.get(text(value), value)) for value in values]
    return all(given) if (given := [mark for mark in marks if mark is not None]) else None


def records(path: Path, complain: Complain) -> Iterator[tuple[str, Any]]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.filename: member for member in archive.infolist()}  # the last stands
            files.check_unpacked(sum(member.file_size for member in members.values()), path)
            header = members.get("header.json") or members["_journal/start.json"]
            log = {"log": _member(archive, header)["eval"]}
            for name in sorted(name for name in members if name.startswith("samples/")):
                try:
                    yield f"{path}:{name}", _member(archive, members[name]) | log
                except (zipfile.BadZipFile, zlib.error):
                    complain(f"{path}:{name}", "its compressed data is damaged")
                except fields.MISSHAPEN as error:
                    complain(f"{path}:{name}", fields.reason(error))
    except (zipfile.BadZipFile, KeyError, RuntimeError, TypeError):
        complain(str(path), "not an Inspect log, or one that is cut short")


def _member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Any:
    if member.file_size > files.MAX_VALUE:
        raise ValueError(f"a sample unpacks to over {files.MAX_VALUE // 2**20} MB")
    if member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        with archive.open(member) as file:
            return json.loads(file.read(member.file_size))
    if member.compress_type != _ZSTANDARD:
        raise ValueError("it is compressed in a way that Inspect does not use")
    try:
        import zstandard
    except ImportError:
        raise ValueError(
            'this Inspect log needs the inspect extra: pip install ".[inspect]" in a clone'
        ) from None
    # Python reads Zstandard in a zip only from 3.14, so take the member's bytes as they are.
    packed = copy.copy(member)
    packed.compress_type, packed.file_size = zipfile.ZIP_STORED, member.compress_size
    del packed.CRC
    try:
        with archive.open(packed) as file:
            stream = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
            data = stream.read(member.file_size)
    except zstandard.ZstdError:
        data = b""
    if zlib.crc32(data) != member.CRC:
        raise ValueError("its compressed data is damaged")
    return json.loads(data)


FORMAT = Format(
    name="Inspect logs",
    matches=matches,
    unwrap=unwrap,
    run=read,
    unique_ids=False,
    suffixes=(".eval",),
    records=records,
)
