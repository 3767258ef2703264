"""The rows of runs and of their events, as they are read and deleted within a transaction."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from turnout.journal import experiments, schema, writes
from turnout.journal.database import Transaction
from turnout.journal.records import Event, RunRecord

ALL = 2**31 - 1
MARK_DUE = "UPDATE runs SET due = 1, due_at = {now} WHERE n = ?"


def delete_runs(tx: Transaction, numbers: Sequence[int]) -> None:
    """Delete runs and their shadow runs. Their `once_per` keys stay, as hashes."""
    numbers = [*numbers, *experiments.shadows_of(tx, numbers)]
    for table in schema.OF_A_RUN:
        tx.many(f"DELETE FROM {table} WHERE run = ?", zip(numbers))
    writes.erase(tx, numbers)
    tx.many("DELETE FROM runs WHERE n = ?", zip(numbers))


def select_runs(tx: Transaction, where: str, values: Sequence[Any] = ()) -> list[RunRecord]:
    rows = tx.rows(
        "SELECT n, id, space, name, target, input, status, started, updated, tenant, version, "
        f"labels, lease >= {{now}}, due, summary FROM runs WHERE {where}",
        values,
    )
    rows = [
        ([*head, json.loads(named), bool(owned), bool(due)], summary)
        for *head, named, owned, due, summary in rows
    ]
    return [RunRecord(*columns, **json.loads(summary)) for columns, summary in rows]


def events_of(tx: Transaction, run: int, limit: int = ALL) -> list[Event]:
    sql = "SELECT kind, key, scope, at, data FROM events WHERE run = ? ORDER BY seq LIMIT ?"
    rows = tx.rows(sql, (run, limit))
    return [Event(kind, key, scope, at, json.loads(data)) for kind, key, scope, at, data in rows]
