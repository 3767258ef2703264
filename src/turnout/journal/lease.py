"""One process owns a run at a time. Its lease fences every append, and a thread renews it."""

from __future__ import annotations

import asyncio
import json
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, cast

from turnout.errors import SetupError
from turnout.journal import items
from turnout.journal.database import Database, JournalError, Mode, T, Transaction
from turnout.journal.records import Event, Item, Json, Status, encode
from turnout.models import keys

INSERT_EVENT = "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)"


class LeaseLost(Exception):
    """Another process has taken the run over."""


def lease_seconds() -> float:
    text = os.environ.get("TURNOUT_LEASE_SECONDS") or "6"
    with suppress(ValueError):
        if 0 < float(text) < 86400:
            return float(text)
    raise SetupError(f'TURNOUT_LEASE_SECONDS is "{text}". Give a number of seconds, such as 6.')


class Redactor:
    """Encodes JSON with the known keys taken out."""

    def __init__(self) -> None:
        self._keys: set[str] = set()
        self.add([os.environ[n] for n in os.environ if n.endswith(("_API_KEY", "_AUTH_TOKEN"))])
        for own in keys.given.copy().values():  # a resumed run may write before it calls a model
            self.add(own)

    def add(self, found: Sequence[str]) -> None:
        # Local servers take stand-ins such as "ollama", which are also ordinary words.
        self._keys.update(k for k in found if len(k) >= (8 if any(map(str.isdigit, k)) else 12))

    def text(self, text: str) -> str:
        for key in self._keys:
            text = text.replace(key, "[key]")
        return text

    def value(self, data: Any) -> Any:
        return json.loads(self(data)) if self._keys else data

    def __call__(self, data: Any) -> str:
        return self.text(encode(data))


class Lease:
    def __init__(self, db: Database, run: int, owner: str, seq: int, redact: Redactor) -> None:
        self.db, self.run, self.owner, self.redact = db, run, owner, redact
        self.seconds = lease_seconds()
        self._seq = seq
        self._unsaved: list[tuple[Any, ...]] = []
        self._turn = asyncio.Lock()
        _heart.keep(self)

    def add(self, event: Event) -> None:
        """Queue an event for the next commit."""
        data = self.redact(event.data)
        self._unsaved.append(
            (self.run, self._seq, event.kind, event.key, event.scope, event.at, data)
        )
        self._seq += 1

    async def commit(
        self, also: Callable[[Transaction], T] | None = None, mode: Mode = "write"
    ) -> T:
        """Append the queued events, and do `also` with them, if the run is still ours."""

        def work(tx: Transaction) -> T:
            if tx.rows("SELECT owner FROM runs WHERE n = ? {for_update}", (self.run,)) != [
                (self.owner,)
            ]:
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
        self, status: Status, summary: Json, waiting: Sequence[Item] = (), notified: bool = True
    ) -> None:
        """Give the run up. Its status and what it needs of a person land together."""

        def work(tx: Transaction) -> None:
            if status not in ("running", "failed"):
                items.withdraw(tx, self.run, but=[item.id for item in waiting])
            for item in waiting:
                data = {
                    name: getattr(item, name) for name in ("reason", "tool", "arguments", "details")
                }
                items.add(tx, self.run, item, self.redact(data), notified)
            tx.run(
                "UPDATE runs SET status = ?, summary = ?, updated = {now}, owner = NULL, lease = 0 "
                "WHERE n = ?",
                (status, self.redact(summary), self.run),
            )

        try:
            await self.commit(work)
        finally:
            self.drop()

    def drop(self) -> None:
        """Stop renewing, so that the lease runs out."""
        _heart.leases.discard(self)


class _Heart:
    """A thread, so that a run whose code blocks the event loop is not taken for dead."""

    def __init__(self) -> None:
        self.reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self.leases: set[Lease] = set()
        self._threads: dict[float, threading.Thread] = {}

    def keep(self, lease: Lease) -> None:
        self.leases.add(lease)
        if lease.seconds not in self._threads:
            thread = threading.Thread(target=self._beat, args=(lease.seconds,), daemon=True)
            self._threads[lease.seconds] = thread
            thread.start()

    def _beat(self, seconds: float) -> None:
        while True:
            time.sleep(seconds / 4)
            held: dict[Database, list[tuple[float, int, str]]] = {}
            for lease in self.leases.copy():
                if lease.seconds == seconds:
                    held.setdefault(lease.db, []).append((seconds, lease.run, lease.owner))
            for db, rows in held.items():
                with suppress(JournalError):  # the run's own next commit reports it
                    _renew(db, sorted(rows))


def _renew(db: Database, rows: list[tuple[float, int, str]]) -> None:
    sql = "UPDATE runs SET lease = {now} + ? WHERE n = ? AND owner = ?"
    db.transact_blocking(lambda tx: tx.many(sql, rows))


_heart = _Heart()
