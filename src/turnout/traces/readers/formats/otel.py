"""OpenTelemetry's containers: OTLP JSON spans and logs, Jaeger's JSON, and flat lists of spans."""

from __future__ import annotations

import re
from base64 import b64decode
from collections.abc import Iterator
from typing import Any

from turnout.models.messages import Json
from turnout.traces.readers import fields, genai, openinference
from turnout.traces.readers.fields import decoded, first, listed, mapping, moment, passed, text
from turnout.traces.readers.format import Format
from turnout.traces.readers.spans import Span

_RESOURCES = ("resourceSpans", "resource_spans", "batches", "resourceLogs", "resource_logs")
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "scopeLogs", "scope_logs")
_ID = ("spanId", "span_id", "spanID", "context.span_id")
_TRACE = ("traceId", "trace_id", "traceID", "context.trace_id")
_START = ("startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime", "timestamp")
_END = ("endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime")
_OF_A_SPAN = ("name", "operationName", "start_time", "startTimeUnixNano")
_CONVERSATION = ("gen_ai.conversation.id", "session.id", "gcp.vertex.agent.session_id")
_PARENT = ("parentSpanId", "parent_span_id", "parent_id", "parentId", "parentSpanID")
_LABELS = frozenset({*fields.CASES, *_CONVERSATION, "passed"})
_FAULTS = frozenset({"otel.status_code", "error", "gen_ai.tool.status", "error.type"})
_BASE64_ID = re.compile(r"[\w+/]{11}=|[\w+/]{22}==", re.ASCII)


def unwrap(record: Json) -> list[Any] | None:
    """The spans and log records of an OTLP export."""
    if "spanId" in record or record.keys().isdisjoint(_RESOURCES):
        return None
    found = []
    for resource in listed(first(record, *_RESOURCES)):
        for scope in listed(first(_object(resource), *_SCOPES)):
            found += listed(first(_object(scope), "spans", "logRecords", "log_records"))
    return found


def _object(value: Any) -> Json:
    if value and not isinstance(value, dict):
        raise ValueError("a span's attributes, or a batch of spans, are not a JSON object")
    return value or {}


def matches(record: Json) -> bool:
    if ("spanId" in record and "traceId" in record) or "resourceSpans" in record:
        return True
    context = first(record, "context", "spanContext")
    if first(record, *_ID) or first(context, *_ID):
        return bool(first(record, *_TRACE) or first(context, *_TRACE))
    return "id" in record and "traceId" in record and ("attributes" in record or "tags" in record)


def read(record: Json) -> list[Span]:
    get = record.get
    trace, id, given = get("traceId"), get("spanId"), get("attributes")
    # OTLP's own spelling needs no search, and is the commonest.
    if trace and id and given and "startTimeUnixNano" in record:
        start, end = moment(record["startTimeUnixNano"]), get("endTimeUnixNano")
        span = Span(hex_id(trace), hex_id(id), "", "", text(get("name")), start, end)
        if "parentSpanId" in record:
            span.parent = hex_id(get("parentSpanId"))
        return [_filled(span, record, _attributes(given), get("events"))]
    context = first(record, "context", "spanContext")
    named = record | mapping(context) if context else record
    span = Span(hex_id(first(named, *_TRACE)), hex_id(first(named, *_ID, "id")))
    attributes = _attributes(first(record, "attributes", "tags", "span_attributes"))
    if not attributes:  # a table's row has a column for each
        columns = {k.removeprefix("attributes."): v for k, v in record.items() if "." in k}
        attributes = _attributes({key: v for key, v in columns.items() if v is not None})
    if record.keys().isdisjoint(_OF_A_SPAN):  # a log record
        name = text(first(record, "eventName", "event_name") or attributes.get("event.name"))
        at = text(first(record, "timeUnixNano", "observedTimeUnixNano", "timestamp"))
        genai.add_events(span, [(name, at, attributes | mapping(_value(get("body"))))])
        return [span]
    parent = first(record, *_PARENT) or first(get("parentSpanContext"), "spanId")
    if not parent and (references := listed(get("references"))):
        parent = first(references[0], "spanID")
    if "span_kind" in record and text(record["span_kind"]).upper() in openinference.KINDS:
        attributes.setdefault(openinference.KIND, record["span_kind"])
    span.parent, span.name = hex_id(parent), text(first(record, "name", "operationName"))
    span.start, span.end = moment(first(record, *_START)), first(record, *_END)
    return [_filled(span, record, attributes, first(record, "events", "span_events", "logs"))]


def _filled(span: Span, record: Json, attributes: Json, logged: Any) -> Span:
    events = list(_events(logged)) if logged else []
    span.format = "otel-genai"
    if record.get("status") or "status_code" in record or not _FAULTS.isdisjoint(attributes):
        span.error = _error(record, attributes, events)
    if not _LABELS.isdisjoint(attributes):
        span.case = fields.case(attributes)
        span.conversation = fields.label(first(attributes, *_CONVERSATION))
        span.passed = passed(attributes.get("passed"))
    genai.read(span, attributes, events)
    if openinference.KIND in attributes:
        openinference.read(span, attributes)
    return span


def hex_id(value: Any) -> str:
    """Ids are hex by the standard, but protobuf's own JSON writes them in base64."""
    if type(value) is not str:
        return "" if value is None else text(value)
    if "=" in value and _BASE64_ID.fullmatch(value):
        return b64decode(value.replace("_", "/")).hex()
    return value.removeprefix("0x")


def _events(logged: Any) -> Iterator[tuple[str, str, Json]]:
    for place, event in enumerate(listed(logged)):
        body = _attributes(first(event, "attributes", "fields"))
        yield text(first(event, "name", "event_name") or body.get("event")), str(place), body


def _error(record: Json, attributes: Json, events: list[tuple[str, str, Json]]) -> str:
    status = record.get("status")
    code = first(status, "code", "status_code") if isinstance(status, dict) else status
    code = text(code or record.get("status_code") or attributes.get("otel.status_code")).upper()
    flagged = attributes.get("error") is True or attributes.get("gen_ai.tool.status") == "error"
    if code not in ("2", "ERROR", "STATUS_CODE_ERROR") and not flagged:
        return text(attributes.get("error.type"))
    raised = next((body.get("exception.message") for n, _, body in events if n == "exception"), "")
    said = first(status, "message", "description") or record.get("status_message")
    return text(said or raised or attributes.get("error.type") or "error")


def _attributes(given: Any) -> Json:
    """Attributes under dotted names, from OTLP's list of pairs or from nested objects."""
    given = decoded(given) if type(given) is str else given
    flat: Json = {}
    if isinstance(given, list):
        try:
            for pair in given:
                key, value = f"{pair['key']}", pair["value"]
                if "stringValue" in value:  # as nearly all are
                    flat[key] = value["stringValue"]
                else:
                    flat[key] = value["intValue"] if "intValue" in value else _value(value)
        except (KeyError, TypeError):  # a value is missing, or is bare as in Jaeger's tags
            return {str(pair["key"]): _value(pair.get("value")) for pair in given}
        return flat
    for key, value in _object(given).items():
        if isinstance(value, dict) and "." not in key:
            flat |= _flattened(key, value)
        else:
            flat[key] = value
    return flat


def _flattened(prefix: str, nested: Json) -> Json:
    flat = {prefix: nested}
    for key, value in nested.items():
        name = f"{prefix}.{key}"
        flat |= _flattened(name, value) if isinstance(value, dict) else {name: value}
    return flat


def _value(value: Any) -> Any:
    """OTLP wraps each value in an object that names its type."""
    if not isinstance(value, dict) or len(value) > 1:
        return value
    for kind, inner in value.items():
        if kind in ("arrayValue", "array_value"):
            return list(map(_value, listed(first(inner, "values"))))
        if kind in ("kvlistValue", "kvlist_value"):
            return _attributes(listed(first(inner, "values")))
        return inner if kind.endswith(("Value", "_value")) else value
    return None


FORMAT = Format(
    name="OpenTelemetry GenAI and OpenInference spans", matches=matches, unwrap=unwrap, spans=read
)
