"""A report as sections of tables, sentences and figures.

A command builds its report once, as a `Document`. The terminal (`reporting/terminal.py`), the page
(`web/page.py`) and CSV (`reporting/spreadsheet.py`) only lay it out, so they cannot disagree.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Protocol

from turnout.text import dollars, figure, percent

if TYPE_CHECKING:
    from turnout.economics.intervals import Interval


class Drawn(Protocol):
    """A block that the macro of this name in `web/templates/blocks.html` draws."""

    macro: ClassVar[str]


Block = Drawn | str  # a string is a paragraph


@dataclass
class Cell:
    """One figure: the text that a person reads, and the value that a spreadsheet gets.

    Attributes:
        value: The unrounded number, or the whole of a text that was clipped.
        note: Stands under the text on a page, and in brackets after it in a terminal.
        more: What the note holds, unrounded and by name. In CSV each has a column.
        link: A view of the same page that the cell opens: what follows "#" in its address.
    """

    text: str
    value: float | str | None = None
    note: str = ""
    best: bool = False
    more: Mapping[str, float | str | None] = field(default_factory=dict)
    link: str = ""


Content = Cell | str | float | None
Rows = list[list[Content]]


def cell(given: Content) -> Cell:
    if isinstance(given, Cell):
        return given
    if given is None or isinstance(given, str):
        return Cell(given or "")
    return Cell(figure(given), given)


def money(amount: float | None, span: tuple[float, float] | None = None, **more: float) -> Cell:
    """Dollars, with their interval or with other named amounts, such as `worst=`."""
    note = ", ".join(f"{name} {dollars(other)}" for name, other in more.items())
    if span:
        note, more = " to ".join(map(dollars, span)), {"low": span[0], "high": span[1]}
    return Cell(dollars(amount), amount, note, more=more)


def rate(share: Interval | float) -> Cell:
    """A share as a percentage, with its interval if it has one."""
    if isinstance(share, int | float):
        return Cell(f"{percent(share)}%", share)
    note = f"{share.low * 100:.0f}-{share.high * 100:.0f}"
    return replace(rate(share.value), note=note, more={"low": share.low, "high": share.high})


def fraction(part: int, whole: int) -> Cell:
    return Cell(f"{part:,}/{whole:,}" if whole else "-", part, more={"of": whole})


@dataclass
class Table:
    """Rows under headers. The first column names the rows.

    Attributes:
        most: How many rows a terminal shows without `--full`.
        detail: Whether a terminal leaves it out without `--full`.
        folded: Whether a page shows only its title until that is pressed.
    """

    macro: ClassVar[str] = "table"
    headers: Sequence[str]
    rows: Sequence[Sequence[Content]]
    title: str = ""
    most: int | None = None
    detail: bool = False
    folded: bool = False

    @cached_property
    def cells(self) -> list[list[Cell]]:
        return [[*map(cell, row)] for row in self.rows]

    @cached_property
    def numeric(self) -> set[int]:
        """The columns that hold no text, and so are set flush right."""
        return set(range(len(self.headers))) - {
            place
            for row in self.rows
            for place, given in enumerate(row)
            if given and isinstance(given.value if isinstance(given, Cell) else given, str)
        }


@dataclass
class Facts:
    """A few figures from the tables in large type, each under its label. Only a page shows them."""

    macro: ClassVar[str] = "facts"
    figures: Mapping[str, Content]

    @property
    def cells(self) -> dict[str, Cell]:
        return {label: cell(given) for label, given in self.figures.items()}


@dataclass
class Notes:
    """What a reader must know before trusting the figures."""

    macro: ClassVar[str] = "notes"
    lines: Sequence[str]


@dataclass
class Beside:
    """Blocks side by side, where there is room."""

    macro: ClassVar[str] = "beside"
    blocks: Sequence[Block]


@dataclass
class Section:
    """Blocks under a title.

    Attributes:
        lead: How to read the section. A terminal shows it only with `--full`.
        detail: Whether a terminal leaves the section out without `--full`.
    """

    title: str
    blocks: Sequence[Block]
    lead: str = ""
    detail: bool = False


@dataclass
class Document:
    """A whole report, with its conclusion first.

    Attributes:
        kind: What sort of report it is, such as "Study".
        source: Where the figures come from: live, recorded, scripted or assumed.
        summary: Blocks that stand right under the headline.
    """

    kind: str
    title: str
    headline: str
    details: Sequence[str] = ()
    source: str = ""
    summary: Sequence[Block] = ()
    sections: Sequence[Section] = ()
