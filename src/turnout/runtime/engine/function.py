"""A user's function, sync or async, as Turnout calls it: with its `Context` filled in."""

from __future__ import annotations

import inspect
import io
import sys
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import aclosing, suppress
from dataclasses import fields
from functools import cached_property, partial
from itertools import islice
from types import CoroutineType
from typing import Any

from turnout.errors import SetupError
from turnout.runtime.engine.exceptions import ToolError, is_shutdown
from turnout.runtime.engine.hints import context_class, local_names, resolve
from turnout.runtime.engine.reach import starts_tasks
from turnout.runtime.engine.scope import Context, Scope
from turnout.runtime.engine.stored.codec import Codec
from turnout.runtime.engine.threads import awaited, in_thread
from turnout.runtime.engine.values import PLAIN

MOST_YIELDED = 1_000_000
_FINISHED = (*PLAIN, dict, list)  # common results, which are quick to tell from generators


class UserFunction:
    """The function behind a tool, a step, a flow or a check. Any callable will do.

    Attributes:
        inner: What `fn` calls in the end, past any partials and decorators.
        fixed: The arguments that partials have bound, by name or place. No caller can set them.
        whole: The signature less those, but with its `Context`.
    """

    def __init__(self, fn: Callable[..., Any], name: str | None = None) -> None:
        if not callable(fn):
            raise SetupError(f"Expected a function, and got {fn!r}.")
        self.fn = fn
        self.name: str = name or getattr(fn, "__name__", type(fn).__name__)
        self.module: str = getattr(fn, "__module__", None) or ""
        self.inner, self.fixed = _unwrap(fn)
        code = self.inner if inspect.isroutine(self.inner) else type(self.inner).__call__
        self.is_async = inspect.isasyncgenfunction(code) or any(
            map(inspect.iscoroutinefunction, (fn, type(fn).__call__))
        )
        try:
            # A partial that was given its function's name would also pass for it here.
            whole = inspect.signature(
                partial(fn.func, *fn.args, **fn.keywords) if isinstance(fn, partial) else fn
            )
        except ValueError:  # some built-in functions have none
            whole = inspect.signature(lambda value, /: None)
        free = [p for p in whole.parameters.values() if p.name not in self.fixed]
        self.whole = whole.replace(parameters=free) if self.fixed else whole
        self._written = {p.name: p.annotation for p in free} | {"return": whole.return_annotation}
        home = sys.modules.get(getattr(self.inner, "__module__", ""))
        self.globals: dict[str, Any] = getattr(
            inspect.unwrap(code), "__globals__", vars(home) if home else {}
        )
        self._locals = local_names(self._written.values(), self.globals)

    @cached_property
    def hints(self) -> dict[str, Any]:
        """Read on first use, when later names exist. A hint that names nothing stays a string."""
        return {n: resolve(hint, self.globals, self._locals) for n, hint in self._written.items()}

    @cached_property
    def contexts(self) -> dict[str, Any]:
        """The parameters that take a `Context`, each with the class that it asks for."""
        classes = {name: context_class(self.hints[name]) for name in self.whole.parameters}
        return {name: kind for name, kind in classes.items() if kind}

    @cached_property
    def signature(self) -> inspect.Signature:
        """As callers see it."""
        shown = [p for p in self.whole.parameters.values() if p.name not in self.contexts]
        return self.whole.replace(parameters=shown)

    @cached_property
    def result(self) -> Codec:
        return self.codec("return", f"The result of {self.name}")

    def codec(self, name: str, owner: str) -> Codec:
        hint = self.hints.get(name, Any)
        return Codec(Any if isinstance(hint, str) else hint, owner, self.module)

    def bind(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        if not kwargs and (names := self._by_place) and len(args) == len(names):
            return dict(zip(names, args, strict=True))
        try:
            return self.signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{self.name}(): {error}") from None

    def pick(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Those of a tool's arguments that this function asks for, by name or with `**`."""
        named = self.signature.parameters
        picked = {name: value for name, value in arguments.items() if name in named}
        for parameter in named.values():
            if parameter.kind is parameter.VAR_KEYWORD:
                taken = {*self.whole.parameters, *self.fixed}
                picked[parameter.name] = {n: v for n, v in arguments.items() if n not in taken}
        return picked

    def prepare(self, arguments: dict[str, Any], scope: Scope | None) -> Callable[[], Any]:
        """The call, ready to be made. If `is_async`, or the result is awaitable, await that."""
        if self.contexts:
            context = scope.context() if scope else Context(None)
            arguments = arguments | {n: _as(kind, context) for n, kind in self.contexts.items()}
        if self._by_name:
            work = partial(self.fn, **arguments)
        else:
            bound = inspect.BoundArguments(self.whole, arguments)
            work = partial(self.fn, *bound.args, **bound.kwargs)
        if scope and scope.kind in ("flow", "step") and self._starts_tasks:
            for outer in scope.outwards():
                outer.loose_ends.starts_tasks = True
        if scope and scope.kind == "flow":  # inside another flow, its result is not stored
            return work
        return partial(self._awaited, work) if self.is_async else lambda: self._collected(work())

    @cached_property
    def _starts_tasks(self) -> bool:
        return self.is_async and starts_tasks(self.fn)

    async def _awaited(self, work: Callable[[], Any]) -> Any:
        if type(started := work()) is not CoroutineType and isinstance(started, AsyncGenerator):
            return await self._collected_async(started)
        return self._collected(await started)

    def _collected(self, result: Any) -> Any:
        """What a generator or a cursor yields, as a list. Its code has not run until it is read."""
        if type(result) in _FINISHED:
            return result
        if isinstance(result, AsyncGenerator):
            return self._collected_async(result)
        if not isinstance(result, Iterator) or isinstance(result, io.IOBase):
            return result
        if type(result).__module__ in ("builtins", "itertools"):
            return self._not_endless(list(islice(result, MOST_YIELDED + 1)))
        with suppress(Exception):  # the cursor of an UPDATE has no rows, and may raise to say so
            return self._not_endless(list(islice(result, MOST_YIELDED + 1)))
        return result

    async def _collected_async(self, generator: AsyncGenerator[Any, Any]) -> list[Any]:
        items: list[Any] = []
        async with aclosing(generator):
            async for item in generator:
                self._not_endless(items).append(item)
        return items

    def _not_endless(self, items: list[Any]) -> list[Any]:
        if len(items) > MOST_YIELDED:
            raise SetupError(f"{self.name} yields over {MOST_YIELDED:,} items. Return fewer.")
        return items

    @cached_property
    def _by_place(self) -> tuple[str, ...]:
        """The names of the parameters, if each can be given by its place."""
        named = self.signature.parameters
        return (
            tuple(named) if all(p.kind <= p.POSITIONAL_OR_KEYWORD for p in named.values()) else ()
        )

    @cached_property
    def _by_name(self) -> bool:
        parameters = self.whole.parameters.values()
        return all(p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in parameters)

    async def call(self, arguments: dict[str, Any], scope: Scope | None) -> Any:
        """Sync code runs on a thread, so that it holds up no other run."""
        work = self.prepare(arguments, scope)
        if self.is_async:
            try:
                return await work()
            except SystemExit as error:  # out of a task, it would stop the loop and every run
                if scope is None or is_shutdown(error):
                    raise
                raise RuntimeError(f"the function raised {error!r}") from error
        return await awaited(await in_thread(work))

    async def objection(self, arguments: dict[str, Any], scope: Scope) -> ToolError | None:
        """Call this as a check: None or True passes, and False or a sentence fails."""
        try:
            verdict = await self.call(arguments, scope)
        except ToolError as error:
            return error if str(error) else ToolError("It did not pass.")
        if verdict is None or verdict is True:
            return None
        if verdict is False:
            summary = inspect.getdoc(self.fn) if inspect.isroutine(self.fn) else None
            plain = f"It did not pass the check {self.name.replace('<lambda>', '')}".strip() + "."
            return ToolError((summary or "").partition("\n")[0] or plain)
        if isinstance(verdict, str):
            return ToolError(verdict) if verdict else None
        scope.run.abort(
            SetupError(
                f"The check {self.name} returned a {type(verdict).__name__}. "
                "Return True or None to pass, and False or a sentence on what to fix to fail."
            )
        )


def _unwrap(fn: Any) -> tuple[Any, dict[str | int, Any]]:
    fixed: dict[str | int, Any] = {}
    while isinstance(fn := inspect.unwrap(fn, stop=lambda f: isinstance(f, partial)), partial):
        fixed = dict(enumerate(fn.args, len(fixed))) | fn.keywords | fixed
        fn = fn.func
    return fn, fixed


def _as(kind: Any, context: Context[Any]) -> Any:
    if kind is Context:
        return context
    return kind(**{field.name: getattr(context, field.name) for field in fields(context)})
