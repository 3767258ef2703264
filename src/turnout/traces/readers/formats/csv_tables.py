"""CSV and TSV exports with a row for each span or conversation, and JSON in their cells."""

from __future__ import annotations

import ast
import csv
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from turnout.models.messages import Json
from turnout.traces.readers import fields, files
from turnout.traces.readers.format import Complain, Damaged, Format

_TITLE_ROWS = 30  # how far down the header may stand
_SPREADSHEET_CELL = 32_767  # characters that Excel keeps of a cell
_KEYS = {"trace_id", "context.trace_id", "run_type", "messages", "conversations"}
_IDS = ("trace_id", "span_id", "parent_span_id", "parent_id", "context.trace_id", "context.span_id")
_STARTS = ("start_time", "startTimeUnixNano", "timestamp")
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d+")
# The columns that hold lists and objects. pandas writes those as Python, not as JSON.
_NESTED = re.compile(
    r"(.*[._])?(messages|tools|events|attributes|metadata|conversations|inputs|outputs|extra)"
    r"|attributes\.\w+|status|context|usage"
)


def records(path: Path, complain: Complain) -> Iterator[tuple[str, Any]]:
    csv.field_size_limit(max(csv.field_size_limit(), files.MAX_VALUE))
    with files.opened(path) as stream:
        lines = iter(lambda: stream.readline(files.MAX_VALUE), "")
        for skipped, line in enumerate(islice(lines, _TITLE_ROWS)):  # noqa: B007
            if separator := next((s for s in ",;\t|" if _KEYS & {*_header(line, s)}), None):
                break
        else:
            raise ValueError('the table has no "trace_id" column and no "messages" column')
        names = _header(line, separator)
        if spaced := next((name for name in names if re.match(r"attributes[\s_]", name)), None):
            raise ValueError(f'the heading "{spaced[:60]}" has spaces where the export had dots')
        rows = csv.reader(chain([line], lines), delimiter=separator, skipinitialspace=True)
        try:
            header = next(rows)
            for cells in rows:
                # A row with one cell, in a table of several columns, is a note below it.
                if cells != header and sum(map(bool, cells)) >= min(2, len(names)):
                    yield f"{path}:{skipped + rows.line_num}", _row(names, cells)
        except csv.Error as error:
            raise ValueError(f"broken CSV at line {skipped + rows.line_num} ({error})") from None


def _header(line: str, separator: str) -> list[str]:
    cells = next(
        csv.reader([line[: 2**20].strip("\n")], delimiter=separator, skipinitialspace=True), []
    )
    return [fields.column(cell) for cell in cells]


def _row(names: list[str], cells: list[str]) -> Json:
    row = {name: cell.strip() for name, cell in zip(names, cells, strict=False) if cell.strip()}
    row = {name: cell for name, cell in row.items() if cell not in ("NULL", "NaN", "\\N")}
    try:
        if any(map(str.strip, cells[len(names) :])):
            raise ValueError("the row has more cells than the header")
        return {name: _cell(name, cell) for name, cell in row.items()}
    except ValueError as error:
        damaged = Damaged(row)
        damaged.why = str(error)
        return damaged


def _cell(name: str, cell: str) -> Any:
    again = "Export the table again, and do not save it from a spreadsheet"
    if len(cell) == _SPREADSHEET_CELL:
        raise ValueError(f'"{name}" was cut at 32,767 characters. {again}')
    if name in (*_IDS, *_STARTS) and _ROUNDED.fullmatch(cell):
        raise ValueError(f'"{name}" was rounded to {cell}. {again}')
    if name in _STARTS and not fields.moment(cell) and cell.strip("0."):
        raise ValueError(f'"{name}" is {cell[:40]}, which is not an ISO 8601 time. {again}')
    if name == "cost" and fields.number(cell := cell.removeprefix("$")) is None:
        raise ValueError(f'"cost" is {cell[:40]}. Write dollars as a plain number, such as 0.03')
    if name in ("id", *fields.CASES) and re.fullmatch(r"\d+\.0", cell):  # in a column with blanks
        return cell.removesuffix(".0")
    if not (_NESTED.fullmatch(name) and cell[0] in "[{"):
        return cell
    if not isinstance(value := fields.decoded(cell), str):
        return value
    try:
        return fields.plain(ast.literal_eval(cell))
    except (*fields.MISSHAPEN, SyntaxError, MemoryError):
        raise ValueError(f'"{name}" holds neither JSON nor a Python literal') from None


FORMAT = Format(name="CSV exports", suffixes=(".csv", ".tsv"), records=records)
