"""Codex sessions, from `~/.codex/sessions`: the Responses API's items, each in an envelope.

Nothing marks where one reply ends and the next begins, but for each one's token count.
That follows the reply, or in older versions comes just before it.

A fork begins with a copy of its parent's lines under new timestamps, so a copy is known by what it
says. A subagent's copy may leave some of the lines out.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from turnout.models.messages import Json
from turnout.traces.readers import fields, messages
from turnout.traces.readers.fields import first, mapping, text
from turnout.traces.readers.format import Format
from turnout.traces.readers.messages import Said
from turnout.traces.readers.sessions import once
from turnout.traces.trace import Trace

# Codex sends its own context in the user's voice.
_CONTEXT = re.compile(
    r"\s*(# AGENTS\.md instructions|<(environment_context|user_instructions|turn_aborted)>)"
)
_COUNTS = ("input", "cached_input", "cache_write_input", "output")
_EXIT_CODE = re.compile(r'(?:^Exit code: |^Process exited with code |"exit_code": ?)(-?\d+)', re.M)


def matches(line: Json) -> bool:
    typed = isinstance(line.get("type"), str) and "timestamp" in line
    return typed and isinstance(line.get("payload"), dict) and len(line) <= 5


def session(line: Json, before: str) -> str:
    return text(line["payload"].get("id")) if line["type"] == "session_meta" else before


def shares(line: Json) -> list[str]:
    names = ("id", "forked_from_id") if line["type"] == "session_meta" else ()
    return [id for name in names if (id := text(line["payload"].get(name)))]


def _without_copies(lines: list[Json]) -> Iterator[Json]:
    """The lines of each file in turn, earliest first, less the history that it began with."""
    parts: list[list[Json]] = []
    for line in lines:
        if not parts or line["type"] == "session_meta":
            parts.append([])
        parts[-1].append(line)
    history: list[Said] = []
    totals: set[str] = set()
    for part in sorted(parts, key=lambda part: text(part[0]["timestamp"])):
        copied = part[: _copied(part, history, totals)]
        # The last count stays, so that it is known if it is sent again.
        yield from [*copied[:1], *[line for line in copied if _total(line)][-1:]]
        yield from (own := part[len(copied) :])
        if len(parts) > 1:
            history += [said for line in own for said in _spoken(line)]
            totals.update(filter(None, map(_total, own)))


def _copied(part: list[Json], history: list[Said], totals: set[str]) -> int:
    """How many of the first lines repeat the history. Words alone may be said again by chance."""
    rest, end, is_certain = iter(history), 0, not totals
    for place, line in enumerate(part if history else (), 1):
        total, spoken = _total(line), _spoken(line)
        if (total and total not in totals) or not all(said in rest for said in spoken):
            break
        if total or any(said.role != "user" for said in spoken):
            end = place
        is_certain = is_certain or bool(total) or any(said.calls for said in spoken)
    return end if is_certain else 0


def _total(line: Json) -> str:
    return text(first(line["payload"].get("info"), "total_token_usage"))


def _items(line: Json) -> list[Said]:
    if line["type"] != "response_item" or line["payload"].get("type") == "ghost_snapshot":
        return []
    return [*map(_told, messages.read_all([line["payload"]]))]


def _spoken(line: Json) -> list[Said]:
    return [replace(said, id="") for said in _items(line) if said.role != "system"]


def read(lines: list[Json]) -> Trace | None:
    if not any(line["type"] in ("session_meta", "response_item") for line in lines):
        raise ValueError("not a known format (its keys: timestamp, type, payload)")
    heard: list[Said] = []
    model, total = "", None
    reply: int | None = None  # the place of the latest reply, until its tokens are counted
    early: fields.Used | None = None
    counts = any(first(line["payload"].get("info"), "last_token_usage") for line in lines)
    for line in once(_without_copies(lines), repr):
        kind, payload = line["type"], line["payload"]
        if kind == "session_meta":
            base = first(payload.get("base_instructions"), "text") or payload.get("instructions")
            heard.append(Said("system", text(base)))
            reply = None
        elif kind == "turn_context":
            model = text(payload.get("model")) or model
        elif kind == "event_msg" and payload.get("type") == "token_count":
            info = mapping(payload.get("info"))
            # The last count is sent again whenever the rate limits are.
            if info and (running := info.get("total_token_usage") or object()) != total:
                total, last = running, info.get("last_token_usage")
                used = fields.used(*(first(last, f"{name}_tokens") for name in _COUNTS))
                if reply is None or heard[reply].used:
                    early = used
                else:
                    heard[reply].used = used
                reply = None
        elif kind == "compacted":  # the count before it was for writing a summary
            early = None
        else:
            for said in _items(line):
                if said.role != "assistant":
                    heard.append(said)
                    reply, early = reply if counts and said.role == "tool" else None, None
                elif reply is None:
                    reply = len(heard)
                    heard.append(replace(said, name=model, used=early))
                    early = None
                else:
                    heard[reply] = messages.joined(heard[reply], said)
    transcript = messages.Transcript(said for said in heard if said.text or said.role != "system")
    turns = transcript.turns
    return Trace("", turns, transcript.system, format="codex") if turns else None


def _told(said: Said) -> Said:
    if said.role == "user" and _CONTEXT.match(said.text):
        return replace(said, role="system")
    if said.role == "tool" and (code := _EXIT_CODE.search(f"{said.text[:200]}\n{said.text[-80:]}")):
        return replace(said, error=code[1] != "0")
    return said


FORMAT = Format(name="Codex sessions", matches=matches, session=session, shares=shares, lines=read)
