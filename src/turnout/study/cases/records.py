"""Files of records, such as JSON Lines: each record is a row, and its values keep their types."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from pydantic_core import to_jsonable_python

from turnout.errors import SetupError, TurnoutError
from turnout.study.cases.rows import (
    MOST_DEPTH,
    FileRow,
    FileTable,
    column_key,
    columns_named,
    unique_keys,
    within_depth,
    within_size,
)

_SPACE = re.compile(r"\s*")


def json_records(name: str, text: str) -> Iterator[tuple[str, Any]]:
    """Each top-level value and its line: one for JSON, many for JSON Lines."""
    decoder = json.JSONDecoder(object_pairs_hook=unique_keys, strict=False)
    line, counted, end = 1, 0, 0
    while (space := _SPACE.match(text, end)) and (start := space.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            near = text[max(error.pos - 20, start) : error.pos + 20]
            raise TurnoutError(
                f"{name}, line {error.lineno} is not valid JSON: {error.msg}, near {near!r}. "
                "JSON has no comments, code fences, single quotes or trailing commas."
            ) from None
        except RecursionError:
            raise TurnoutError(f"{name} is nested more than {MOST_DEPTH} deep.") from None
        except ValueError as error:
            raise TurnoutError(f"{name}, from line {line}: {error}.") from None
        yield f"{name}, line {line}", value


def parquet_records(name: str, data: bytes) -> list[Any]:
    """Each row as JSON values. A file counts towards the size limit as it unpacks."""
    try:
        import pyarrow
        from pyarrow.parquet import ParquetFile
    except ImportError:
        raise SetupError(
            f'{name} is Parquet, which needs the parquet extra: pip install ".[parquet]" in a '
            "clone. Or save it as JSON Lines."
        ) from None
    batches, size = [], 0
    try:
        for batch in ParquetFile(pyarrow.BufferReader(data)).iter_batches(1000):
            # Even an empty row takes about 200 bytes once it is a Python object.
            within_size(name, size := size + max(batch.nbytes, 200 * batch.num_rows))
            batches.append(batch)
        rows = [row for batch in batches for row in batch.to_pylist(maps_as_pydicts="strict")]
    except (pyarrow.ArrowException, OSError, ValueError, KeyError) as error:
        raise TurnoutError(f"Cannot read {name} as Parquet ({error}). Export it again.") from None
    return list(to_jsonable_python(rows, bytes_mode="base64"))


def from_records(name: str, records: list[tuple[str, Any]], wanted: set[str]) -> FileTable:
    """`records` has a file's top-level values and their places. A lone one may hold the rows."""
    table = FileTable(name, {}, [])
    if len(records) == 1:
        whole = records[0][1]
        if isinstance(whole, dict) and not wanted & set(map(column_key, whole)):  # {"cases": [...]}
            lists = [
                k for k, v in whole.items() if isinstance(v, list) and v and type(v[0]) is dict
            ]
            if len(lists := [key for key in lists if key in ("cases", "tests")] or lists) == 1:
                table.beside, whole = whole, whole[lists[0]]
        if isinstance(whole, list):
            records = [(f"{name}, item {number}", item) for number, item in enumerate(whole, 1)]
    for where, record in records:
        if not isinstance(record, dict):
            example = json.dumps(dict.fromkeys(sorted(wanted)[:1], "..."))
            raise TurnoutError(f"{where} is {record!r:.40}. Give an object, such as {example}.")
        columns = columns_named(where, within_depth(record, where))
        table.columns |= columns
        if record:
            cells = dict(zip(columns, record.values(), strict=True))
            table.rows.append(FileRow(where, cells, typed=True))
    return table
