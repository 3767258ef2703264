"""Sessions that were logged a line at a time, gathered by their id from any number of files."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import itemgetter

from turnout.models.messages import Json
from turnout.traces.readers.fields import text
from turnout.traces.readers.format import Format
from turnout.traces.readers.spool import Spool
from turnout.traces.trace import Trace

_Key = tuple[Format, str]


class Sessions:
    """Takes lines in the order of their files, then gives the runs that they make up."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self.lost: set[str] = set()  # the ids of the sessions that broken lines name
        self._lines: dict[_Key, list[int]] = defaultdict(list)
        self._began: dict[_Key, str] = {}
        self._damaged: set[_Key] = set()
        self._current: _Key | None = None
        self._first_with: dict[int, _Key] = {}  # by the hash of an id that sessions may share
        self._related: dict[_Key, set[_Key]] = defaultdict(set)

    def add(self, format: Format, line: Json, where: str) -> None:
        before = self._current[1] if self._current and self._current[0] is format else ""
        key = self._current = format, format.session(line, before) or where
        self._began.setdefault(key, where)
        self._lines[key].append(self._spool.add(line))
        for id in format.shares(line):
            if (other := self._first_with.setdefault(hash(id), key)) != key:
                self._related[key].add(other)
                self._related[other].add(key)

    def end(self) -> None:
        """A file or a list has ended, so the next line does not go on from the last."""
        self._current = None

    def lose_a_line(self) -> None:
        if self._current:
            self._damaged.add(self._current)

    def runs(self) -> Iterator[tuple[str, Callable[[], Trace | None]]]:
        """Each run's place, and a function that builds it."""
        taken: set[_Key] = set()
        for key, where in self._began.items():
            if key not in taken:
                family = [key]
                taken.add(key)
                for member in family:
                    family += sorted(self._related[member] - taken, key=itemgetter(1))
                    taken |= self._related[member]
                yield where, partial(self._trace, family)

    def _trace(self, family: list[_Key]) -> Trace | None:
        """A session and its forks, which go by the id of the earliest."""
        if any(key in self._damaged or key[1] in self.lost for key in family):
            raise ValueError("the session that begins here has a broken line")
        lines = {key: [*map(self._spool.get, self._lines[key])] for key in family}
        first, *later = sorted(family, key=lambda key: _period(lines[key]))
        format, id = first
        assert format.lines
        if trace := format.lines([line for key in (first, *later) for line in lines[key]]):
            trace.id, trace.source = trace.id or id, self._began[first]
            trace.aliases = tuple(key[1] for key in later)
        return trace


def _period(lines: list[Json]) -> tuple[str, str]:
    times = [text(line["timestamp"]) for line in lines if "timestamp" in line] or [""]
    return min(times), max(times)


def once(lines: Iterable[Json], identity: Callable[[Json], object]) -> Iterator[Json]:
    """The lines without their repeats. A line whose identity is empty is never a repeat."""
    seen = set()
    for line in lines:
        if not (mark := identity(line)) or mark not in seen:
            seen.add(mark)
            yield line
