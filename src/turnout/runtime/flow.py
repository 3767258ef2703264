"""Flows and steps: ordinary functions, where code picks what happens next."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import cached_property, update_wrapper
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Protocol,
    Self,
    TypeAlias,
    TypeVar,
    Unpack,
    overload,
)

from pydantic import ValidationError

from turnout.errors import SetupError, TurnoutError
from turnout.journal.events import Closed
from turnout.journal.records import Delivery, Item, Json
from turnout.runtime.engine.exceptions import Halt, tool_failure
from turnout.runtime.engine.function import UserFunction
from turnout.runtime.engine.limits import Limits
from turnout.runtime.engine.methods import Bindable, receiver
from turnout.runtime.engine.result import Result
from turnout.runtime.engine.schemas import problems
from turnout.runtime.engine.scope import Scope, child, current
from turnout.runtime.engine.signatures import A, AnyContext, Decorated, MadeFrom, P, Q, T_co
from turnout.runtime.engine.stored.codec import Codec
from turnout.runtime.engine.values import identity, preview
from turnout.runtime.runs.design import Design, RunOptions, Stream

T = TypeVar("T")
# Flows whose input is an A: as the first parameter, or after the `Context`.
_Takes: TypeAlias = MadeFrom[Callable[Concatenate[A, ...], Any]]
_TakesSecond: TypeAlias = MadeFrom[Callable[Concatenate[AnyContext, A, ...], Any]]
_TakesNothing: TypeAlias = MadeFrom[Callable[[], Any] | Callable[[AnyContext], Any]]

_STEP_IN_A_WRITE = (
    "The step {name} is inside an idempotent write, so a second attempt would run it again. "
    "Call it from the flow and pass its result in, or use ctx.idempotency_key."
)


class _Options(RunOptions, total=False):
    """What a flow's `run` takes."""

    id: str | None


class _StreamOptions(_Options, total=False):
    """What a flow's `stream` takes."""

    run: str | None
    keep_going: bool


def _preview(arguments: Json) -> str:
    """Enough to recognise a call by. Its arguments came from results that are stored whole."""
    return preview(next(iter(arguments.values())) if len(arguments) == 1 else arguments, 400)


class Flow(Design[T_co], Decorated[T_co, P]):
    """Made by `@flow`. Run it, or await it inside another flow."""

    kind = "flow"

    def __init__(self, fn: Callable[..., Any], name: str | None = None, **options: Any) -> None:
        if takes := receiver(fn):
            owner, method = fn.__qualname__.split(".")[-2:]
            made = f"{owner}(...)" if takes == "self" else owner
            raise SetupError(
                f"@flow cannot go on the method {owner}.{method}, since a run is resumed by "
                "importing its flow. Remove it, and write this at the top level of the module: "
                f"{method} = flow({made}.{method})"
            )
        update_wrapper(self, fn, updated=())
        self.fn, self.function = fn, UserFunction(fn, name)
        super().__init__(self.function.name, **options)

    def _call(self, /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, T_co]:
        arguments = self.function.bind(*args, **kwargs)
        if current() is None:
            if len(arguments) > 1:
                raise SetupError(
                    f"A run takes one input, so {self.name} takes more only inside another flow."
                )
            return self._alone(next(iter(arguments.values()), None))
        return self._nested(child("flow", self.name, identity(arguments)), arguments)

    if TYPE_CHECKING:  # the methods of `Design`, with the type of this flow's input
        # fmt: off
        @overload  # type: ignore[no-overload-impl]
        async def run(
            self: _Takes[A], input: A, **options: Unpack[_Options]
        ) -> Result[T_co]: ...
        @overload
        async def run(
            self: _TakesSecond[A], input: A, **options: Unpack[_Options]
        ) -> Result[T_co]: ...
        @overload
        async def run(
            self: _TakesNothing, input: object, **options: Unpack[_Options]
        ) -> Result[T_co]: ...
        @overload  # type: ignore[no-overload-impl]
        def run_sync(
            self: _Takes[A], input: A, **options: Unpack[_Options]
        ) -> Result[T_co]: ...
        @overload
        def run_sync(
            self: _TakesSecond[A], input: A, **options: Unpack[_Options]
        ) -> Result[T_co]: ...
        @overload
        def run_sync(
            self: _TakesNothing, input: object, **options: Unpack[_Options]
        ) -> Result[T_co]: ...
        @overload  # type: ignore[no-overload-impl]
        def stream(
            self: _Takes[A], input: A, **options: Unpack[_StreamOptions]
        ) -> Stream[T_co]: ...
        @overload
        def stream(
            self: _TakesSecond[A], input: A, **options: Unpack[_StreamOptions]
        ) -> Stream[T_co]: ...
        @overload
        def stream(
            self: _TakesNothing, input: object, **options: Unpack[_StreamOptions]
        ) -> Stream[T_co]: ...
        @overload  # type: ignore[no-overload-impl]
        async def send(
            self: _Takes[A], run: str, message: A, **options: Unpack[_Options]
        ) -> Result[T_co]: ...
        @overload
        async def send(
            self: _TakesSecond[A], run: str, message: A, **options: Unpack[_Options]
        ) -> Result[T_co]: ...
        @overload
        async def send(
            self: _TakesNothing, run: str, message: object, **options: Unpack[_Options]
        ) -> Result[T_co]: ...
        # fmt: on

    async def _nested(self, scope: Scope, arguments: Json) -> T_co:
        await scope.recorded(preview=lambda: _preview(arguments))  # a flow has no result on record
        with scope:
            scope.limit(self.limits)
            await self.provide_deps(scope)
            scope.open(input=_preview(arguments))
            value: T_co = await scope.timed(lambda: self.function.call(arguments, scope))
            return value

    async def perform(self, scope: Scope, input: Any) -> T_co:
        arguments = {} if self._parameter is None else {self._parameter: input}
        scope.open(input=_preview(arguments))
        value: T_co = await self.function.call(arguments, scope)
        return value

    @cached_property
    def _parameter(self) -> str | None:
        parameters = self.function.signature.parameters
        if any(
            p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
            for p in list(parameters.values())[1:]
        ):
            raise SetupError(
                f"A run takes one input, and {self.name} needs more. "
                "Gather them in one model or dataclass."
            )
        return next(iter(parameters), None)

    @cached_property
    def input_codec(self) -> Codec:
        return self.function.codec(self._parameter or "", f"The input of {self.name}")

    @property
    def output_codec(self) -> Codec:
        return self.function.result

    def accept(self, input: Any) -> Any:
        """Text from a command line or a case file may be the JSON of a typed input."""
        adapter = self.input_codec.adapter
        if adapter is None:
            return input
        try:
            return adapter.validate_python(input)
        except ValidationError as error:
            trouble = error
        if isinstance(input, str):
            try:
                return adapter.validate_json(input)
            except ValidationError as error:
                trouble = error
        elif type(input) in (int, float):  # a spreadsheet's idea of an id
            with suppress(ValidationError):
                return adapter.validate_python(str(input))
        raise TurnoutError(
            f"The input does not fit `{self._parameter}` of {self.name}: {problems(trouble)}."
        )


def as_design(design: Design[T] | Callable[..., Any]) -> Design[T]:
    """A flow or an agent as it is, and any other function of the input as a flow."""
    return design if isinstance(design, Design) else Flow(design)


@overload
def flow(fn: Callable[Q, Awaitable[T]], /) -> Flow[T, Q]: ...
@overload
def flow(
    *,
    name: str | None = ...,
    deps: Any = ...,
    limits: Limits | None = ...,
    on_person: Callable[[Item], object] | None = ...,
    on_reply: Callable[[Delivery], object] | None = ...,
) -> Callable[[Callable[Q, Awaitable[T]]], Flow[T, Q]]: ...
def flow(fn: Any = None, /, **options: Any) -> Any:
    """Make an async function a flow.

    A run resumes by calling it again, with finished calls answered from the journal. So the
    clock, randomness and I/O belong in a step or a tool.

    Args:
        deps: A function that makes `Context.deps`, called in each process that has the run.
        limits: On everything inside.
        on_person: Called with each inbox item that a run makes.
        on_reply: Called with each reply, at least once, whichever process produced it.
    """
    return Flow(fn, **options) if fn else lambda fn: Flow(fn, **options)


class Stage(Decorated[T_co, P], Bindable):
    """Made by `@step`."""

    def __init__(
        self, fn: Callable[..., Any], name: str | None = None, removable: bool = False
    ) -> None:
        self._wrap(fn, name)
        self.name, self.removable = self.function.name, removable
        if removable and not self.function.whole.parameters:
            raise SetupError(
                f"When removed, {self.name} passes on its first argument, so it needs one."
            )

    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...
    @overload
    def __get__(
        self: Stage[T, Concatenate[Any, Q]], instance: object, owner: type, /
    ) -> Stage[T, Q]: ...
    def __get__(self, instance: Any, owner: Any = None, /) -> Any:
        return self._taken_from(instance, owner)

    def _call(self, /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, T_co]:
        self._require_object()
        arguments = self.function.bind(*args, **kwargs)
        outer = current()
        if outer is None:
            return self.function.call(arguments, None)
        if outer.rules.repeatable:
            outer.run.abort(SetupError(_STEP_IN_A_WRITE.format(name=self.name)))
        if self.removable and self.name in outer.run.options.without:
            return asyncio.sleep(0, next(iter(arguments.values())))
        scope = child("step", self.name, identity(arguments))

        def body() -> Awaitable[T_co]:
            scope.open(input=_preview(arguments), **({"removable": True} if self.removable else {}))
            return self.function.call(arguments, scope)

        return scope.once(self.function.result, body, lambda: _preview(arguments))


class _StepDecorator(Protocol):
    """What `step(...)` returns, for type checkers."""

    @overload
    def __call__(self, fn: Callable[Q, Awaitable[T]], /) -> Stage[T, Q]: ...
    @overload
    def __call__(self, fn: Callable[Q, T], /) -> Stage[T, Q]: ...


@overload
def step(fn: Callable[Q, Awaitable[T]], /) -> Stage[T, Q]: ...
@overload
def step(fn: Callable[Q, T], /) -> Stage[T, Q]: ...
@overload
def step(*, name: str | None = ..., removable: bool = ...) -> _StepDecorator: ...
def step(fn: Any = None, /, **options: Any) -> Any:
    """Name and journal a stage of plain code. Once it has finished, it never runs again.

    Args:
        removable: `turnout ablate` may leave it out. It then returns its first argument.
    """
    return Stage(fn, **options) if fn else lambda fn: Stage(fn, **options)


async def attempt(scope: Scope, codec: Codec, body: Callable[[], Awaitable[T]]) -> T | Halt:
    """Like a step, but a hand-off inside comes back as a value instead of ending the run.

    What stops the scopes around it, such as the run's own limits, still passes through.
    """
    assert scope.parent
    run, caught = scope.run, scope.catch_hand_offs()
    if (data := await scope.recorded()) is not None:
        return Halt(**data["halt"]) if "halt" in data else run.decode(codec, data)
    with scope:
        scope.open()
        try:
            value = await body()
            await scope.finish_branches(value)
        except (Halt, Exception, BaseExceptionGroup) as error:
            caught.halt = caught.halt or tool_failure(error)
            if caught.halt is None:
                raise
        scope.parent.raise_if_halted()
        if (halt := caught.halt) is None:
            await scope.finish(Closed, **run.encode(codec, value))
            return value
        if halt.off_path and (trouble := await scope.loose_ends.left_by(halt)):
            # An agent that took over would not know what the branch had left to do.
            halt = Halt(f"{halt.reason} {trouble}", "unfinished", findings=halt.findings)
        await run.settle(scope)
        kept = {name: getattr(halt, name) for name in ("reason", "cause", "off_path", "findings")}
        await scope.finish(Closed, halt=kept, error=halt.reason)
        return halt
