"""How Turnout's own objects count in a study's hash.

Locks and unfinished studies store that hash, so the names and the order in this table are a stored
format. When a class or an attribute is renamed, only the way that its value is found changes here.
An option that was added later counts only when it is set, so older hashes keep their values.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from turnout.runtime.engine.signatures import Decorated

Fields = dict[str, object]
# Whether to hash as Python 3.11 does, whose internals later versions name and extend differently.
AS_ON_3_11 = ContextVar("as_on_3_11", default=False)
_COPIED_ON_3_11 = ("__name__", "__qualname__", "__doc__", "__annotations__")


@dataclass(frozen=True)
class Shape:
    """The stored name of a class, and the values that stand for one of its objects."""

    name: str
    fields: Callable[[Any], object]
    metaclass: str = "type"


def _take(item: object, names: str, **renamed: object) -> Fields:
    """The named attributes, in order. A keyword gives the value for one that is found otherwise."""
    return {n: renamed[n] if n in renamed else getattr(item, n) for n in names.split()}


def _dataclass(name: str, first_fields: str) -> Shape:
    def fields(item: Any) -> Fields:
        later = (f for f in dataclasses.fields(item) if f.compare and f.name not in first)
        given = {f.name: value for f in later if (value := getattr(item, f.name)) != f.default}
        return _take(item, first_fields) | given

    first = first_fields.split()
    return Shape(name, fields)


@dataclass(eq=False)
class _Function:
    """A user's function as a tool, a flow, a step or a check holds it."""

    fn: Any
    name: str | None = None

    def fields(self) -> Fields:
        fn = self.fn
        is_async = any(map(inspect.iscoroutinefunction, (fn, type(fn).__call__)))
        return {
            "fn": fn,
            "name": self.name or getattr(fn, "__name__", type(fn).__name__),
            "is_async": is_async and not isinstance(fn, Decorated),
            "whole": inspect.Signature(),
        }


class _RemoteFunction(_Function):
    """The function that calls a tool of an MCP server."""


class _Held:
    """Stands for another library's agent, which cannot count: its objects change as they run."""


@dataclass(eq=False)
class _Job:
    """What an agent asks of its model."""

    agent: Any

    def fields(self) -> Fields:
        agent, options = self.agent, self.agent.options
        return _take(
            agent,
            "instructions answer check model retries examples tools read_ahead",
            answer=agent.job.answer,
            check=agent.check and _Function(agent.check),
            retries=options.get("retries", 2),
            read_ahead=options.get("read_ahead", ()),
        )


def _decorated(item: Any, holder: type[_Function] = _Function) -> Fields:
    copied = _COPIED_ON_3_11 if AS_ON_3_11.get() else functools.WRAPPER_ASSIGNMENTS[1:]
    own: Fields = {}
    for name in copied:
        with suppress(AttributeError, NameError):  # from 3.14, an annotation may fail to evaluate
            own[name] = getattr(item.fn, name)
    return own | {"__wrapped__": item.fn, "fn": item.fn, "callee": holder(item.fn, item.name)}


def _tool(tool: Any, more: str = "", holder: type[_Function] = _Function) -> Fields:
    own = _take(tool, f"policy name writes _description _seconds {more}")
    return _decorated(tool, holder) | own


def _policy(policy: Any) -> Fields:
    fields = _take(policy, "approve once_per idempotent check reconcile expires")
    return {name: _Function(v.fn) if hasattr(v, "fn") else v for name, v in fields.items()}


def _agent(agent: Any) -> Fields:
    return _take(
        agent,
        f"{_DESIGN} job instructions output model check examples read_only tools options named "
        "_identity",
        job=_Job(agent),
        _identity="" if agent.named else agent.instructions,
    )


def _answer(answer: Any) -> Fields:
    return _take(answer, "codec schema _wrapped" + " _adapter" * (answer.schema is not None))


def _schema(schema: Any) -> str:
    fields = _take(schema, "name description schema")
    return f"Schema({', '.join(f'{name}={value!r}' for name, value in fields.items())})"


def _workspace(workspace: Any) -> Fields:
    return _take(workspace, "command seconds env _editing read_only", _editing=threading.Lock())


def _case(case: Any) -> object:
    """A group that was read from a column already counts, among the extras."""
    in_extra = case.group and any(name.casefold() == "group" for name in map(str, case.extra))
    return _CASE.fields(dataclasses.replace(case, group="") if in_extra else case)


def _study(study: Any) -> Fields:
    """Code reaches its study as a global. Two options came later, and count if either is set."""
    later = ("repeat_cases", "margin")
    fields = _take(
        study,
        "designs cases grade deps costs models repeats name limits concurrency max_dollars "
        "repeat_cases stop_early margin writes approver harm customer traffic_off_path "
        "input_column expected_column file",
    )
    is_set = any(fields[name] is not None for name in later)
    return {name: value for name, value in fields.items() if is_set or name not in later}


_CASE = _dataclass(
    "Case", "id input expected needs_person off_path tags regression conversation extra"
)
_DESIGN = "name deps limits on_person"
_BUILT = f"builds outside {_DESIGN} price held hooks options origins"

# By module and class, as text, because the integrations are above studies in the import order.
SHAPES = {
    "economics.costs:Costs": _dataclass("Costs", "escalated wrong approval harm"),
    "integrations.mcp:MCP": Shape("MCP", lambda server: _take(server, "_link _listed")),
    "integrations.mcp:_Remote": Shape(
        "_Remote", lambda tool: _take(tool, "_listed") | _tool(tool, holder=_RemoteFunction)
    ),
    "integrations.mcp.link:Link": _dataclass("Link", "server cwd"),
    "integrations.outside:_Built": Shape(
        "_Built",
        lambda design: (
            _take(design, _BUILT, held=_Held())
            | {role: sorted(names) for role, names in design.roles._asdict().items() if names}
        ),
        "ABCMeta",
    ),
    "integrations.outside.command:Command": Shape(
        "Command",
        lambda command: _take(
            command, f"arguments env read seconds program script sources {_DESIGN} price"
        ),
        "ABCMeta",
    ),
    "models.messages:Schema": Shape("Schema", _schema),
    "runtime.agents.agent:Agent": Shape("Agent", _agent, "ABCMeta"),
    "runtime.agents.output:Answer": Shape("Answer", _answer),
    "runtime.agents.output:Example": _dataclass("Example", "input output calls"),
    "runtime.agents.subagent:Subagent": Shape("Subagent", lambda tool: _tool(tool, "agent")),
    "runtime.agents.subagent:_StartHelper": Shape(
        "_StartHelper", lambda tool: _tool(tool, "agent _most _level")
    ),
    "runtime.engine.limits:Limits": _dataclass(
        "Limits", "turns dollars seconds repeats tool_failures tool_seconds result_tokens"
    ),
    "runtime.engine.stored.codec:Codec": Shape("Codec", lambda c: _take(c, "_annotation _owner")),
    "runtime.flow:Flow": Shape("Flow", lambda f: _decorated(f) | _take(f, _DESIGN), "ABCMeta"),
    "runtime.flow:Stage": Shape("Stage", lambda s: _decorated(s) | _take(s, "removable name")),
    "runtime.tools.gate:Above": Shape("Above", lambda gate: _take(gate, "limits")),
    "runtime.tools.tool:Tool": Shape("Tool", _tool),
    "runtime.tools.policy:WritePolicy": Shape("WritePolicy", _policy),
    "runtime.tools.tool:_Tools": Shape("_Tools", lambda _: {}),
    "runtime.workspace:Workspace": Shape("Workspace", _workspace),
    "study.cases.case:Case": Shape("Case", _case),
    "study.customer:Customer": _dataclass("Customer", "model turns"),
    "study.judge:Judge": _dataclass("Judge", "rubric model"),
    "study.study:Study": Shape("Study", _study),
    "study.versions.shapes:_Function": Shape("Callee", _Function.fields),
    "study.versions.shapes:_Held": Shape("_Held", lambda _: {}),
    "study.versions.shapes:_Job": Shape("Job", _Job.fields),
    "study.versions.shapes:_RemoteFunction": Shape("_ByName", _Function.fields),
}


def shape_of(kind: type) -> Shape | None:
    """None for a class that is not in the table. It counts by its own name and attributes."""
    return SHAPES.get(f"{kind.__module__.removeprefix('turnout.')}:{kind.__qualname__}")
