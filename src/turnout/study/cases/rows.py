"""The rows and columns that every format of table is read into."""

from __future__ import annotations

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from turnout.errors import TurnoutError

MOST_BYTES = 200_000_000  # a workbook counts as its unpacked size
MOST_DEPTH = 50
_NEVER_THE_INPUT = ("expected", "assert", "evaluators", "metadata", "tags")
_FLAGS = dict.fromkeys(("true", "yes", "y", "t", "1", "1.0", "x"), True)
_FLAGS |= dict.fromkeys(("false", "no", "n", "f", "0", "0.0"), False)
_MEANT_AS_JSON = re.compile(r'\{\s*["“]|\[\s*(\{|"[^"]*"\s*,)')


def column_key(name: str) -> str:
    """`Needs person `, `needs-person` and `needsPerson` are one column."""
    return re.sub(r"[\W_]+", "", name).casefold() or name.strip()


def tidy(text: str) -> str:
    """Without what cannot be seen in a cell: outer and no-break spaces, and split accents."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()


@dataclass(slots=True)
class FileRow:
    """One row of a file, with its place for error messages."""

    where: str
    cells: dict[str, Any]  # by `column_key`
    typed: bool = False  # from JSON, where a string is never more than a string

    def get(self, key: str | None) -> Any:
        """The cell, or None if it is blank. A JSON object or list in a cell is parsed."""
        value = self.cells.get(key or "")
        if not isinstance(value, str):
            return None if value != value else value  # NaN is how pandas writes a blank
        if not value.strip():
            return None
        if self.typed or value[0] not in "[{":
            return value
        try:
            return within_depth(json.loads(value, object_pairs_hook=unique_keys), self.where)
        except (ValueError, RecursionError) as error:
            if _MEANT_AS_JSON.match(value) and value[-1] in "]}":
                raise TurnoutError(
                    f'{self.where}: "{key}" looks like JSON, but is not valid ({error}). Mend it, '
                    "or keep it as text by saving the file as JSON Lines."
                ) from None
            return value

    def required(self, key: str) -> Any:
        if (value := self.get(key)) is None:
            raise TurnoutError(f'{self.where} has nothing under "{key}". Fill or delete it.')
        return value

    def flag(self, key: str | None) -> bool | None:
        value = self.get(key)
        if value is None:
            return None
        if (word := str(value).strip().casefold()) not in _FLAGS:
            raise TurnoutError(f'{self.where}: "{key}" is {value!r:.40}. Write yes or no.')
        return _FLAGS[word]


@dataclass(slots=True)
class FileTable:
    """The rows of a file, whatever its format."""

    name: str
    columns: dict[str, str]  # each key, and the name as the file spells it
    rows: list[FileRow]
    beside: dict[str, Any] = field(default_factory=dict)  # what the file holds beside its rows

    def find(self, name: str) -> str | None:
        return key if (key := column_key(name)) in self.columns else None

    def require(self, name: str, flag: str = "") -> str:
        if key := self.find(name):
            return key
        found = [name[:40] for name in islice(self.columns.values(), 12)]
        sizes = {
            name[:40]: sum(len(str(row.cells.get(key) or "")) for row in self.rows[:20])
            for key, name in self.columns.items()
            if not key.startswith(_NEVER_THE_INPUT)
        }
        guess = max(sizes, key=sizes.__getitem__, default="NAME")  # a request is the longest text
        guess = f'"{guess}"' if " " in guess else guess
        fix = f"Pass {flag} {guess}." if flag else "Add it, or rename one of these."
        raise TurnoutError(f'{self.name} has no "{name}" column (found: {", ".join(found)}). {fix}')


def within_size(name: str, size: int) -> None:
    if size > MOST_BYTES:
        raise TurnoutError(f"{name} holds over {MOST_BYTES // 10**6} MB. Use a sample of it.")


def within_depth(value: Any, where: str, depth: int = 0) -> Any:
    if isinstance(value, dict | list):
        if depth >= MOST_DEPTH:
            raise TurnoutError(f"{where} is nested more than {MOST_DEPTH} deep. Flatten it.")
        for inner in value.values() if isinstance(value, dict) else value:
            within_depth(inner, where, depth + 1)
    return value


def columns_named(where: str, names: Iterable[str]) -> dict[str, str]:
    columns: dict[str, str] = {}
    for name in names:
        if (key := column_key(name)) in columns:
            raise TurnoutError(f'{where} has two columns named "{name:.40}". Rename one.')
        columns[key] = name.strip()
    return columns


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        [(twice, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f'an object has the key "{twice:.40}" twice')
    return found
