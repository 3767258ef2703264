"""Runs that have work to do and no process to do it. They are found, and put in the inbox.

A dead process cannot report itself. So `turnout inbox` looks for its runs, and so does each
process that has run a design with `on_person`, for as long as its event loop lasts.
"""

from __future__ import annotations

import time
from contextlib import suppress
from typing import Any

from turnout import secrets
from turnout.errors import TurnoutError
from turnout.journal.events import start_of
from turnout.journal.lease import lease_seconds
from turnout.journal.records import Item, RunRecord, Stored
from turnout.journal.steps import ending
from turnout.journal.store import GRACE, Journal
from turnout.runtime.engine.threads import is_run_sync_loop
from turnout.runtime.runs.conversation import Conversation
from turnout.runtime.runs.notices import about_run, in_doubt, notify, story
from turnout.runtime.runs.replies import retry_later, start_later
from turnout.runtime.runs.runnable import Runnable

_next_look: dict[tuple[str, str], float] = {}  # by journal and design


async def report_stuck(journal: Journal, name: str | None = None) -> list[RunRecord]:
    """Give each stuck run, or each of one design, its items. Returns the runs that got some."""
    reported: list[RunRecord] = []
    for record in await journal.stuck(name):
        stored = await journal.reload(record)
        # Temporal soon gives a queued run to another worker, so that gets longer.
        queued = "queue" in start_of(stored.events) and record.status != "failed"
        if await journal.add_items(record, _items(stored), stuck_for=GRACE if queued else 0):
            reported.append(record)
    return reported


async def report_cannot_continue(journal: Journal, record: RunRecord, error: TurnoutError) -> None:
    """A decision or a message is on record, and this process cannot act on it."""
    stored = await journal.reload(record)
    is_reported = any(item.kind == "stopped" and not item.decision for item in stored.items)
    if not (record.space or is_reported):
        reason = f"The run cannot go on. {secrets.mask(str(error))}"
        item = _about(stored, "stopped", reason, "cannot_continue")
        await journal.add_items(stored.record, [item])


def _items(stored: Stored) -> list[Item]:
    record, stop = stored.record, ending(stored.events)
    if record.status not in ("running", "failed"):
        reason = "A decision or a message came, and no process has acted on it."
        return [_about(stored, "stopped", reason, "not_continued")]
    why = "Its process stopped before the result was saved."
    doubts = in_doubt(record, stored.events, stored.writes, why)
    known = {item.id for item in stored.items}
    doubts = [item for item in doubts if item.id not in known]
    if record.status == "failed":
        return [*doubts, _about(stored, "failed", stop["reason"], stop["cause"])]
    reason = "Its process stopped before the run was finished."
    return doubts or [_about(stored, "stopped", reason, "interrupted")]


def _about(stored: Stored, kind: str, reason: str, cause: str) -> Item:
    conversation = Conversation(stored)
    details = story(conversation.messages[conversation.current], stored.writes, stored.items)
    mark = len(stored.events), len(stored.items)
    return about_run(stored.record, kind, mark, reason, details | {"cause": cause})


async def watch(journal: Journal, design: Runnable[Any]) -> None:
    """Give a design's callbacks its stuck runs and late replies, now and once in each lease's time.

    A call's own `on_person=` is never used, since it may be meant for one customer alone.
    """
    key, now = (journal.location, design.label), time.monotonic()
    if not (design.on_person or design.on_reply) or now < _next_look.get(key, 0):
        return
    seconds = lease_seconds()
    _next_look[key] = now + seconds
    # A peer may die while this process is idle. If a run looks first, its timer replaces this one.
    if not is_run_sync_loop():  # which could stand still in the middle of a look
        start_later(seconds * 1.1, lambda: watch(journal, design))
    with suppress(TurnoutError):  # the caller's own run has ended, and its result must reach them
        if design.on_reply and await journal.owing_replies(design.label):
            retry_later(journal, design)  # in the background, so that no request waits for them
        if design.on_person is None:
            return
        await report_stuck(journal, design.label)
        for record in await journal.claim_notices(design.label):
            await notify(journal, record, design.on_person)
