"""The server of `turnout ui`: it admits each request, and hands it to a tab's view."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler

from turnout.errors import TurnoutError
from turnout.journal.store import Journal, JournalLike, open_journal
from turnout.runtime.inbox.decisions import logged_in_user
from turnout.web import inbox, report_views, review, runs
from turnout.web.access import USER_HEADER, Proxy, Token, add_headers
from turnout.web.html import shown
from turnout.web.tab import View, Visit

# Each tab's views by their paths. A tab opens at its own name. Only a POST may write.
GET: dict[str, dict[str, View]] = {
    "inbox": {"inbox": inbox.show_inbox, "outcome": inbox.show_outcome},
    "runs": {"runs": runs.show_runs, "run": runs.show_run},
    "studies": {"studies": report_views.show_studies, "study": report_views.show_study},
    "review": {"review": review.show_review, "backtest": report_views.show_backtest},
    "status": {"status": report_views.show_status},
}
POST: dict[str, dict[str, View]] = {
    "inbox": {"decide": inbox.decide},
    "review": {"grade": review.grade, "hold": review.hold_question},
}
LOOPBACK = "127.0.0.1"


@asynccontextmanager
async def serve(
    journal: JournalLike = None,
    *,
    port: int = 0,
    behind: str | None = None,
    user_header: str = USER_HEADER,
    host: str = LOOPBACK,
) -> AsyncIterator[str]:
    """Serve the pages, and give the address that they listen at. With no proxy it holds a token.

    Args:
        port: With 0, any that is free.
        behind: The address at which a sign-in proxy shows the pages.
        user_header: The header in which that proxy names the person.
        host: The address to listen on, for a proxy on another machine.
    """
    if not 0 <= port <= 65535:
        raise TurnoutError(f"A port is a number from 0 to 65535, and not {port}.")
    if behind is None and (host, user_header) != (LOOPBACK, USER_HEADER):
        raise TurnoutError("--host and --user-header are for a sign-in proxy. Give --behind too.")
    site = _Site(journal, Token() if behind is None else Proxy(behind, user_header))
    await site.journal.runs(limit=1)  # a journal that cannot be read fails here
    runner = web.AppRunner(site.application(), access_log=None)  # a log would hold the token
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise TurnoutError(f"Cannot use port {port} on {host}: {cause}.") from None
        yield f"http://{host}:{runner.addresses[0][1]}{site.access.root}"
    finally:
        await runner.cleanup()


@dataclass
class _Site:
    """The tabs, over one journal and behind one guard."""

    location: JournalLike
    access: Token | Proxy

    @property
    def journal(self) -> Journal:
        """Opened for each request, since the first run may come after the pages were started."""
        return open_journal(self.location, create=False)

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._guard])
        app.on_response_prepare.append(add_headers)
        for root in self.access.mounts:
            app.add_routes(web.get(path, self._home) for path in {root, root[:-1] or "/"})
            for route, tabs in ((web.get, GET), (web.post, POST)):
                for tab, views in tabs.items():
                    app.add_routes(
                        route(root + path, partial(self._answer, tab, view))
                        for path, view in views.items()
                    )
        return app

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self.access.admit(request)
        return await handler(request)

    async def _home(self, request: web.Request) -> web.Response:
        waiting = await self.journal.inbox(1) or await self.journal.stuck()
        raise web.HTTPFound(self.access.root + ("inbox" if waiting else "runs"))

    async def _answer(self, tab: str, view: View, request: web.Request) -> web.Response:
        try:
            form = {name: str(value) for name, value in (await request.post()).items()}
        except (ValueError, LookupError):
            raise web.HTTPBadRequest(text="That form cannot be read.") from None
        person = self.access.name(request, form.get("by", "")) or logged_in_user()
        signed_in = isinstance(self.access, Proxy)
        visit = Visit(self.journal, request.query, form, person, signed_in, tab, [*GET])
        try:
            return await view(visit)
        except TurnoutError as error:
            # A script's request gets JSON, and a link or a plain form gets a page.
            if request.method == "POST" and "text/html" not in request.headers.get("Accept", ""):
                return web.json_response({"decided": False, "text": shown(error)}, status=400)
            text = visit.fill("error", error=error)
            return web.Response(text=text, content_type="text/html", status=400)
