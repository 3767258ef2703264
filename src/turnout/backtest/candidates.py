"""The designs that a backtest tries, and what they say of their tools."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Mapping
from functools import partial
from itertools import islice
from typing import Any

from turnout.backtest.shapes import defaults
from turnout.errors import SetupError
from turnout.integrations.outside import Outside, is_outside_agent, outside
from turnout.integrations.outside.exchange import Roles
from turnout.runtime.engine.reach import values_used
from turnout.runtime.flow import Flow, Stage, as_design
from turnout.runtime.runs.design import Design
from turnout.runtime.tools.tool import Tool
from turnout.study.auditing.outline import Outline
from turnout.study.versions.fingerprint import LIBRARIES


class Candidates:
    """Refuses any design whose tools would run for real.

    Attributes:
        roles: The user's corrections, with the hand-off tools that any outside design names.
        tools: Those that each Turnout design can reach, going by its source.
        declared: For each tool that a design defines or names, whether it writes.
        defaults: By design and tool, the arguments that have a default.
    """

    def __init__(self, given: Mapping[str, Any], corrections: Roles) -> None:
        designs = {name: as_candidate(name, design) for name, design in given.items()}
        named = [d.roles for d in designs.values() if isinstance(d, Outside) and d.roles]
        hand_offs = frozenset(name for roles in named for name in roles.hand_offs)
        self.roles = Roles(hand_offs=hand_offs).corrected(corrections)
        self.designs: dict[str, Design[Any]] = {
            name: design.corrected(self.roles) if isinstance(design, Outside) else design
            for name, design in designs.items()
        }
        self.tools: dict[str, list[Tool[Any]]] = {
            name: [p.thing for _, p in Outline(design).root.walk() if p.kind in ("read", "write")]
            for name, design in designs.items()
            if not isinstance(design, Outside)
        }
        self.defaults = {
            name: {tool.name: defaults(tool.schema.schema) for tool in own}
            for name, own in self.tools.items()
        }
        said = [(tool.name, tool.writes) for own in self.tools.values() for tool in own]
        said += [(name, False) for roles in named for name in roles.reads]
        said += [(name, True) for roles in named for name in roles.writes | roles.hand_offs]
        self.declared = dict(sorted(said))  # where two designs disagree, the tool writes


def as_candidate(name: str, design: Any) -> Design[Any]:
    """A design all of whose tools can be intercepted. Any other is refused."""
    design = outside(design, name=name) if is_outside_agent(design) else design
    if not callable(design):
        raise SetupError(f'The design "{name}" is {design!r:.40}. Give a flow or an agent.')
    if isinstance(design, Outside) and design.roles is None:
        raise SetupError(
            f"{name} is {design.outside}, so its tools cannot be intercepted, and would "
            "run for real. Try it in a study, on a test world."
        )
    if _runs_outside_agent(design):
        raise SetupError(
            f"{name} runs an agent of another library from its own code, where that agent's tools "
            "cannot be intercepted. Name the agent itself, or wrap it: outside(agent, input=...). "
            "A function that builds one is wrapped in the same way."
        )
    return as_design(design)


def _runs_outside_agent(design: Any) -> bool:
    """Whether a flow, a step or one of their helpers names such an agent, or its class."""
    reached, seen = [design], set[int]()
    for value in reached:
        if id(value) in seen:
            continue
        seen.add(id(value))
        if is_outside_agent(value) and {"run", "ainvoke", "as_tool"} & {*dir(type(value))}:
            return True
        if isinstance(value, type) and value.__name__ in ("Agent", "Runner", "StateGraph"):
            if value.__module__.partition(".")[0] in ("pydantic_ai", "agents", "langgraph"):
                return True
        elif isinstance(value, Flow | Stage):
            reached.append(value.fn)
        elif isinstance(value, partial):
            reached += [value.func, *value.args, *value.keywords.values()]
        elif inspect.ismethod(value):
            reached += [value.__func__, value.__self__]
        elif type(value) in (dict, list, tuple):
            reached += islice(value.values() if isinstance(value, dict) else value, 100)
        elif inspect.isfunction(value) and not value.__code__.co_filename.startswith(LIBRARIES):
            reached += values_used(value)
        elif _is_users(type(value)):  # a service that holds its agent, for example
            reached += [*getattr(value, "__dict__", {}).values(), *vars(type(value)).values()]
    return False


def _is_users(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return not file.startswith(LIBRARIES) if file else kind.__module__ == "__main__"
