"""Who may use the local pages. They can move money, so even reading needs the token."""

from __future__ import annotations

import re
from hmac import compare_digest

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

# Any port, since a tunnel may change it. Any other name may be a page that points its own at us.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def guard(token: str) -> Middleware:
    """The token leads every path. A cookie would also go to every other port of this machine."""

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "")
        if not _LOOPBACK.fullmatch(host):
            raise web.HTTPForbidden(text="These pages answer only to 127.0.0.1 and localhost.")
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            raise web.HTTPForbidden(text="These pages take no request from another site.")
        given = request.raw_path.removeprefix("/").partition("/")[0]
        if not (given.isascii() and compare_digest(given, token)):
            raise web.HTTPForbidden(text="Open the whole address that `turnout ui` printed.")
        return await handler(request)

    return check


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
