"""Tools: typed functions that code and models call through one validation, gate and journal."""

from __future__ import annotations

import inspect
import re
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from copy import copy
from dataclasses import replace
from datetime import timedelta
from functools import cached_property, partial
from pathlib import PurePath
from types import MethodType
from typing import Annotated, Any, Concatenate, NoReturn, Protocol, Self, TypeVar, cast, overload

from pydantic import (
    ConfigDict,
    Field,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
    create_model,
)

from turnout import secrets
from turnout.errors import SetupError
from turnout.journal.records import Json
from turnout.models.messages import Schema
from turnout.runtime.engine.call_site import users_line
from turnout.runtime.engine.exceptions import ToolError
from turnout.runtime.engine.function import UserFunction
from turnout.runtime.engine.hints import context_class
from turnout.runtime.engine.limits import TOOL_SECONDS, Limits
from turnout.runtime.engine.methods import Bindable
from turnout.runtime.engine.schemas import json_schema, problems
from turnout.runtime.engine.scope import child, current
from turnout.runtime.engine.signatures import Decorated, P, Q, T_co
from turnout.runtime.engine.stored.type_names import classes_in
from turnout.runtime.engine.values import as_text, digest, holds_stars, identity
from turnout.runtime.tools.call import Invocation, value_of
from turnout.runtime.tools.docstrings import Docs, read_docs
from turnout.runtime.tools.gate import Above, Gate
from turnout.runtime.tools.policy import WritePolicy

T = TypeVar("T")

defined: weakref.WeakSet[Tool[Any]] = weakref.WeakSet()
"""Every write in this process, so that a reviewer's edit can be validated before it is accepted."""


class Tool(Decorated[T_co, P], Bindable):
    """Made by `tool.read` and `tool.write`. Await it in a flow, or give it to an agent."""

    delegates = False
    """True if its body is more of the run (a subagent), with no time limit or gate of its own."""

    def __init__(
        self,
        fn: Callable[..., Any],
        policy: WritePolicy | None = None,
        *,
        name: str | None = None,
        description: str | None = None,
        seconds: float | None = None,
    ) -> None:
        self._wrap(fn, name or _name_of(fn))
        self.policy = policy
        self.name, self.writes = self.function.name, policy is not None
        self._description, self.place = description, users_line()
        self._seconds = Limits(tool_seconds=seconds).tool_seconds
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise SetupError(
                f'"{self.name}" cannot name a tool. '
                'Pass name= with up to 64 letters, digits, "_" or "-".'
            )
        if policy:
            self._check_names(policy)
            defined.add(self)

    def __repr__(self) -> str:
        return f"<tool.{'write' if self.writes else 'read'} {self.name}>"

    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...
    @overload
    def __get__(
        self: Tool[T, Concatenate[Any, Q]], instance: object, owner: type, /
    ) -> Tool[T, Q]: ...
    def __get__(self, instance: Any, owner: Any = None, /) -> Any:
        """A method's tool belongs to the object that it is taken from, as the method would."""
        if instance is not None and self.unbound == "self":
            self.schema  # noqa: B018 (worked out once, for all the copies)
        bound = self._taken_from(instance, owner)
        if bound is not self and self.policy:
            bound.policy = _bound(self.policy, self.unbound, cast(MethodType, bound.fn).__self__)
        return bound

    def _call(self, /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, T_co]:
        self._require_object()
        given = self.function.bind(*args, **kwargs)
        try:
            arguments: Json | ToolError = self.validate(given)
        except ToolError as error:
            arguments = error
        if current():
            # A write must be found again even if its arguments have a default such as a fresh uuid.
            key = given if self.policy or isinstance(arguments, ToolError) else arguments
            scope = child("tool", self.name, identity(key))
            return value_of(self, Invocation(self, scope, arguments))
        if self.writes:
            raise SetupError(
                f"{self.name} writes, so it needs a run and its gate. "
                f"Call it in a flow, or test `{self.name}.fn`."
            )
        if isinstance(arguments, ToolError):
            raise arguments
        return self.function.call(arguments, None)

    @cached_property
    def schema(self) -> Schema:
        """What a model is told about the tool."""
        docs, shape = self._docs, json_schema(self._arguments)
        if self._description or docs.description == docs.opening:
            return Schema(self.name, self._description or docs.description, shape)
        return Schema(self.name, docs.description, shape, opening=docs.opening)

    @cached_property
    def origin(self) -> str:
        """Its module, named alike whether that was run as a script or imported.

        Partials of one function differ here too, so one tenant's never takes another's result.
        """
        names = getattr(inspect.unwrap(self.fn), "__globals__", {})
        package, file = names.get("__package__") or "", names.get("__file__") or ""
        fixed = f":{digest(identity(self.function.fixed))}" if self.function.fixed else ""
        return f"{package}.{PurePath(file).stem}{fixed}"

    @property
    def fingerprint(self) -> str:
        return digest(self.name, identity(self.schema.schema))

    def seconds(self, limits: Limits) -> float:
        return min(filter(None, (self._seconds, limits.tool_seconds)), default=TOOL_SECONDS)

    def validate(self, given: Json | str) -> Json:
        """Arguments, or a model's JSON for them, as the function's types. Raises what to fix."""
        try:
            if isinstance(given, str):
                valid = self._arguments.validate_json(given.strip() or "{}")
            else:
                valid = self._arguments.validate_python(given)
        except ValidationError as error:
            shape = f" Expected: {as_text(self.schema.schema)}" if isinstance(given, str) else ""
            raise ToolError(f"Invalid arguments: {problems(error)}.{shape}") from None
        return dict(zip(self.function.signature.parameters, vars(valid).values(), strict=True))

    def from_model(self, text: str) -> Json:
        """A model's arguments. It may copy a mask from what it has read, and code gets none."""
        self._require_object()
        arguments = self.validate(text)
        if secrets.holds_mask(text) or (secrets.STARS in text and holds_stars(arguments)):
            raise ToolError("An argument holds a mask, and the secret behind it is not available.")
        return arguments

    @cached_property
    def _docs(self) -> Docs:
        return read_docs(self.fn, [*self.function.whole.parameters, *map(str, self.function.fixed)])

    @cached_property
    def _arguments(self) -> TypeAdapter[Any]:
        fields: dict[str, Any] = {}
        for place, (name, parameter) in enumerate(self.function.signature.parameters.items()):
            hint = self.function.hints[name]
            if isinstance(hint, str) or parameter.kind in (
                parameter.VAR_POSITIONAL,
                parameter.VAR_KEYWORD,
            ):
                raise SetupError(
                    f"{self.name} cannot describe its parameter `{parameter}`. Give each "
                    "parameter a name, and a type that is defined at the top of its module."
                )
            if any(map(context_class, classes_in(hint))):
                raise SetupError(
                    f"A model would get to fill in the Context inside `{name}` of {self.name}. "
                    "Take it as a parameter of its own: `ctx: Context`."
                )
            # Behind an alias, an argument may be called `json` or `schema` without a clash.
            described: Any = (
                {"description": text} if (text := self._docs.arguments.get(name)) else {}
            )
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[f"a{place}"] = (Annotated[hint, Field(alias=name, **described)], default)
        try:
            config = ConfigDict(extra="forbid")
            return TypeAdapter(create_model(self.name, __config__=config, **fields))
        except PydanticUserError as error:
            raise SetupError(
                f"{self.name} has a parameter that is not JSON. Pass objects such as connections "
                f"through `ctx: Context`. ({str(error).partition('. ')[0]})"
            ) from None

    def _check_names(self, policy: WritePolicy) -> None:
        """A gate that names no real argument would guard nothing."""
        named = {"once_per": list(policy.once_per)}
        for option in ("approve", "check", "reconcile"):
            value = getattr(policy, option)
            if isinstance(value, Above):
                named[option] = list(value.limits)
            elif isinstance(value, UserFunction):
                parameters = value.signature.parameters.values()
                named[option] = [
                    p.name for p in parameters if p.kind != p.VAR_KEYWORD and p.default is p.empty
                ]
        known = self.argument_names()
        for option, names in named.items():
            if unknown := [name for name in names if name not in (*known, self.unbound)]:
                raise SetupError(
                    f'{option}= on {self.name} names "{unknown[0]}", which is not one of its '
                    f"arguments ({', '.join(known) or 'it has none'})."
                )

    def argument_names(self) -> list[str]:
        # From a copy, since types that are defined further down must not be resolved yet.
        return list(copy(self.function).signature.parameters)


def _name_of(fn: Any) -> str | None:
    while isinstance(fn, partial) and not hasattr(fn, "__name__"):
        fn = fn.func
    return getattr(fn, "__name__", type(fn).__name__)


def _bound(policy: WritePolicy, receiver: str, instance: object) -> WritePolicy:
    """A method's gate, check and reconcile may take its `self` or `cls` too."""
    methods: dict[str, Any] = {
        option: UserFunction(MethodType(value.fn, instance))
        for option, value in vars(policy).items()
        if isinstance(value, UserFunction) and next(iter(value.whole.parameters), "") == receiver
    }
    return replace(policy, **methods)


class _Decorator(Protocol):
    """What `tool.read(...)` and `tool.write(...)` return, for type checkers."""

    @overload
    def __call__(self, fn: Callable[Q, Awaitable[T]], /) -> Tool[T, Q]: ...
    @overload
    def __call__(self, fn: Callable[Q, T], /) -> Tool[T, Q]: ...


class _Tools:
    """`@tool.read` and `@tool.write`."""

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise SetupError("Say whether the tool changes anything: use @tool.read or @tool.write.")

    @overload
    def read(self, fn: Callable[Q, Awaitable[T]], /, **options: Any) -> Tool[T, Q]: ...
    @overload
    def read(self, fn: Callable[Q, T], /, **options: Any) -> Tool[T, Q]: ...
    @overload
    def read(
        self, *, name: str | None = ..., description: str | None = ..., seconds: float | None = ...
    ) -> _Decorator: ...
    def read(self, fn: Any = None, /, **options: Any) -> Any:  # type: ignore[misc]
        """A tool that changes nothing, and so can be called early, twice or at the same time.

        Args:
            name: In place of the function's.
            description: In place of the docstring.
            seconds: How long a call may take, in place of the default.
        """
        return Tool(fn, **options) if fn else lambda fn: Tool(fn, **options)

    @overload
    def write(self, fn: Callable[Q, Awaitable[T]], /, **options: Any) -> Tool[T, Q]: ...
    @overload
    def write(self, fn: Callable[Q, T], /, **options: Any) -> Tool[T, Q]: ...
    @overload
    def write(
        self,
        *,
        approve: Gate = ...,
        once_per: str | Sequence[str] = ...,
        idempotent: bool = ...,
        check: Callable[..., Any] | None = ...,
        reconcile: Callable[..., Any] | None = ...,
        expires: float | timedelta | None = ...,
        name: str | None = ...,
        description: str | None = ...,
        seconds: float | None = ...,
    ) -> _Decorator: ...
    def write(self, fn: Any = None, /, **options: Any) -> Any:  # type: ignore[misc]
        """A tool that changes the world. The functions below take its arguments by name.

        Args:
            approve: True (the default) asks a person every time, and False never. `Above` asks
                past a total. A function returns whether a person is needed.
            once_per: The arguments that identify one effect, across all runs.
            idempotent: A call whose outcome is unknown may be repeated.
            check: Returns what is wrong with the arguments, or None.
            reconcile: Finds out whether a call with an unknown outcome happened. Returns its
                result (or True) if so, and None or False if not.
            expires: How long a person has to decide, in seconds, before the run is handed off.
        """
        policy = take_policy(options)
        return Tool(fn, policy, **options) if fn else lambda fn: Tool(fn, policy, **options)


def take_policy(options: dict[str, Any]) -> WritePolicy:
    """Remove a write's own options from those that any tool takes, and check them."""
    approve, once_per = options.pop("approve", True), options.pop("once_per", ())
    check, reconcile = options.pop("check", None), options.pop("reconcile", None)
    idempotent, expires = options.pop("idempotent", False), options.pop("expires", None)
    if not isinstance(approve, bool | Above) and not callable(approve):
        raise SetupError(
            f"approve={approve!r} is no gate. Give True, False, Above(...) or a function."
        )
    if not isinstance(idempotent, bool):
        raise SetupError(f"idempotent={idempotent!r}: give True or False.")
    seconds = expires.total_seconds() if isinstance(expires, timedelta) else expires
    if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
        raise SetupError(f"expires={expires!r}: give a timedelta, or seconds above zero.")
    return WritePolicy(
        approve if isinstance(approve, bool | Above) else UserFunction(approve),
        (once_per,) if isinstance(once_per, str) else tuple(once_per),
        idempotent,
        UserFunction(check) if check else None,
        UserFunction(reconcile) if reconcile else None,
        seconds,
    )


tool = _Tools()
