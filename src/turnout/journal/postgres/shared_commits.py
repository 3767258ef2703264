"""Committing the plans of concurrent runs together, with one sync of the server's log."""

from __future__ import annotations

import asyncio
import selectors
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any

from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ConnStatus, ExecStatus
from psycopg.pq.abc import PGresult

from turnout.journal.postgres.connection import SETTINGS, Connection, in_dialect
from turnout.journal.postgres.plan import Plan

_MOST_TOGETHER = 100  # plans in one commit
_REPLAN_EVERY = 2000  # transactions, after which the server chooses anew how to run each statement
_SUCCESS = (ExecStatus.COMMAND_OK, ExecStatus.TUPLES_OK)

# A shared commit locks rows in no set order. It gives up soon on a row that is locked, so that it
# causes no deadlock, and so that one run's wait does not hold up the others.
_BEGIN = [
    ("BEGIN ISOLATION LEVEL READ COMMITTED", ()),
    (f"{SETTINGS}, set_config('lock_timeout', '20ms', true)", ()),
]


@lru_cache(maxsize=256)
def _numbered(sql: str) -> bytes:
    return (in_dialect(sql) % tuple(f"${n + 1}" for n in range(sql.count("?")))).encode()


class _Pipeline:
    """A connection that commits many plans together, in two round trips.

    It uses libpq's pipeline mode directly, since a cursor would cost more than all else in a step.
    """

    def __init__(self, settings: dict[str, Any]) -> None:
        self._connection = Connection(settings)
        raw = self._connection.raw
        self._pq, self._adapter = raw.pgconn, Transformer(raw)
        self._may_prepare = raw.prepare_threshold is not None
        self._prepared: dict[tuple[str, object], bytes] = {}  # by SQL and its values' types
        self._since_replan = 0
        self._pq.enter_pipeline_mode()

    def commit(self, plans: list[Plan[Any]]) -> list[Plan[Any]]:
        """Commit as many as can go together, and return those. The rest have changed nothing."""
        self._since_replan += len(plans)
        if self._may_prepare and self._since_replan > _REPLAN_EVERY:
            # The server scans the whole of a small table, and a prepared statement would go on
            # doing so after the table has grown.
            self._send([("DISCARD PLANS", ())])
            self._since_replan = 0
        while plans:
            results = self._send([*_BEGIN, *(s for p in plans for s in p.statements)])
            if results is None:
                self._send([("ROLLBACK", ()), *[("DEALLOCATE ALL", ())] * self._may_prepare])
                self._prepared.clear()  # which of them the server got to is not known
                break
            rest = islice(results, len(_BEGIN), None)
            held = [plan for plan in plans if plan.holds([*map(self._answer, plan.answers, rest)])]
            if len(held) == len(plans):
                return plans if self._send([("COMMIT", ())]) else []
            self._send([("ROLLBACK", ())])
            plans = held
        return []

    def _answer(self, guess: object, result: PGresult) -> object:
        if not isinstance(guess, list):
            return None if guess is None else result.command_tuples
        self._adapter.set_pgresult(result)
        return self._adapter.load_rows(0, result.ntuples, tuple)

    def _send(self, statements: Sequence[tuple[str, Sequence[Any]]]) -> list[PGresult] | None:
        """Each statement's result, or None if one has failed."""
        pq, adapter, wanted = self._pq, self._adapter, list[bool]()
        for sql, values in statements:
            dumped = adapter.dump_sequence(values, [PyFormat.AUTO] * len(values))
            if values and self._may_prepare:
                if (name := self._prepared.get(key := (sql, adapter.types))) is None:
                    name = self._prepared[key] = b"turnout_%d" % len(self._prepared)
                    pq.send_prepare(name, _numbered(sql), adapter.types)
                    wanted.append(False)
                pq.send_query_prepared(name, dumped, adapter.formats)
            else:
                pq.send_query_params(_numbered(sql), dumped, adapter.types, adapter.formats)
            wanted.append(True)
        pq.pipeline_sync()
        results = self._receive()
        if any(result.status not in _SUCCESS for result in results):
            return None
        return [result for result, keep in zip(results, wanted, strict=True) if keep]

    def _receive(self) -> list[PGresult]:
        pq, results = self._pq, list[PGresult]()
        with selectors.DefaultSelector() as selector:
            selector.register(pq.socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
            while pq.flush():
                selector.select()
                pq.consume_input()
            selector.modify(pq.socket, selectors.EVENT_READ)
            while pq.status == ConnStatus.OK:
                while pq.is_busy():
                    selector.select()
                    pq.consume_input()
                if result := pq.get_result():  # None comes between one statement and the next
                    if result.status == ExecStatus.PIPELINE_SYNC:
                        return results
                    results.append(result)
        raise ConnectionError


class SharedCommits:
    """A thread that commits together all the plans that have come while it was busy."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings, self._thread = settings, ThreadPoolExecutor(1, "turnout-commits")
        self._waiting: dict[Plan[Any], asyncio.Future[bool]] = {}
        self._lock = threading.Lock()
        self._pipeline: _Pipeline | None = None

    def add(self, plan: Plan[Any]) -> asyncio.Future[bool]:
        """Gives whether the plan is committed. If not, its work must be tried on its own."""
        future = asyncio.get_running_loop().create_future()
        with self._lock:
            if not self._waiting:
                self._thread.submit(self._commit_waiting)
            self._waiting[plan] = future
        return future

    def _commit_waiting(self) -> None:
        with self._lock:
            waiting, self._waiting = iter(self._waiting.items()), {}
        while some := dict(islice(waiting, _MOST_TOGETHER)):
            done = set(self._commit([plan for plan in some if not some[plan].cancelled()]))
            by_loop: dict[asyncio.AbstractEventLoop, dict[asyncio.Future[bool], bool]] = {}
            for plan, future in some.items():
                by_loop.setdefault(future.get_loop(), {})[future] = plan in done
            for loop, outcomes in by_loop.items():
                with suppress(RuntimeError):  # it has closed
                    loop.call_soon_threadsafe(_tell, outcomes)

    def _commit(self, plans: list[Plan[Any]]) -> list[Plan[Any]]:
        try:
            self._pipeline = self._pipeline or _Pipeline(self._settings)
            return self._pipeline.commit(plans)
        except Exception:  # each then meets the fault on its own, where it is waited out or told
            self._pipeline = None
            return []


def _tell(outcomes: dict[asyncio.Future[bool], bool]) -> None:
    for future, is_committed in outcomes.items():
        if not future.cancelled():
            future.set_result(is_committed)
