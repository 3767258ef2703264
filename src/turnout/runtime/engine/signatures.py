"""What a type checker knows about a call of a tool, a step or a flow.

A call takes the decorated function's arguments, less its `Context`. Python's typing can drop a
first parameter and keep the rest whole. Where the `Context` comes later, it can keep only the types
of the parameters before it, so those are checked when they are passed by position.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Never, Protocol, TypeAlias, overload

from typing_extensions import ParamSpec, TypeVar

from turnout.runtime.engine.scope import Context

T_co = TypeVar("T_co", covariant=True)
# With this default, `Tool[str]` and `Flow[str]` take any arguments.
P = ParamSpec("P", default=...)

Q = ParamSpec("Q")
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
A_contra = TypeVar("A_contra", contravariant=True)
B_contra = TypeVar("B_contra", contravariant=True)
AnyContext: TypeAlias = Context[Never]
Pending: TypeAlias = Coroutine[Any, Any, A]


class MadeFrom(Protocol[T_co]):
    """Anything that was made from a function of this type."""

    @property
    def _made_from(self) -> T_co: ...


class _NoneThenContext(Protocol):
    def __call__(self, *, ctx: AnyContext) -> Any: ...


class _OneThenContext(Protocol[A_contra]):
    def __call__(self, a: A_contra, /, *, ctx: AnyContext) -> Any: ...


class _TwoThenContext(Protocol[A_contra, B_contra]):
    def __call__(self, a: A_contra, b: B_contra, /, *, ctx: AnyContext) -> Any: ...


async def _async_function() -> None: ...


class Decorated(Generic[T_co, P]):
    """The base of tools, steps and flows. Each defines `_call`, and gets a typed `__call__`."""

    # With these, `inspect` takes it for an async function. A decorator that retries would
    # otherwise wrap it as a sync one, and never see it fail.
    __code__ = _async_function.__code__
    __defaults__ = __kwdefaults__ = None

    @abstractmethod
    def _call(self, /, *args: Any, **kwargs: Any) -> Pending[T_co]: ...

    if TYPE_CHECKING:

        @property
        def _made_from(self) -> Callable[P, Any]:
            raise NotImplementedError

    # fmt: off
    @overload
    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Pending[T_co]: ...
    @overload
    def __call__(
        self: MadeFrom[Callable[Concatenate[AnyContext, Q], Any]],
        /, *args: Q.args, **kwargs: Q.kwargs,
    ) -> Pending[T_co]: ...
    @overload
    def __call__(
        self: MadeFrom[Callable[Concatenate[A, AnyContext, ...], Any]],
        a: A = ..., /, **named: Any,
    ) -> Pending[T_co]: ...
    @overload
    def __call__(
        self: MadeFrom[Callable[Concatenate[A, B, AnyContext, ...], Any]],
        a: A = ..., b: B = ..., /, **named: Any,
    ) -> Pending[T_co]: ...
    @overload
    def __call__(
        self: MadeFrom[Callable[Concatenate[A, B, C, AnyContext, ...], Any]],
        a: A = ..., b: B = ..., c: C = ..., /, **named: Any,
    ) -> Pending[T_co]: ...
    @overload
    def __call__(
        self: MadeFrom[Callable[Concatenate[A, B, C, D, AnyContext, ...], Any]],
        a: A = ..., b: B = ..., c: C = ..., d: D = ..., /, **named: Any,
    ) -> Pending[T_co]: ...
    @overload
    def __call__(
        self: MadeFrom[Callable[Concatenate[A, B, C, D, Any, AnyContext, ...], Any]],
        a: A = ..., b: B = ..., c: C = ..., d: D = ..., /, *more: Any, **named: Any,
    ) -> Pending[T_co]: ...
    @overload
    def __call__(
        self: MadeFrom[Callable[Concatenate[A, B, C, D, Any, Any, AnyContext, ...], Any]],
        a: A = ..., b: B = ..., c: C = ..., d: D = ..., /, *more: Any, **named: Any,
    ) -> Pending[T_co]: ...
    @overload
    def __call__(self: MadeFrom[_NoneThenContext], /) -> Pending[T_co]: ...
    @overload
    def __call__(
        self: MadeFrom[_OneThenContext[A]], a: A = ..., /, **named: Any
    ) -> Pending[T_co]: ...
    @overload
    def __call__(
        self: MadeFrom[_TwoThenContext[A, B]], a: A = ..., b: B = ..., /, **named: Any
    ) -> Pending[T_co]: ...
    # fmt: on
    def __call__(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)
