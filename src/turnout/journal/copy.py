"""Copying a journal whole, from one store into another."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from importlib import import_module
from tempfile import TemporaryDirectory

from turnout.errors import TurnoutError
from turnout.journal.database import PATIENCE, JournalError, Transaction
from turnout.journal.schema import KEYS, VERSION
from turnout.journal.sqlite import SQLite
from turnout.journal.store import Journal, JournalLike, open_journal

_PAGE = 1000


def copy_journal(source: JournalLike, destination: JournalLike) -> dict[str, int]:
    """Copy everything into an empty journal, or else nothing. Returns the rows of each table."""
    old = open_journal(source, create=False)
    if old.location == ":memory:":
        raise TurnoutError(f"There is no journal at {source}.")
    new = open_journal(destination)
    if old.location == new.location:
        raise TurnoutError("The source and the destination are the same journal.")

    def read(reader: Transaction) -> dict[str, int]:
        for (id,) in reader.rows("SELECT id FROM runs WHERE lease >= {now} LIMIT 1"):
            raise TurnoutError(
                f'Run "{id}" is under way. Stop all that uses {old.location}, then copy again.'
            )
        return new.db.transact_blocking(partial(write, reader), "sync")

    def write(reader: Transaction, writer: Transaction) -> dict[str, int]:
        if any(writer.rows(f"SELECT 1 FROM {table} LIMIT 1") for table in KEYS):
            raise TurnoutError(f"{new.location} is in use already. Copy into an empty journal.")
        counts = {table: _copy_table(table, reader, writer) for table in KEYS}
        # A pruned run's number lives on in its writes, and must not go to a new run.
        for table, used in (
            ("runs", "SELECT n FROM runs UNION ALL SELECT run FROM writes"),
            ("writes", "SELECT n FROM writes"),
            ("messages", "SELECT n FROM messages"),
            ("grades", "SELECT n FROM grades"),
        ):
            [(last,)] = writer.rows(f"SELECT max(n) FROM ({used}) AS used")
            if last:
                writer.count_on(table, last)
        return counts

    return old.db.transact_blocking(read, "read")


def _copy_table(table: str, reader: Transaction, writer: Transaction) -> int:
    key, count, after, last = KEYS[table], 0, "", ()
    width = key.count(",") + 1
    select = f"SELECT {key}, {table}.* FROM {table}"
    order = ", ".join(str(place + 1) for place in range(width))
    while rows := reader.rows(f"{select} {after} ORDER BY {order} LIMIT {_PAGE}", last):
        places = ", ".join("?" * (len(rows[0]) - width))
        writer.many(f"INSERT INTO {table} VALUES ({places})", [row[width:] for row in rows])
        after, last = f"WHERE ({key}) > ({', '.join('?' * width)})", rows[-1][:width]
        count += len(rows)
    return count


@contextmanager
def without_migrating(journal: Journal) -> Iterator[Journal]:
    """The journal, for reading. If an earlier release still uses it, it must keep its format.

    A SQLite file of an older format is read from a temporary copy, and such a database is refused.
    """
    if not isinstance(journal.db, SQLite):
        postgres = import_module("turnout.journal.postgres").Postgres
        postgres(journal.address, migrates=False).transact_blocking(lambda _: None, "read")
        yield journal
        return
    with TemporaryDirectory() as folder:
        try:
            with closing(sqlite3.connect(journal.location, timeout=PATIENCE)) as old:
                is_journal = old.execute(
                    "SELECT 1 FROM sqlite_master WHERE name = 'meta'"
                ).fetchone()
                if is_journal and old.execute("SELECT version FROM meta").fetchone()[0] < VERSION:
                    with closing(sqlite3.connect(path := f"{folder}/journal.db")) as new:
                        old.backup(new)
                    location, journal = journal.location, Journal(SQLite(path))
                    journal.location = location  # it says where the runs of format 1 were started
        except sqlite3.Error as error:
            raise JournalError(
                f"Cannot read the journal at {journal.location}: {error}."
            ) from error
        yield journal
