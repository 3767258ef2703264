"""What a design can reach, read from its source without running it."""

from __future__ import annotations

import ast
import inspect
import linecache
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from turnout.runtime.agents.agent import Agent, ask
from turnout.runtime.engine.call_site import Place
from turnout.runtime.engine.function import UserFunction
from turnout.runtime.engine.scope import hand_off
from turnout.runtime.flow import Flow, Stage
from turnout.runtime.tools.tool import Tool
from turnout.study.versions.fingerprint import LIBRARIES
from turnout.text import clip

_UNKNOWN = object()
_LOOPS = (ast.For, ast.AsyncFor, ast.While, ast.comprehension)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_OUR_FOLDER = f"{Path(__file__).parents[2]}{os.sep}"
_OUR_PATTERNS = ("turnout.runtime.patterns", "turnout.runtime.fallback")
_parse = lru_cache(maxsize=64)(ast.parse)


@dataclass
class Part:
    """A flow, step, ask, agent, tool or hand-off. `options` holds an ask's keyword arguments."""

    kind: str
    name: str
    by: str
    place: Place
    thing: Any = None
    in_loop: bool = False
    options: dict[str, Any] = field(default_factory=dict)
    parts: list[Part] = field(default_factory=list)

    def walk(self, depth: int = 0) -> Iterator[tuple[int, Part]]:
        yield depth, self
        for part in self.parts:
            yield from part.walk(depth + 1)


@dataclass(frozen=True)
class _Site:
    """Where the reading stands: a function's names, and the user's line that led into it."""

    names: Mapping[str, Any]
    file: str
    caller: Place | None  # set inside Turnout's own patterns
    context: str | None


class Outline:
    """A design's steps, as read from its source.

    `unseen` lists the calls that could not be followed.
    """

    def __init__(self, design: Any) -> None:
        self.unseen: dict[Place, str] = {}
        self.files: set[str] = set()
        self._open: list[Any] = []
        self.root = self._parts(design, design.place, False)[0]

    def _parts(self, thing: Any, place: Place, in_loop: bool, by: str = "code") -> list[Part]:
        if any(thing is outer for outer in self._open):
            if isinstance(thing, Flow | Stage | FunctionType):
                self.unseen[place] = f"{thing.__name__} calls itself"  # type: ignore[union-attr]
            return []
        self._open.append(thing)
        try:
            return list(self._look_at(thing, place, in_loop, by))
        finally:
            self._open.pop()

    def _look_at(self, thing: Any, place: Place, in_loop: bool, by: str) -> Iterator[Part]:
        if isinstance(thing, Tool) and thing.delegates:
            yield from self._parts(thing.agent, place, in_loop, by)  # type: ignore[attr-defined]
        elif isinstance(thing, Tool):
            hooks = vars(thing.policy).values() if thing.policy else ()
            code = [thing.fn, *(hook.fn for hook in hooks if isinstance(hook, UserFunction))]
            kind, inner = "write" if thing.writes else "read", self._parts(code, place, False)
            yield Part(kind, thing.name, by, place, thing, in_loop, parts=inner)
        elif isinstance(thing, Agent):
            part = Part("agent", thing.name, by, place, thing, in_loop)
            for tool in thing.job.tools.values():
                part.parts += self._parts(tool, tool.place, False, "model")
            part.parts += self._parts(thing.check, place, False)
            yield part
        elif isinstance(thing, Flow | Stage):
            kind = "flow" if isinstance(thing, Flow) else "step"
            inner = self._read(thing.fn, place, False, next(iter(thing.function.contexts), None))
            yield Part(kind, thing.name, by, place, thing, in_loop, parts=inner)
        elif isinstance(thing, partial):
            yield from self._parts([thing.func, thing.args, thing.keywords], place, in_loop)
        elif isinstance(thing, list | tuple | set | frozenset | dict):
            for value in thing.values() if isinstance(thing, dict) else thing:
                yield from self._parts(value, place, in_loop)
        elif isinstance(fn := getattr(thing, "__func__", thing), FunctionType) and _is_followed(fn):
            yield from self._read(fn, place, in_loop, None)

    def _read(self, fn: Any, caller: Place, in_loop: bool, context: str | None) -> list[Part]:
        fn = inspect.unwrap(getattr(fn, "__func__", fn))
        tree = _definition(fn) if isinstance(fn, FunctionType) else None
        if tree is None:
            self.unseen[caller] = f"the source of {getattr(fn, '__name__', 'a function')}"
            return []
        code, names = fn.__code__, {**fn.__builtins__, **fn.__globals__}
        names |= dict.fromkeys((*code.co_varnames, *code.co_cellvars), _UNKNOWN)
        for name, cell in zip(code.co_freevars, fn.__closure__ or (), strict=True):
            with suppress(ValueError):  # not assigned yet
                names[name] = cell.cell_contents
        for name, parameter in inspect.signature(fn).parameters.items():
            if isinstance(parameter.default, Tool | Agent | Flow | Stage):
                names[name] = parameter.default
        ours = code.co_filename.startswith(_OUR_FOLDER)
        if not ours:
            self.files.add(code.co_filename)
        site = _Site(names, code.co_filename, caller if ours else None, context)
        body = tree.body if isinstance(tree.body, list) else [tree.body]
        parts = [part for node in body for part in self._visit(node, site, in_loop)]
        if ours:  # which name a design several times, and call it once
            parts = list({(p.kind, p.name): p for p in parts if p.kind != "hand_off"}.values())
        return parts

    def _visit(self, node: ast.AST, site: _Site, in_loop: bool) -> Iterator[Part]:
        place = site.caller or (site.file, getattr(node, "lineno", 0))
        if isinstance(node, ast.Name | ast.Attribute):
            thing = _value(node, site.names)
            if thing is not _UNKNOWN and not isinstance(thing, ModuleType):
                yield from self._parts(thing, place, in_loop)
                return
        if isinstance(node, ast.Call):
            called = _value(node.func, site.names)
            if called is ask or called is hand_off:
                yield from self._own_call(node, called, site, place, in_loop)
                return
            if called is Agent and not site.caller:
                self.unseen[place] = "an agent that is built while the flow runs"
            elif not site.caller and ast.unparse(node.func).startswith(f"{site.context}.deps"):
                self.unseen[place] = f"{ast.unparse(node.func)}(), which passes no gate"
        in_a_tool = any(isinstance(outer, Tool) and not outer.delegates for outer in self._open)
        if isinstance(node, ast.Await) and not site.caller and not in_a_tool:
            self._note_unknown(node.value, site, place)
        if isinstance(node, ast.Call) and not site.caller and not in_a_tool and _starts_tasks(node):
            for argument in node.args[: None if _name(node) == "gather" else 1]:
                self._note_unknown(argument, site, place)
        in_loop = in_loop or isinstance(node, _LOOPS + _COMPREHENSIONS)
        for inner in ast.iter_child_nodes(node):
            yield from self._visit(inner, site, in_loop)

    def _note_unknown(self, awaited: ast.expr, site: _Site, place: Place) -> None:
        while isinstance(awaited, ast.Starred | ast.ListComp | ast.GeneratorExp):
            awaited = awaited.value if isinstance(awaited, ast.Starred) else awaited.elt
        if isinstance(awaited, ast.Call):
            awaited = awaited.args[0] if _name(awaited) == "map" else awaited.func
        if _value(awaited, site.names) is _UNKNOWN:
            self.unseen.setdefault(place, f"what {clip(ast.unparse(awaited), 40)} is")

    def _own_call(
        self, node: ast.Call, called: Any, site: _Site, place: Place, in_loop: bool
    ) -> Iterator[Part]:
        for argument in (*node.args, *(k.value for k in node.keywords if k.arg != "check")):
            yield from self._visit(argument, site, in_loop)
        options = {k.arg: _value(k.value, site.names) for k in node.keywords if k.arg}
        options = {name: value for name, value in options.items() if value is not _UNKNOWN}
        first = _value(node.args[0], site.names) if node.args else ""
        words = first if isinstance(first, str) else ast.unparse(node.args[0])
        if node.args and isinstance(node.args[0], ast.JoinedStr):
            words = words[2:-1]
        kind = "ask" if called is ask else "hand_off"
        checks = self._parts(options.get("check"), place, False)
        yield Part(
            kind, options.get("name") or words, "code", place, None, in_loop, options, checks
        )


def _name(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def _starts_tasks(call: ast.Call) -> bool:
    return _name(call) in ("gather", "create_task", "wait_for", "wait", "as_completed", "shield")


def _is_followed(fn: FunctionType) -> bool:
    """The user's own functions, and Turnout's patterns."""
    elsewhere = fn.__code__.co_filename.startswith(LIBRARIES)
    return fn.__module__ in _OUR_PATTERNS or not elsewhere


def _value(node: ast.AST, names: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.Name):
        return names.get(node.id, _UNKNOWN)
    if isinstance(node, ast.Attribute) and (owner := _value(node.value, names)) is not _UNKNOWN:
        if isinstance(owner, ModuleType):
            return getattr(owner, node.attr, _UNKNOWN)
        if not isinstance(owner, Agent | Flow):  # `agent.start(...)` is a call of the agent
            return inspect.getattr_static(owner, node.attr, _UNKNOWN)  # runs no property
    return _UNKNOWN


def _definition(fn: FunctionType) -> ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | None:
    code = fn.__code__
    with suppress(SyntaxError):
        for node in ast.walk(_parse("".join(linecache.getlines(code.co_filename)))):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
                first = [*getattr(node, "decorator_list", ()), node][0]
                name = getattr(node, "name", "<lambda>")
                if (first.lineno, name) == (code.co_firstlineno, code.co_name):
                    return node
    return None
