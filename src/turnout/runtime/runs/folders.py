"""Where a run was started, and where its code is now that a deploy may have moved it."""

from __future__ import annotations

import os
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

from turnout.journal.events import Started
from turnout.journal.location import DEFAULT
from turnout.journal.records import RunRecord
from turnout.journal.store import Journal
from turnout.runtime.runs.runnable import Runnable


def working_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:  # it has been deleted
        return ""


class Origin:
    """A run's first working folder, and its target: a file, or a module under a root folder."""

    def __init__(self, journal: Journal, record: RunRecord, facts: Started) -> None:
        # Format 1 did not record the folder, but always made the default journal in it.
        beside, default, _ = journal.location.rpartition(os.sep + DEFAULT)
        self.folder: str = facts.get("cwd", beside if default else "")
        self._record, self._root = record, facts["folder"]
        self._where, _, self._variable = record.target.rpartition(":")

    def is_elsewhere(self) -> bool:
        """Whether the run belongs in another folder, which no deploy has taken over from."""
        if self.folder in ("", working_folder()) or not os.path.isdir(self.folder):
            return False
        code_is_gone = self._where and not self._holds_code(self._root or self._where)
        return not (os.path.samefile(self.folder, ".") or code_is_gone or self.successor)

    @cached_property
    def successor(self) -> Runnable[Any] | None:
        """The same design, if the program itself has imported it from another path."""
        name = self._where if self._root else Path(self._where).stem
        for module in (sys.modules.get(name), sys.modules.get("__main__")):
            design = getattr(module, self._variable, None)
            if isinstance(design, Runnable) and design.is_programs_own:
                design.locate()
                moved = (design.target, design.folder) != (self._record.target, self._root)
                same_file = Path(design.target).name == Path(self._record.target).name
                serves = design.serving(self._record.name).label == self._record.name
                if moved and same_file and serves:
                    return design
        return None

    def code(self, prefer_here: bool) -> tuple[str, str]:
        """The target and the root to import. Code that has gone is looked for in this folder."""
        first = Path(self._root or self._where)
        if prefer_here or not self._holds_code(first):
            inside = self.folder and first.is_relative_to(self.folder)
            place = first.relative_to(self.folder) if inside else "" if self._root else first.name
            if self._holds_code(now := Path(working_folder(), place)):
                if self._root:
                    return self._record.target, str(now)
                return f"{now}:{self._variable}", ""
        return self._record.target, self._root

    def left_beside(self, design: Runnable[Any]) -> str:
        """Where the run's first code still is, if that is not where this design comes from."""
        first, now = self._root or self._where, design.folder or design.target.rpartition(":")[0]
        return first if first and Path(first) != Path(now) and self._holds_code(first) else ""

    def _holds_code(self, place: str | Path) -> bool:
        package = self._where.partition(".")[0] if self._root else ""
        return Path(place, package).exists()
