"""Messages in any provider's or framework's dialect, and the turns that they add up to.

One reader serves them all, since a span or a log may hold any dialect and does not say which.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from sys import intern
from typing import Any

from turnout.models.messages import Json, Usage
from turnout.traces.readers import fields
from turnout.traces.readers.fields import Used, decoded, first, listed, mapping, text
from turnout.traces.trace import Call, Trace, Turn

Asked = tuple[str, str, Json]  # a call's id, tool and arguments
UNIQUE_ID = 20  # a call id this long was made by a provider, and names one call
MOST_OPEN = 256  # calls that wait for a result; what is never answered must not pile up


@dataclass(slots=True)
class Said:
    """One message. A tool's message answers the call with its `id`, or else with its `name`."""

    role: str  # system, user, assistant, tool, or "other" with what was not understood as its text
    text: str = ""
    calls: tuple[Asked, ...] = ()
    id: str = ""
    name: str = ""  # of the tool that answers, or of the model that speaks
    error: bool | None = None
    used: Used | None = None


_ROLES = {
    alias: role
    for role, aliases in {
        "system": "system developer systemmessage",
        "user": "user human humanmessage",
        "assistant": "assistant ai model agent aimessage aimessagechunk",
        "tool": "tool function toolmessage functionmessage tool-response",
    }.items()
    for alias in aliases.split()
}
_CALLS = {"tool_use", "server_tool_use", "mcp_tool_use", "tool_call", "tool-call", "function_call"}
_RESULTS = {"tool_result", "tool_call_response", "tool-result", "tool_call_result"}
_TEXTS = {"text", "input_text", "output_text", "refusal", ""}
# Parts that hold neither words nor a call, by their type or else by their keys.
_WORDLESS = re.compile(
    "image|audio|video|media|file|document|blob|uri|data|upload|think|reason|thought|cache|guard"
    "|source|citation|search_result|step|compaction|executable|execution",
    re.IGNORECASE,
)
_QUIET_ITEMS = ("reasoning", "compaction", "mcp_list_tools", "mcp_approval_", "tool_search_output")
_BODY = ("content", "parts", "tool_calls", "function_call", "toolCalls", "refusal", "audio")
_OF_A_REPLY = frozenset({"refusal", "id", "model", "usage", "usage_metadata"})
_OF_A_RESULT = frozenset({"name", "is_error", "isError", "error", "status"})
_ANSWERED = ("tool_call_id", "tool_use_id", "call_id", "toolCallId", "toolUseId", "id")
_PART_KEYS = {"type", "text", "annotations", "cache_control", "citations", "id"}
_HOLDERS = ("messages", "choices", "generations", "candidates", "contents", "output", "input")


def read(value: Any, role: str = "user") -> list[Said]:
    """The messages in a request, a response, a list or a single one. `role` is for bare text."""
    said: list[Said] = []
    _collect(decoded(value), role, said)
    return said


def read_all(value: Any) -> list[Said]:
    """A conversation whose messages are what is counted, so that none may be passed over."""
    value, said = decoded(value), list[Said]()
    # Only a request that is one bare message can do without a role.
    alone = not isinstance(value, list) or len(value) == 1 or _is_parts(value)
    _collect(value, "user" if alone else "", said)
    return understood(said)


def understood(said: list[Said]) -> list[Said]:
    for message in said:
        if message.role == "other":
            raise ValueError(f"a message has {message.text}")
        if not message.role:
            raise ValueError("a message has no role")
    return said


def joined(reply: Said, more: Said) -> Said:
    """Two pieces of one reply."""
    calls = reply.calls + tuple(c for c in more.calls if not c[0] or c not in reply.calls)
    return replace(reply, text=reply.text + more.text, calls=calls, used=more.used or reply.used)


def as_one_reply(said: list[Said]) -> Said:
    """All that the model says in these messages, as one."""
    if len(said) == 1 and said[0].role == "assistant":
        return said[0]
    spoken = [message for message in said if message.role == "assistant"]
    words = "".join(message.text for message in spoken)
    calls = tuple(call for message in spoken for call in message.calls)
    return replace(spoken[-1] if spoken else Said("assistant"), text=words, calls=calls)


def is_message(value: Json) -> bool:
    kind = value.get("type")
    named = isinstance(kind, str) and (kind in _ROLES or _is_item(kind))
    return "role" in value or "lc" in value or (named and "message" not in value)


def _is_item(kind: str) -> bool:
    """One of the Responses API's items that is not a message."""
    return kind.startswith(_QUIET_ITEMS) or kind.endswith(("_call", "_call_output"))


def _collect(value: Any, role: str, said: list[Said]) -> None:
    if isinstance(value, list):
        if _is_parts(value):
            _message({"role": role, "content": value}, said)
        elif len(value) == 2 and isinstance(value[0], str) and value[0] in _ROLES:
            _message({"role": value[0], "content": value[1]}, said)
        else:
            for item in value:
                if type(item) is dict and "role" in item:  # as nearly all are
                    _message(item, said)
                else:
                    _collect(item, role, said)
    elif not isinstance(value, dict):
        if value is not None and value != "":
            said.append(Said(role, text(value)))
    elif "role" in value or is_message(value):
        _message(value, said)
    elif isinstance(inner := first(value, "message", "delta"), dict):
        _collect({"role": role} | inner if not is_message(inner) else inner, role, said)
    elif holder := next((name for name in _HOLDERS if value.get(name)), None):
        held = decoded(value[holder])
        alternatives = holder in ("choices", "candidates", "generations")
        _collect(listed(held)[:1] if alternatives else held, role, said)
    elif isinstance(inner := value.get("content"), dict) and "parts" in inner:
        _message({"role": role} | inner, said)
    elif first(value, "content", "parts", "tool_calls") is not None:
        _message({"role": role} | value, said)
    elif (inner := first(value, "text", "prompt", "prompts", "completion")) is not None:
        _collect(inner, role, said)
    elif value and not role:
        said.append(Said("other", f"no role (its keys: {', '.join(value)[:60]})"))


def _is_parts(values: list[Any]) -> bool:
    if not values or not isinstance(part := values[0], dict) or "role" in part:
        return False
    return part.get("type") in ("text", "thinking", "tool_use", "tool-call") or "toolName" in part


def _message(message: Json, said: list[Said]) -> None:
    get = message.get
    kind = get("role")
    if kind is None:
        if "lc" in message:  # LangChain's serialised objects
            return _message({"type": message["id"][-1]} | mapping(get("kwargs")), said)
        kind = text(get("type"))
        if _is_item(kind):
            return _item(kind, message, said)
        if isinstance(get("data"), dict):
            return _message(message["data"] | {"role": kind}, said)
    role = (type(kind) is str and _ROLES.get(kind)) or _ROLES.get(text(kind).strip().lower())
    content = get("content") or get("parts")
    if role is None:
        said.append(Said("other", f'the unknown role "{text(kind)[:40]}"' if kind else "no role"))
        return None
    if content is None and message.keys().isdisjoint(_BODY):
        held = (key for key in message if message[key] and not _WORDLESS.search(key))
        if key := next((key for key in held if key not in ("role", "type", "id", "name")), None):
            said.append(Said("other", f'no "content" (it has "{key[:40]}")'))
    if role == "tool" and not (isinstance(content, list) and _holds_results(content)):
        if get("requestor") != "user":
            said.append(_result(message, get("content") if content is None else content))
        return None
    calls: list[Asked] = []
    if not isinstance(content, str):
        content = _parts(content, calls, said) if content else ""
    if role != "assistant":
        if content and role != "tool":
            said.append(Said(role, content))
        return None
    made = get("tool_calls") or get("function_call") or get("toolCalls")
    if not made and "additional_kwargs" in message:
        made = first(message["additional_kwargs"], "tool_calls", "function_call")
    if made:  # the parts only repeat these
        calls = [*map(_asked, made if type(made) is list else listed(made))]
    new = Said(role, content, tuple(calls))
    if not _OF_A_REPLY.isdisjoint(message):
        new.text, new.id = content or text(get("refusal")), text(get("id"))
        new.name = text(get("model"))
        new.used = fields.usage(get("usage") or get("usage_metadata"), get("cost"))
    return _speak(new, said) if said else said.append(new)


def _speak(new: Said, said: list[Said], *, item: bool = False) -> None:
    """Add to the previous message if both are pieces of one reply."""
    last = said[-1] if said and said[-1].role == "assistant" else None
    unanswered = last is not None and last.calls and last.id == "item"
    if last and (item or unanswered or (new.id and new.id == last.id)):
        said[-1] = joined(last, new)
    else:
        said.append(new)


def _item(kind: str, item: Json, said: list[Said]) -> None:
    if kind.endswith("_call_output"):
        said.append(_result(item, item.get("output")))
    elif kind.endswith("_call"):
        call = _asked({"name": kind.removesuffix("_call"), "input": item.get("action")} | item)
        _speak(Said("assistant", "", (call,), "item"), said, item=True)


def _holds_results(parts: list[Any]) -> bool:
    return bool(parts) and isinstance(parts[0], dict) and _result_part(parts[0]) is not None


def _result_part(part: Json) -> Json | None:
    kind = text(part.get("type"))
    if kind in _RESULTS or kind.endswith("_tool_result"):
        return part
    wrapped = first(part, "function_response", "functionResponse", "toolResult")
    return (wrapped and mapping(wrapped)) or None


def _parts(content: Any, calls: list[Asked], said: list[Said]) -> str:
    """The text of a message's parts. Its calls go to `calls`, and its results to `said`."""
    words, results = [], []
    for part in listed(content):
        if not isinstance(part, dict):
            words.append(text(part))
        elif len(part) == 2 and part.get("type") == "text" and "text" in part:  # the usual part
            words.append(text(part["text"]))
        elif result := _result_part(part):
            results.append(
                _result(result, first(result, "content", "response", "result", "output"))
            )
        elif (kind := text(part.get("type"))) in _CALLS or (not kind and "toolName" in part):
            calls.append(_asked(part))
        elif call := first(part, "function_call", "functionCall", "toolUse"):
            calls.append(_asked(call))
        elif part.get("thought"):
            continue
        elif kind in _TEXTS and not part.keys().isdisjoint(("text", "content", "refusal")):
            words.append(text(first(part, "text", "content", "refusal")))
        elif part and not _WORDLESS.search(kind or " ".join(part)):
            shape = f'type "{kind[:40]}", keys: {", ".join(part)[:60]}'
            said.append(Said("other", f"a part that is not understood ({shape})"))
    said += results
    return "".join(words)


def _asked(call: Any) -> Asked:
    if type(call) is not dict and not (call := mapping(call)):
        raise ValueError("a tool call is not a JSON object")
    body = call.get("function") or call.get("custom") or call
    name = text(body.get("name") or first(body, "name", "toolName"))
    given = body.get("arguments") or first(body, "arguments", "args", "input")
    id = call.get("call_id") or call.get("id") or first(call, "id", "toolCallId", "toolUseId")
    return text(id), name or "(unnamed)", fields.arguments(given)


def _result(message: Json, content: Any) -> Said:
    id = message.get("tool_call_id") or first(message, *_ANSWERED)
    said = Said("tool", result_text(content), (), text(id))
    if not _OF_A_RESULT.isdisjoint(message):
        flag = first(message, "is_error", "isError", "error")
        said.error = bool(flag) if flag is not None else message.get("status") == "error" or None
        said.name = text(message.get("name"))
    return said


def result_text(content: Any) -> str:
    """A tool's result, out of the text parts that some APIs wrap it in."""
    if type(content) is str:
        return content
    if isinstance(content, list) and content:
        parts = [part.get("text") if isinstance(part, dict) else None for part in content]
        if all(isinstance(part, str) for part in parts) and set(content[0]) <= _PART_KEYS:
            return "".join(map(str, parts))
    return text(content)


class Transcript:
    """Builds turns from messages, giving each result to the call that it answers."""

    def __init__(self, said: Iterable[Said] = ()) -> None:
        self.system = ""
        self.turns: list[Turn] = []
        self._open: list[Call] = []
        self._early: dict[str, Said] = {}  # a provider's own tool answers within the same reply
        for message in said:
            self.add(message)

    def add(self, said: Said, agent: str = "") -> None:
        role = said.role
        if role == "assistant":
            self.speak(said, agent)
        elif role == "tool":
            if not self.answer(said) and said.id:
                self._early[said.id] = said
        elif role == "user":
            self.turns.append(Turn("user", said.text, []))
        elif role == "system" and not (self.turns and self.system):
            self.system = f"{self.system}\n\n{said.text}" if self.system else said.text

    def speak(self, said: Said, agent: str) -> Turn:
        usage = said.used and Usage(1, *said.used)
        turn = Turn("model", said.text, [], usage, said.name, agent)
        self.turns.append(turn)
        for id, name, given in said.calls:
            call = Call(intern(name), given, None, False, id)
            turn.calls.append(call)
            self._open.append(call)
            if id in self._early:
                self.answer(self._early[id])
        self._early.clear()
        if len(self._open) > MOST_OPEN:
            del self._open[: -max(len(said.calls), MOST_OPEN)]
        return turn

    def trace(self, id: str, format: str, labels: Json) -> Trace:
        """The run so far, with the case and the grade that its record's labels give."""
        case, passed = fields.case(labels) or None, fields.grade(labels)
        return Trace(id, self.turns, self.system, case=case, passed=passed, format=format)

    def answer(self, said: Said) -> bool:
        for place, call in enumerate(self._open):
            if call.id == said.id if call.id and said.id else said.name in ("", call.name):
                del self._open[place]
                if said.error is None and said.text != call.result:  # else its span has said it
                    call.error = call.error or fields.looks_failed(said.text)
                call.result, call.error = said.text, said.error or call.error
                return True
        return False
