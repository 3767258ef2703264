"""The store for many machines: the same tables, in a PostgreSQL schema called `turnout`."""

from __future__ import annotations

import asyncio
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from turnout.errors import SetupError, TurnoutError
from turnout.journal import schema
from turnout.journal.database import PATIENCE, JournalError, Mode, T, Transaction
from turnout.journal.postgres.plan import Plan

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict

    from turnout.journal.postgres.connection import Connection
    from turnout.journal.postgres.shared_commits import SharedCommits
except ImportError:
    raise SetupError(
        'A PostgreSQL journal needs the postgres extra: pip install ".[postgres]" in a clone.'
    ) from None

CONNECTIONS = 7  # for each process, beside one for shared commits and one that renews leases
_CAN_SHARE = psycopg.Pipeline.is_supported()  # by libpq 14 and later
_DEFAULTS = {"connect_timeout": "10", "tcp_user_timeout": "30000", "application_name": "turnout"}


class Postgres:
    """A journal's database, with a connection for each of a few threads."""

    def __init__(self, url: str, migrates: bool = True) -> None:
        try:
            self._settings: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
        except psycopg.Error:  # its words would quote the password
            self._settings = {"host": "@"}
        host, port, name = (self._settings.get(part, "") for part in ("host", "port", "dbname"))
        if "@" in f"{host}{port}{name}":
            raise JournalError(
                "Cannot read the journal's URL. Write it as postgresql://user:password@host/name, "
                "with any @, / or % in the password percent-encoded."
            )
        self.location = f"postgresql://{host}{port and f':{port}'}/{name}"
        self._reached, self._process, self._migrates = False, 0, migrates

    def _own_connections(self) -> None:
        """A forked child has none of its parent's threads, and must not use its connections."""
        if self._process != os.getpid():
            self._threads = ThreadPoolExecutor(CONNECTIONS, "turnout-journal")
            self._local, self._shared = threading.local(), SharedCommits(self._settings)
            self._process = os.getpid()

    async def transact(self, work: Callable[[Transaction], T], mode: Mode = "write") -> T:
        self._own_connections()
        give_up = time.monotonic() + PATIENCE
        plan = Plan.of(work, mode) if self._reached and _CAN_SHARE else None
        if plan and await self._shared.add(plan):
            return plan.result
        return await asyncio.wrap_future(self._threads.submit(self._insist, work, mode, give_up))

    def transact_blocking(self, work: Callable[[Transaction], T], mode: Mode = "write") -> T:
        self._own_connections()
        return self._insist(work, mode, time.monotonic() + PATIENCE)

    def _insist(self, work: Callable[[Transaction], T], mode: Mode, give_up: float) -> T:
        """Ride out a restart. A server that was never reached is a mistake in set-up."""
        pause = 0.005
        while True:
            connection: Connection | None = getattr(self._local, "connection", None)
            try:
                connection = connection or self._connect()
                return connection.transact(work, mode)
            except (UnicodeEncodeError, psycopg.DataError) as error:
                raise TurnoutError(f"The journal cannot take that value: {error}.") from None
            except psycopg.Error as error:
                lost = connection is None or connection.raw.closed
                if lost:
                    self._local.connection = None
                passing = lost or (error.sqlstate or "").startswith("40")  # such as a deadlock
                exiting = not threading.main_thread().is_alive()
                if exiting or not (passing and self._reached and time.monotonic() < give_up):
                    raise self._explain(error) from None
            time.sleep(pause := min(pause * 2, 0.5))

    def _explain(self, error: psycopg.Error) -> JournalError:
        cause = " ".join(str(error).partition("\n")[0].split())
        fix = "Check TURNOUT_JOURNAL, and that the server is up."
        if self._reached:
            fix = "Once the server is well, run `turnout resume --all`."
        return JournalError(f"Cannot use the journal at {self.location}: {cause}. {fix}")

    def _connect(self) -> Connection:
        connection = Connection(self._settings)
        if not self._reached:
            connection.transact(self._prepare, "write")
            self._reached = True
        self._local.connection = connection
        return connection

    def _prepare(self, tx: Transaction) -> None:
        tx.lock("schema")  # workers may start together
        if not tx.rows("SELECT 1 FROM pg_namespace WHERE nspname = 'turnout'"):
            tx.run("CREATE SCHEMA turnout")
        meta = "SELECT 1 FROM pg_tables WHERE schemaname = 'turnout' AND tablename = 'meta'"
        if not tx.rows(meta):
            schema.create(tx)
        elif not (self._migrates or schema.is_current(tx, self.location)):
            raise JournalError(
                f"The journal at {self.location} has an older format, and migrating it would lock "
                "out the release that is running. Copy it with pg_dump, and use the copy."
            )
        schema.migrate(tx, self.location)
