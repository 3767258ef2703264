"""Templates into pages. Whatever a template is given is shown as text."""

from __future__ import annotations

import re
from base64 import b64encode
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from turnout.reporting.document import Table
from turnout.reporting.spreadsheet import table_csv
from turnout.text import counted, dollars, plain, text_of
from turnout.web.charts import Scale

_HERE = Path(__file__).parent


def fill(template: str, **values: Any) -> Markup:
    return Markup(_templates.get_template(template).render(values))


def shown(value: object) -> str:
    if isinstance(value, Markup):
        return value
    return "" if value is None else plain(str(value).replace("\r\n", "\n"))


def _breakable(name: str) -> Markup:
    """Let a long name wrap between its parts, and `design@model` first between its two names."""

    def parts(text: str) -> Markup:
        return Markup("<wbr>").join(re.split(r"(?<=[^\W\d][/:_])(?=[^\W\d])", text))

    design, at, model = shown(name).rpartition("@")
    if at and " " not in model:
        return Markup('{}<span class="whole">@{}</span>').format(parts(design), parts(model))
    return parts(shown(name))


def _as_cards(table: Table) -> bool:
    """Whether a phone shows each row as a card: it is wide, and its headers are short to repeat."""
    width = max((sum(len(cell.text) + 2 for cell in row) for row in table.cells), default=0)
    wide = width > 44 or len(table.headers) > 4
    return wide and len(table.headers) > 3 and max(map(len, table.headers)) <= 30


def _download(table: Table) -> str:
    return f"data:text/csv;base64,{b64encode(table_csv(table)).decode()}"


@cache
def _static(name: str) -> Markup:
    return Markup((_HERE / "static" / name).read_text(encoding="utf-8"))


def _script(names: list[str]) -> Markup:
    """A page's scripts as one module, so that each can use what those before it define."""
    return Markup("\n").join(map(_static, names))


def _policy(scripts: list[str]) -> str:
    """Should markup ever slip through, it could still neither run nor send anything away."""
    digest = b64encode(sha256(_script(scripts).encode()).digest()).decode()
    allowed = f"'sha256-{digest}'" if scripts else "'none'"
    return (
        f"default-src 'none'; script-src {allowed}; style-src 'unsafe-inline'; img-src data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'"
    )


_templates = Environment(
    loader=FileSystemLoader(_HERE / "templates"),
    autoescape=True,
    finalize=shown,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(static=_static, script=_script, policy=_policy, counted=counted)
_templates.filters.update(money=dollars, text=text_of, breakable=_breakable)
_templates.filters.update(as_cards=_as_cards, download=_download, scale=Scale)
