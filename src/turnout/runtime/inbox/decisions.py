"""Listing the inbox, deciding on its items, and continuing runs by their ids."""

from __future__ import annotations

import asyncio
import getpass
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from turnout import secrets
from turnout.errors import TurnoutError
from turnout.journal import items, outbox
from turnout.journal.database import JournalError
from turnout.journal.items import ABOUT_A_RUN
from turnout.journal.labels import Labels
from turnout.journal.lease import lease_seconds, released
from turnout.journal.records import Item, Json, RunRecord
from turnout.journal.store import Journal, JournalLike, open_journal
from turnout.runtime.engine.result import Result
from turnout.runtime.engine.run import Options
from turnout.runtime.inbox.answers import checked_edit, checked_result
from turnout.runtime.runs import start as runs
from turnout.runtime.runs.design import RunOptions
from turnout.runtime.runs.finish import stored_result
from turnout.runtime.runs.giving_back import GIVEN_BACK, events_to_give_back
from turnout.runtime.runs.notices import notify
from turnout.runtime.runs.queue import refuse_changes, wake
from turnout.runtime.runs.recall import CannotContinue, find_design
from turnout.runtime.runs.remembered import recollect
from turnout.runtime.runs.runnable import OnPerson
from turnout.runtime.runs.stuck import report_cannot_continue, report_stuck
from turnout.runtime.targets import load_design

_HOW = {
    "approval": "an approval: use `approve` or `reject`",
    "unknown": "a write that may have happened: use `settle --happened` or `--not-happened`",
    "hand_off": "a hand-off: use `close` once it is dealt with",
    "failed": "a run that failed: `resume` it once it is mended, or `close` this to take it over",
    "stopped": "a run that has stopped: `resume` it, or `close` this to take it over",
}


async def inbox(
    journal: JournalLike = None,
    limit: int = 1000,
    *,
    tenant: str | None = None,
    labels: Labels | None = None,
) -> list[Item]:
    """All that needs a person: hand-offs after the rest, each oldest first.

    This is also when a run whose process has died is noticed, and when an expired approval
    becomes a hand-off.
    """
    store = open_journal(journal, create=False)
    for record in await report_stuck(store):
        await _tell(store, record)
    waiting = await store.inbox(limit, tenant, labels)
    expired = {(item.run, item.tenant) for item in waiting if item.expired}
    for run, whose in expired:
        if not (await store.run(run, "", whose)).owned:
            await resume(run, journal=store, tenant=whose, wait=False)
    return await store.inbox(limit, tenant, labels) if expired else waiting


async def _tell(journal: Journal, record: RunRecord, on_person: OnPerson | None = None) -> None:
    """Call `on_person` with a run's new items. If its design is not here, they are left for it."""
    own = on_person or recollect(journal, record, Options())[1].on_person
    with suppress(CannotContinue):
        if on_person := own or (await find_design(journal, record, load_design)).on_person:
            await notify(journal, record, on_person)


async def approve(
    id: str,
    *,
    edit: Mapping[str, Any] | None = None,
    seen: int | None = None,
    by: str | None = None,
    proceed: bool = True,
    **options: Unpack[RunOptions],
) -> Result[Any]:
    """Let one write go ahead, and continue its run.

    Args:
        edit: Arguments to change first. If they fail the tool's types or its check, nothing is
            decided.
        seen: How many of the item's `messages` the approver has read. If more have come since,
            nothing is decided.
        by: Who decided. By default the user who is logged in.
        proceed: False only records the decision, for `resume` or a worker to act on.
    """
    journal, item = await _open(id, options, "approval")
    decision: Json = {"verdict": "approved"}
    changes = edit is not None and await checked_edit(journal, item, edit, Options(**options))
    if changes:
        decision["edit"] = changes
    return await _decide(journal, item, decision, by, proceed, options, seen=seen)


async def reject(
    id: str,
    reason: str = "",
    *,
    by: str | None = None,
    proceed: bool = True,
    **options: Unpack[RunOptions],
) -> Result[Any]:
    """Refuse one write, and continue. An agent is told the reason; a flow gets `Rejected`."""
    journal, item = await _open(id, options, "approval")
    decision = {"verdict": "rejected", "reason": str(reason)}
    return await _decide(journal, item, decision, by, proceed, options)


async def settle(
    id: str,
    *,
    happened: bool,
    result: Any = None,
    by: str | None = None,
    proceed: bool = True,
    **options: Unpack[RunOptions],
) -> Result[Any]:
    """Say whether a write with an unknown outcome happened. If it did not, it is made now.

    For an approval that `may_be_a_retry`, `happened=True` says that the first write stands. The
    call then gets its result, and nothing is written.

    Args:
        result: What the tool would have returned. Without it, the caller gets None if the
            tool's type allows that, and otherwise the run asks for it.
    """
    if not isinstance(happened, bool):
        raise TurnoutError(f"happened= is True or False, and not {happened!r}.")
    journal, item = await _open(id, options, "unknown", "retry")
    if item.may_be_a_retry and (not happened or result is not None):
        raise TurnoutError(
            f"{id} may be a retry of a write whose result is known. Use `settle --happened` "
            "with no result to let that write stand, or `approve` to make it again."
        )
    outcome = await checked_result(journal, item, result)
    decision = {"verdict": "happened" if happened else "not_happened"}
    return await _decide(journal, item, decision, by, proceed, options, outcome)


async def close(
    id: str,
    note: str = "",
    *,
    by: str | None = None,
    tenant: str | None = None,
    journal: JournalLike = None,
) -> Result[Any]:
    """Take a hand-off out of the inbox, or take over a run that failed or stopped.

    Such a run then ends as handed off, so that no resume repeats what the person did by hand.
    """
    options: RunOptions = {"journal": journal, "tenant": tenant, "queue": ""}
    store, item = await _open(id, options, "hand_off", *ABOUT_A_RUN)
    decision = {"verdict": "closed", "reason": str(note)}
    return await _decide(store, item, decision, by, item.kind != "hand_off", options)


async def give_back(run: str, **options: Unpack[RunOptions]) -> Result[Any]:
    """Let the design answer a run's next messages again, once its hand-offs are all closed.

    The messages that a person has had are not run again. An agent is told of each, with the note
    that it was closed with. Until the next one comes, the run's `cause` is "given_back".
    """
    journal = options["journal"] = open_journal(options.get("journal"), create=False)
    while True:
        stored = await journal.load(run, "", options.get("tenant"))
        if stored.record.owned:
            await released(journal.db, stored.record.number, 0.1)
        elif not (events := events_to_give_back(stored)):
            break
        elif await journal.append(stored.record, events, GIVEN_BACK):
            stored = await journal.reload(stored.record)
            break
    return await resume(run, **options) if stored.record.due else stored_result(stored)


async def resume(run: str, **options: Unpack[RunOptions]) -> Result[Any]:
    """Continue a run from the journal alone. It waits out a dead owner's lease."""
    return await runs.resume(run, Options(**options), load_design)


async def send(
    run: str, message: Any, *, id: str | None = None, **options: Unpack[RunOptions]
) -> Result[Any]:
    """Give a run its next message, and get the answer to it. A repeated `id` adds nothing."""
    return await runs.send(run, message, Options(id, **options), load_design)


async def resume_all(
    *, failed: bool = False, **options: Unpack[RunOptions]
) -> dict[str, Result[Any] | TurnoutError]:
    """Continue each run that can move: its process died, its provider was down, or it has news.

    `tenant` and `labels` choose among them. A tenant's run is listed as "tenant/id".

    Args:
        failed: Also take the runs that failed for any other cause, as after a fix is deployed.
    """
    journal = options["journal"] = open_journal(options.get("journal"), create=False)
    tenant, labels = options.pop("tenant", None), options.pop("labels", None)
    chosen = {record.number: record for record in await journal.unfinished(tenant, labels)}
    for record in await journal.runs(status="failed", tenant=tenant, labels=labels, limit=2**31):
        if failed or record.cause == "provider_down":
            chosen[record.number] = record
    slots = asyncio.Semaphore(16)
    outcomes: dict[str, Result[Any] | TurnoutError] = {}
    give_up = time.monotonic() + lease_seconds() + 0.5

    async def one(record: RunRecord) -> None:
        name = f"{record.tenant}/{record.id}" if record.tenant else record.id
        was_owned = record.owned
        while record.owned and time.monotonic() < give_up:
            await released(journal.db, record.number, 0.25)
            record = await journal.refresh(record)
        if record.owned or (was_owned and record.status != "running" and not record.due):
            return  # its owner is alive
        is_claimed = partial(outbox.is_claimed, run=record.number)
        while await journal.read(is_claimed) and time.monotonic() < give_up:
            await asyncio.sleep(0.25)  # the process that was delivering a reply may have died
        async with slots:
            try:
                own = Options(**options, tenant=record.tenant)  # type: ignore[misc]
                outcomes[name] = await _go_on(journal, record, own)
            except TurnoutError as error:
                outcomes[name] = error

    await asyncio.gather(*(one(chosen[number]) for number in sorted(chosen)))
    return outcomes


async def _go_on(journal: Journal, record: RunRecord, options: Options) -> Result[Any]:
    """Resume a run that has something to act on. If it cannot go on here, tell a person."""
    try:
        return await runs.resume(record.id, options, load_design)
    except CannotContinue as error:
        with suppress(JournalError):
            await report_cannot_continue(journal, record, error)
            await _tell(journal, record, options.on_person)
        raise


async def _open(id: str, options: RunOptions, *kinds: str) -> tuple[Journal, Item]:
    journal = open_journal(options.get("journal"), create=False)
    item = await journal.item(id, options.get("tenant"), whole=False)
    if item.kind not in kinds and not (item.may_be_a_retry and "retry" in kinds):
        raise TurnoutError(f"{id} is {_HOW[item.kind]}.")
    if item.decision:  # before an edit is checked, which might be refused for another reason
        raise items.AlreadyDecided(item)
    return journal, item


async def _decide(
    journal: Journal,
    item: Item,
    decision: Json,
    by: str | None,
    proceed: bool,
    options: RunOptions,
    outcome: Json | None = None,
    seen: int | None = None,
) -> Result[Any]:
    record = await journal.run(item.run, item.space, item.tenant)
    given = replace(Options(**options), journal=journal, space=item.space, tenant=item.tenant)
    await refuse_changes(journal, record, given)
    decision = secrets.conceal(decision | {"by": by or logged_in_user(), "at": time.time()})
    await journal.db.transact(items.deciding(item.id, decision, outcome or {}, seen), "sync")
    if proceed:
        return await _go_on(journal, record, given)
    stored = await journal.reload(record)
    if stored.record.due and (queue := await journal.queue_of(record)):
        await wake(queue, record)
    return stored_result(stored)


def logged_in_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"
