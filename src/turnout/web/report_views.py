"""The views that show a report: of past studies, of a backtest, and of the designs in service."""

from __future__ import annotations

import asyncio

from aiohttp import web

from turnout.backtest.report import load
from turnout.backtest.sections import document as backtest_document
from turnout.errors import TurnoutError
from turnout.service.status.report import status
from turnout.service.status.sections import document as status_document
from turnout.study.results.report import Report
from turnout.web import report
from turnout.web.tab import Visit, on_a_thread

PAGE = 20
PERIODS = {"24h": "24 hours", "7d": "7 days", "30d": "30 days", "90d": "90 days", "all": "All time"}


async def show_studies(visit: Visit) -> web.Response:
    studies = visit.journal.studies
    every, skip = await studies.listed(), visit.number("skip") or 0
    found = [each | await studies.state(each["id"]) for each in every[skip : skip + PAGE]]
    older = skip + PAGE if every[skip + PAGE :] else None
    return await visit.show("studies", studies=found, older=older)


async def show_study(visit: Visit) -> web.Response:
    state = await visit.journal.studies.state(visit.query.get("id", ""))
    if not (state and state["report"]):
        raise TurnoutError("The journal has no report of that study.")
    page = await on_a_thread(report.page(Report.from_json(state["report"]), visit.journal))
    if "save" not in visit.query:
        return await visit.show("study", page=page, id=visit.query["id"])
    saving = {"Content-Disposition": 'attachment; filename="report.html"'}
    return web.Response(text=page.html(), content_type="text/html", headers=saving)


async def show_backtest(visit: Visit) -> web.Response:
    found = await load(visit.query.get("id", ""), visit.journal)
    return await visit.show("backtest", page=await asyncio.to_thread(backtest_document, found))


async def show_status(visit: Visit) -> web.Response:
    asked = visit.asked("since", "label", "tenant")
    since = asked["since"] = asked["since"] or "7d"
    try:
        labels, tenant = visit.labels, asked["tenant"] or None
        counting = status(since, labels=labels, tenant=tenant, journal=visit.journal)
        found = await on_a_thread(counting)
    except TurnoutError as error:  # shown under the form, which keeps what was typed
        return await visit.show("status", asked=asked, periods=PERIODS, page=None, error=error)
    page, reviews = status_document(found), [e for e in found["experiments"] if e["to_grade"]]
    return await visit.show("status", asked=asked, periods=PERIODS, page=page, reviews=reviews)
