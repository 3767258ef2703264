"""Reading a table from a file, whichever format people saved it in."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

from turnout.errors import TurnoutError, trying_to
from turnout.study.cases.records import from_records, json_records, parquet_records
from turnout.study.cases.rows import MOST_BYTES, FileTable, column_key, within_size
from turnout.study.cases.spreadsheets import from_csv, from_workbook

PathLike = str | os.PathLike[str]

# How some files that are no table begin, so that a refusal can say what they are.
_NOT_TABLES = {
    rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": "compressed. Unpack it first",
    rb"%PDF-": "a PDF. Export the table as CSV",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "an image. Export the table as CSV",
    rb"SQLite format 3\0": "an SQLite database. Export the table as CSV",
    rb"ARROW1|FEA1|\xff{4}": "an Arrow file. Save it as Parquet",
    rb"\x80[\x02-\x05]": "a Python pickle. Save it as Parquet or JSON Lines",
    rb"version https://git-lfs": "only a Git LFS pointer. Fetch the file with `git lfs pull`",
    rb"(?i)\s*<(!doctype html|html)": "a web page. Download the raw file",
    rb"\{\\rtf": "rich text. Save it as plain text",
}


def read_table(path: PathLike, expect: Sequence[str] = ()) -> FileTable:
    """Read a table. The header is the first row that names one of the `expect` columns."""
    path, wanted = Path(path), {column_key(name) for name in expect}
    with trying_to("read", path):
        within_size(path.name, path.stat().st_size)
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)  # a pipe has no size
    within_size(path.name, len(data))
    table = _parse(path.name, data, wanted)
    if not table.rows:
        found = f" under its header ({', '.join(table.columns.values()):.80})"
        raise TurnoutError(f"{path.name} has no rows{found if table.columns else ''}.")
    return table


def _parse(name: str, data: bytes, wanted: set[str]) -> FileTable:
    suffix = Path(name).suffix.lower()
    for start, what in _NOT_TABLES.items():
        if re.match(start, data):
            raise TurnoutError(f"{name} is {what}.")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return from_workbook(name, data, wanted)
    if data.startswith(b"PAR1\x15") or (suffix == ".parquet" and data.startswith(b"PAR")):
        return from_records(name, [(name, parquet_records(name, data))], wanted)
    text = _decode(name, data)
    if suffix in (".yaml", ".yml"):
        from turnout.study.cases.yaml_files import yaml_values  # PyYAML is slow to import

        documents = enumerate(yaml_values(name, text), 1)
        return from_records(name, [(f"{name}, document {n}", d) for n, d in documents], wanted)
    if suffix in (".json", ".jsonl", ".ndjson") or re.match(r'[\s\[]*\{\s*"', text):
        return from_records(name, [*json_records(name, text)], wanted)
    return from_csv(name, text, wanted)


def _decode(name: str, data: bytes) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        from charset_normalizer import from_bytes

        # Code pages cannot be told apart on a few words, so only Excel's usual one is assumed.
        pages = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
        match = from_bytes(data, cp_isolation=pages).best()
        if match is None or "\0" in (text := str(match)):
            raise TurnoutError(
                f"{name} holds NUL bytes, or is in an unknown encoding. Save it as UTF-8 text."
            )
        if match.encoding == "cp1252":
            logging.getLogger("turnout").warning("%s is not UTF-8: read as Windows-1252.", name)
    return text.replace("\r\n", "\n").replace("\r", "\n")
