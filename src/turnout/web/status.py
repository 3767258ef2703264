"""The Status tab: how the designs in service are doing."""

from __future__ import annotations

from aiohttp import web

from turnout.errors import TurnoutError
from turnout.service.status.report import status
from turnout.service.status.sections import document
from turnout.web.tab import Tab, Visit, on_a_thread

PERIODS = {"24h": "24 hours", "7d": "7 days", "30d": "30 days", "90d": "90 days", "all": "All time"}


async def _status(visit: Visit) -> web.Response:
    asked = visit.asked("since", "label", "tenant")
    since = asked["since"] = asked["since"] or "7d"
    try:
        labels, tenant = visit.labels, asked["tenant"] or None
        counting = status(since, labels=labels, tenant=tenant, journal=visit.journal)
        found = await on_a_thread(counting)
    except TurnoutError as error:  # shown under the form, which keeps what was typed
        return await visit.show("status", asked=asked, periods=PERIODS, page=None, error=error)
    page, reviews = document(found), [e for e in found["experiments"] if e["to_grade"]]
    return await visit.show("status", asked=asked, periods=PERIODS, page=page, reviews=reviews)


TAB = Tab("status", get={"status": _status})
