"""A conversation's later messages. The request that started the run is not among them."""

from __future__ import annotations

import json

from turnout.errors import TurnoutError
from turnout.journal.database import Transaction
from turnout.journal.records import Json
from turnout.journal.runs import MARK_DUE


def add(tx: Transaction, run: int, id: str, data: str) -> int:
    """Store a message unless its id is known, and return its number either way."""
    if not tx.rows("SELECT n FROM runs WHERE n = ? {for_update}", (run,)):
        raise TurnoutError("The run has just been erased, so the message was not stored.")
    for (number,) in tx.rows("SELECT number FROM messages WHERE run = ? AND id = ?", (run, id)):
        return int(number)
    [(last,)] = tx.rows("SELECT coalesce(max(number), 0) FROM messages WHERE run = ?", (run,))
    tx.run(
        "INSERT INTO messages (run, id, data, number, at) VALUES (?, ?, ?, ?, {now})",
        (run, id, data, last + 1),
    )
    tx.run(MARK_DUE, (run,))
    # Whoever was asked to approve must hear of it: it may say "cancel that".
    again = "UPDATE items SET notified = 0 WHERE run = ? AND kind = 'approval' AND decision IS NULL"
    tx.run(again, (run,))
    return int(last + 1)


def after(tx: Transaction, run: int, number: int = 0) -> list[Json]:
    """Each message as it was stored, with its `id` and the time `at` which it came."""
    sql = "SELECT id, at, data FROM messages WHERE run = ? AND number > ? ORDER BY number"
    rows = tx.rows(sql, (run, number))
    return [json.loads(data) | {"id": id, "at": at} for id, at, data in rows]


def shown(message: Json) -> Json:
    return {"id": message["id"], "at": message["at"], "input": message["value"]}


def unread(tx: Transaction, run: int) -> list[Json]:
    """The messages behind the one that the run is working on, as a person is shown them."""
    if not tx.rows("SELECT 1 FROM messages WHERE run = ? LIMIT 1", (run,)):
        return []
    sql = "SELECT count(*) FROM events WHERE run = ? AND kind = 'close' AND scope = ''"
    [(answered,)] = tx.rows(sql, (run,))
    return [shown(message) for message in after(tx, run, answered)]
