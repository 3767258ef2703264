"""Parts of runs wait here, on disk once there are many, until every file has been read."""

from __future__ import annotations

import marshal
from array import array
from tempfile import SpooledTemporaryFile
from typing import Any


class Spool:
    """A list of plain values that can outgrow memory. Add all of them first, then read."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(2**22, buffering=2**16)  # noqa: SIM115
        self._ends = array("q", [0])

    def add(self, value: Any) -> int:
        self._ends.append(self._ends[-1] + self._file.write(marshal.dumps(value)))
        return len(self._ends) - 2

    def get(self, place: int) -> Any:
        self._file.seek(self._ends[place])
        return marshal.loads(self._file.read(self._ends[place + 1] - self._ends[place]))

    def close(self) -> None:
        self._file.close()
