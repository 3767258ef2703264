"""A transaction that is worked out in advance, so that many can go to a server in one message.

A run's usual transactions can tell what the store will answer: the run is still ours, and nobody
holds the key. So the work is first run against those guesses, which yields its statements. The
server runs them, and before the commit the work is run again on any answers that differ. If it
makes the same statements, then it has done just what it would have done with the store itself.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, Literal

from turnout.journal.database import Mode, T, Transaction

LOCK = "SELECT pg_advisory_xact_lock(hashtextextended('turnout ' || ?, 0))"
_MOST_STATEMENTS = 200  # a larger transaction would hold up those that it goes with


class _NeedsStore(Exception):
    """The work asks something that it cannot guess the answer to."""


class Plan(Generic[T]):
    """A `Transaction` that only notes its statements.

    Attributes:
        answers: For each statement, its rows, how many rows it changed, or None if nobody asks.
        result: What the work returns, given those answers.
    """

    dialect: Literal["sqlite", "postgres"] = "postgres"

    def __init__(self, work: Callable[[Transaction], T], known: Iterable[Any] = ()) -> None:
        self._work, self._known = work, iter(known)
        self.statements: list[tuple[str, Sequence[Any]]] = []
        self.answers: list[Any] = []
        self.result = work(self)

    @classmethod
    def of(cls, work: Callable[[Transaction], T], mode: Mode) -> Plan[T] | None:
        """None for work that needs a transaction of its own."""
        try:
            plan = cls(work)
        except Exception:  # if the work itself has raised, it will again
            return None
        # Several reads must see one state of the store, which a shared transaction does not give.
        return plan if len(plan.statements) <= (1 if mode == "read" else _MOST_STATEMENTS) else None

    def holds(self, answers: list[Any]) -> bool:
        """Whether the real answers lead to the same statements. If so, `result` is the real one."""
        if answers == self.answers:
            return True
        try:
            real = Plan(self._work, answers)
        except Exception:
            return False
        if real.statements != self.statements:
            return False
        self.answers, self.result = answers, real.result
        return True

    def _note(self, sql: str, values: Sequence[Any], guess: Any) -> Any:
        self.statements.append((sql, values))
        self.answers.append(answer := next(self._known, guess))
        return answer

    def run(self, sql: str, values: Sequence[Any] = ()) -> int:
        return int(self._note(sql, values, 1))

    def many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        for values in rows:
            self._note(sql, values, None)

    def rows(
        self, sql: str, values: Sequence[Any] = (), likely: list[Any] | None = None
    ) -> list[Any]:
        if likely is None:
            raise _NeedsStore
        return list(self._note(sql, values, likely))

    def lock(self, name: str) -> None:
        self._note(LOCK, (name,), None)

    def count_on(self, table: str, last: int) -> None:
        raise _NeedsStore
