"""What a user's code may go on to do, judged by following the names in it. It runs none of it."""

from __future__ import annotations

import asyncio
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from turnout.runtime.engine.blocks import coroutines

_MOST_OBJECTS = 5_000
_MOST_ITEMS = 100  # of one list or dict
_PLAIN = (str, bytes, int, float, type(None))
_START_TASKS = frozenset({"create_task", "ensure_future", "shield"})

_Names = frozenset[str]


def starts_tasks(fn: object) -> bool:
    """Whether a function, or a plain function that it calls, can leave a task going."""
    return any(not _START_TASKS.isdisjoint(names) for _, names in _walk([(fn, frozenset())], ()))


def may_write(task: asyncio.Task[Any]) -> bool:
    """Whether the code that a task is in the middle of can reach a write tool."""
    roots: list[tuple[object, _Names]] = []
    for coroutine in coroutines(task):
        if frame := coroutine.cr_frame:
            names = names_in(frame.f_code) if _is_users(frame.f_globals) else frozenset()
            named = [frame.f_globals[name] for name in names & frame.f_globals.keys()]
            roots += [(value, names) for value in (*frame.f_locals.values(), *named)]
    found = (value for value, _ in _walk(roots, ("fn", "tools")) if _is_ours(value))
    return any(hasattr(value, "policy") and getattr(value, "writes", False) for value in found)


def _walk(
    roots: Iterable[tuple[object, _Names]], inside_ours: tuple[str, ...]
) -> Iterator[tuple[Any, _Names]]:
    """Each object in reach, nearest first, with the names in the code that has it."""
    left = deque(roots)
    seen: dict[tuple[int, _Names], object] = {}
    while left and len(seen) < _MOST_OBJECTS:
        value, names = left.popleft()
        if type(value) is FunctionType:
            names = names_in(value.__code__) if _is_users(value.__globals__) else frozenset()
        if type(value) not in _PLAIN and (id(value), names) not in seen:
            seen[id(value), names] = value
            yield value, names
            left += ((inner, names) for inner in _parts(value, names, inside_ours))


def _parts(value: Any, names: _Names, inside_ours: tuple[str, ...]) -> Iterator[object]:
    kind = type(value)
    if kind is FunctionType:
        yield from (value.__globals__[name] for name in names & value.__globals__.keys())
        yield from value.__defaults__ or ()
        yield from _closure(value)
    elif kind is MethodType:
        yield value.__func__
        yield from _attributes(value.__self__, frozenset([getattr(value, "__name__", "")]))
    elif kind is partial:
        yield from (value.func, *value.args, *value.keywords.values())
    elif kind in (dict, list, tuple, set, frozenset):
        yield from list(islice(value.values() if kind is dict else value, _MOST_ITEMS))
    elif _is_ours(value):
        yield from (vars(value).get(name) for name in inside_ours if hasattr(value, "__dict__"))
    elif kind is not ModuleType or _is_users(vars(value)):
        yield from _attributes(value, names)


def _attributes(value: Any, names: _Names) -> Iterator[object]:
    """Those that the code names, and those that its methods then name."""
    own = [value] if type(value) is ModuleType else value.__mro__ if _is_class(value) else ()
    spaces = [vars(holder) for holder in (*own, *type(value).__mro__)]
    with suppress(AttributeError):
        spaces.append(object.__getattribute__(value, "__dict__"))
    left, tried = set(names), set[str]()
    while left:
        tried |= left
        found = [space[name] for space in spaces for name in left.intersection(space)]
        left = set()
        for each in found:
            if type(each) is MemberDescriptorType and not own:
                with suppress(AttributeError):
                    each = each.__get__(value)
            yield (each := each.__func__ if type(each) in (staticmethod, classmethod) else each)
            if type(each) is FunctionType and _is_users(each.__globals__):
                left |= names_in(each.__code__) - tried


def _is_class(value: object) -> bool:
    return issubclass(type(value), type)


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> _Names:
    """The globals and attributes that code names, in its inner functions too."""
    inner = (names_in(constant) for constant in code.co_consts if type(constant) is CodeType)
    return frozenset(code.co_names).union(*inner)


def values_used(function: FunctionType) -> list[Any]:
    """Its closure, the globals that it names, and the names that it may take from modules."""
    names = names_in(function.__code__)
    used = [*map(function.__globals__.get, names), *_closure(function)]
    return used + [vars(m).get(name) for m in used if isinstance(m, ModuleType) for name in names]


def _closure(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it has no value yet
            yield cell.cell_contents


def _is_users(module: dict[str, Any]) -> bool:
    package = str(module.get("__name__")).partition(".")[0]
    return package != "turnout" and package not in sys.stdlib_module_names


def _is_ours(value: object) -> bool:
    return str(type(value).__module__).startswith("turnout.")
