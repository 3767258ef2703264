"""What a view of `turnout ui` is given.

A view is a function of a `Visit`, listed under its tab in `ui.py`. Every view lies directly under
the site's root, so a relative link such as `link("run", id=id)` works under any path. `access.py`
has checked each request before a view sees it, so a form needs no token of its own. A view that
raises `TurnoutError` shows that error.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlencode

from aiohttp import web

from turnout.errors import TurnoutError
from turnout.journal import account
from turnout.journal.labels import parse_label
from turnout.journal.store import Journal
from turnout.runtime.inbox.decisions import inbox
from turnout.text import seconds, value_of, when
from turnout.web.html import fill

MOST_COUNTED = 99  # items, beside the inbox's name

T = TypeVar("T")
View = Callable[["Visit"], Awaitable[web.Response]]


@dataclass(frozen=True)
class Visit:
    """One request.

    Attributes:
        query: What follows the "?" in the address.
        form: The fields of a POST.
        person: The name to record with whatever they decide. It is never empty.
        signed_in: Whether a sign-in proxy gave that name. If not, they typed it.
    """

    journal: Journal
    query: Mapping[str, str]
    form: Mapping[str, str]
    person: str
    signed_in: bool
    tab: str
    tabs: Sequence[str]

    def asked(self, *names: str) -> dict[str, str]:
        """What was typed in these fields of a filter."""
        return {name: self.query.get(name, "").strip() for name in names}

    def number(self, name: str) -> int | None:
        text = self.query.get(name, "")
        if text and not (text.isdecimal() and len(text) < 10):
            raise TurnoutError(f'"{name}" in the address is a whole number, and not {text!r:.40}.')
        return int(text) if text else None

    @property
    def labels(self) -> dict[str, str]:
        """The label to filter by, which the address has as `label=NAME=VALUE`."""
        text = self.query.get("label", "").strip()
        return dict([parse_label(text)]) if text else {}

    async def show(self, template: str, /, **values: Any) -> web.Response:
        """Fill `templates/ui/TEMPLATE.html`, which extends `ui/frame.html`."""
        waiting = await self.journal.inbox(MOST_COUNTED + 1, whole=False)
        if any(item.expired for item in waiting) or await self.journal.stuck():
            waiting = await inbox(self.journal, MOST_COUNTED + 1)  # which acts on those
        count = f"{MOST_COUNTED}+" if waiting[MOST_COUNTED:] else len(waiting)
        return web.Response(text=self.fill(template, count, **values), content_type="text/html")

    def fill(self, template: str, count: int | str = 0, /, **values: Any) -> str:
        given: dict[str, Any] = {"visit": self, "waiting": count, "link": link, "records": _records}
        given |= {"account": account, "when": when, "seconds": seconds}
        return fill(f"ui/{template}.html", **given | values)


async def on_a_thread(work: Coroutine[Any, Any, T]) -> T:
    """For work that can take seconds, which must not hold up a run that a decision has resumed."""
    return await asyncio.to_thread(asyncio.run, work)


def _records(value: Any) -> list[dict[str, Any]]:
    """The rows of a value that reads best as a table, and otherwise none."""
    value = value_of(value) if isinstance(value, str) else value  # a model gets results as text
    rows = value if isinstance(value, list) else [value]
    alike = all(isinstance(row, dict) and row and row.keys() == rows[0].keys() for row in rows)
    return rows if alike else []


def link(view: str, /, **query: object) -> str:
    """The relative address of a view. Values that are None are left out."""
    given = urlencode({name: value for name, value in query.items() if value is not None})
    return f"{view}?{given}" if given else view
