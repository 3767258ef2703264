"""One process owns a run at a time. Its lease fences every append, and a thread renews it."""

from __future__ import annotations

import asyncio
import os
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, cast

from turnout import secrets
from turnout.errors import SetupError
from turnout.journal import items, outbox
from turnout.journal.database import Database, JournalError, Mode, T, Transaction
from turnout.journal.items import ABOUT_A_RUN, Notice
from turnout.journal.outcomes import Outcome, as_key, fees_of
from turnout.journal.records import Event, Item, Json, Status

INSERT_EVENT = "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)"
_OWNER = "SELECT owner FROM runs WHERE n = ? {for_update}"
_RENEW = "UPDATE runs SET lease = {now} + ? WHERE n = ? AND owner = ?"


class LeaseLost(Exception):
    """Another process has taken the run over."""


def lease_seconds() -> float:
    if not (text := os.environ.get("TURNOUT_LEASE_SECONDS")):
        return 6.0
    with suppress(ValueError):
        if 0 < float(text) < 86400:
            return float(text)
    raise SetupError(f'TURNOUT_LEASE_SECONDS is "{text}". Give a number of seconds, such as 6.')


class Renewed:
    """A lease for `heart` to renew. Its `sql` takes the seconds, and then the `values`."""

    def __init__(self, db: Database, seconds: float, sql: str, *values: Any) -> None:
        self.db, self.seconds, self.renewal = db, seconds, (sql, (seconds, *values))


class Lease(Renewed):
    """The right to add to one run, and the events that wait for its next commit."""

    def __init__(self, db: Database, run: int, owner: str, seq: int, seconds: float) -> None:
        super().__init__(db, seconds, _RENEW, run, owner)
        self.run, self.owner, self.seq = run, owner, seq
        self._unsaved: list[tuple[Any, ...]] = []
        self._turn = asyncio.Lock()
        heart.keep(self)

    def add(self, event: Event) -> None:
        """Queue an event for the next commit."""
        data = secrets.to_json(event.data)
        self._unsaved.append(
            (self.run, self.seq, event.kind, event.key, event.scope, event.at, data)
        )
        self.seq += 1

    async def commit(
        self, also: Callable[[Transaction], T] | None = None, mode: Mode = "write"
    ) -> T:
        """Append the queued events, and do `also` with them, if the run is still ours."""

        def work(tx: Transaction) -> T:
            ours = [(self.owner,)]
            if tx.rows(_OWNER, (self.run,), likely=ours) != ours:
                raise LeaseLost
            # A commit whose caller was cancelled may have landed all the same.
            tx.many(INSERT_EVENT + " ON CONFLICT DO NOTHING", rows)
            return also(tx) if also else cast(T, None)

        async with self._turn:
            rows = self._unsaved[:]
            result = await self.db.transact(work, mode)
            del self._unsaved[: len(rows)]
            return result

    async def release(
        self,
        status: Status,
        summary: Json,
        new: Sequence[Item] = (),
        needed: Collection[str] = (),
        notice: Notice = Notice.GIVEN,
        outcome: Outcome | None = None,
        replies: Collection[int] = (),
    ) -> None:
        """Give the run up. Its status, its `new` items and the `replies` it owes land together.

        Of its earlier items, it keeps those that are still `needed`, and its hand-offs.
        """
        # A run that was cut short has not said which approvals it still waits for.
        asked = () if status in ("running", "failed") else ("approval", "unknown")
        counted = (as_key(outcome), outcome.version) if outcome else (None, None)

        def work(tx: Transaction) -> None:
            items.withdraw(tx, self.run, (*ABOUT_A_RUN, *asked), but=needed)
            for item in new:
                items.add(tx, self.run, item, notice)
            if replies:
                outbox.add(tx, self.run, replies)
            tx.run(
                "UPDATE runs SET status = ?, summary = ?, updated = {now}, owner = NULL, "
                "lease = 0, fees = ?, outcome = ?, version = coalesce(?, version) WHERE n = ?",
                (status, secrets.to_json(summary), fees_of(summary), *counted, self.run),
            )

        try:
            await self.commit(work)
        finally:
            self.drop()

    def drop(self) -> None:
        """Stop renewing, so that the lease runs out."""
        heart.leases.discard(self)
        for wake in tuple(_waiting.pop((self.db, self.run), ())):
            with suppress(RuntimeError):  # its loop has closed
                wake()


_waiting: dict[tuple[Database, int], set[Callable[[], object]]] = {}


async def released(db: Database, run: int, seconds: float) -> None:
    """Wait until this process gives a run up, or for so long: another process cannot tell us."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()
    wake = partial(loop.call_soon_threadsafe, done.set)
    (waiters := _waiting.setdefault((db, run), set())).add(wake)
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await done.wait()
    finally:
        waiters.discard(wake)
        if not waiters:
            _waiting.pop((db, run), None)


class _Heart:
    """A thread, so that a run whose code blocks the event loop is not taken for dead."""

    def __init__(self) -> None:
        self.reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self.leases: set[Renewed] = set()
        self._threads: dict[float, threading.Thread] = {}

    def keep(self, lease: Renewed) -> None:
        self.leases.add(lease)
        if lease.seconds not in self._threads:
            thread = threading.Thread(target=self._beat, args=(lease.seconds,), daemon=True)
            self._threads[lease.seconds] = thread
            thread.start()

    def _beat(self, seconds: float) -> None:
        while True:
            time.sleep(seconds / 4)
            held: dict[Database, list[tuple[str, tuple[Any, ...]]]] = {}
            for lease in self.leases.copy():
                if lease.seconds == seconds:
                    held.setdefault(lease.db, []).append(lease.renewal)
            for db, rows in held.items():
                with suppress(JournalError):  # the run's own next commit reports it
                    db.transact_blocking(partial(_renew, sorted(rows)))


def _renew(renewals: list[tuple[str, tuple[Any, ...]]], tx: Transaction) -> None:
    for sql, alike in groupby(renewals, itemgetter(0)):
        tx.many(sql, [values for _, values in alike])


heart = _Heart()
