"""What a store must offer, and the tables. All other SQL is written once, over this."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, Protocol, TypeVar

from turnout.errors import TurnoutError

T = TypeVar("T")
Mode = Literal["read", "write", "sync"]
"""A "write" survives a killed process. A "sync" survives a power cut too."""

VERSION = 1
PATIENCE = 60.0  # seconds to wait for a store that is locked or away

TABLES = """
CREATE TABLE meta (version INTEGER NOT NULL);
CREATE TABLE runs (
    n {serial}, id TEXT NOT NULL, space TEXT NOT NULL, name TEXT NOT NULL, target TEXT NOT NULL,
    input TEXT NOT NULL, status TEXT NOT NULL, summary TEXT NOT NULL,
    started DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL,
    owner TEXT, lease DOUBLE PRECISION NOT NULL, due INTEGER NOT NULL, UNIQUE (id, space));
CREATE INDEX runs_by_status ON runs (status, n);
CREATE INDEX real_runs ON runs (n) WHERE space = '';
CREATE INDEX due_runs ON runs (n) WHERE due = 1;
CREATE TABLE events (
    run BIGINT NOT NULL, seq INTEGER NOT NULL, kind TEXT NOT NULL, key TEXT NOT NULL,
    scope TEXT NOT NULL, at DOUBLE PRECISION NOT NULL, data TEXT NOT NULL, UNIQUE (run, seq));
CREATE TABLE messages (
    n {serial}, run BIGINT NOT NULL, id TEXT NOT NULL, data TEXT NOT NULL, UNIQUE (run, id));
CREATE TABLE writes (
    n {serial}, id TEXT NOT NULL UNIQUE, run BIGINT NOT NULL, run_id TEXT NOT NULL,
    tool TEXT NOT NULL, arguments TEXT NOT NULL, claim TEXT, state TEXT NOT NULL,
    attempt INTEGER NOT NULL, deadline DOUBLE PRECISION NOT NULL, outcome TEXT NOT NULL,
    origin TEXT NOT NULL);
CREATE INDEX writes_by_run ON writes (run);
CREATE INDEX writes_by_claim ON writes (claim) WHERE claim IS NOT NULL;
CREATE TABLE items (
    id TEXT PRIMARY KEY, run BIGINT NOT NULL, kind TEXT NOT NULL, data TEXT NOT NULL,
    created DOUBLE PRECISION NOT NULL, expires DOUBLE PRECISION, decision TEXT,
    notified INTEGER NOT NULL);
CREATE INDEX items_by_run ON items (run);
CREATE INDEX open_items ON items (created) WHERE decision IS NULL;
CREATE TABLE studies (
    id TEXT PRIMARY KEY, name TEXT NOT NULL, updated DOUBLE PRECISION NOT NULL,
    data TEXT NOT NULL);
CREATE TABLE trials (
    study TEXT NOT NULL, key TEXT NOT NULL, data TEXT NOT NULL, PRIMARY KEY (study, key));
CREATE TABLE parcels (id TEXT PRIMARY KEY, data TEXT NOT NULL)
"""


class JournalError(TurnoutError):
    """The store cannot be read or written. What it already holds is intact."""


class Transaction(Protocol):
    """SQL takes `?` parameters. `{now}` is the store's clock in seconds, `{for_update}` locks the
    rows that a SELECT finds, and `{serial}` is a key that counts up and is never reused."""

    def run(self, sql: str, values: Sequence[Any] = ()) -> int:
        """Return how many rows changed."""

    def many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None: ...

    def rows(self, sql: str, values: Sequence[Any] = ()) -> list[Any]: ...

    def lock(self, name: str) -> None:
        """Keep out other transactions that lock this name, until this one ends."""

    def count_on(self, table: str, last: int) -> None:
        """Make a table's `{serial}` key go on from a number."""


class Database(Protocol):
    """`work` may be tried more than once, even after a commit whose answer was lost. So it
    touches nothing but its transaction, and is safe to repeat."""

    location: str  # safe to print

    async def transact(self, work: Callable[[Transaction], T], mode: Mode = "write") -> T: ...

    def transact_blocking(self, work: Callable[[Transaction], T], mode: Mode = "write") -> T: ...


def create_tables(tx: Transaction) -> None:
    for statement in TABLES.split(";"):
        tx.run(statement)
    tx.run("INSERT INTO meta VALUES (?)", (VERSION,))


def check_version(tx: Transaction, location: str) -> None:
    [(version,)] = tx.rows("SELECT version FROM meta")
    if version != VERSION:
        raise JournalError(
            f"The journal at {location} has format {version}, and this Turnout reads format "
            f"{VERSION}. Upgrade Turnout."
        )
