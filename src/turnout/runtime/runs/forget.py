"""`forget`: erase a customer's runs from the journal, and from this process's memory."""

from __future__ import annotations

from functools import partial

from turnout.errors import TurnoutError
from turnout.journal.forget import Erasure, erase
from turnout.journal.labels import Labels, valid
from turnout.journal.store import JournalLike, open_journal
from turnout.runtime.runs import suspended
from turnout.runtime.runs.remembered import key_of, remembered


async def forget(
    *runs: str,
    labels: Labels | None = None,
    tenant: str | None = None,
    dry_run: bool = False,
    journal: JournalLike = None,
) -> Erasure:
    """Erase these runs, and those with all these labels, with every copy that the journal holds.

    Their `once_per` keys stay, as hashes. If any of them is running or has a write in doubt, this
    raises and erases nothing.

    Args:
        tenant: Whose runs. Labels that match a tenant's runs need it; "" is the runs of no tenant.
        dry_run: Only say what would be erased.
    """
    if not (runs or labels) or not all(isinstance(run, str) for run in runs):
        raise TurnoutError("Say what to forget: runs by their ids, or a label, as customer=c-17.")
    store = open_journal(journal, create=False)
    work = partial(erase, ids=runs, labels=valid(labels), tenant=tenant, dry_run=dry_run)
    erasure = await store.db.transact(work, "read" if dry_run else "sync")
    if not dry_run:
        for key in (key_of(store, run) for run in erasure.runs):
            remembered.pop(key, None)
            suspended.drop(key)
        await store.compact()  # even with nothing found, to finish a `forget` that was cut short
    return erasure
