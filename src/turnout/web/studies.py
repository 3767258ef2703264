"""The Studies tab: past studies, each as its report."""

from __future__ import annotations

from aiohttp import web

from turnout.errors import TurnoutError
from turnout.study.results.report import Report
from turnout.web import report
from turnout.web.tab import Tab, Visit, on_a_thread

PAGE = 20


async def _studies(visit: Visit) -> web.Response:
    studies = visit.journal.studies
    every, skip = await studies.listed(), visit.number("skip") or 0
    found = [each | await studies.state(each["id"]) for each in every[skip : skip + PAGE]]
    older = skip + PAGE if every[skip + PAGE :] else None
    return await visit.show("studies", studies=found, older=older)


async def _study(visit: Visit) -> web.Response:
    state = await visit.journal.studies.state(visit.query.get("id", ""))
    if not (state and state["report"]):
        raise TurnoutError("The journal has no report of that study.")
    page = await on_a_thread(report.page(Report.from_json(state["report"]), visit.journal))
    if "save" not in visit.query:
        return await visit.show("study", page=page, id=visit.query["id"])
    saving = {"Content-Disposition": 'attachment; filename="report.html"'}
    return web.Response(text=page.html(), content_type="text/html", headers=saving)


TAB = Tab("studies", get={"studies": _studies, "study": _study})
