"""The study that runs in service are priced by: the journal's latest that has finished."""

from __future__ import annotations

from turnout.economics.costs import Costs
from turnout.journal.records import Json
from turnout.journal.store import Journal

_SEARCHED = 10  # studies


async def latest_study(journal: Journal) -> Json | None:
    """Its report, as JSON."""
    for listed in (await journal.studies.listed())[:_SEARCHED]:
        state = await journal.studies.state(listed["id"])
        if state.get("finished") and (report := state.get("report")):
            return dict(report)
    return None


def costs_of(study: Json | None, **given: float) -> Costs:
    return Costs(**(study["costs"] if study else {}) | given)
