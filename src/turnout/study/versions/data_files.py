"""The data files that a study's code names, so that an edit to one retires the old trials."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from turnout.study.versions.fingerprint import named_files


class DataFiles:
    """The hashes of the files that the code reads.

    A file's name does not say whether the design reads it or writes to it. One that changes while
    the trials run is taken to be written by them, and is left out.
    """

    def __init__(self, code: object) -> None:
        self.hashes: dict[str, str] = {}
        self.edited: list[str] = []
        self._stamps: dict[str, object] = {}
        self._watch(named_files(code))

    def _watch(self, paths: Iterable[Path]) -> None:
        for path in paths:
            with suppress(OSError), path.open("rb") as file:
                self._stamps[str(path)] = _stamp(path)
                self.hashes[str(path)] = hashlib.file_digest(file, "sha256").hexdigest()

    def take_up(self, before: Mapping[str, str], *, more_code: bool = False) -> bool:
        """Whether the files that an earlier process read are unchanged. If so, watch just those.

        With `more_code` than that process ran, the files that it did not know are watched too.
        """
        self._watch(map(Path, before.keys() - self.hashes.keys()))  # those of a design left out
        self.edited = [Path(p).name for p in before if before[p] != self.hashes.get(p)]
        if not (self.edited or more_code):
            self.hashes = dict(before)
        return not self.edited

    def drop_written(self) -> bool:
        """Stop watching the files that have changed since the start. True if there were any."""
        written = [path for path in self.hashes if _stamp(Path(path)) != self._stamps[path]]
        for path in written:
            del self.hashes[path]
        return bool(written)


def _stamp(path: Path) -> object:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_size, found.st_mtime_ns
