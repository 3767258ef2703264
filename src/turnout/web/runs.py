"""The Runs tab: the list with its filters, and one run's steps."""

from __future__ import annotations

from collections import defaultdict
from functools import partial
from typing import get_args
from weakref import WeakKeyDictionary

from aiohttp import web

from turnout.journal import search
from turnout.journal.records import Status
from turnout.journal.steps import ending, steps, total_usage
from turnout.journal.store import Journal
from turnout.web.replay import calls_of, stopped_by
from turnout.web.tab import Visit

PAGE = 50
_designs: WeakKeyDictionary[Journal, search.Designs] = WeakKeyDictionary()


async def show_runs(visit: Visit) -> web.Response:
    asked = visit.asked("search", "status", "name", "tenant", "label", "trials")
    found = await visit.journal.runs(
        search=asked["search"],
        status=asked["status"] or None,
        name=asked["name"] or None,
        tenant=asked["tenant"] or None,
        labels=visit.labels,
        trials=bool(asked["trials"]),
        before=visit.number("before"),
        limit=PAGE + 1,
    )
    older = asked | {"before": found[PAGE - 1].number} if found[PAGE:] else None
    known = _designs.setdefault(visit.journal, search.Designs())
    designs = await visit.journal.read(partial(known.names, trials=bool(asked["trials"])))
    return await visit.show(
        "runs",
        designs=sorted({*designs, asked["name"]} - {""}),
        runs=found[:PAGE],
        asked=asked,
        older=older,
        statuses=get_args(Status),
    )


async def show_run(visit: Visit) -> web.Response:
    query = visit.query
    stored = await visit.journal.load(query.get("id", ""), query.get("space"), query.get("tenant"))
    events = stored.events
    stop = {} if stored.record.status == "running" else ending(events)
    inside = defaultdict(list)
    for step in steps(events):
        inside[step.scope].append(step)
    return await visit.show(
        "run",
        stored=stored,
        inside=inside,
        usage=total_usage(events),
        stop=stop,
        stopped_by=stopped_by,
        calls_of=calls_of,
    )
