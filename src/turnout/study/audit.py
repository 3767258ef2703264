"""The bounds of a design, worked out before it runs, with the line that sets each."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from turnout.journal.records import Json
from turnout.journal.store import JournalLike, open_journal
from turnout.models.model import ModelLike, default_model, resolve
from turnout.runtime.engine import limits as defaults
from turnout.runtime.engine.call_site import Place
from turnout.runtime.engine.function import UserFunction
from turnout.runtime.engine.limits import UNSET, Limits
from turnout.runtime.flow import as_design
from turnout.runtime.runs.design import Design
from turnout.runtime.tools.gate import Above
from turnout.runtime.tools.tool import Tool
from turnout.study.auditing.outline import Outline, Part
from turnout.study.auditing.recent import Recent, recent

_DEFAULTS = {
    "turns": defaults.RUN_TURNS,
    "dollars": None,
    "seconds": None,
    "repeats": defaults.REPEATS,
    "tool_failures": defaults.TOOL_FAILURES,
    "tool_seconds": defaults.TOOL_SECONDS,
    "result_tokens": defaults.RESULT_TOKENS,
}


@dataclass
class Audit:
    """What a design can do and spend, as `audit` found it.

    Attributes:
        writes: Each one's gate, and its `ceiling`: the most that a run can do with no person.
        most_calls: The most model calls that a run is allowed.
        worst_cost: The most that a run can cost in fees, or None if nothing bounds that.
        unseen: The calls that the audit could not follow.
        source: A SHA-256 of the files that were read, so that a signature names this code.
    """

    name: str
    steps: list[Json]
    writes: list[Json]
    limits: list[Json]
    most_calls: int
    worst_cost: float | None
    cost_basis: str
    unseen: list[Json]
    source: str
    recent: Recent | None

    def to_json(self) -> Json:
        return asdict(self)


async def audit(
    design: Design[Any] | Callable[..., Any],
    *,
    model: ModelLike | None = None,
    journal: JournalLike = None,
    last: int = 1000,
) -> Audit:
    """Read a design's bounds, and its `last` real runs if there are any. Nothing is run."""
    found = as_design(design)
    found.locate()
    outline = Outline(found)
    root, walked = outline.root, list(outline.root.walk())
    parts = [part for _, part in walked]
    tools = {id(part.thing): part.thing for part in parts if part.kind == "write"}.values()
    designs = [part for part in parts if part.kind in ("flow", "agent")]
    limits = [row for part in designs for row in _limit_rows(part, root)]
    limits = list({(row["on"], row["limit"], row["where"]): row for row in limits}.values())
    most_calls = _most_calls(root, parts)
    given = _limits(root).given()
    for name, value in (_DEFAULTS | {"turns": most_calls}).items():
        if name not in given and not (name == "turns" and root.kind == "agent"):
            limits.append({"on": "the run", "limit": name, "value": value, "where": "default"})
    files = outline.files | {p.thing.place[0] for p in parts if hasattr(p.thing, "place")}
    files |= {own.place[0] for own in map(_limits, designs) if own.given()}
    files |= {place[0] for tool in tools if (place := _gate_place(tool))}
    contents = sorted(Path(file).read_bytes() for file in files if os.path.isfile(file))
    record = await recent(open_journal(journal, create=False), found.label, last)
    return Audit(
        found.label,
        [_step(depth, part) for depth, part in walked],
        [_write(tool) for tool in tools],
        limits,
        most_calls,
        *_worst_cost(root, parts, most_calls, model or default_model(), bool(outline.unseen)),
        [{"what": what, "where": _where(place)} for place, what in outline.unseen.items()],
        hashlib.sha256(b"\0".join(contents)).hexdigest(),
        record if record.runs else None,
    )


def _where(place: Place) -> str:
    file, here = Path(place[0]), Path.cwd().resolve()
    return f"{file.relative_to(here) if file.is_relative_to(here) else file}:{place[1]}"


def _limits(part: Part) -> Limits:
    return getattr(part.thing, "limits", None) or UNSET


def _step(depth: int, part: Part) -> Json:
    check = part.options.get("check") or getattr(part.thing, "check", None)
    return {
        "depth": depth,
        "kind": part.kind,
        "name": part.name,
        "by": part.by,
        "in_loop": part.in_loop,
        "check": check and getattr(check, "__name__", type(check).__name__),
        "where": _where(part.place),
    }


def _gate_place(tool: Tool[Any]) -> Place:
    approve = tool.policy and tool.policy.approve
    if isinstance(approve, UserFunction) and (code := getattr(approve.inner, "__code__", None)):
        return code.co_filename, code.co_firstlineno
    return approve.place if isinstance(approve, Above) else tool.place


def _write(tool: Tool[Any]) -> Json:
    policy = tool.policy
    assert policy
    approve = policy.approve
    if isinstance(approve, Above):
        totals = " and ".join(f"{name} {limit}" for name, limit in approve.limits.items())
        gate, ceiling = repr(approve), f"{totals} in all, for each run"
    elif isinstance(approve, UserFunction):
        gate, ceiling = f"{approve.name}() decides", "unknown: read the function"
    else:
        gate, ceiling = ("a person, always", "nothing") if approve else ("none", "no ceiling")
    return {
        "tool": tool.name,
        "gate": gate,
        "ceiling": ceiling,
        "unattended": approve is not True,
        "once_per": list(policy.once_per),
        "idempotent": policy.idempotent,
        "check": policy.check and policy.check.name,
        "reconcile": policy.reconcile and policy.reconcile.name,
        "expires": policy.expires,
        "where": _where(_gate_place(tool)),
    }


def _limit_rows(part: Part, root: Part) -> list[Json]:
    own, on = _limits(part), "the run" if part is root else f"{part.kind} {part.name}"
    rows: list[Json] = [
        {"on": on, "limit": name, "value": value, "where": _where(own.place)}
        for name, value in own.given().items()
    ]
    if part.kind == "agent" and own.turns is None:
        rows.append({"on": on, "limit": "turns", "value": defaults.AGENT_TURNS, "where": "default"})
    return rows


def _most_calls(root: Part, parts: list[Part]) -> int:
    if (turns := _limits(root).turns) is not None:
        return turns
    if root.kind == "agent" and not any(part.kind == "agent" for part in parts[1:]):
        return defaults.AGENT_TURNS
    return max(defaults.run_turns(_limits(part).turns) for part in parts)


def _worst_cost(
    root: Part, parts: list[Part], calls: int, model: ModelLike | None, unseen: bool
) -> tuple[float | None, str]:
    if (dollars := _limits(root).dollars) is not None:
        return dollars, f"the dollar limit at {_where(_limits(root).place)}"
    named = [
        (part.thing.model if part.kind == "agent" else part.options.get("model")) or model
        for part in parts
        if part.kind in ("ask", "agent")
    ]
    if not named and not unseen:
        return 0.0, "no call of a model was found"
    if not (named or model):
        return None, "no call of a model was found, but not every call could be followed"
    costs = {}
    for each in named or [model]:
        if each is None:
            return None, "no model is named. Pass --model, or set Limits(dollars=...)"
        found = resolve(each)
        window = found.context_tokens
        cost = found.worst_cost(window or 1)
        if cost is None or (cost and not window):
            missing = "price" if cost is None else "context size"
            return None, f"the {missing} of {found.name} is not known. Give it in Model(...)"
        costs[found.name] = cost
    costliest = max(costs, key=lambda name: costs[name])
    basis = f"{calls} calls of {costliest}, each with a full context and the longest reply"
    return calls * costs[costliest], basis
