"""Which question each reviewer has open, so that two people are not asked the same one.

A hold only steers who is shown what. It lapses, and a held question is still asked if no other is
left, so every question that was drawn gets its answer.
"""

from __future__ import annotations

import json
import time

from turnout.journal.database import Transaction
from turnout.journal.store import Journal
from turnout.review.questions import Question, Review
from turnout.runtime.engine.values import digest

HOLD_SECONDS = 15 * 60
_HOLDS = "review holds"  # their place in the table of trials


async def next_free(journal: Journal, review: Review, by: str) -> Question | None:
    """The first question that is waiting and that nobody else holds. This writes nothing."""
    holds, now, name = await journal.studies.trials(_HOLDS), time.time(), digest(by)
    others = {key for key, held in holds.items() if held["by"] != name and held["until"] > now}
    return next((each for each in review.queue if each.id not in others), None)


async def hold(journal: Journal, question: str | None, by: str) -> bool:
    """Let go of this reviewer's last question and hold this one, unless another has it."""
    now, name = time.time(), digest(by)

    def change(tx: Transaction) -> bool:
        for key, data in tx.rows("SELECT key, data FROM trials WHERE study = ?", (_HOLDS,)):
            if (held := json.loads(data))["by"] == name or held["until"] <= now:
                sql = "DELETE FROM trials WHERE study = ? AND key = ? AND data = ?"
                tx.run(sql, (_HOLDS, key, data))
        if question is None:
            return False
        row = (_HOLDS, question, json.dumps({"by": name, "until": now + HOLD_SECONDS}))
        sql = "INSERT INTO trials VALUES (?, ?, ?) ON CONFLICT DO NOTHING RETURNING key"
        return bool(tx.rows(sql, row))

    return await journal.db.transact(change)


async def take_next(journal: Journal, review: Review, by: str) -> Question | None:
    """Hold the next question for this reviewer, and return it."""
    while question := await next_free(journal, review, by):
        if await hold(journal, question.id, by):
            return question
    return next(iter(review.queue), None)
