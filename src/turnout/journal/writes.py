"""The ledger of writes, which is also where `once_per` keys are claimed.

A write's `running` is a lease on its latest attempt. The process that makes the attempt renews it
until the tool's function has ended, however long after its time limit that is. While it lasts,
nothing may start the write again or say that it did not happen.
"""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Sequence
from typing import Any

from turnout.errors import TurnoutError
from turnout.journal.database import Transaction
from turnout.journal.once_per import Key, erased_arguments
from turnout.journal.records import Json, Write, encode

RENEW = "UPDATE writes SET running = {now} + ? WHERE id = ? AND attempt = ? AND running > 0"


def _select(tx: Transaction, where: str, *values: Any) -> list[Write]:
    rows = tx.rows(
        "SELECT id, run_id, tool, arguments, state, attempt, deadline, outcome, origin, tenant, "
        f"CASE WHEN running >= {{now}} THEN running ELSE 0 END FROM writes WHERE {where} "
        "ORDER BY n",
        values,
        likely=[],
    )
    return [
        Write(id, run, tool, json.loads(given), state, attempt, end, json.loads(outcome), *rest)
        for id, run, tool, given, state, attempt, end, outcome, *rest in rows
    ]


def by_id(tx: Transaction, id: str) -> Write | None:
    return next(iter(_select(tx, "id = ?", id)), None)


def of_run(tx: Transaction, run: int) -> list[Write]:
    """The writes that a run made, or may have made."""
    return _select(tx, "run = ? AND state IN ('unknown', 'done')", run)


def rivals(tx: Transaction, key: Key, own: str) -> list[Write]:
    """The other writes that hold a `once_per` key."""
    held = _select(tx, "claim IN (?, ?) AND state IN ('unknown', 'done')", key.claim, key.old_claim)
    return [write for write in held if write.id != own and key.meets(write.tenant)]


def begin(tx: Transaction, run: int, write: Write, key: Key | None, known: Collection[str]) -> bool:
    """Record an intent and claim its key, unless the key or the write has moved on meanwhile.

    If the answer to the commit is lost, this runs again and finds its own intent, which it knows by
    the attempt and the deadline. That counts only while the attempt's lease lasts, since until then
    nobody can have decided that the write did not happen.
    """
    if key:
        tx.lock(key.claim)
        if any(rival.id not in known for rival in rivals(tx, key, write.id)):
            return False
    claim, tenant = (key.claim, key.tenant) if key else (None, "")
    values = (write.id, run, write.run, write.tool, encode(write.arguments), claim, tenant)
    own_deadline = write.deadline if math.isfinite(write.deadline) else None
    return (
        tx.run(
            "INSERT INTO writes (id, run, run_id, tool, arguments, claim, tenant, state, attempt, "
            "deadline, outcome, origin, running) VALUES (?, ?, ?, ?, ?, ?, ?, 'unknown', ?, ?, "
            "'{{}}', ?, (SELECT lease FROM runs WHERE n = ?)) ON CONFLICT (id) DO UPDATE "
            "SET state = 'unknown', attempt = excluded.attempt, deadline = excluded.deadline, "
            "arguments = excluded.arguments, claim = excluded.claim, outcome = excluded.outcome, "
            "running = excluded.running WHERE writes.state <> 'done' "
            "AND writes.attempt = excluded.attempt - 1 AND writes.running < {now} "
            "OR writes.state = 'unknown' AND writes.attempt = excluded.attempt "
            "AND writes.deadline = ? AND writes.running >= {now}",
            (*values, write.attempt, write.deadline, write.origin, run, own_deadline),
        )
        == 1
    )


def finish(tx: Transaction, id: str, attempt: int, state: str, outcome: str) -> None:
    """Record what came of an attempt. It needs no lease on the run: a late result is still true.

    That a write happened outranks all else that was said of it. That it did not holds only for
    the attempt in question. The state "unknown" records only that the attempt has ended.
    """
    if state == "undone" and (write := by_id(tx, id)) and write.is_running:
        raise TurnoutError(
            f"{write.tool} is still running in the process that started it, so it may yet happen. "
            "Nothing was decided. Wait for its result, or stop that process and settle it then."
        )
    update = "UPDATE writes SET state = ?, outcome = ?, running = 0 WHERE id = ? AND run_id <> ''"
    values = (state, outcome, id)
    if state != "done":
        tx.run(update + " AND state = 'unknown' AND attempt = ?", (*values, attempt))
    elif not tx.run(update + " AND state <> 'done'", values):
        write = by_id(tx, id)
        if write and write.lacks_result:
            tx.run(update, values)


def is_under_way(tx: Transaction, id: str) -> bool:
    """Whether a live process holds the run that this write belongs to."""
    sql = "SELECT 1 FROM runs WHERE n = (SELECT run FROM writes WHERE id = ?) AND lease >= {now}"
    return bool(tx.rows(sql, (id,)))


def recent(tx: Transaction, since: float, but: int, most: int = 500) -> list[Write]:
    """Of the latest writes, those of other real runs that have moved since a time."""
    moved = "SELECT 1 FROM runs WHERE n = writes.run AND space = '' AND (updated >= ? OR lease > 0)"
    latest = "n > (SELECT max(n) FROM writes) - ? AND run <> ? AND state IN ('done', 'unknown')"
    return _select(tx, f"{latest} AND EXISTS ({moved})", most, but, since)


def wake_parked_run(tx: Transaction, id: str) -> None:
    run = "(SELECT run FROM writes WHERE id = ?)"
    tx.run(f"UPDATE runs SET due = 1 WHERE n = {run} AND status = 'waiting'", (id,))


def erase(tx: Transaction, runs: Sequence[int]) -> None:
    """Remove these runs' writes, by run number. Of one with a `once_per` key, hashes stay."""
    tx.many(
        "DELETE FROM writes WHERE run = ? AND (claim IS NULL OR state IN ('failed', 'undone'))",
        [(run,) for run in runs],
    )
    for run in runs:
        for write in _select(tx, "run = ? AND run_id <> ''", run):
            # A call that returned nothing can still be answered. Any other's result is now unknown.
            outcome: Json = {"value": None, "types": None}
            if write.result is not None or write.lacks_result:
                outcome["found_by"] = "its key"
            tx.run(
                "UPDATE writes SET run_id = '', arguments = ?, outcome = ? WHERE id = ?",
                (encode(erased_arguments(write.arguments)), encode(outcome), write.id),
            )


def left_behind(tx: Transaction) -> list[int]:
    """The runs that format 1 pruned, whose writes it kept whole."""
    gone = "NOT EXISTS (SELECT 1 FROM runs WHERE n = writes.run)"
    return [n for (n,) in tx.rows(f"SELECT DISTINCT run FROM writes WHERE run_id <> '' AND {gone}")]
