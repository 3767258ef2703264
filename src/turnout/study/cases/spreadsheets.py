"""CSV, TSV and workbooks: finding the header among title rows, and the rows under it."""

from __future__ import annotations

import csv
import datetime
import io
import zipfile
from collections.abc import Iterable, Iterator
from itertools import islice

from turnout.errors import TurnoutError
from turnout.reporting.spreadsheet import FORMULA
from turnout.study.cases.rows import (
    MOST_BYTES,
    FileRow,
    FileTable,
    column_key,
    columns_named,
    tidy,
    within_size,
)

Lines = Iterable[tuple[int, list[str]]]
MOST_CELLS = 10_000_000  # of a sheet, up to its last row and column
_TITLE_ROWS = 30  # how far down the header may stand


def _header(lines: Lines, wanted: set[str]) -> tuple[bool, int, int]:
    """The likeliest header: whether it has a wanted column, its width, and minus its row."""
    best = (False, 0, 0)
    for number, cells in islice((line for line in lines if any(line[1])), _TITLE_ROWS):
        named = any(column_key(cell) in wanted for cell in cells if len(cell) < 200)
        best = max(best, (named, sum(map(bool, cells)), -number))
        if named and best[1] > 1:
            break
    return best


def from_csv(name: str, text: str, wanted: set[str]) -> FileTable:
    csv.field_size_limit(MOST_BYTES)

    def lines(delimiter: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
        source = io.StringIO(text)
        reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=strict)
        number = 0
        try:
            for number, cells in enumerate(reader, 1):
                yield number, [tidy(c.removeprefix("'") if FORMULA.match(c) else c) for c in cells]
        except csv.Error as error:
            raise TurnoutError(
                f"{name}, row {number + 1}: its quotes do not pair up ({error}). Put the whole "
                'cell in quotes, and write each quote inside it twice ("").'
            ) from None

    # The separator is the one that yields the header. A tab comes first, so that a file of one
    # column may hold commas.
    headers = {delimiter: _header(lines(delimiter, False), wanted) for delimiter in "\t,;|"}
    delimiter = max(headers, key=headers.__getitem__)
    return _from_lines(name, lines(delimiter, True), -headers[delimiter][2])


def from_workbook(name: str, data: bytes, wanted: set[str]) -> FileTable:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    sheets: dict[str, list[tuple[int, list[str]]]] = {}
    try:
        if data.startswith(b"PK"):
            parts = zipfile.ZipFile(io.BytesIO(data)).infolist()
            if not any(p.filename.startswith("xl/") or p.filename == "content.xml" for p in parts):
                raise TurnoutError(
                    f"{name} is a zip archive or a document, not a workbook. Unpack it, or export "
                    "the table as CSV or xlsx."
                )
            within_size(name, sum(part.file_size for part in parts))
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for sheet in book.sheets_metadata:
            if sheet.visible == SheetVisibleEnum.Visible:
                merges = b"opendocument" not in data[:100]  # calamine has none for .ods
                found = book.get_sheet_by_name(sheet.name, load_merged_cells=merges)
                last_row, last_column = (n + 1 for n in found.end or (0, 0))
                if last_row * last_column > MOST_CELLS:
                    raise TurnoutError(
                        f"{name} reaches to row {last_row:,} and column {last_column:,}, which is "
                        f"over {MOST_CELLS:,} cells. Clear any stray cell outside the table."
                    )
                rows = found.to_python(skip_empty_area=False)
                # A cell that is merged down several rows belongs to each of them.
                for (top, column), (bottom, _) in found.merged_cell_ranges if merges else ():
                    for row in rows[top + 1 : bottom + 1]:
                        if any(row):
                            row[column : column + 1] = rows[top][column : column + 1]
                sheets[sheet.name] = list(enumerate(([*map(_shown, row)] for row in rows), 1))
    except (CalamineError, zipfile.BadZipFile) as error:
        raise TurnoutError(f"Cannot read {name} as a workbook ({error}). Save it as CSV.") from None
    headers = {sheet: _header(lines, wanted) for sheet, lines in sheets.items()}
    if len(fitting := [sheet for sheet, header in headers.items() if header[0]]) > 1:
        raise TurnoutError(
            f"{name} has several sheets that fit ({', '.join(fitting)}). Hide all but one."
        )
    if not headers:
        return FileTable(name, {}, [])
    chosen = max(headers, key=headers.__getitem__)
    return _from_lines(name, sheets[chosen], -headers[chosen][2])


def _shown(cell: object) -> str:
    """A workbook's cell as its CSV would have it."""
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float):
        return f"{cell:.15g}"
    if isinstance(cell, datetime.date | datetime.time):
        return cell.isoformat()
    return tidy(str(cell).replace("\r\n", "\n"))


def _from_lines(name: str, lines: Lines, header_row: int) -> FileTable:
    table = FileTable(name, {}, [])
    header: list[str] = []  # a repeat of it is skipped, as is the end of a pasted code block
    keys: list[str] = []
    for number, cells in lines:
        where = f"{name}, row {number}"
        if number == header_row:
            header, keys = cells, [column_key(cell) for cell in cells]
            table.columns = columns_named(where, filter(None, cells))
        elif number > header_row and any(cells) and cells not in (header, ["```"]):
            first = next(place for place, key in enumerate(keys) if key)  # after any index column
            if stray := [c for n, c in enumerate(cells) if c and n > first and not any(keys[n:])]:
                raise TurnoutError(
                    f"{where} has more cells than the header: {stray[0]!r:.40} is under no column. "
                    "Put a cell that holds the separator in quotes, or name the column."
                )
            named = {key: cell for key, cell in zip(keys, cells, strict=False) if key}
            if any(named.values()):
                table.rows.append(FileRow(where, named))
    return table
