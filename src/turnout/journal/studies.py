"""What studies and backtests store: each one's state and report, and its trials."""

from __future__ import annotations

import json
import time
from functools import partial

from turnout import secrets
from turnout.journal.database import Database, Transaction, execute
from turnout.journal.records import Json

BACKTESTS = "backtests"  # in `trials`, the study under which every backtest is listed


def state_of(tx: Transaction, study: str) -> Json:
    """Empty if there is no such study."""
    rows = tx.rows("SELECT data FROM studies WHERE id = ?", (study,))
    return json.loads(rows[0][0]) if rows else {}


def trials_of(tx: Transaction, study: str) -> dict[str, Json]:
    rows = tx.rows("SELECT key, data FROM trials WHERE study = ?", (study,))
    return {key: json.loads(data) for key, data in rows}


class Studies:
    """The studies and backtests of one journal."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def listed(self) -> list[Json]:
        """Each study's `id`, `name` and `updated`, newest first."""
        sql = "SELECT id, name, updated FROM studies ORDER BY updated DESC"
        rows = await self._db.transact(lambda tx: tx.rows(sql), "read")
        return [{"id": id, "name": name, "updated": updated} for id, name, updated in rows]

    async def state(self, study: str) -> Json:
        return await self._db.transact(partial(state_of, study=study), "read")

    async def trials(self, study: str) -> dict[str, Json]:
        return await self._db.transact(partial(trials_of, study=study), "read")

    async def save_state(self, study: str, name: str, state: Json) -> None:
        sql = (
            "INSERT INTO studies VALUES (?, ?, {now}, ?) ON CONFLICT (id) DO UPDATE "
            "SET name = excluded.name, updated = excluded.updated, data = excluded.data"
        )
        await execute(self._db, sql, study, name, secrets.to_json(state))

    async def save_trial(self, study: str, key: str, trial: Json) -> None:
        sql = (
            "INSERT INTO trials VALUES (?, ?, ?) "
            "ON CONFLICT (study, key) DO UPDATE SET data = excluded.data"
        )
        await execute(self._db, sql, study, key, secrets.to_json(trial))

    async def prune_backtests(self, seconds: float) -> None:
        """A backtest's trials quote their runs, and cannot be graded once those are pruned."""
        sql = "DELETE FROM trials WHERE study = ? OR study = ? AND key = ?"
        for id, about in (await self.trials(BACKTESTS)).items():
            if about["created"] <= time.time() - seconds:
                await execute(self._db, sql, id, BACKTESTS, id)
