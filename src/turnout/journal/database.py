"""What a store must offer. All other SQL is written once, over this."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, Literal, Protocol, TypeVar

from turnout.errors import TurnoutError

T = TypeVar("T")
Mode = Literal["read", "write", "sync"]
"""A "write" survives a killed process. A "sync" survives a power cut too."""

PATIENCE = 60.0  # seconds to wait for a store that is locked or away


class JournalError(TurnoutError):
    """The store cannot be read or written. What it already holds is intact."""


class Transaction(Protocol):
    """SQL takes `?` parameters. `{now}` is the store's clock in seconds, `{for_update}` locks the
    rows that a SELECT finds, and `{serial}` is a key that counts up and is never reused."""

    dialect: Literal["sqlite", "postgres"]

    def run(self, sql: str, values: Sequence[Any] = ()) -> int:
        """Return how many rows changed."""

    def many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None: ...

    def rows(
        self, sql: str, values: Sequence[Any] = (), likely: list[Any] | None = None
    ) -> list[Any]:
        """`likely` is a quick query's usual answer. It can save time, and changes no result.

        Work that gives one for each of its queries can share a commit with others on PostgreSQL.
        """

    def lock(self, name: str) -> None:
        """Keep out other transactions that lock this name, until this one ends."""

    def count_on(self, table: str, last: int) -> None:
        """Make a table's `{serial}` key go on from a number."""


class Database(Protocol):
    """A store that runs transactions.

    `work` may be tried more than once, even after a commit whose answer was lost. So it
    touches nothing but its transaction, and is safe to repeat.
    """

    location: str  # safe to print

    async def transact(self, work: Callable[[Transaction], T], mode: Mode = "write") -> T: ...

    def transact_blocking(self, work: Callable[[Transaction], T], mode: Mode = "write") -> T: ...


async def execute(db: Database, sql: str, *values: Any) -> None:
    """Run one statement as a transaction of its own."""
    await db.transact(lambda tx: tx.run(sql, values))


def paged(tx: Transaction, sql: str, *last: Any) -> Iterator[Any]:
    """All rows of a query that takes the leading columns of the `last` row, and gives the next."""
    while rows := tx.rows(sql, last):
        yield from rows
        last = rows[-1][: len(last)]


def among(tx: Transaction, sql: str, values: Collection[Any]) -> Iterator[Any]:
    """The rows of a query whose `(?...)` stands for these values, of which there may be many."""
    distinct = list(dict.fromkeys(values))
    for start in range(0, len(distinct), 500):
        page = distinct[start : start + 500]
        yield from tx.rows(sql.replace("?...", ", ".join("?" * len(page))), page)
