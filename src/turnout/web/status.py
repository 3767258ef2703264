"""The Status tab: how the designs in service are doing."""

from __future__ import annotations

import asyncio

from aiohttp import web

from turnout.errors import TurnoutError
from turnout.service.status.report import status
from turnout.service.status.sections import document
from turnout.web.page import Page
from turnout.web.tab import Tab, Visit

PERIODS = {"24h": "24 hours", "7d": "7 days", "30d": "30 days", "90d": "90 days", "all": "All time"}


async def _status(visit: Visit) -> web.Response:
    asked = {name: visit.query.get(name, "").strip() for name in ("since", "label", "tenant")}
    asked["since"] = asked["since"] or "7d"
    try:
        labels, tenant = visit.labels, asked["tenant"] or None
        # Counting a large journal must not hold up a run that a decision has resumed.
        counting = status(asked["since"], labels=labels, tenant=tenant, journal=visit.journal)
        found = await asyncio.to_thread(asyncio.run, counting)
    except TurnoutError as error:  # shown under the form, which keeps what was typed
        return await visit.show("status", asked=asked, periods=PERIODS, page=None, error=error)
    page, reviews = Page.of(document(found)), [e for e in found["experiments"] if e["to_grade"]]
    return await visit.show("status", asked=asked, periods=PERIODS, page=page, reviews=reviews)


TAB = Tab("status", get={"status": _status})
