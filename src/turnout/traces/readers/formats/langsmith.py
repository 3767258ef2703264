"""LangSmith runs: one a line, nested under `child_runs`, or as posts and patches."""

from __future__ import annotations

from typing import Any

from turnout.models.messages import Json
from turnout.traces.readers import fields
from turnout.traces.readers.fields import first, listed, mapping, moment, text
from turnout.traces.readers.format import Format
from turnout.traces.readers.spans import UNKNOWN, Span

_KINDS = {"llm": "model", "chat_model": "model", "tool": "tool"}


def matches(record: Json) -> bool:
    marked = "run_type" in record or "dotted_order" in record or "parent_run_id" in record
    return marked or (record.get("operation") == "patch" and "id" in record)


def read(run: Json, trace: str = "", parent: str = "") -> list[Span]:
    id = text(first(run, "id", "run_id"))
    parent = text(run.get("parent_run_id")) or parent
    root = text(run.get("dotted_order")).partition(".")[0].partition("Z")[2]
    trace = text(run.get("trace_id")) or root or trace
    trace = trace or (id if "run_type" in run and not parent else UNKNOWN)
    extra = mapping(run.get("extra"))
    metadata = mapping(extra.get("metadata") or run.get("metadata"))
    kind = _KINDS.get(text(run.get("run_type")).lower(), "")
    feedback = mapping(run.get("feedback_stats"))
    span = Span(
        trace,
        id,
        parent,
        kind,
        name=text((metadata.get("ls_model_name") if kind == "model" else "") or run.get("name")),
        start=moment(run.get("start_time")),
        end=run.get("end_time"),
        error=text(run.get("error") or ("error" if run.get("status") == "error" else "")),
        call_id=text(extra.get("tool_call_id")),
        case=fields.label(run.get("reference_example_id") or first(metadata, *fields.CASES)),
        passed=None if parent else fields.passed(first(first(feedback, *fields.GRADES), "avg")),
        format="langsmith",
        conversation=fields.conversation(metadata),
    )
    if kind or "run_type" not in run:  # a patch does not say what kind of run it ends
        inputs, outputs = mapping(run.get("inputs")), mapping(run.get("outputs"))
        counted = first(outputs, "usage_metadata") or first(
            outputs.get("llm_output"), "token_usage"
        )
        used = fields.usage(counted, run.get("total_cost"))
        details = {"prompt_tokens_details": run.get("prompt_token_details")}
        span.input = _bare(inputs, "input") if kind == "tool" else inputs
        span.output = _bare(outputs, "output")
        offered = first(extra.get("invocation_params"), "tools", "functions")
        span.tools = offered or inputs.get("tools")
        span.used = fields.usage(run | details, run.get("total_cost")) or used
    elif not parent and first(run.get("outputs"), "messages"):
        span.output = run["outputs"]
    children = [read(mapping(child), trace, id) for child in listed(run.get("child_runs"))]
    return [span, *(inner for child in children for inner in child)]


def _bare(holder: Json, name: str) -> Any:
    """LangSmith wraps a value that is not an object in one with a single key."""
    return holder[name] if list(holder) == [name] else holder or None


FORMAT = Format(name="LangSmith exports", matches=matches, spans=read)
