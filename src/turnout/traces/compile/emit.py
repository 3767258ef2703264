"""Write a plan as Python. Whatever came from a trace enters only through `_literal` and `_slug`."""

from __future__ import annotations

import builtins
import dataclasses
import json
import keyword
import re
import textwrap
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from turnout.runtime.read_ahead import Rule
from turnout.runtime.sources import EMAIL, Constant, Every, Field, Match
from turnout.traces.compile.estimate import Plan
from turnout.traces.compile.path import REQUEST, Origin, Path
from turnout.traces.origins.literals import snake

MARK = '"""Written by `turnout compile`'
_SEAL = "\n\n# Once edited, this file is never replaced by `turnout compile`. Checksum: "
_LEARNED = (
    "# A short hash of each case that this was learned from. A backtest leaves them out.\n"
    "LEARNED_FROM = "
)
WIDTH = 88
_MODULES = {
    "turnout": ["Agent"],
    "turnout.runtime.compiled": ["Route", "with_paths"],
    "turnout.runtime.flow": ["Flow"],
    "turnout.runtime.guards": ["Avoids", "Is", "Lacks", "Says"],
    "turnout.runtime.read_ahead": ["Rule"],
    "turnout.runtime.sources": ["EACH", "EMAIL", "KEYS", "Argument", "Constant", "Field", "Match"],
}
_TAKEN = frozenset({"route", "agent", "compiled", "with_paths", *dir(builtins)})


class _Group(NamedTuple):
    """Items between brackets, on one line if they fit and otherwise one to a line."""

    opening: str
    items: Sequence[_Code]
    closing: str = ")"


_Code = str | _Group


def emit(
    plan: Plan, summary: str, calls_saved: Sequence[float], falls_back: float, marks: Sequence[str]
) -> str:
    """`summary` is the compiler's own sentence, of numbers alone."""
    blocks = []
    if plan.rules:
        rules = [
            f"    # {_worth(saved)}\n    {_lay_out(_rule(rule), 4)},\n"
            for rule, saved in zip(plan.rules, calls_saved, strict=True)
        ]
        blocks.append(f"RULES = [\n{''.join(rules)}]")
    names: set[str] = set()
    functions = []
    for path in plan.paths:
        functions.append(_unique("_then_".join(path.tools[:1] + path.tools[1:][-1:]), names))
        blocks.append("\n".join(_path(path, functions[-1])))
    agent = "agent.replace(read_ahead=RULES)" if plan.rules else "agent"
    if plan.paths:
        given = [agent, *functions, f"falls_back={round(falls_back, 2)}"]
        design, kind = _lay_out(_Group("return with_paths(", given), 4), "Flow[T]"
        told = "Try each path in turn. A request that fits none goes to the agent."
    else:
        design, kind, told = f"return {agent}", "Agent[T]", "The same agent, reading ahead."
    blocks.append(f'def compiled(agent: Agent[T]) -> {kind}:\n    """{told}"""\n    {design}')
    body = "\n\n\n".join(blocks)
    head = f'{MARK}. Review it, then commit it.\n\n{summary}\n"""\n\n{_imports(body)}'
    gap = "\n\n" if plan.rules else "\n\n\n"
    learned = textwrap.fill(" ".join(marks), WIDTH)
    code = f'{head}\n\nT = TypeVar("T"){gap}{body}\n\n\n{_LEARNED}"""\n{learned}\n"""\n'
    return code + _seal(code)


def is_unedited(text: str) -> bool:
    """It is just as `emit` wrote it."""
    code, _, seal = text.rpartition(_SEAL)
    return _SEAL + seal == _seal(code)


def _seal(code: str) -> str:
    return f"{_SEAL}{zlib.crc32(code.encode()):08x}\n"


def _worth(saved: float) -> str:
    return f"Saves {saved:.1%} of model calls." if saved > 0 else "Saves tokens, not model calls."


def _imports(body: str) -> str:
    used = set(re.findall(r"\w+", re.sub(r'""".*"""|"(?:[^"\\]|\\.)*"', "", body)))
    lines = ["from typing import TypeVar", ""]
    for module, names in _MODULES.items():
        if wanted := [name for name in names if name in used]:
            lines.append(f"from {module} import {', '.join(wanted)}")
    return "\n".join(lines)


def _rule(rule: Rule) -> _Code:
    arguments = [_after(f"{_literal(n)}: ", _code(s)) for n, s in rule.arguments.items()]
    options = [
        _after(f"{option.name}=", _code(getattr(rule, option.name)))
        for option in dataclasses.fields(rule)
        if option.kw_only and getattr(rule, option.name) != option.default
    ]
    return _Group("Rule(", [_literal(rule.tool), _Group("{", arguments, "}"), *options])


def _path(path: Path, function: str) -> Iterator[str]:
    yield f"async def {function}(route: Route) -> None:"
    yield f'    """The agent took this path in {path.cases:d} cases."""'
    names = {function}
    holders = {REQUEST: "route.request"}
    variables: dict[Origin, str] = {}
    needed = {step for _, step in path.guards}
    needed |= {origin.step for stop in path.calls for origin in stop.arguments.values()}
    lines = [_require(guard, "route.request") for guard in path.guards_on(REQUEST)]
    for step, stop in enumerate(path.calls):
        arguments: list[_Code] = []
        for name, origin in stop.arguments.items():
            if isinstance(origin.source, Constant):
                value = _literal(origin.source.value)
            elif not (value := variables.get(origin, "")):
                value = variables[origin] = _unique(name, names)
                lines.append(
                    _Group(f"{value} = route.one(", [_code(origin.source), holders[origin.step]])
                )
            arguments.append(f"{_literal(name)}: {value}")
        items: list[_Code] = [_literal(stop.tool), _Group("{", arguments, "}")]
        items += [_Group("fill=[", [*map(_literal, stop.fill)], "]")] if stop.fill else []
        holders[step] = _unique(_noun(stop.tool), names)
        keep = f"{holders[step]} = " if step in needed else ""
        lines.append(_Group(f"{keep}await route.{'write' if stop.writes else 'read'}(", items))
        lines += [_require(guard, holders[step]) for guard in path.guards_on(step)]
    yield from (f"    {_lay_out(line, 4)}" for line in lines)


def _require(guard: object, holder: str) -> _Group:
    return _Group("route.require(", [_code(guard), holder])


def _code(value: Any) -> _Code:
    """A source, a guard, or a literal, as the expression that builds it."""
    if isinstance(value, Every):
        return value.name
    if isinstance(value, Field):
        return _Group("Field(", [*map(_code, value.path)])
    if value == EMAIL:
        return "EMAIL"
    if isinstance(value, Match):
        raw = re.fullmatch(r"[ !#-~]*[ !#-\[\]-~]", value.pattern)  # no quote, no last backslash
        pattern = f'r"{value.pattern}"' if raw else _literal(value.pattern)
        return _Group("Match(", [pattern, *(["as_int=True"] if value.as_int else [])])
    if isinstance(value, tuple):
        items = [*map(_code, value)]
        return f"({items[0]},)" if len(items) == 1 else _Group("(", items)
    if dataclasses.is_dataclass(value):
        parts = [_code(getattr(value, part.name)) for part in dataclasses.fields(value)]
        return _Group(f"{type(value).__name__}(", parts)
    return _literal(value)


def _literal(value: str | float | None) -> str:
    return json.dumps(value) if isinstance(value, str) else repr(value)


def _slug(text: str) -> str:
    slug = "_".join(re.findall(r"[a-z0-9]+", snake(text)))[:48].rstrip("_")
    usable = len(slug) > 1 and slug[0].isalpha() and not keyword.iskeyword(slug)
    return slug if usable and slug not in _TAKEN else f"the_{slug or 'value'}"


def _noun(tool: str) -> str:
    """`get_invoice` gives an invoice."""
    return _slug(tool).partition("_")[2] or "result"


def _unique(text: str, taken: set[str]) -> str:
    name, count = _slug(text), 1
    while name in taken:
        count += 1
        name = f"{_slug(text)}_{count}"
    taken.add(name)
    return name


def _after(prefix: str, code: _Code) -> _Code:
    return prefix + code if isinstance(code, str) else code._replace(opening=prefix + code.opening)


def _flat(code: _Code) -> str:
    if isinstance(code, str):
        return code
    return code.opening + ", ".join(map(_flat, code.items)) + code.closing


def _lay_out(code: _Code, indent: int) -> str:
    if isinstance(code, str) or not code.items or indent + len(_flat(code)) < WIDTH:
        return _flat(code)
    inner = "".join(f"{' ' * (indent + 4)}{_lay_out(item, indent + 4)},\n" for item in code.items)
    return f"{code.opening}\n{inner}{' ' * indent}{code.closing}"
