"""Read files and folders of recorded runs, in any known format, into traces."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from turnout.models.messages import Usage
from turnout.traces.effects import named_like_a_hand_off
from turnout.traces.trace import Call, Trace, Turn


def read_traces(paths: Iterable[str | Path], *, design: str | None = None) -> Iterator[Trace]:
    """The runs in τ-bench and τ²-bench result files."""
    for path in paths:
        data = json.loads(Path(path).read_bytes())
        for place, run in enumerate(data["simulations"] if isinstance(data, dict) else data):
            trace = Trace(f"{run['task_id']}/{run['trial']}", [], case=str(run["task_id"]))
            trace.source, trace.cost = f"{path}[{place}]", run.get("agent_cost")
            if "traj" in run:
                trace.format, trace.passed = "tau-bench", run["reward"] > 1 - 1e-6
            else:
                trace.format, trace.passed = "tau2-bench", run["reward_info"]["reward"] > 1 - 1e-6
                trace.system = data["info"]["environment_info"]["policy"]
            _fill(trace, run.get("traj") or run["messages"])
            trace.handed_off = any(map(named_like_a_hand_off, trace.path))
            failed = "escalated" if trace.handed_off else "wrong"
            trace.outcome = "correct" if trace.passed else failed  # type: ignore[assignment]
            trace.output = trace.model_turns[-1].text
            yield trace


def _fill(trace: Trace, messages: list[Any]) -> None:
    waiting: dict[str, Call] = {}
    for message in messages:
        role, text = message["role"], message.get("content") or ""
        if role == "system":
            trace.system = text
        elif role == "user" and text:
            trace.turns.append(Turn("user", text))
        elif role == "assistant":
            turn = Turn("model" if trace.turns else "code", text)
            for made in message.get("tool_calls") or ():
                body = made.get("function", made)
                given = body["arguments"]
                call = Call(body["name"], json.loads(given) if isinstance(given, str) else given)
                call.id, waiting[made["id"]] = made["id"], call
                turn.calls.append(call)
            if used := message.get("usage"):
                turn.usage = Usage(1, used["prompt_tokens"], 0, 0, used["completion_tokens"])
                turn.usage.cost = message["cost"]
            trace.turns.append(turn)
        elif role == "tool" and message.get("requestor") != "user":
            call = waiting[message.get("tool_call_id") or message["id"]]
            call.result, call.error = text, message.get("error", text.startswith("Error"))
