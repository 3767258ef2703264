"""Printing for commands. Users' and models' text stays text: no markup, no terminal escapes."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from turnout.text import plain

if TYPE_CHECKING:
    from rich.console import Console

    from turnout.reporting.document import Document

JsonFlag = Annotated[bool, Parameter(name="--json", help="Print one JSON value instead.")]
HtmlFlag = Annotated[Path | None, Parameter(help="Also write the report as a page.")]


def console(*, stderr: bool = False) -> Console:
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 110
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def say(text: object = "", style: str | None = None) -> None:
    """Print a paragraph. It is never broken into lines, so ids and commands can be copied."""
    if style and sys.stdout.isatty():
        console().print(plain(text), style=style, soft_wrap=True)
    else:
        print(plain(text))


def table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], right: Iterable[int] = ()
) -> None:
    """Print rows under headers. `right` lists the columns that hold numbers."""
    from turnout.reporting.terminal import columns

    print(columns([headers, *rows], set(right)))


def show(document: Document, *, full: bool = False, wrap: bool = True) -> None:
    """Print a report. Without `wrap` a paragraph stays on one line, as with `say`."""
    from turnout.reporting.terminal import paragraphs

    for text, heading in paragraphs(document, full=full, wrap=wrap):
        say(text, "bold" if heading else None)


def write_page(document: Document, path: Path | None) -> None:
    """Write a report to the file that `--html` named, if it named one."""
    if path:
        from turnout.web.page import Page

        Page.of(document).write(path)


def confirmed(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=str, allow_nan=False))


def tell(as_json: bool, value: Any, *paragraphs: str) -> None:
    """Print a command's result: the value for `--json`, and otherwise the text."""
    print_json(value) if as_json else say("\n".join(paragraphs))


def fail(message: str, as_json: bool = False) -> int:
    print(f"turnout: {plain(message)}", file=sys.stderr)
    if as_json:
        print_json({"error": message})
    return 2
