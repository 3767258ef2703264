"""Read files, folders and journals of recorded runs, in any known format, into traces."""

from __future__ import annotations

import hashlib
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypeVar

from turnout.errors import TurnoutError
from turnout.models.messages import Json
from turnout.traces.effects import named_like_a_hand_off
from turnout.traces.readers import files, logs, messages
from turnout.traces.readers.fields import MISSHAPEN, first, reason, text
from turnout.traces.readers.format import Damaged, Format
from turnout.traces.readers.formats import FORMATS
from turnout.traces.readers.formats.otel import hex_id
from turnout.traces.readers.sessions import Sessions
from turnout.traces.readers.spans import Spans
from turnout.traces.readers.spool import Spool
from turnout.traces.trace import Call, Trace, Turn

T = TypeVar("T")
Source = str | PathLike[str]

MAX_LISTED = 20
OUTPUT_TOOL = re.compile(r"final_result(_\w+)?")  # how Pydantic AI asks for a typed output

_AT_ONCE = 64  # runs
_UNBUILT_AT_ONCE = 16  # fewer, since a run's spans repeat its history for each model call
_OPENERS = {suffix: each.records for each in FORMATS for suffix in each.suffixes if each.records}
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".db", *_OPENERS)
_PAGES = ("data", "spans", "runs", "traces", "results", "post", "patch", "sessions")
_EMPTY = "with no message from a user or a model"
# What can still be recognised in a line that is not JSON.
_ID = re.compile(r'[".](trace|session|call|tool_call|tool_use)_?id": ?"([^"]{1,200})"', re.I)
_BATCH = re.compile(r'"(?:resource_?(?:spans|logs)|batches|spans)": ?\[', re.I)


@dataclass(frozen=True, slots=True)
class Problem:
    """A record that could not be read, and why."""

    where: str
    what: str


class Reading:
    """Runs, read as they are iterated. The counts describe the last pass."""

    def __init__(
        self,
        sources: Iterable[Source],
        design: str | None,
        hand_offs: dict[str, bool],
        grades: bool,
    ) -> None:
        self.sources = [fspath(source) for source in sources]
        self.design, self.grades = design, grades
        self.hand_offs = hand_offs  # whether each tool that the user named is one
        self._begin()

    def _begin(self) -> None:
        self.formats: Counter[str] = Counter()
        self.unread = 0
        self.problems: list[Problem] = []  # the first few of those unread
        self.repeats = 0  # files and records that had been read already
        self.left_out: Counter[str] = Counter()  # runs, by the reason
        self._files: dict[int, list[Path]] = defaultdict(list)
        self._digests: set[bytes] = set()
        self._seen: set[int] = set()
        self._groups: dict[str, str] = {}
        self._lost_results: set[str] = set()  # the ids of the calls that broken lines name
        self._lost_a_message = False  # among those that stand on their own

    def __iter__(self) -> Iterator[Trace]:
        self._begin()
        designs: set[str] = set()
        for trace in chain.from_iterable(batches(self._traces())):
            designs.add(trace.design)
            if self.design in (None, trace.design, trace.design.partition("@")[0]):
                self.formats[trace.format] += 1
                yield self._finished(trace)
        if designs and not self.formats:
            found = ", ".join(sorted(designs - {""})) or "none; only a journal names designs"
            raise TurnoutError(f'No run is of the design "{self.design}" (found: {found}).')
        if not self.formats:
            raise TurnoutError(self._nothing())

    def _nothing(self) -> str:
        names = ", ".join(map(shown, self.sources[:3])) or "nothing"
        causes = "".join(f" {problem.where}: {problem.what}." for problem in self.problems[:3])
        causes += "".join(f" Left out: {n:,} {why}." for why, n in self.left_out.items())
        known = ", ".join(format.name for format in FORMATS)
        return (
            f"Found no runs in {names}.{causes} Turnout reads its own journal, OpenAI and "
            f"Anthropic message logs, {known}."
        )

    def _traces(self) -> Iterator[Trace]:
        with closing(Spool()) as one, closing(Spool()) as two, closing(Spool()) as three:
            self._logs, self._spans, self._sessions = logs.Logs(one), Spans(two), Sessions(three)
            for source in self.sources:
                for trace in self._source(source):
                    trace.group = shown(source)
                    yield trace
            for joiner in (self._logs, self._sessions, self._spans):
                for where, build in chain.from_iterable(batches(joiner.runs(), _UNBUILT_AT_ONCE)):
                    try:
                        if (built := build()) and self._lost_results:
                            self._require_results(built)
                    except MISSHAPEN as error:
                        self._complain(where, reason(error))
                        continue
                    if built and built.turns:
                        built.group = self._groups[where.rpartition(":")[0]]
                        yield built
                    elif joiner is self._spans:
                        self.left_out["with no span of a model or a tool"] += 1
                    elif built:
                        self.left_out[_EMPTY] += 1

    def _require_results(self, trace: Trace) -> None:
        if any(call.result is None and call.id in self._lost_results for call in trace.calls):
            raise ValueError("the run that begins here goes on in a broken line")

    def _source(self, source: str) -> Iterator[Trace]:
        if "://" in source:
            yield from self._journal(source)
            return
        for path in _paths(Path(source).expanduser()):
            self._groups[str(path)] = source
            try:
                if self._repeated(path):
                    self.repeats += 1
                elif files.is_database(path):
                    yield from self._journal(str(path))
                else:
                    yield from self._file(path)
            except (OSError, EOFError, zlib.error, ValueError) as error:
                self._lose(str(path), getattr(error, "strerror", None) or str(error)[:200])
            self._sessions.end()
            self._spans.end()

    def _journal(self, location: str) -> Iterator[Trace]:
        from turnout.traces.readers import journal

        try:
            yield from journal.read(location, lambda why: self.left_out.update([why]), self.grades)
        except TurnoutError as error:
            self._complain(shown(location), str(error).partition(". ")[0])

    def _repeated(self, path: Path) -> bool:
        """The same file twice, or a copy of it. Only files of equal size are compared."""
        if not path.is_file():  # a pipe can be read only once
            return False
        alike = self._files[path.stat().st_size]
        alike.append(path)
        if len(alike) == 1:
            return False
        if len(alike) == 2:
            self._digests.add(_digest(alike[0]))
        known = len(self._digests)
        self._digests.add(_digest(path))
        return len(self._digests) == known

    def _file(self, path: Path) -> Iterator[Trace]:
        loose: list[Json] = []  # messages that stand on their own make up one conversation
        began, self._lost_a_message = "", False
        records = _OPENERS.get(Path(path.name.lower().removesuffix(".gz")).suffix, files.values)
        for where, value in records(path, self._lose):
            format = _format(value)
            if value is not files.END_OF_LIST and not format and _is_loose(value, bool(loose)):
                began = began if loose else where
                loose.append(value)
                continue
            if loose:
                yield from self._conversation(loose, began)
                loose = []
            self._lost_a_message = False
            if value is files.END_OF_LIST:
                self._sessions.end()
            else:
                yield from self._record(value, where, format)
        if loose:
            yield from self._conversation(loose, began)

    def _conversation(self, loose: list[Json], where: str) -> list[Trace]:
        if self._lost_a_message:
            self._complain(where, "the conversation that begins here has a broken message")
            return []
        return self._record({"messages": loose}, where, _format({"messages": loose}))

    def _record(self, record: Any, where: str, format: Format | None) -> list[Trace]:
        """The runs that are whole in a record. The parts of others are kept for later."""
        try:
            if not isinstance(record, dict):
                raise ValueError("not a JSON object")
            if isinstance(record, Damaged):
                raise ValueError(record.why)
            inside = _page(record) if not format else format.unwrap and format.unwrap(record)
            if inside is not None:
                return self._records(inside, where, format)
            if not (format and format.spans):
                self._spans.end()
                return self._run(record, where, format)
            self._spans.add(format.spans(record), where)
        except MISSHAPEN as error:
            self._refuse(record, where, format, error)
        return []

    def _records(self, inside: list[Any], around: str, format: Format | None) -> list[Trace]:
        """What an envelope or a page holds, which is most likely of the envelope's format."""
        found = []
        for place, record in enumerate(inside, 1):
            where = f"{around} item {place}"
            try:
                own = format and isinstance(record, dict) and format.matches(record)
                if own and format and format.spans:
                    self._spans.add(format.spans(record), where)
                else:
                    found += self._record(record, where, format if own else _format(record))
            except MISSHAPEN as error:
                self._refuse(record, where, format, error)
        return found

    def _run(self, record: Json, where: str, format: Format | None) -> list[Trace]:
        if format and format.run:
            trace = format.run(record)
            trace.id, trace.source = trace.id or where, where
            return [trace] if self._is_new(trace, format) else []
        if format:
            self._sessions.add(format, record, where)
        elif logs.matches(record):
            self.repeats += not self._logs.add(record, where)
        else:
            keys = ", ".join(key[:20] for key in list(record)[:5]) or "none"
            raise ValueError(f"not a known format (its keys: {keys})")
        return []

    def _refuse(self, record: Any, where: str, format: Format | None, error: Exception) -> None:
        self._complain(where, reason(error))
        if format and format.spans:
            ids = ("traceId", "trace_id", "context.trace_id")
            named = first(record, *ids) or first(record.get("context"), *ids)
            self._spans.damaged.add(text(named))
            return
        self._spans.end()
        if not format and " item " in where:  # it stood in a list, among a session's messages
            self._sessions.lose_a_line()

    def _is_new(self, trace: Trace, format: Format) -> bool:
        if not trace.turns and trace.outcome != "unscored":
            self.left_out[_EMPTY] += 1
            return False
        if format.unique_ids or trace.aliases:
            said = tuple(turn.text for turn in trace.turns)
            identity = hash((trace.id, trace.aliases, trace.case, trace.task, said, trace.cost))
            if identity in self._seen:
                self.repeats += 1
                return False
            self._seen.add(identity)
        return True

    def _lose(self, where: str, what: str, unread: str = "") -> None:
        """Part of a file is unreadable, so the runs that it was a part of must be refused.

        They are those that it names and, unless it is stray text, those around it.
        """
        named: dict[str, set[str]] = defaultdict(set)
        for kind, id in _ID.findall(unread):
            named[kind.lower()].add(id)
        traces, sessions = named.pop("trace", set()), named.pop("session", set())
        self._spans.damaged.update(traces, map(hex_id, traces))
        self._sessions.lost.update(sessions)
        self._lost_results.update(*named.values())
        is_tail = unread.count("}") > unread.count("{")  # of a line whose start is lost
        if is_tail or not what.startswith("not "):
            self._sessions.lose_a_line()
            self._lost_a_message = True
            if not traces or _BATCH.search(unread):
                self._spans.lose_a_line()
        self._complain(where, what)

    def _complain(self, where: str, what: str) -> None:
        self.unread += 1
        if len(self.problems) < MAX_LISTED:
            self.problems.append(Problem(where, what))

    def is_hand_off(self, tool: str) -> bool:
        return self.hand_offs.get(tool, named_like_a_hand_off(tool))

    def _finished(self, trace: Trace) -> Trace:
        """Fill in what follows from the turns, where the recording does not say it."""
        if trace.format == "journal":
            return trace
        costs = []
        for turn in trace.turns:
            answers = False
            for call in turn.calls:
                trace.handed_off |= not call.error and self.is_hand_off(call.name)
                answers = answers or _is_answer(call)
            if turn.by == "model":
                trace.output = (answers and _take_answer(turn)) or turn.text or trace.output
                costs.append(turn.usage.cost if turn.usage else None)
        if trace.passed is not None:
            trace.outcome = (
                "correct" if trace.passed else "escalated" if trace.handed_off else "wrong"
            )
        if trace.cost is None and costs and None not in costs:
            trace.cost = sum(filter(None, costs))
        return trace


def read_traces(
    sources: Source | Iterable[Source],
    *,
    design: str | None = None,
    hand_offs: Iterable[str] = (),
    not_hand_offs: Iterable[str] = (),
    grades: bool = False,
) -> Reading:
    """The runs in files, folders and journals. Iterating raises TurnoutError if there are none.

    Args:
        design: Keep only this design's runs from a journal.
        hand_offs: Tools that pass a request to a person, beside those named as if they did.
        not_hand_offs: Tools that are named as if they did, and do not.
        grades: Give a journal's runs the grades that `turnout grade` stored.
    """
    named = dict.fromkeys(hand_offs, True) | dict.fromkeys(not_hand_offs, False)
    sources = [sources] if isinstance(sources, (str, PathLike)) else sources
    return Reading(sources, design, named, grades)


def shown(source: str) -> str:
    """A source's name, without the password that a database's URL may hold."""
    scheme, found, rest = source.partition("://")
    return f"{scheme}://{rest.rpartition('@')[2].partition('?')[0]}" if found else source


def batches(items: Iterator[T], size: int = _AT_ONCE) -> Iterator[list[T]]:
    """The items, a few at a time. A stage is faster while its code stays in the cache."""
    while batch := [*islice(items, size)]:
        yield batch


def _paths(path: Path) -> list[Path]:
    if not path.exists():
        raise TurnoutError(f"{path} does not exist. Give a file or a folder of recorded runs.")
    if not path.is_dir():
        return [path]
    return sorted(
        file
        for file in path.rglob("*")
        if file.name.lower().removesuffix(".gz").endswith(_SUFFIXES)
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
        and file.is_file()
    )


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _format(record: Any) -> Format | None:
    """The format whose record or envelope this is."""
    for format in FORMATS if isinstance(record, dict) else ():
        try:
            if format.matches(record) or (format.unwrap and format.unwrap(record) is not None):
                return format
        except MISSHAPEN:  # reading it will say why
            return format
    return None


def _is_loose(value: Json, among_others: bool) -> bool:
    if "role" in value and "stop_reason" in value:  # a response, unless in a list of messages
        return among_others
    wrapped = first(value.get("message"), "role") and "trace_id" not in value
    return bool(wrapped) or messages.is_message(value)


def _page(record: Json) -> list[Any] | None:
    """The records in a page of an API."""
    pages = [record[name] for name in _PAGES if isinstance(record.get(name), list)]
    if isinstance(record.get("trace"), dict):
        pages = [[record["trace"]]]
    if not pages or "messages" in record:
        return None
    return [inner for page in pages for inner in page]


def _is_answer(call: Call) -> bool:
    """Pydantic AI has a model give a typed answer by calling a tool."""
    named = call.name.startswith("final_result") and OUTPUT_TOOL.fullmatch(call.name)
    return bool(named) or call.result == "Final result processed."


def _take_answer(turn: Turn) -> Json:
    """Make the call that gives a typed answer the turn's text."""
    answers = [*filter(_is_answer, turn.calls)]
    turn.calls = [call for call in turn.calls if call not in answers]
    given = next((call for call in answers if not call.error), answers[0])
    turn.text = text(given.arguments)
    return given.arguments
