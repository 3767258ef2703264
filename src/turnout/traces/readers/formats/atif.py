"""ATIF, the Agent Trajectory Interchange Format that Harbor writes: a run as a list of steps."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from turnout.models.messages import Json, Usage
from turnout.traces.readers import fields
from turnout.traces.readers.fields import count, first, label, listed, mapping, number, text
from turnout.traces.readers.format import Format
from turnout.traces.trace import Call, Trace, Turn

MOST_CALLS = 1000  # model calls that one step may stand for


def matches(record: Json) -> bool:
    return "steps" in record and text(record.get("schema_version")).startswith("ATIF")


def read(run: Json) -> Trace:
    steps, labels = listed(run["steps"]), mapping(run.get("extra"))
    return Trace(
        label(first(run, "session_id", "trajectory_id")),
        [*_turns(run, "")],
        next((_words(step["message"]) for step in steps if step["source"] == "system"), ""),
        fields.schemas(first(run.get("agent"), "tool_definitions")),
        case=fields.case(labels) or None,
        passed=fields.grade(labels),
        cost=number(first(run.get("final_metrics"), "total_cost_usd")),
        format="atif",
    )


def _turns(run: Json, agent: str) -> Iterator[Turn]:
    """A subagent's turns follow the step that called it. `agent` is empty for the main one."""
    inner = dict(enumerate(listed(run.get("subagent_trajectories"))))

    def subagents(ids: list[str] | None) -> Iterator[Turn]:
        for place, sub in [*inner.items()]:
            if ids is None or sub.get("trajectory_id") in ids:
                yield from _turns(inner.pop(place), text(first(sub["agent"], "name")) or "subagent")

    for step in listed(run["steps"]):
        if (source := step["source"]) not in ("system", "user", "agent"):
            raise ValueError(f'a step has the unknown source "{text(source)[:40]}"')
        if step.get("is_copied_context"):  # it was counted in the trajectory that this continues
            continue
        results = listed(first(step.get("observation"), "results"))
        if source == "user" and not agent:
            yield Turn("user", _words(step["message"]))
        elif source == "agent":
            model = text(step.get("model_name") or first(run.get("agent"), "model_name"))
            turn = Turn("model", _words(step.get("message")), _calls(step, results))
            yield from _model_calls(step, replace(turn, model=model, agent=agent))
        refs = [ref for each in results for ref in listed(each.get("subagent_trajectory_ref"))]
        yield from subagents([ref.get("trajectory_id") for ref in refs])
    yield from subagents(None)


def _calls(step: Json, results: list[Json]) -> list[Call]:
    calls = [
        Call(text(c["function_name"]), fields.arguments(c["arguments"]), id=text(c["tool_call_id"]))
        for c in listed(step.get("tool_calls"))
    ]
    by_id = {call.id: call for call in calls}
    for result in results if calls else ():
        # One result with no id is what a terminal showed after all of the step's calls.
        call = by_id.get(text(result.get("source_call_id")), calls[-1])
        call.result = (call.result or "") + _words(result.get("content"))
        call.error = fields.looks_failed(call.result)
        call.delegates = bool(result.get("subagent_trajectory_ref"))
    return calls


def _model_calls(step: Json, turn: Turn) -> Iterator[Turn]:
    """A step may stand for several model calls, which then share its tokens, or for none."""
    calls = 1 if step.get("llm_call_count") is None else count(step, "llm_call_count")
    if calls > MOST_CALLS:
        raise ValueError(f"a step stands for over {MOST_CALLS:,} model calls")
    if not calls:
        yield replace(turn, by="code", model="")
        return
    metrics = mapping(step.get("metrics"))
    stored = count(metrics.get("extra"), "cache_creation_input_tokens", "cache_write_input_tokens")
    sent, cached, written = (
        count(metrics, f"{n}_tokens") for n in ("prompt", "cached", "completion")
    )
    total = sent, cached, stored, written, number(metrics.get("cost_usd"))
    for place, used in enumerate(fields.divided(total, [(1, 1)] * calls), 1):
        own = turn if place == calls else replace(turn, text="", calls=[])
        yield replace(own, usage=Usage(1, *used) if sent or written else None)


def _words(content: object) -> str:
    if isinstance(content, list):
        return "".join(text(part.get("text")) for part in content)
    return text(content)


FORMAT = Format(name="ATIF trajectories", matches=matches, run=read)
