"""One call of a write's function, which may outlive its time limit, its run and its event loop."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from inspect import isawaitable
from typing import Any

from turnout import secrets
from turnout.errors import TurnoutError
from turnout.journal import writes
from turnout.journal.database import Transaction
from turnout.journal.lease import Renewed, heart
from turnout.journal.records import Json, Write
from turnout.runtime.engine.exceptions import ToolError
from turnout.runtime.engine.scope import Scope
from turnout.runtime.engine.stored_names import WRITE_BODY, body_task
from turnout.runtime.engine.threads import abandon, awaited, in_thread
from turnout.runtime.engine.values import as_text, bounded
from turnout.runtime.tools.policy import AnyTool

Ending = tuple[str, Json]
"""A write's state and its outcome."""

_IN_DOUBT: Ending = ("unknown", {})


def record(write: Write, ending: Ending, tx: Transaction) -> None:
    """Store how a write's latest attempt ended, and wake its run if that waits for the news."""
    state, outcome = ending
    if time.time() > write.deadline and state != "unknown" and "found_by" not in outcome:
        outcome = outcome | {"late": True}
    writes.wake_parked_run(tx, write.id)
    writes.finish(tx, write.id, write.attempt, state, secrets.to_json(outcome))


class WriteAttempt(Renewed):
    """One call of a write's function.

    Holds the write's lease in the ledger for as long as the function runs, and no longer.
    """

    def __init__(self, tool: AnyTool, scope: Scope, write: Write, doubted: bool) -> None:
        """`doubted` says that an earlier attempt may have happened."""
        self._tool, self._scope, self._write, self._doubted = tool, scope, write, doubted
        lease = scope.run.lease
        super().__init__(lease.db, lease.seconds, writes.RENEW, write.id, write.attempt)
        self.trouble = "It was cancelled from inside."  # why its outcome is unknown, if it is
        self._abandoned = False  # the event loop may be gone by the time that the function ends
        self._on_thread = False
        self._thread_ending: Ending | None = None

    @staticmethod
    def is_running_here(write: Write) -> bool:
        """Whether this very process is running the write's function."""
        held = heart.leases.copy()
        return any(isinstance(each, WriteAttempt) and each._write.id == write.id for each in held)

    async def make(self, arguments: Json, seconds: float) -> None:
        """Return once the ending is in the ledger, or the time is up."""
        work = self._tool.function.prepare(arguments, self._scope)
        task = body_task(self._run(work), WRITE_BODY)
        await asyncio.wait([task], timeout=seconds)
        if not task.done():
            self._abandoned = True
            self.trouble = f"It gave no answer within {seconds:g} seconds."
            abandon(task)
        elif not task.cancelled():
            task.result()

    async def _run(self, work: Callable[[], Any]) -> None:
        run, self._on_thread = self._scope.run, not self._tool.function.is_async
        heart.keep(self)
        try:
            value = await in_thread(partial(self._block, work)) if self._on_thread else work()
            value = await awaited(value)
        except Exception as error:
            ending = self._raised(error)
        except BaseException:  # a stop or a shutdown
            self._abandoned = True
            if not self._on_thread:  # a thread goes on, and records its own ending
                self._record_now(self._thread_ending or _IN_DOUBT)
            raise
        else:
            ending = self._thread_ending or self._returned(value)
            if run.options.witness and (policy := self._tool.policy):
                run.options.witness(self._write, ending[1], policy.idempotent)
        heart.leases.discard(self)
        await run.query(partial(record, self._write, ending), "write")

    def _block(self, work: Callable[[], Any]) -> Any:
        """Call a sync function, on its own thread."""
        try:
            value = work()
            if not isawaitable(value):
                self._thread_ending = self._returned(value)
            return value
        except BaseException as error:
            self._thread_ending = self._raised(error)
            raise
        finally:
            self._on_thread = False
            if self._abandoned and self._thread_ending:
                self._record_now(self._thread_ending)

    def _record_now(self, ending: Ending) -> None:
        heart.leases.discard(self)
        with suppress(TurnoutError):  # the lease then runs out, and the write stays in doubt
            self.db.transact_blocking(partial(record, self._write, ending))

    def _returned(self, value: Any) -> Ending:
        return "done", self._tool.function.result.keep(value)

    def _raised(self, error: BaseException) -> Ending:
        if not isinstance(error, ToolError):  # it may have come after the effect
            self.trouble = f"It raised {type(error).__name__}: {bounded(as_text(str(error)), 500)}"
            return _IN_DOUBT
        if self._doubted or error.tool:  # a read inside it may have failed after the effect
            self.trouble = f"{error.tool or 'A second attempt'} failed: {error}"
            return _IN_DOUBT
        return "failed", {"error": as_text(str(error)), "retry": error.retry}
