"""Crossing between sync and async code, in both directions."""

from __future__ import annotations

import asyncio
import inspect
import os
import queue
import threading
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Any, Generic, TypeVar

from turnout.runtime.engine.exceptions import is_shutdown

T = TypeVar("T")

_idle: list[queue.SimpleQueue[_Job[Any]]] = []
_local = threading.local()
_BRIEF = 0.0002  # seconds; waiting this long for a quick function is cheaper than waking the loop
stragglers: set[asyncio.Future[Any]] = set()
"""Calls that outlasted their time and are still going."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


async def awaited(value: Awaitable[T] | T) -> T:
    """What a user's function came to, whether it was sync or async."""
    return await value if inspect.isawaitable(value) else value


def in_thread(fn: Callable[[], T]) -> asyncio.Future[T]:
    """Run blocking code on a daemon thread.

    The standard pool has a fixed size and is joined at exit, so a few hung tools would stop every
    run in the process and then keep the process alive.
    """
    job = _Job(fn)
    try:
        jobs = _idle.pop()
    except IndexError:
        jobs = queue.SimpleQueue()
        threading.Thread(target=_work, args=(jobs,), daemon=True).start()
    jobs.put(job)
    if job.ready.acquire(timeout=_BRIEF) or not job.first.acquire(blocking=False):
        job.finish()
    return job.future


class _Job(Generic[T]):
    """One call on a thread.

    Whichever side takes `first` settles how the outcome travels: straight to a caller that is
    still waiting for `ready`, or through the event loop.
    """

    def __init__(self, fn: Callable[[], T]) -> None:
        self.fn, self.context = fn, copy_context()
        self.future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self.error: BaseException | None = None
        self.first, self.ready = threading.Lock(), threading.Lock()
        self.ready.acquire()

    def run(self) -> None:
        try:
            self.value = self.context.run(self.fn)
        except (StopIteration, SystemExit) as error:  # which would stop the loop, and every run
            self.error = RuntimeError(f"the function raised {error!r}")
        except BaseException as error:
            self.error = error

    def report(self) -> None:
        if self.first.acquire(blocking=False):
            return self.ready.release()
        with suppress(RuntimeError):  # the loop has closed
            self.future.get_loop().call_soon_threadsafe(self.finish)

    def finish(self) -> None:
        if self.future.done():
            return
        if self.error is None:
            self.future.set_result(self.value)
        else:
            self.future.set_exception(self.error)


def _work(jobs: queue.SimpleQueue[_Job[Any]]) -> None:
    while True:
        job = jobs.get()
        job.run()
        stay = len(_idle) < 32
        if stay:
            _idle.append(jobs)
        job.report()
        del job
        if not stay:
            return


def abandon(call: asyncio.Future[Any]) -> None:
    """Stop waiting for a call, and let it end in its own time."""
    stragglers.add(call)
    call.add_done_callback(stragglers.discard)
    call.add_done_callback(lambda done: done.cancelled() or done.exception())


class _KeptLoop:
    """One event loop for each thread that calls `run_sync`, so that connections are reused."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self.runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self.loop = self.runner.get_loop()
        self.close = weakref.finalize(self, _close, self.loop, self.process)


def _close(loop: asyncio.AbstractEventLoop, process: int) -> None:
    if process != os.getpid():
        return
    if asyncio._get_running_loop():  # collected on a thread that is busy with another loop
        return threading.Thread(target=_close, args=(loop, process)).start()
    for task in (tasks := asyncio.all_tasks(loop)):
        task.cancel()
    if tasks:
        loop.run_until_complete(asyncio.wait(tasks, timeout=1))
    loop.run_until_complete(loop.shutdown_asyncgens())
    loop.close()


def is_run_sync_loop() -> bool:
    """Whether the running event loop will stand still once its `run_sync` call returns."""
    kept: _KeptLoop | None = getattr(_local, "kept", None)
    return kept is not None and kept.loop is asyncio._get_running_loop()


def run_sync(work: Coroutine[Any, Any, T]) -> T:
    """Finish a coroutine from sync code, even where a loop is running, as in a notebook."""
    if asyncio._get_running_loop() is not None:
        with ThreadPoolExecutor(1) as helper:
            return helper.submit(copy_context().run, _run_once, work).result()
    kept: _KeptLoop | None = getattr(_local, "kept", None)
    if kept is None or kept.process != os.getpid():
        kept = _local.kept = _KeptLoop()
    results: list[T] = []
    tasks: list[asyncio.Task[Any] | None] = []

    async def keep() -> None:  # the runner takes the repr of its task, and so of any result
        tasks.append(asyncio.current_task())
        results.append(await work)

    async def rejoin(task: asyncio.Task[Any]) -> None:
        await task

    try:
        main = keep()
        while True:
            try:
                kept.runner.run(main, context=copy_context())
                return results.pop()
            except SystemExit as error:
                if is_shutdown(error) or not (task := tasks and tasks[0]) or task.done():
                    raise
                # An exit in a task that one flow made stops the loop. Only that run should fail.
                main = rejoin(task)
    except (KeyboardInterrupt, SystemExit):  # which may have left tasks in mid-flight
        _local.kept = None
        kept.close()
        raise
    finally:
        late = [call for call in stragglers.copy() if call.get_loop() is kept.loop]
        if late and not kept.loop.is_closed():
            # A late write must still get to record its result.
            _local.kept = None
            threading.Thread(target=_finish_late_calls, args=(kept, late), daemon=True).start()


def _run_once(work: Coroutine[Any, Any, T]) -> T:
    """Run on a short-lived thread, and close its loop while that thread can still run it."""
    try:
        return run_sync(work)
    finally:
        if kept := _local.kept:
            kept.close()


def _finish_late_calls(kept: _KeptLoop, late: list[asyncio.Future[Any]]) -> None:
    kept.close.atexit = False
    kept.loop.run_until_complete(asyncio.wait(late))
    kept.close()
