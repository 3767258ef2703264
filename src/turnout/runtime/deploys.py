"""Before a deploy: would each unfinished run continue under the code as it is now?"""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from turnout.journal.copy import without_migrating
from turnout.journal.events import start_of
from turnout.journal.labels import Labels
from turnout.journal.records import Json, RunRecord, Stored
from turnout.journal.store import Journal, JournalLike, open_journal
from turnout.runtime.engine.run import Options
from turnout.runtime.runs.finish import ended_before
from turnout.runtime.runs.folders import Origin
from turnout.runtime.runs.recall import CannotContinue, find_design
from turnout.runtime.runs.rehearsal import Rehearsal, rehearse
from turnout.runtime.runs.runnable import Runnable
from turnout.runtime.targets import load_design

_AT_ONCE = 200  # replay waits a second for a call that changed code no longer makes


@dataclass(frozen=True, slots=True)
class Outlook:
    """What would become of one run.

    Attributes:
        verdict: "continues", "stranded", or "unknown" if that depends on a call that is new.
        started_with: The version of the code that started the run, or "" if none is on record.
        checked: The target of the code that it was checked against, and `version` that code's.
        old_code: Where its first code still is, if a command would use that and not the checked.
    """

    id: str
    tenant: str
    design: str
    status: str
    verdict: str
    reason: str
    started_with: str
    checked: str = ""
    version: str = ""
    old_code: str = ""

    def to_json(self) -> Json:
        return asdict(self)


async def check_resume(
    *designs: Runnable[Any],
    run: str | None = None,
    failed: bool = False,
    tenant: str | None = None,
    labels: Labels | None = None,
    deps: Any = None,
    journal: JournalLike = None,
) -> list[Outlook]:
    """Replay each unfinished run, oldest first. No tool or model is called, and nothing is stored.

    Args:
        designs: Check the runs of these names against them. Other runs' designs are imported, from
            the working folder if it has their file.
        run: Only this run.
        failed: Also the runs that have failed for any cause but an outage.
        deps: For runs that were started with `deps=` of their own.
    """
    opened = open_journal(journal, create=False, near=designs[0].home if designs else "")
    with without_migrating(opened) as store:
        if run is None:
            records = await _unfinished(store, failed, tenant, labels)
        else:
            records = [await store.run(run, "", tenant)]
        return await _check_all(store, records, _Checker(store, designs, deps))


async def _check_all(store: Journal, records: list[RunRecord], checker: _Checker) -> list[Outlook]:
    left = iter(records)
    found: dict[int, Outlook] = {}

    async def work() -> None:
        for record in left:
            for stored in await store.reload_if_there(record.number):
                found[record.number] = await checker.check(stored)

    await asyncio.gather(*(work() for _ in range(min(_AT_ONCE, len(records)))))
    return [found[number] for number in sorted(found)]


async def _unfinished(
    journal: Journal, failed: bool, tenant: str | None, labels: Labels | None
) -> list[RunRecord]:
    found = {run.number: run for run in await journal.unfinished(tenant, labels) if run.due}
    for status in ("waiting", "running", "failed"):
        for run in await journal.runs(status=status, tenant=tenant, labels=labels, limit=2**31):
            if status != "failed" or failed or run.cause == "provider_down":
                found[run.number] = run
    return [*found.values()]


class _Checker:
    """Checks runs one by one, and imports each design only once."""

    def __init__(self, journal: Journal, designs: Iterable[Runnable[Any]], deps: Any) -> None:
        self._journal, self._deps = journal, deps
        self._given: dict[str, Runnable[Any]] = {}
        for design in designs:
            design.locate()
            self._given |= {arm.label: arm for arm in design.arms}
        self._found: dict[tuple[str, ...], Runnable[Any] | str] = {}

    async def check(self, stored: Stored) -> Outlook:
        record, facts, code = stored.record, start_of(stored.events), ("", "", "")
        if ended_before(stored):
            found = Rehearsal("continues", "It goes to a person, whatever its code would do.")
        elif isinstance(design := await self._design(stored), str):
            found = Rehearsal("stranded" if record.target else "unknown", design)
        else:
            deps = self._deps if facts["given_deps"] else None
            found = await rehearse(self._journal, stored, design, Options(deps=deps))
            origin = Origin(self._journal, record, facts)
            old = "" if "queue" in facts else origin.left_beside(design)  # a worker has its own
            code = design.target, design.version, old
        names = record.id, record.tenant, record.name, record.status
        return Outlook(*names, *found, record.version, *code)

    async def _design(self, stored: Stored) -> Runnable[Any] | str:
        """The run's design, or why there is none."""
        record, facts = stored.record, start_of(stored.events)
        key = record.name, record.target, facts["folder"], facts.get("cwd", "")
        if key not in self._found:
            source = self._given.get(record.name, load_design)
            try:
                self._found[key] = await find_design(
                    self._journal, record, source, prefer_here=True
                )
            except CannotContinue as error:
                why = str(error).partition(" From Python")[0].replace(f'Run "{record.id}"', "It")
                self._found[key] = f"{why} If it is elsewhere, name it with --design."
        return self._found[key]
