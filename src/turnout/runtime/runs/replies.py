"""Giving each of a run's replies to its design's `on_reply`: in order, and at least once."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any

from turnout.errors import TurnoutError
from turnout.journal import outbox
from turnout.journal.lease import Renewed, heart, lease_seconds
from turnout.journal.records import Delivery, RunRecord
from turnout.journal.store import Journal
from turnout.runtime.engine.threads import abandon
from turnout.runtime.engine.values import digest
from turnout.runtime.runs.conversation import Conversation, output_of
from turnout.runtime.runs.notices import succeeds
from turnout.runtime.runs.runnable import Runnable

_LONGEST_PAUSE = 300.0
# By journal and design: when the next try is due, and the pause before it.
_retries: dict[tuple[str, str], tuple[float, float]] = {}


async def deliver(
    journal: Journal,
    record: RunRecord,
    design: Runnable[Any],
    conversation: Conversation | None = None,
) -> None:
    """Deliver what a run owes. A reply whose callback raises stays, with those behind it."""
    db, run, seconds = journal.db, record.number, lease_seconds()
    claim, number = Renewed(db, seconds, outbox.RENEW, run), None
    claim_next = partial(outbox.claim_next, run=run, seconds=seconds)
    complaint = f"on_reply raised for run {record.id}. It will be tried again."
    try:
        while (number := await db.transact(partial(claim_next, delivered=number))) is not None:
            heart.keep(claim)
            if conversation is None or number >= len(conversation.outcomes):
                stored = await journal.reload(record)
                record, conversation = stored.record, Conversation(stored)
            if not await succeeds(partial(_call, design, record, conversation, number), complaint):
                retry_later(journal, design)
                return await db.transact(partial(outbox.release, run=run))
    finally:
        heart.leases.discard(claim)


def retry_later(journal: Journal, design: Runnable[Any]) -> None:
    """Deliver all that a design owes after a pause, which doubles for as long as some fail."""
    key, now = (journal.location, design.label), time.monotonic()
    due, pause = _retries.get(key, (0, 0))
    if now < due:
        return
    pause = min(pause * 2, _LONGEST_PAUSE) or lease_seconds() * 1.1
    _retries[key] = now + pause, pause

    async def retry() -> None:
        _retries[key] = 0, pause
        with suppress(TurnoutError):
            for record in await journal.owing_replies(design.label):
                await deliver(journal, record, design)
            if not await journal.owing_replies(design.label):
                _retries.pop(key, None)

    start_later(pause, retry)


def start_later(seconds: float, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Start work in the background, outside any run, unless the event loop has ended by then."""
    loop = asyncio.get_running_loop()
    loop.call_later(seconds, lambda: abandon(loop.create_task(work())), context=Context())


def _call(design: Runnable[Any], run: RunRecord, conversation: Conversation, number: int) -> object:
    if design.on_reply is None:  # a deploy has removed it
        return None
    id = digest(run.tenant, run.id, run.started, number, size=16)
    message = conversation.messages[number]["id"]
    output = output_of(conversation.outcomes[number], design)
    return design.on_reply(Delivery(id, run.id, message, output, run.tenant, run.labels))
