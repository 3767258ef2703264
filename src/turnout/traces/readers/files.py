"""JSON values from a file, one at a time: JSON Lines, a list of any length, or a series."""

from __future__ import annotations

import gzip
import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from pydantic_core import from_json

from turnout.traces.readers.fields import reason
from turnout.traces.readers.format import Complain

MAX_VALUE = 256 * 2**20  # characters in one JSON value; a list at the top counts item by item
MAX_FAULTS = 1000  # in a row, before a file is given up
MAX_RATIO = 2000  # of what an archive or a Parquet file unpacks to, past MAX_VALUE, over its size

END_OF_LIST = object()

_CHUNK = 2**16
_LONG_LINE = 2**20  # characters that are read on, to reach the end of a line
_MOST_KEPT = 2**24  # characters of a broken value, in which to look for the ids of its runs
_BETWEEN = re.compile(r"[\s,\[\]\ufeff\x1a\x1e]*")
_decode = json.JSONDecoder().raw_decode


def is_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(15) == b"SQLite format 3"


@contextmanager
def opened(path: Path) -> Iterator[TextIO]:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as raw:
        yield io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)[:4]), errors="replace")


def values(path: Path, complain: Complain) -> Iterator[tuple[str, Any]]:
    """Each value with its place. What is broken goes to `complain`, and reading goes on."""
    with opened(path) as stream:
        yield from _Scanner(stream, str(path), complain).values()


def check_unpacked(size: int, path: Path) -> None:
    if size > MAX_VALUE and size > MAX_RATIO * path.stat().st_size:
        raise ValueError(f"it unpacks to over {MAX_RATIO:,} times its size, which no real log does")


class _Scanner:
    """Reads the JSON values of a file one at a time, and goes on after a damaged one."""

    def __init__(self, stream: TextIO, name: str, complain: Complain) -> None:
        self.stream, self.name, self.complain = stream, name, complain
        self.text, self.at, self.line = "", 0, 1

    def values(self) -> Iterator[tuple[str, Any]]:
        depth = item = faults = 0
        indent, damaged = "", False
        while faults < MAX_FAULTS:
            gap = self._gap()
            if gap == "\n":
                indent = ""
            elif "\n" in gap:
                indent = re.split(r"\S", gap.rpartition("\n")[2])[0]
            if "[" in gap or "]" in gap:
                depth, item = depth + gap.count("[") - gap.count("]"), 0
                if depth < 0:
                    self.complain(f"{self.name}:{self.line}", "a list ends that never began")
                depth = max(depth, 0)
                yield self.name, END_OF_LIST
            if self.at == len(self.text):
                if depth > 0 and not damaged:
                    self.complain(f"{self.name}:{self.line}", "the file ends inside a list")
                return
            item += 1
            where = f"{self.name}:{self.line}" + (f" item {item}" if depth > 0 else "")
            try:
                value = ("\n" in gap and self._whole_line()) or self._value()
            except OverflowError:
                most = f"{MAX_VALUE // 2**20} MB"
                self.complain(where, f"one JSON value is over {most}; write a run on each line")
                return
            except (ValueError, RecursionError) as error:
                self.complain(where, self._explain(error), self._skip(len(indent)))
                faults, damaged = faults + 1, True
            else:
                faults = 0
                yield where, value
        self.complain(f"{self.name}:{self.line}", "gave up on the rest of the file")

    def _more(self) -> bool:
        """Read on, in growing steps so that a long value is parsed only a few times."""
        rest = self.text[self.at :]
        read = self.stream.read(max(_CHUNK, min(3 * len(rest), MAX_VALUE + 1 - len(rest))))
        read += self.stream.readline(_LONG_LINE)  # a value that is cut would be parsed twice
        if read:
            self.text, self.at = rest + read, 0
        return bool(read)

    def _move(self, to: int) -> None:
        self.line += self.text.count("\n", self.at, to)
        self.at = to

    def _gap(self) -> str:
        while True:
            found = _BETWEEN.match(self.text, self.at)
            assert found
            if found.end() - self.at > MAX_VALUE:
                most = f"{MAX_VALUE // 2**20} MB"
                self.complain(f"{self.name}:{self.line}", f"gave up after {most} with no record")
                self.text, self.at = "", 0
                return ""
            if found.end() < len(self.text) or not self._more():
                self._move(found.end())
                return found[0]

    def _whole_line(self) -> Any:
        """The object that fills the rest of this line, if any. Its parser is twice as fast."""
        end = self.text.find("\n", self.at)
        if end < 0 or self.text[end - 1] != "}":
            return None
        try:
            value = from_json(self.text[self.at : end], cache_strings="keys")
        except (ValueError, TypeError):
            return None
        self.at = end if value else self.at
        return value

    def _value(self) -> Any:
        while True:
            try:
                value, end = _decode(self.text, self.at)
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos > len(self.text) - 16
                if cut and len(self.text) - self.at > MAX_VALUE:
                    raise OverflowError from None
                if not cut or not self._more():
                    raise
            else:
                if not isinstance(value, dict):
                    raise ValueError("not a JSON object")
                self._move(end)
                return value

    def _explain(self, error: Exception) -> str:
        if not isinstance(error, json.JSONDecodeError):
            return reason(error)[:80]
        if error.pos == self.at:
            return "not JSON"
        line = self.line + self.text.count("\n", self.at, error.pos)
        return f"broken JSON ({error.msg.removesuffix(' at').lower()} at line {line})"

    def _skip(self, indent: int) -> str:
        """Go to the next line that is indented no further than this. Returns what it passed."""
        start = re.compile(rf"\n[ \t]{{0,{indent}}}(?=[^\s\]}}])")
        passed = io.StringIO()

        def pass_to(end: int) -> None:
            if passed.tell() < _MOST_KEPT:
                passed.write(self.text[self.at : end])
            self._move(end)

        while not (found := start.search(self.text, self.at)):
            pass_to(max(self.at, len(self.text) - indent - 2))
            if not self._more():
                break
        pass_to(found.start() if found else len(self.text))
        return passed.getvalue()
