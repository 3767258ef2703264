"""The inbox's rows. A decision is written once, and never changed."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Collection, Sequence
from enum import IntEnum
from typing import Any

from turnout import secrets
from turnout.errors import TurnoutError
from turnout.journal import messages, writes
from turnout.journal.database import Transaction
from turnout.journal.labels import matching
from turnout.journal.records import Item, Json, encode
from turnout.journal.runs import ALL, MARK_DUE

ABOUT_A_RUN = ("failed", "stopped")
"""The kinds of item that stand for a whole run, and are withdrawn when it is taken up again."""


class AlreadyDecided(TurnoutError):
    """An item was decided already, or has expired, so this decision changed nothing.

    Attributes:
        item: The item as it stands. Its `decision` says who came first, unless it has `expired`.
    """

    def __init__(self, item: Item) -> None:
        super().__init__(item)  # so that it can be pickled
        self.item = item

    def __str__(self) -> str:
        id, decision = self.item.id, self.item.decision
        if not decision:
            return f"{id} has expired, so its run goes to a person as a hand-off."
        verdict, by = decision["verdict"].replace("_", " "), decision.get("by")
        return f"{id} is already decided: {verdict}{f', by {by}' if by else ''}."


class Notice(IntEnum):
    """Whether `on_person` has been called with an item."""

    OWED = 0  # by the process that made the item
    GIVEN = 1  # or there is nobody to call
    UNCLAIMED = 2  # its maker had no design, so the next process that has one calls


def select(tx: Transaction, where: str, values: Sequence[Any], limit: int = ALL) -> list[Item]:
    rows = tx.rows(
        "SELECT i.id, r.id, i.kind, i.data, i.created, i.expires, i.expires < {now}, i.decision, "
        "r.space, r.tenant, r.labels, r.n FROM items i JOIN runs r ON r.n = i.run "
        f"WHERE {where} ORDER BY i.created, i.id LIMIT ?",
        (*values, limit),
    )
    found: list[Item] = []
    unread: dict[int, list[Json]] = {}
    for id, run, kind, data, created, expires, expired, decision, space, tenant, labels, n in rows:
        item = Item(
            id,
            run,
            kind,
            **json.loads(data),
            created=created,
            expires=expires,
            expired=bool(expired) and decision is None,
            decision=decision and json.loads(decision),
            space=space,
            tenant=tenant,
            labels=json.loads(labels),
        )
        if kind == "unknown" and (write := writes.by_id(tx, item.details["write"])):
            item.details |= {"state": write.state, "result": write.result}
        if decision is None and kind != "hand_off":  # after a hand-off, each message is an item
            if n not in unread:
                unread[n] = messages.unread(tx, n)
            item.messages = unread[n]
        found.append(item)
    return found


def of_run(tx: Transaction, run: int) -> list[Item]:
    return select(tx, "i.run = ?", (run,))


def by_id(tx: Transaction, id: str, tenant: str | None = None) -> Item:
    whose, named = matching("r", tenant, None)
    found = select(tx, "i.id = ?" + whose, (id, *named)) or select(
        tx, "r.id = ? AND r.space = '' AND i.decision IS NULL" + whose, (id, *named)
    )
    if not found:
        raise TurnoutError(
            f'Nothing in the inbox has the id "{id}". `turnout inbox` lists what waits.'
        )
    if found[0].id != id:
        # A run's id would let a repeated command decide the run's next item unseen.
        ids = ", ".join(item.id for item in found)
        raise TurnoutError(f'"{id}" is a run. Give the id of what it waits for: {ids}.')
    return found[0]


def undecided(tx: Transaction, run: int) -> set[str]:
    """The ids of a run's items that a person can still decide."""
    sql = (
        "SELECT id FROM items WHERE run = ? AND decision IS NULL "
        "AND (expires IS NULL OR expires >= {now})"
    )
    return {id for (id,) in tx.rows(sql, (run,))}


def add(tx: Transaction, run: int, item: Item, notice: Notice) -> None:
    """Until an item is stored, its `expires` counts from now.

    A run that comes to an item which was made in its absence knows more, so its words win.
    """
    data = {name: getattr(item, name) for name in ("reason", "tool", "arguments", "details")}
    tx.run(
        "INSERT INTO items VALUES (?, ?, ?, ?, {now}, {now} + ?, NULL, ?) ON CONFLICT (id) "
        "DO UPDATE SET data = excluded.data "
        "WHERE items.kind = 'unknown' AND items.decision IS NULL",
        (item.id, run, item.kind, secrets.to_json(data), item.expires, int(notice)),
    )


def withdraw(
    tx: Transaction, run: int, kinds: Collection[str], but: Collection[str] = frozenset()
) -> None:
    """Close the items of these kinds that their run no longer waits for."""
    sql = "SELECT id, kind, expires < {now} FROM items WHERE run = ? AND decision IS NULL"
    for id, kind, expired in tx.rows(sql, (run,), likely=[]):
        if kind in kinds and id not in but:
            decision = {"verdict": "expired" if expired else "withdrawn", "at": time.time()}
            tx.run("UPDATE items SET decision = ? WHERE id = ?", (encode(decision), id))


def deciding(
    id: str, decision: Json, outcome: Json, seen: int | None = None
) -> Callable[[Transaction], None]:
    """A transaction that decides an item. `seen` is how many later messages the person was shown.

    It is tried again if the connection drops as it commits, and may then find its own decision.
    """
    has_written = False

    def work(tx: Transaction) -> None:
        nonlocal has_written
        try:
            _decide(tx, id, decision, outcome, seen)
        except AlreadyDecided as error:
            if not (has_written and error.item.decision == decision):
                raise
        has_written = True

    return work


def _decide(tx: Transaction, id: str, decision: Json, outcome: Json, seen: int | None) -> None:
    # The run's row comes first here as in a lease, so the two cannot deadlock.
    [(run, owned)] = tx.rows(
        "SELECT n, lease >= {now} FROM runs WHERE n = (SELECT run FROM items WHERE id = ?) "
        "{for_update}",
        (by_id(tx, id).id,),
    )
    item = by_id(tx, id)
    if item.expired or item.decision:
        raise AlreadyDecided(item)
    if seen is not None and seen < len(item.messages):
        raise TurnoutError(
            f"Another message has come to run {item.run} since you looked. Read it in the inbox, "
            "then decide again. Nothing was decided."
        )
    if item.kind in ABOUT_A_RUN and owned:
        raise TurnoutError(f"Run {item.run} is under way again, so it cannot be closed.")
    if item.kind == "unknown":
        happened = decision["verdict"] == "happened"
        write, attempt = item.details["write"], item.details["attempt"]
        writes.finish(tx, write, attempt, "done" if happened else "undone", encode(outcome))
        if not happened and item.details["state"] == "done":
            raise TurnoutError(
                f"That write did happen: its result has come in since. "
                f"Run `turnout settle {id} --happened`."
            )
    tx.run("UPDATE items SET decision = ? WHERE id = ?", (encode(decision), id))
    if item.kind != "hand_off":
        tx.run(MARK_DUE, (run,))
