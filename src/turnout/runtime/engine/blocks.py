"""The timeouts and tasks around a write, any of which can cut short the code that asked for it.

asyncio has no way to ask for these, so they are read from its waiting coroutines and futures.
"""

from __future__ import annotations

import asyncio
import dis
import gc
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from types import CodeType, CoroutineType, FunctionType, MethodType
from typing import Any

from turnout.runtime.engine.replay.held_timers import Timer

_AFTER_AEXIT = 2  # the argument of the instruction that awaits the end of an `async with`

Bound = object  # a task, or the owner of a timeout


def is_timeout(owner: object) -> bool:
    """Whether this is asyncio's timeout or anyio's cancel scope."""
    return isinstance(owner, asyncio.Timeout) or hasattr(owner, "cancelled_caught")


@dataclass(frozen=True, slots=True)
class Block:
    """A timeout or a task. `goes_on` if it has more to await after the write."""

    bound: Bound
    task: asyncio.Task[Any]  # in which it runs
    goes_on: bool
    gathering: asyncio.Future[Any] | None = None  # of the `gather` that was given the task

    @property
    def was_cut_short(self) -> bool:
        if isinstance(self.bound, asyncio.Timeout):
            return self.bound.expired()
        if not isinstance(self.bound, asyncio.Task):  # the task inside a `wait_for` answers for it
            return getattr(self.bound, "cancelled_caught", False)
        if self.bound.cancelled():
            return True
        # `gather` raises the first exception of its tasks, and swallows any other.
        first = self.gathering and _exception(self.gathering)
        return first is not None and _exception(self.bound) not in (None, first)


class Cuts:
    """The blocks around a run's writes, and the call at which each block was cut short.

    Code that retries asks for that call again. Code that never does has moved on, perhaps to its
    next item, and a write that looked like a retry may then have been that item's own.
    """

    def __init__(self) -> None:
        self.around: dict[str, list[Block]] = {}  # by the key of a call that writes
        self.not_asked_again: dict[str, set[Bound]] = {}  # by the path of the call that was cut
        self._cut_at: dict[Bound, str] = {}
        self._open: dict[object, set[Bound]] = {}  # by task, those that may yet be cut

    def note_write(self, key: str, blocks: list[Block]) -> None:
        self.around[key] = blocks
        for block in blocks:
            self._open.setdefault(block.task, set()).add(block.bound)

    def note_cancelled(self, path: str) -> None:
        """The current task is cancelled in this call. The outermost call, which is last, stands."""
        bounds = self._open.get(asyncio.current_task(), set())
        for bound in list(bounds):
            if (state := _state(bound)) == "expiring":
                self._cut_at[bound] = path
                self.not_asked_again.setdefault(path, set()).add(bound)
            elif state != "active":
                bounds.remove(bound)

    def moved_on(self, block: Block) -> bool:
        path = self._cut_at.get(block.bound)
        return path is not None and block.bound in self.not_asked_again.get(path, ())


def _state(bound: Bound) -> str:
    """A timeout's own word: "active", "expiring" while its block unwinds, and others once over."""
    if isinstance(bound, asyncio.Timeout):
        return str(vars(bound)["_state"].value)
    if isinstance(bound, asyncio.Task):
        return "expiring" if bound.cancelling() else "active"
    if getattr(bound, "cancelled_caught", True):
        return "expired"
    return "expiring" if getattr(bound, "cancel_called", False) else "active"


def is_awaited_by(function: str, task: asyncio.Task[Any]) -> bool:
    """Whether this function of asyncio is waiting for a task."""
    return any(getattr(f, "__qualname__", "").startswith(f"{function}.") for f in _callbacks(task))


def _callbacks(future: asyncio.Future[Any]) -> list[Any]:
    return [callback for callback, _ in getattr(future, "_callbacks", None) or ()]


def left_by_gather(task: asyncio.Task[Any], but_for: BaseException | None) -> bool:
    """Whether a task is still going after its `gather` raised any other exception than this."""
    gathering = _gathering(task)
    return gathering is not None and _exception(gathering) not in (None, but_for)


def _exception(future: asyncio.Future[Any]) -> BaseException | None:
    return future.exception() if future.done() and not future.cancelled() else None


def blocks_around(
    task: asyncio.Task[Any],
    outermost: asyncio.Task[Any] | None,
    is_tool: bool,
    timeouts: Sequence[Timer],
) -> list[Block]:
    """The blocks around the call that a task is waiting in, out as far as another task.

    `timeouts` are those that were open where the call was made. Some of them show in no frame, such
    as anyio's and one inside a context manager, and these are taken to span their whole task.
    """
    blocks: list[Block] = []
    goes_on, seen, left = not is_tool, {task}, [task]
    while left:
        task = left.pop()
        for coroutine in reversed(coroutines(task)):
            frame = coroutine.cr_frame
            if frame is None or frame.f_globals.get("__name__", "").startswith("turnout."):
                continue
            is_users = not frame.f_globals.get("__name__", "").startswith("asyncio.")
            in_block, in_function = _awaits_again(frame.f_code, frame.f_lasti)
            # `in_block` is about the innermost `async with`, which may be one that is ending.
            if getattr(coroutine.cr_await, "__name__", "") == "__aexit__":
                in_block = in_function
            for manager in reversed(_entered(coroutine)):
                if isinstance(manager, asyncio.Timeout) and not manager.expired():
                    blocks.append(Block(manager, task, goes_on or (is_users and in_block)))
                in_block = in_function
            goes_on |= is_users and in_function
        found = {block.bound for block in blocks}
        unseen = (each.owner for each in timeouts if each.task is task and each.owner not in found)
        blocks += (Block(owner, task, goes_on) for owner in unseen)
        if task is not outermost:
            blocks.append(Block(task, task, goes_on, _gathering(task)))
            left += (waiting := set(_waiting_for(task)) - seen)
            seen |= waiting
    return blocks


def coroutines(task: asyncio.Task[Any]) -> list[CoroutineType[Any, Any, Any]]:
    """What a waiting task is in the middle of, from the outside in."""
    chain: list[CoroutineType[Any, Any, Any]] = []
    inner: Any = task.get_coro()
    while isinstance(inner, CoroutineType):
        chain.append(inner)
        inner = inner.cr_await
    return chain


def _entered(coroutine: CoroutineType[Any, Any, Any]) -> list[object]:
    """The managers of a waiting coroutine's `async with` blocks, from the outside in."""
    held = gc.get_referents(coroutine)
    if sys.version_info >= (3, 14):  # which keeps a method and its object side by side
        pairs = pairwise(held)
        return [own for fn, own in pairs if type(fn) is FunctionType and fn.__name__ == "__aexit__"]
    return [m.__self__ for m in held if type(m) is MethodType and m.__name__ == "__aexit__"]


@lru_cache(maxsize=1024)
def _awaits_again(code: CodeType, place: int) -> tuple[bool, bool]:
    """Whether code that waits here may await more: in its `async with`, and in all."""
    in_block = True
    for instruction in dis.get_instructions(code):
        if instruction.offset <= place:
            continue
        name = instruction.opname
        loops = "BACKWARD" in name and "NO_INTERRUPT" not in name and instruction.argval < place
        if name == "GET_AWAITABLE" and instruction.arg == _AFTER_AEXIT:
            in_block = False
        elif name == "GET_AWAITABLE" or loops:
            return in_block, True
    return False, False


def _waiting_for(future: asyncio.Future[Any]) -> Iterator[asyncio.Task[Any]]:
    """The tasks that wait for this in such a way that to cancel them is to cancel it."""
    for callback in _callbacks(future):
        owner = getattr(callback, "__self__", None)
        if isinstance(owner := getattr(owner, "_parent_task", owner), asyncio.Task):
            yield owner  # by a plain await, or in a task group
        elif getattr(getattr(callback, "func", None), "__name__", "") == "_release_waiter":
            yield from _waiting_for(callback.args[0])  # `wait_for`, before Python 3.12
        elif getattr(callback, "__qualname__", "").startswith("TaskGroup._spawn."):  # anyio's
            scopes = (getattr(held, "cancel_scope", None) for held in _closed_over(callback))
            yield from filter(None, (getattr(scope, "_host_task", None) for scope in scopes))
    if gathering := _gathering(future):
        yield from _waiting_for(gathering)


def _gathering(future: asyncio.Future[Any]) -> asyncio.Future[Any] | None:
    """The future of the `gather` that waits for this one, if any does."""
    for callback in _callbacks(future):
        if getattr(callback, "__qualname__", "").startswith("gather."):
            held = _closed_over(callback)
            return next((each for each in held if isinstance(each, asyncio.Future)), None)
    return None


def _closed_over(function: FunctionType) -> Iterator[Any]:
    return (cell.cell_contents for cell in function.__closure__ or ())
