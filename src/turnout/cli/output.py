"""Printing for commands. Users' and models' text stays text: no markup, no terminal escapes."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from turnout.errors import TurnoutError
from turnout.text import plain

if TYPE_CHECKING:
    from rich.console import Console

JsonFlag = Annotated[bool, Parameter(name="--json", help="Print one JSON value instead.")]


def one_line(text: object, width: int = 60) -> str:
    line = plain(" ".join(str(text)[: width * 8].split()))
    return line if len(line) <= width else line[: width - 1] + "…"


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
    from rich.table import Table

    numbers = set(right)
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for place, header in enumerate(headers):
        grid.add_column(
            plain(header), justify="right" if place in numbers else "left", overflow="fold"
        )
    for row in rows:
        grid.add_row(*map(plain, row))
    out = console()
    with out.capture() as captured:
        out.print(grid)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=str, allow_nan=False))


def fail(message: str, as_json: bool = False) -> int:
    print(f"turnout: {plain(message)}", file=sys.stderr)
    if as_json:
        print_json({"error": message})
    return 2


def check_writable(path: Path) -> None:
    """Refuse a file that a command could not write, before the work is done and paid for."""
    if path.is_dir() or not path.parent.is_dir():
        raise TurnoutError(f"Cannot write {path}. Name a file in a folder that exists.")
