"""The ledger of writes, which is also where `once_per` keys are claimed."""

from __future__ import annotations

import json
from collections.abc import Collection

from turnout.journal.database import Transaction
from turnout.journal.records import Write, encode


def _select(tx: Transaction, where: str, value: object) -> list[Write]:
    columns = "id, run_id, tool, arguments, state, attempt, deadline, outcome, origin"
    return [
        Write(
            id, run, tool, json.loads(given), state, attempt, deadline, json.loads(outcome), origin
        )
        for id, run, tool, given, state, attempt, deadline, outcome, origin in tx.rows(
            f"SELECT {columns} FROM writes WHERE {where} ORDER BY n", (value,)
        )
    ]


def by_id(tx: Transaction, id: str) -> Write | None:
    return next(iter(_select(tx, "id = ?", id)), None)


def of_run(tx: Transaction, run: int) -> list[Write]:
    """The writes that a run made, or may have made."""
    return _select(tx, "run = ? AND state IN ('unknown', 'done')", run)


def rivals(tx: Transaction, claim: str, own: str) -> list[Write]:
    """The other writes that hold a `once_per` key."""
    held = _select(tx, "claim = ? AND state IN ('unknown', 'done')", claim)
    return [write for write in held if write.id != own]


def begin(
    tx: Transaction, run: int, write: Write, claim: str | None, known: Collection[str]
) -> bool:
    """Record an intent and claim its key, unless the key or the write has moved on meanwhile."""
    if claim:
        tx.lock(claim)
        if any(rival.id not in known for rival in rivals(tx, claim, write.id)):
            return False
    values = (write.id, run, write.run, write.tool, encode(write.arguments), claim)
    return (
        tx.run(
            "INSERT INTO writes (id, run, run_id, tool, arguments, claim, state, attempt, "
            "deadline, outcome, origin) VALUES (?, ?, ?, ?, ?, ?, 'unknown', ?, ?, '{{}}', ?) "
            "ON CONFLICT (id) DO UPDATE "
            "SET state = 'unknown', attempt = excluded.attempt, deadline = excluded.deadline, "
            "arguments = excluded.arguments, claim = excluded.claim, outcome = excluded.outcome "
            "WHERE writes.state <> 'done' AND writes.attempt = excluded.attempt - 1",
            (*values, write.attempt, write.deadline, write.origin),
        )
        == 1
    )


def finish(tx: Transaction, id: str, attempt: int, state: str, outcome: str) -> bool:
    """Record what came of an attempt. It needs no lease: a late result is still the truth.

    That a write happened outranks all else that was said of it. That it did not holds only for
    the attempt in question.
    """
    update = "UPDATE writes SET state = ?, outcome = ? WHERE id = ? AND "
    if state == "done":
        return tx.run(update + "state <> 'done'", (state, outcome, id)) == 1
    return tx.run(update + "state = 'unknown' AND attempt = ?", (state, outcome, id, attempt)) == 1


def is_under_way(tx: Transaction, id: str) -> bool:
    """Whether a live process holds the run that this write belongs to."""
    sql = "SELECT 1 FROM runs WHERE n = (SELECT run FROM writes WHERE id = ?) AND lease >= {now}"
    return bool(tx.rows(sql, (id,)))


def wake_parked_run(tx: Transaction, id: str) -> None:
    run = "(SELECT run FROM writes WHERE id = ?)"
    tx.run(f"UPDATE runs SET due = 1 WHERE n = {run} AND status = 'waiting'", (id,))
