"""The journal: one append-only record of runs, over SQLite or PostgreSQL."""

from __future__ import annotations

import asyncio
import json
import os
import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib import import_module
from typing import Any, NamedTuple

from turnout import secrets
from turnout.errors import TurnoutError
from turnout.journal import experiments, items, labels, messages, writes
from turnout.journal.background import add_background, add_steps
from turnout.journal.database import Database, T, Transaction, execute
from turnout.journal.events import Started, start_of
from turnout.journal.items import ABOUT_A_RUN, Notice
from turnout.journal.labels import Labels, matching
from turnout.journal.lease import INSERT_EVENT, Lease, lease_seconds
from turnout.journal.location import URLS, address
from turnout.journal.outcomes import DAY
from turnout.journal.records import Event, Item, Json, RunRecord, Stored, Write, encode
from turnout.journal.runs import ALL, MARK_DUE, delete_runs, events_of, select_runs
from turnout.journal.search import find
from turnout.journal.sqlite import SQLite
from turnout.journal.studies import Studies

GRACE = 60.0  # seconds that a decision or a message may wait for a process before a person is told

_INSERT_RUN = (
    "INSERT INTO runs (id, space, name, target, input, status, summary, started, updated, owner, "
    "lease, due, tenant, version, day, labels) VALUES (?, ?, ?, ?, ?, 'running', '{{}}', ?, ?, ?, "
    "{now} + ?, 0, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
)
# These find the new run by its owner, so that they can be sent before its number is known.
_OURS = "FROM runs WHERE id = ? AND space = ? AND tenant = ? AND owner = ?"
_INSERT_START = (
    f"INSERT INTO events SELECT n, 0, 'start', '', '', ?, ? {_OURS} ON CONFLICT DO NOTHING"
)
_INSERT_LABEL = f"INSERT INTO labels SELECT ?, ?, n {_OURS} ON CONFLICT DO NOTHING"


class InMemory(NamedTuple):
    """How much of a run a process still has in memory."""

    events: int
    messages: int
    items: int
    waiting: set[str]  # the ids of the items that it waits for


class Journal:
    """The runs and the inbox of one store, and its `studies`."""

    def __init__(self, db: Database, address: str = "") -> None:
        self.db, self.studies = db, Studies(db)
        self.location = db.location
        self.address = address or db.location  # what opens it; a URL may hold a password

    async def read(self, work: Callable[[Transaction], T]) -> T:
        return await self.db.transact(work, "read")

    async def create(
        self, new: RunRecord, facts: Json, entry: experiments.Entry | None = None
    ) -> tuple[Stored, Lease] | None:
        """Start a run and own it, filling in its number and times. None if the id is taken."""
        owner, now, seconds = os.urandom(8).hex(), time.time(), lease_seconds()
        preview = secrets.mask(new.input)[:200]
        preview = preview.encode(errors="replace").decode().replace("\0", "")
        values = (new.id, new.space, new.name, new.target, preview, now, now, owner, seconds)
        ours, start = (new.id, new.space, new.tenant, owner), secrets.to_json(facts)
        named = encode(new.labels) if new.labels else "{}"

        def work(tx: Transaction) -> int | None:
            tx.run(_INSERT_RUN, (*values, new.tenant, new.version, int(now // DAY), named))
            tx.run(_INSERT_START, (now, start, *ours))
            for label in new.labels.items():
                tx.run(_INSERT_LABEL, (*label, *ours))
            # Any number will do as a guess, unless a later statement needs the real one.
            for (number,) in tx.rows(f"SELECT n {_OURS}", ours, None if entry else [(0,)]):
                if entry:
                    experiments.enter(tx, number, entry)
                return int(number)
            return None

        number = await self.db.transact(work)
        if number is None:
            return None
        new.number, new.input, new.started, new.updated = number, preview, now, now
        stored = Stored(new, [Event("start", "", "", now, facts)])
        return stored, Lease(self.db, number, owner, 1, seconds)

    async def acquire(
        self, run: RunRecord, known: InMemory | None = None
    ) -> tuple[Stored, Lease] | None:
        """Take a run that nobody owns. None if somebody does, or it has moved since it was read.

        If only decisions and messages have come since `known`, just those are loaded.
        """
        owner, seconds = os.urandom(8).hex(), lease_seconds()

        def work(tx: Transaction) -> Stored | None:
            taken = tx.run(
                "UPDATE runs SET owner = ?, lease = {now} + ?, due = 0, status = 'running', "
                "outcome = NULL WHERE n = ? AND lease < {now} AND status = ? AND updated = ?",
                (owner, seconds, run.number, run.status, run.updated),
            )
            if not taken:
                return None
            [record] = select_runs(tx, "n = ?", (run.number,))
            if known and (news := _news(tx, record, known)):
                return news
            items.withdraw(tx, run.number, ABOUT_A_RUN)
            return _load(tx, record)

        stored = await self.db.transact(work)
        if stored is None:
            return None
        seq = len(stored.events) or (known.events if known else 0)
        return stored, Lease(self.db, run.number, owner, seq, seconds)

    async def run(self, id: str, space: str | None = None, tenant: str | None = None) -> RunRecord:
        """With no space given, a real run comes before a trial of the same id.

        A tenant's run is found only by a caller that names the tenant.
        """
        return await self.read(lambda tx: self._find(tx, id, space, tenant or ""))

    async def load(self, id: str, space: str | None = None, tenant: str | None = None) -> Stored:
        return await self.read(lambda tx: _load(tx, self._find(tx, id, space, tenant or "")))

    async def numbered(self, number: int) -> Stored:
        for stored in await self.reload_if_there(number):
            return stored
        raise TurnoutError("That run has just been deleted.")

    async def refresh(self, run: RunRecord) -> RunRecord:
        return await self.run(run.id, run.space, run.tenant)

    async def reload(self, run: RunRecord) -> Stored:
        return await self.load(run.id, run.space, run.tenant)

    async def reload_if_there(self, number: int) -> list[Stored]:
        """The run, or nothing if it has been erased meanwhile."""
        return await self.read(
            lambda tx: [_load(tx, found) for found in select_runs(tx, "n = ?", (number,))]
        )

    def _find(self, tx: Transaction, id: str, space: str | None, tenant: str) -> RunRecord:
        where, values = ("id = ?", [id]) if space is None else ("id = ? AND space = ?", [id, space])
        for run in select_runs(
            tx, where + " AND tenant = ? ORDER BY space LIMIT 1", [*values, tenant]
        ):
            return run
        if not tenant and select_runs(tx, where + " LIMIT 1", values):
            raise TurnoutError(f'Run "{id}" belongs to a tenant. Name it with tenant= or --tenant.')
        place = "" if self.location == ":memory:" else f" at {self.location}"
        whose = tenant and f' of the tenant "{tenant}"'
        raise TurnoutError(
            f'The journal{place} has no run "{id}"{whose}. `turnout runs` lists them.'
        )

    async def runs(
        self,
        *,
        status: str | None = None,
        name: str | None = None,
        search: str | None = None,
        before: int | None = None,
        trials: bool = False,
        tenant: str | None = None,
        labels: Labels | None = None,
        limit: int = 50,
    ) -> list[RunRecord]:
        """Newest first. `before` is the last page's lowest `number`."""
        tests: dict[str, Any] = {"status = ?": status, "name = ?": name, "n < ?": before}
        given = {test: value for test, value in tests.items() if value is not None}
        chosen, named = matching("runs", tenant, labels)
        where = " AND ".join(["1 = 1" if trials else "space = ''", *given]) + chosen
        values = [*given.values(), *named]
        if search:
            numbers = await find(self.db, search, where, values, limit)
            return await self.read(
                lambda tx: [run for n in numbers for run in select_runs(tx, "n = ?", (n,))]
            )
        where += " ORDER BY n DESC LIMIT ?"
        return await self.read(lambda tx: select_runs(tx, where, [*values, limit]))

    async def events(self, run: RunRecord, limit: int = ALL) -> list[Event]:
        return await self.read(lambda tx: events_of(tx, run.number, limit))

    async def start_of(self, run: RunRecord) -> Started:
        return start_of(await self.events(run, limit=1))

    async def queue_of(self, run: RunRecord) -> str:
        """The queue whose workers move this run, or "" if any process may."""
        return (await self.start_of(run)).get("queue", "")

    async def mark_due(self, run: RunRecord) -> None:
        await execute(self.db, MARK_DUE, run.number)

    async def writes(self, run: RunRecord) -> list[Write]:
        return await self.read(lambda tx: writes.of_run(tx, run.number))

    async def unfinished(
        self, tenant: str | None = None, labels: Labels | None = None
    ) -> list[RunRecord]:
        """Real runs that are under way, have news to act on, or owe a notice or a reply."""
        chosen, named = matching("runs", tenant, labels)
        where = (
            "n IN (SELECT n FROM runs WHERE space = '' AND status = 'running' "
            "UNION SELECT n FROM runs WHERE due = 1 UNION SELECT run FROM outbox "
            "UNION SELECT run FROM items "
            "WHERE decision IS NULL AND (expires < {now} OR notified = 0)) "
            f"AND space = ''{chosen} ORDER BY n"
        )
        return await self.read(lambda tx: select_runs(tx, where, named))

    async def stuck(self, name: str | None = None) -> list[RunRecord]:
        """Real runs that need a process and have none, and that the inbox does not show yet."""
        where = (
            "n IN (SELECT n FROM runs WHERE status = 'failed' UNION SELECT n FROM runs "
            # One that has never had a process is waiting its turn in a queue.
            "WHERE status = 'running' AND (owner IS NOT NULL OR summary <> '{{}}') "
            "UNION SELECT n FROM runs WHERE due = 1 AND due_at < {now} - ?) "
            "AND space || '' = '' AND lease < {now} AND name = coalesce(?, name) "
            "AND NOT EXISTS (SELECT 1 FROM items WHERE run = runs.n AND decision IS NULL AND "
            "(kind IN ('failed', 'stopped') OR kind = 'unknown' AND status = 'running')) ORDER BY n"
        )
        return await self.read(lambda tx: select_runs(tx, where, (GRACE, name)))

    async def add_items(self, run: RunRecord, new: list[Item], stuck_for: float = 0) -> bool:
        """Add items to a run that has had no owner for so long, unless it has moved meanwhile."""

        def work(tx: Transaction) -> bool:
            unmoved = tx.rows(
                "SELECT 1 FROM runs WHERE n = ? AND updated = ? AND lease < {now} - ? "
                "AND updated <= {now} - ? {for_update}",
                (run.number, run.updated, stuck_for, stuck_for),
            )
            for item in new if unmoved else ():
                items.add(tx, run.number, item, Notice.UNCLAIMED)
            return bool(unmoved)

        return await self.db.transact(work)

    async def append(self, run: RunRecord, new: Sequence[Event], cause: str) -> bool:
        """Add events to a run that has no owner, unless it has moved since it was read."""

        def work(tx: Transaction) -> bool:
            for (summary,) in tx.rows(
                "SELECT summary FROM runs WHERE n = ? AND updated = ? AND status = ? {for_update}",
                (run.number, run.updated, run.status),
            ):
                [(last,)] = tx.rows("SELECT max(seq) FROM events WHERE run = ?", (run.number,))
                for seq, e in enumerate(new, last + 1):
                    data = secrets.to_json(e.data)
                    tx.run(INSERT_EVENT, (run.number, seq, e.kind, e.key, e.scope, e.at, data))
                tx.run(
                    "UPDATE runs SET summary = ?, updated = ? WHERE n = ?",
                    (
                        encode(json.loads(summary) | {"cause": cause}),
                        max(time.time(), run.updated + 0.001),
                        run.number,
                    ),
                )
                return True
            return False

        return await self.db.transact(work, "sync")

    async def owing_replies(self, name: str) -> list[RunRecord]:
        """The runs of a design that have replies which are not delivered yet."""
        where = "n IN (SELECT run FROM outbox) AND name = ? ORDER BY n"
        return await self.read(lambda tx: select_runs(tx, where, (name,)))

    async def claim_notices(self, name: str) -> list[RunRecord]:
        """Take on a design's calls of `on_person` that no process owes. Returns their runs."""
        sql = (
            "UPDATE items SET notified = 0 WHERE decision IS NULL AND notified = 2 "
            "AND (SELECT name FROM runs WHERE n = items.run AND space = '') = ? RETURNING run"
        )

        def work(tx: Transaction) -> list[RunRecord]:
            claimed = sorted(set(tx.rows(sql, (name,))))
            return [run for number in claimed for run in select_runs(tx, "n = ?", number)]

        return await self.db.transact(work)

    async def add_message(self, run: RunRecord, id: str, data: str, more: Labels) -> int:
        """Store a message once, and return its number in the conversation."""

        def work(tx: Transaction) -> int:
            number = messages.add(tx, run.number, id, data)
            labels.add(tx, run.number, more)
            return number

        return await self.db.transact(work, "sync")

    async def inbox(
        self,
        limit: int = 1000,
        tenant: str | None = None,
        labels: Labels | None = None,
        *,
        whole: bool = True,
    ) -> list[Item]:
        """What real runs need of a person: decisions before hand-offs, oldest first.

        `whole` is as for `item`.
        """
        chosen, named = matching("r", tenant, labels)
        where = f"i.decision IS NULL AND r.space || '' = ''{chosen} AND i.kind "

        def work(tx: Transaction) -> list[Item]:
            first = items.select(tx, where + "<> 'hand_off'", named, limit)
            rest = items.select(tx, where + "= 'hand_off'", named, limit - len(first))
            return _with_background(tx, first + rest) if whole else first + rest

        return await self.read(work)

    async def item(self, id: str, tenant: str | None = None, *, whole: bool = True) -> Item:
        """An item's id is unique over all tenants. With `tenant`, another's item is not found.

        `whole=False` leaves out the request, the conversation and all else that is its run's.
        """

        def work(tx: Transaction) -> Item:
            item = items.by_id(tx, id, tenant)
            return _with_background(tx, [item])[0] if whole else item

        return await self.read(work)

    async def label(self, run: RunRecord, more: Labels) -> None:
        await self.db.transact(lambda tx: labels.add(tx, run.number, more))

    async def unnotified(self, run: RunRecord) -> list[Item]:
        where = "i.run = ? AND i.decision IS NULL AND i.notified <> 1"
        return await self.read(
            lambda tx: _with_background(tx, items.select(tx, where, (run.number,)))
        )

    async def mark_notified(self, item: Item) -> None:
        await execute(self.db, "UPDATE items SET notified = 1 WHERE id = ?", item.id)

    async def prune(self, days: float) -> int:
        """Delete finished runs that nobody has open. Their `once_per` keys stay, as hashes."""
        if not days >= 0:
            raise TurnoutError(f"Cannot prune runs older than {days} days. Give 0 or more.")

        def work(tx: Transaction) -> int:
            old = tx.rows(
                "SELECT n FROM runs WHERE status IN ('done', 'handed_off') AND due = 0 "
                "AND updated <= {now} - ? AND space NOT LIKE ? AND NOT EXISTS (SELECT 1 FROM items "
                "WHERE run = runs.n AND decision IS NULL AND runs.space = '') "
                "AND n NOT IN (SELECT run FROM outbox) LIMIT 500 {for_update}",
                (days * DAY, experiments.SHADOW + "%"),  # a shadow goes with its live run
            )
            delete_runs(tx, [number for (number,) in old])
            return len(old)

        total = 0
        while count := await self.db.transact(work):  # in batches, so live runs get their turn
            total += count
        await self.db.transact(lambda tx: writes.erase(tx, writes.left_behind(tx)))
        await self.studies.prune_backtests(days * DAY)
        await self.compact()
        return total

    async def compact(self) -> None:
        """Leave no deleted text in a SQLite file or its log. PostgreSQL vacuums by itself."""
        if isinstance(self.db, SQLite) and self.location != ":memory:":
            await asyncio.to_thread(self.db.compact)


def _load(tx: Transaction, run: RunRecord, only: list[Item] | None = None) -> Stored:
    """A run with all its items, or with `only` these."""
    n = run.number
    sent = messages.after(tx, n)
    return Stored(run, events_of(tx, n), only or items.of_run(tx, n), writes.of_run(tx, n), sent)


def _with_background(tx: Transaction, found: list[Item]) -> list[Item]:
    by_run: dict[tuple[str, str, str], list[Item]] = {}
    for item in found:
        by_run.setdefault((item.run, item.space, item.tenant), []).append(item)
    for own in by_run.values():
        for run in select_runs(tx, "n = (SELECT run FROM items WHERE id = ?)", (own[0].id,)):
            stored = _load(tx, run, own)
            add_background(own, stored)
            add_steps(own, stored.events)
    return found


def _news(tx: Transaction, run: RunRecord, known: InMemory) -> Stored | None:
    """The decisions and messages that have come, or None if anything else has happened."""
    n = run.number
    counts = (
        "SELECT max(seq) + 1, (SELECT count(*) FROM items WHERE run = ?) FROM events WHERE run = ?"
    )
    if tx.rows(counts, (n, n)) != [(known.events, known.items)]:
        return None
    decided = [items.by_id(tx, id) for id in sorted(known.waiting - items.undecided(tx, n))]
    sent = messages.after(tx, n, known.messages)
    if any(item.expired for item in decided) or not (known.waiting or sent):
        return None
    return Stored(run, [], decided, messages=sent)


JournalLike = Journal | str | os.PathLike[str] | None


def open_journal(location: JournalLike = None, *, create: bool = True, near: str = "") -> Journal:
    """Open a path or a `postgresql://` URL: by default TURNOUT_JOURNAL, or the project's.

    With `create=False`, a file that does not exist reads as an empty journal and is not made.
    `near` is the folder of the design that it is opened for.
    """
    if isinstance(location, Journal):
        return location
    found = address(location, near, create)
    return _connect(*found, os.getpid()) if found else Journal(SQLite(":memory:"))


@lru_cache(maxsize=8)
def _connect(where: str, inode: int, process: int) -> Journal:
    if where.startswith(URLS):
        return Journal(import_module("turnout.journal.postgres").Postgres(where), where)
    return Journal(SQLite(where))
