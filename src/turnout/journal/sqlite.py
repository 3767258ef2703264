"""The default store: one SQLite file in WAL mode, shared by any processes on one machine."""

from __future__ import annotations

import asyncio
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import lru_cache
from typing import Any, Literal
from weakref import WeakSet

from turnout.errors import TurnoutError
from turnout.journal import schema
from turnout.journal.database import PATIENCE, JournalError, Mode, T, Transaction


class _Busy(Exception):
    """The file is locked for now, so the transaction is to be tried again."""


@lru_cache(maxsize=256)
def _dialect(sql: str) -> str:
    return sql.format(
        now="((julianday('now') - 2440587.5) * 86400.0)",
        for_update="",
        serial="INTEGER PRIMARY KEY AUTOINCREMENT",
    )


class _Connection:
    """One thread's connection to the file, as a `Transaction`."""

    dialect: Literal["sqlite", "postgres"] = "sqlite"

    def __init__(self, path: str) -> None:
        self.mode: Mode = "sync"
        self.in_use, self.closed = threading.RLock(), False
        self.raw = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)

    def __del__(self) -> None:
        if hasattr(self, "raw"):
            self.raw.close()

    def run(self, sql: str, values: Sequence[Any] = ()) -> int:
        return self.raw.execute(_dialect(sql), values).rowcount

    def many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self.raw.executemany(_dialect(sql), rows)

    def rows(self, sql: str, values: Sequence[Any] = (), likely: object = None) -> list[Any]:
        return self.raw.execute(_dialect(sql), values).fetchall()

    def lock(self, name: str) -> None:
        """A writer already has the whole file to itself."""

    def count_on(self, table: str, last: int) -> None:
        self.run("DELETE FROM sqlite_sequence WHERE name = ?", (table,))
        self.run("INSERT INTO sqlite_sequence VALUES (?, ?)", (table, last))

    def transact(self, work: Callable[[Transaction], T], mode: Mode) -> T:
        if mode not in ("read", self.mode):
            self.raw.execute(f"PRAGMA synchronous = {'FULL' if mode == 'sync' else 'NORMAL'}")
            self.mode = mode
        self.raw.execute("BEGIN" if mode == "read" else "BEGIN IMMEDIATE")
        with self.raw:
            return work(self)


_connections: WeakSet[_Connection] = WeakSet()
_connecting = threading.Lock()


def _close_before_fork() -> None:
    """Close every connection. Each thread, in the parent and the child, then opens a new one.

    A child inherits SQLite's belief that it holds the file's locks, but not the locks. The parent
    would later take itself for the last user, and delete the log that the child is writing to.
    """
    _connecting.acquire()
    for connection in list(_connections):
        with connection.in_use:
            connection.raw.close()
            connection.closed = True
    _connections.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_close_before_fork,
        after_in_parent=_connecting.release,
        after_in_child=_connecting.release,
    )


class SQLite:
    """A journal's file, with a connection for each thread."""

    def __init__(self, path: str) -> None:
        self.location = path
        self._local = threading.local()

    async def transact(self, work: Callable[[Transaction], T], mode: Mode = "write") -> T:
        if mode == "sync":
            return await asyncio.to_thread(self.transact_blocking, work, mode)
        # A commit with no sync is quicker than a hop to a thread, so it runs on the event loop.
        pauses = self._pauses()
        while True:
            try:
                return self._try(work, mode)
            except _Busy:
                await asyncio.sleep(next(pauses))

    def compact(self) -> None:
        """Rewrite the file without its free space, and empty the log. Other writers wait."""
        try:
            with closing(
                sqlite3.connect(self.location, timeout=PATIENCE, isolation_level=None)
            ) as raw:
                raw.execute("VACUUM")
                if raw.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                    raise sqlite3.OperationalError("another program is reading it")
        except sqlite3.Error as error:
            raise JournalError(
                f"The rows are deleted, but their text may still be in {self.location}: {error}. "
                "Rewriting it needs free space of twice its size. Run the command again."
            ) from error

    def transact_blocking(self, work: Callable[[Transaction], T], mode: Mode = "write") -> T:
        pauses = self._pauses()
        while True:
            try:
                return self._try(work, mode)
            except _Busy:
                time.sleep(next(pauses))

    def _pauses(self) -> Iterator[float]:
        waited = 0.0
        while waited <= PATIENCE:
            yield (pause := min(0.001 + waited / 4, 0.05))
            waited += pause
        raise JournalError(
            f"The journal at {self.location} has been locked for a minute. "
            "Close the program that holds it, then run `turnout resume --all`."
        ) from None

    def _try(self, work: Callable[[Transaction], T], mode: Mode) -> T:
        try:
            connection: _Connection = getattr(self._local, "connection", None) or self._connect()
            with connection.in_use:
                if not connection.closed:
                    return connection.transact(work, mode)
            self._local.connection = None  # a fork has closed it
            raise _Busy
        except (UnicodeEncodeError, OverflowError) as error:
            raise TurnoutError(f"The journal cannot take that value: {error}.") from None
        except sqlite3.Error as error:
            name = getattr(error, "sqlite_errorname", "")
            if name.startswith(("SQLITE_BUSY", "SQLITE_PROTOCOL")):
                raise _Busy from None
            fix = "Check TURNOUT_JOURNAL and the file's permissions."
            if name.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
                fix = "Free some disk space, then run `turnout resume --all`."
            raise JournalError(
                f"Cannot use the journal at {self.location}: {error}. {fix}"
            ) from error

    def _connect(self) -> _Connection:
        with _connecting:
            connection = _Connection(self.location)
            if not connection.transact(self._is_ready, "read"):
                # A commit writes whole pages, of which a run's few small rows touch many.
                connection.raw.execute("PRAGMA page_size = 2048")  # only a new file takes it
                connection.raw.execute("PRAGMA journal_mode = WAL")
                connection.transact(self._prepare, "write")
            connection.raw.execute("PRAGMA wal_autocheckpoint = 4000")  # each one syncs twice
            _connections.add(connection)
        self._local.connection = connection
        return connection

    def _is_ready(self, tx: Transaction) -> bool:
        return self._has_tables(tx) and schema.is_current(tx, self.location)

    def _has_tables(self, tx: Transaction) -> bool:
        tables = {name for (name,) in tx.rows("SELECT name FROM sqlite_master")}
        if tables and not {"meta", "runs"} <= tables:
            raise JournalError(
                f"{self.location} is another program's database. Set TURNOUT_JOURNAL to a new file."
            )
        return bool(tables)

    def _prepare(self, tx: Transaction) -> None:
        if not self._has_tables(tx):  # another process may have come first
            schema.create(tx)
        schema.migrate(tx, self.location)
