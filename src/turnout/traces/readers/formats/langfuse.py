"""Langfuse: a trace downloaded with its observations, the API's pages, and blob exports."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from turnout.models.messages import Json
from turnout.traces.readers import fields, genai, openinference
from turnout.traces.readers.fields import Used, first, listed, mapping, moment, number, text
from turnout.traces.readers.format import Format
from turnout.traces.readers.spans import Span

_KINDS = {"GENERATION": "model", "TOOL": "tool", "AGENT": "agent"}


def unwrap(record: Json) -> list[Any] | None:
    """A trace's own row, then its observations and scores."""
    if "observations" not in record and "trace" not in record:
        return None
    trace = mapping(record.get("trace")) or record
    observations = first(record, "observations") or trace.get("observations")
    if not isinstance(observations, list) or not all(isinstance(o, dict) for o in observations):
        return None
    id = {"traceId": trace.get("id") or next((o.get("traceId") for o in observations), None)}
    own = {"id": "trace", "type": "TRACE", "startTime": None, "metadata": trace.get("metadata")}
    own["sessionId"] = first(trace, "sessionId", "session_id")
    scores = [
        {"dataType": ""} | score for score in listed(trace.get("scores")) if first(score, "id")
    ]
    return [id | row for row in (own, *observations, *scores)]


def matches(record: Json) -> bool:
    if "traceId" in record or "trace_id" in record:
        timed = "startTime" in record or "start_time" in record
        kind = text(record.get("type"))
        return (timed and (kind.isupper() or kind.upper() in _KINDS)) or _is_score(record)
    return _is_trace(record)


def _is_score(record: Json) -> bool:
    return "value" in record and ("dataType" in record or "data_type" in record)


def _is_trace(record: Json) -> bool:
    return "id" in record and "timestamp" in record and "bookmarked" in record


def read(record: Json) -> list[Span]:
    metadata = mapping(record.get("metadata"))
    case = fields.label(first(metadata, *fields.CASES, "dataset_item_id"))
    span = Span(text(first(record, "traceId", "trace_id", "id")), text(record.get("id")), case=case)
    span.conversation = fields.conversation(record)
    if _is_score(record):
        if text(record.get("name")).lower() in fields.GRADES:
            span.passed = fields.passed(record["value"])
        return [span]
    # What arrived by OpenTelemetry keeps its attributes, which say more than an older type does.
    name, output = text(record.get("name")), record.get("output")
    attributes, hinted = mapping(metadata.get("attributes")), replace(span, name=name)
    genai.read(hinted, attributes, [])
    openinference.read(hinted, attributes)
    kind = _KINDS.get(
        text(record.get("type")).upper(), "" if hinted.kind == "model" else hinted.kind
    )
    # Before Langfuse had a type for tools, a tool's span showed only by the message that it gave.
    answers = mapping(output).get("tool_call_id") if kind in ("", "tool") else None
    if name.endswith("(merged tools)"):
        kind = ""
    elif hinted.kind == kind:
        name, span = hinted.name or name, hinted
    span.parent = text(first(record, "parentObservationId", "parent_observation_id"))
    span.kind, span.name = "tool" if answers else kind, name.removeprefix("execute_tool ")
    span.start = moment(first(record, "startTime", "start_time"))
    span.end = first(record, "endTime", "end_time")
    span.call_id, span.format = text(answers or span.call_id), "langfuse"
    if record.get("level") == "ERROR":
        span.error = text(first(record, "statusMessage", "status_message") or "error")
    if span.kind == "tool":
        span.input = record.get("input") or span.input
        span.output = span.output if output is None else output
    elif span.kind == "model":
        sent, tools = _without_tools(fields.decoded(record.get("input")))
        tools = tools or first(mapping(output), "tools") or metadata.get("tools")
        if "llm.output_messages.0.message.role" in attributes:  # beside them may be only a `repr`
            sent, output = span.input or sent, span.output
        span.name = text(first(record, "model", "provided_model_name", "providedModelName"))
        span.input, span.output = sent or span.input, output or span.output
        span.tools, span.used = tools or span.tools, _used(record) or span.used
    return [span]


def _without_tools(sent: Any) -> tuple[Any, Any]:
    """The LangChain integration logs each tool's definition as a message at the end."""
    if not isinstance(sent, list):
        return sent, first(sent, "tools") or first(first(sent, "config"), "tools")

    def defines(message: Any) -> bool:
        named = first(first(message, "content"), "function", "input_schema")
        return bool(named) and message.get("role") == "tool" and "tool_call_id" not in message

    return [m for m in sent if not defines(m)], [m["content"] for m in sent if defines(m)]


def _used(record: Json) -> Used | None:
    details = mapping(first(record, "usageDetails", "usage_details"))
    details = details or mapping(record.get("usage"))
    counts = {key: fields.whole(value) for key, value in details.items()}
    named = details | record
    cached = {key: value for key, value in counts.items() if "cache" in key}
    stored = sum(value for key, value in cached.items() if "creation" in key or "write" in key)
    read = sum(cached.values()) - stored
    sent = fields.count(named, "input_tokens", "prompt_tokens", "promptTokens")
    sent = counts.get("input") or sent or fields.count(record, "inputUsage")
    written = fields.count(named, "output_tokens", "completion_tokens", "completionTokens")
    written = counts.get("output") or written or fields.count(record, "outputUsage")
    # Each kind of token is meant to be counted apart, but some integrations repeat them in the
    # plain counts. The total tells which.
    if counts.get("total") != sent + written:
        sent += read + stored
        written += sum(value for key, value in counts.items() if "reasoning" in key)
    cost = first(mapping(first(record, "costDetails", "cost_details")), "total")
    cost = cost or first(record, "totalCost", "calculatedTotalCost", "total_cost")
    # Langfuse writes zero for a model whose price it does not know.
    return fields.used(sent, read, stored, written, cost=number(cost) or None)


FORMAT = Format(name="Langfuse exports", matches=matches, unwrap=unwrap, spans=read)
