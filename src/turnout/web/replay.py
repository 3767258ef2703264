"""A run from the journal, cut into the frames that the bench plays."""

from __future__ import annotations

from typing import Any

from turnout.journal.events import Started, each
from turnout.journal.records import Json, Stored
from turnout.journal.steps import Step, ending, steps
from turnout.models.messages import Usage
from turnout.models.prices import Price
from turnout.study.results.departures import STOPS
from turnout.study.trials.moves import played
from turnout.text import clip, text_of
from turnout.web.html import shown

MOST_CHARACTERS = 2_000  # of any one text; the journal holds it whole
MOST_OF_A_REQUEST = 20_000
_WRAPPERS = ("flow", "attempt")  # these hold stations, and are none themselves
_STOPS = STOPS | {
    "done": "finished",
    "waiting": "waits for a person",
    "running": "still running",
    "hand_off": "handed off to a person",
    "limit": "stopped by its limit",
    "expired": "nobody decided in time",
    "provider_down": "the provider was down",
}


def stopped_by(status: str, cause: str) -> str:
    return (_STOPS.get(cause) or _STOPS.get(status) or status.replace("_", " ")).capitalize()


def replay(stored: Stored, price: Price | None = None) -> Json:
    """With a `price`, fees are the run's tokens at that price."""
    events, found = stored.events, steps(stored.events)
    around: dict[str, list[Step]] = {"": []}  # each step, after the steps that hold it
    for step in found:
        around[step.key] = [*around[step.scope], step]
    answers = [step for step in found if not step.scope]  # one for each of the customer's messages
    later = dict(zip((step.key for step in answers[:-1]), stored.messages, strict=False))
    stations: dict[str, Json] = {}
    agents: dict[str, Json] = {}
    frames = []
    for step in played(found, events):
        frame, holders = _frame(step, price), around[step.key]
        if step.key in later:
            frames.append(frame | {"kind": "reply", "next": _text(later[step.key]["value"])})
            continue
        station = next((s for s in holders if s.kind not in _WRAPPERS), step)
        if station.scope:
            drawn = stations.setdefault(station.key, _station(station, len(stations)))
            frame["station"] = drawn["place"]
        if agent := next((s for s in reversed(holders) if s.kind == "agent"), None):
            frame["agent"] = agents.setdefault(agent.key, _agent(agent, len(agents)))["place"]
        inner = [s for s in holders[:-1] if s.kind in ("check", "step", "tool")]
        frames.append(frame | ({"inside": _text(inner[-1].name)} if inner else {}))
    stop = ending(events)
    status = stop.get("status", "running")
    request = next((start["input"]["value"] for _, start in each(Started, events)), None)
    return {
        "request": _text(request, MOST_OF_A_REQUEST),
        "stations": [*stations.values()],
        "agents": [*agents.values()],
        "frames": frames,
        "status": status,
        "stop": stopped_by(status, stop.get("cause", "")),
        "said": _text(answers[-1].output if answers and status == "done" else stop.get("reason")),
    }


def _station(step: Step, place: int) -> Json:
    output = clip(_text(step.error or step.output), 200)
    return {
        "place": place,
        "name": "ask model" if step.name == "ask" else _text(step.name),
        "by": "model" if step.kind == "agent" else step.by,
        "output": output if step.finished else "did not finish",
        "broke": bool(step.error) or not step.finished,
    }


def _agent(step: Step, place: int) -> Json:
    tools = [_text(name) for name in step.details.get("tools", ())]
    turns = step.details.get("turns")
    return {"place": place, "name": _text(step.name), "tools": tools, "turns": turns}


def _frame(step: Step, price: Price | None) -> Json:
    frame: Json = {"kind": step.kind, "name": _text(step.name), "by": step.by}
    said = {"input": step.input if step.kind == "tool" else None, "error": step.error}
    if step.usage:
        usage = Usage(**step.usage)
        cost = price.cost(usage) if price else usage.cost
        frame |= {"sent": usage.input_tokens, "written": usage.output_tokens, "cost": cost}
        said["asks"] = ", ".join(name for name, _ in calls_of(step))
    if not step.error:
        said["output"] = "passed" if step.kind == "check" and step.finished else step.output
    if gate := step.details.get("gate"):
        verdicts = [decision["verdict"] for decision in step.details.get("decisions", ())]
        said["gate"] = f"Needs a person: {gate}. {', '.join(verdicts).capitalize()}"
    return frame | {name: _text(value) for name, value in said.items() if value not in (None, "")}


def calls_of(step: Step) -> list[tuple[str, str]]:
    """The tools that a model's reply asks for, each with its arguments as the model wrote them."""
    return [(call[1], call[2]) for call in step.details.get("message", {}).get("calls", ())]


def _text(value: Any, most: int = MOST_CHARACTERS) -> str:
    text = "" if value is None else text_of(value)
    rest = f" ({len(text) - most:,} more characters)" * (len(text) > most + 1)
    return shown(clip(text, most + 1)) + rest
