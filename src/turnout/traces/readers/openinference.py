"""OpenInference's conventions for spans, as Phoenix and Arize write them."""

from __future__ import annotations

import re

from turnout.models.messages import Json
from turnout.traces.readers.fields import first, mapping, numbered, text, used
from turnout.traces.readers.spans import Span

KIND = "openinference.span.kind"
KINDS = {"LLM": "model", "TOOL": "tool", "AGENT": "agent", "CHAIN": ""}
_COUNTS = ("prompt", "prompt_details.cache_read", "prompt_details.cache_write", "completion")


def read(span: Span, attributes: Json) -> None:
    """Fill in the span, after the GenAI conventions have, since an exporter may write both."""
    if KIND not in attributes:
        return
    get = attributes.get
    stated = text(attributes[KIND]).strip().upper()
    if not re.fullmatch("[A-Z_]*", stated):
        raise ValueError(f'a span has the unknown kind "{stated[:40]}"')
    span.kind, span.format = KINDS.get(stated, ""), "openinference"
    if span.kind == "tool":
        span.name = text(get("tool.name")) or span.name
        span.call_id = text(first(attributes, "tool.id", "tool_call.id")) or span.call_id
        span.input = get("input.value") or span.input
        span.output = span.output if get("output.value") is None else get("output.value")
    elif span.kind == "agent":
        span.output = _messages(attributes, "llm.output_messages") or span.output
        span.input = span.input or (span.output and get("input.value"))
    elif span.kind == "model":
        sent, given = (_messages(attributes, f"llm.{way}_messages") for way in ("input", "output"))
        tools = [_flat(t, "tool").get("json_schema") for t in numbered(attributes, "llm.tools")]
        span.name = text(get("llm.model_name")) or text(get("gen_ai.request.model"))
        span.input = sent or span.input or get("input.value")
        span.output = given or span.output or get("output.value")
        span.tools = tools or mapping(get("llm.invocation_parameters")).get("tools") or span.tools
        counts = [get(f"llm.token_count.{name}") for name in _COUNTS]
        span.used = used(*counts, cost=get("llm.cost.total")) or span.used


def _flat(item: Json, wrapper: str) -> Json:
    """An item's fields without their wrapper, whether that is an object or a dotted prefix."""
    inner = item.get(wrapper)
    if isinstance(inner, dict):
        return inner
    return {key.removeprefix(f"{wrapper}."): value for key, value in item.items()}


def _messages(attributes: Json, prefix: str) -> list[Json]:
    found = []
    for item in numbered(attributes, prefix):
        message = _flat(item, "message")
        parts = [_flat(part, "message_content") for part in numbered(message, "contents")]
        calls = [_flat(call, "tool_call") for call in numbered(message, "tool_calls")]
        if name := message.get("function_call_name"):
            calls.append({"name": name, "arguments": message.get("function_call_arguments_json")})
        answers = message.get("tool_call_id")
        words = first(message, "content", "content.0")
        found.append({
            "role": "tool" if answers else message.get("role") or "assistant",
            "content": words or "".join(text(p.get("text")) for p in parts),
            "tool_calls": [{"id": call.get("id")} | _flat(call, "function") for call in calls],
            "tool_call_id": answers,
            "name": message.get("name"),
        })  # fmt: skip
    return found
