"""OpenTelemetry's GenAI conventions, in each generation that exporters still write.

Messages come as one attribute, as numbered attributes, or as events and log records.
"""

from __future__ import annotations

from typing import Any

from turnout.models.messages import Json
from turnout.traces.readers.fields import (
    Used,
    count,
    decoded,
    first,
    listed,
    mapping,
    number,
    numbered,
    text,
    whole,
)
from turnout.traces.readers.spans import Span

_KINDS = {
    **dict.fromkeys(("chat", "text_completion", "generate_content", "completion"), "model"),
    **dict.fromkeys(("execute_tool", "tool"), "tool"),
    **dict.fromkeys(("invoke_agent", "agent"), "agent"),
}
_DETAILS = "gen_ai.client.inference.operation.details"
_ARGUMENTS = (
    "gen_ai.tool.call.arguments",
    "tool_arguments",
    "ai.toolCall.args",
    "gcp.vertex.agent.tool_call_args",
    "traceloop.entity.input",
)
_RESULTS = (
    "gen_ai.tool.call.result",
    "tool_response",
    "ai.toolCall.result",
    "gcp.vertex.agent.tool_response",
    "traceloop.entity.output",
)
_FUNCTIONS = "llm.request.functions"
_READ_TOKENS = ("gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens")
_STORED_TOKENS = (
    "gen_ai.usage.cache_write.input_tokens",
    "gen_ai.usage.cache_creation.input_tokens",
    "gen_ai.usage.cache_creation_input_tokens",
)
_CACHE_TOKENS = frozenset(_READ_TOKENS + _STORED_TOKENS)


def read(span: Span, attributes: Json, events: list[tuple[str, str, Json]]) -> None:
    """Fill in the span from its attributes and events."""
    get = attributes.get
    usual = get("gen_ai.operation.name")
    kind = _KINDS[usual] if usual in ("chat", "execute_tool") else _kind(span.name, attributes)
    if kind == "tool":
        _tool(span, attributes, events)
    elif kind == "agent":
        span.kind, span.name = kind, text(get("gen_ai.agent.name")) or span.name
        _contents(span, attributes)
    elif kind == "model":
        span.kind, span.call_id = kind, text(get("gen_ai.response.id"))
        span.name = text(get("gen_ai.response.model") or get("gen_ai.request.model"))
        _contents(span, attributes)
        if "events" in attributes:
            for place, event in enumerate(map(mapping, listed(attributes["events"]))):
                events.append((text(event.get("event.name")), str(place), event))
        if events:
            add_events(span, events)


def _kind(name: str, attributes: Json) -> str:
    names = ("gen_ai.operation.name", "llm.request.type", "traceloop.span.kind")
    operation = text(first(attributes, *names))
    if "gen_ai.tool.name" in attributes and operation not in _KINDS:
        operation = "tool"
    if name.endswith((".doGenerate", ".doStream")):
        return "model"
    if operation or name == "ai.toolCall":
        return _KINDS.get(operation or "tool", "")
    called = first(attributes, "gen_ai.request.model", "gen_ai.response.model")
    return "model" if called and "embed" not in f"{name} {called}".lower() else ""


def _tool(span: Span, attributes: Json, events: list[tuple[str, str, Json]]) -> None:
    get = attributes.get
    name = get("gen_ai.tool.name") or get("ai.toolCall.name") or get("traceloop.entity.name")
    span.kind = "" if name == "(merged tools)" else "tool"  # a summary of parallel calls
    span.name = text(name) or span.name.removeprefix("execute_tool ")
    span.call_id = text(get("gen_ai.tool.call.id") or get("ai.toolCall.id"))
    span.input = get(_ARGUMENTS[0]) or first(attributes, *_ARGUMENTS)
    span.output = get(_RESULTS[0]) or first(attributes, *_RESULTS)
    if events:
        bodies = {event: first(body, "content", "message") for event, _, body in events}
        span.input = span.input or bodies.get("gen_ai.tool.message")
        span.output = decoded(bodies.get("gen_ai.choice")) if span.output is None else span.output


def _contents(span: Span, attributes: Json) -> None:
    get = attributes.get
    span.input = (
        span.input
        or get("gen_ai.input.messages")
        or first(attributes, "ai.prompt.messages", "gcp.vertex.agent.llm_request")
        or _numbered(attributes, "gen_ai.prompt", "user")
    )
    span.output = (
        span.output
        or get("gen_ai.output.messages")
        or get("gcp.vertex.agent.llm_response")
        or _numbered(attributes, "gen_ai.completion", "assistant")
    )
    if not span.output and (get("ai.response.text") or get("ai.response.toolCalls")):
        span.output = {
            "content": get("ai.response.text"),
            "tool_calls": get("ai.response.toolCalls"),
        }
    span.tools = span.tools or get("gen_ai.tool.definitions") or get("ai.prompt.tools")
    if not span.tools and (
        _FUNCTIONS in attributes or "llm.request.functions.0.name" in attributes
    ):
        span.tools = numbered(attributes, _FUNCTIONS)
    span.system = span.system or get("gen_ai.system_instructions")
    span.used = span.used or _used(attributes)


def _numbered(attributes: Json, prefix: str, role: str) -> Any:
    if whole := attributes.get(prefix):
        return whole
    found = numbered(attributes, prefix)
    for message in found:
        message["role"] = message.get("role") or role
        message["tool_calls"] = [
            {key.removeprefix("function."): value for key, value in call.items()}
            for call in numbered(message, "tool_calls")
        ]
    return found


def _used(attributes: Json) -> Used | None:
    get = attributes.get
    sent = whole(get("gen_ai.usage.input_tokens") or get("gen_ai.usage.prompt_tokens"))
    written = whole(get("gen_ai.usage.output_tokens") or get("gen_ai.usage.completion_tokens"))
    read = stored = 0
    if not _CACHE_TOKENS.isdisjoint(attributes):
        read, stored = count(attributes, *_READ_TOKENS), count(attributes, *_STORED_TOKENS)
        if sent < read + stored:  # against the convention, cached tokens were left out
            sent += read + stored
    dollars = None
    if "gen_ai.usage.cost" in attributes or "operation.cost" in attributes:
        dollars = number(first(attributes, "gen_ai.usage.cost", "operation.cost"))
    return (sent, read, stored, written, dollars) if sent or written else None


def add_events(span: Span, events: list[tuple[str, str, Json]]) -> None:
    """Add the messages of events, each given as its name, what tells it apart, and its body."""
    found = []
    for name, place, body in events:
        if name == _DETAILS or name.startswith("gen_ai.content."):
            _contents(span, body)
            continue
        body = body | mapping(body.get("gen_ai.event.content"))
        if name == "gen_ai.choice":
            message = decoded(body.get("message"))
            message = message if isinstance(message, dict) else {"content": _parts(message)}
            calls = {"tool_calls": body.get("tool_calls")}
            found.append(("out", place, calls | message | {"role": "assistant"}))
        elif name.startswith("gen_ai.") and name.endswith(".message"):
            content = {"role": name.split(".")[1], "content": _parts(body.get("content"))}
            found.append(("in", place, body | content))
    span.events = found or None


def _parts(content: Any) -> Any:
    """An event's attributes cannot nest, so a list of parts arrives as JSON text."""
    parts = decoded(content)
    known = ("text", "toolUse", "toolResult")
    return parts if isinstance(parts, list) and any(first(p, *known) for p in parts) else content
