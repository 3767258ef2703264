"""Read files, folders and journals of recorded runs, in any known format, into traces."""

from __future__ import annotations

import hashlib
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from turnout.errors import TurnoutError
from turnout.models.messages import Json
from turnout.traces.effects import named_like_a_hand_off
from turnout.traces.readers import files, langfuse, langsmith, logs, messages, otel, tau, tau2
from turnout.traces.readers.fields import MISSHAPEN, first
from turnout.traces.readers.spans import Spans
from turnout.traces.readers.spool import Spool
from turnout.traces.trace import Trace

Source = str | PathLike[str]

FORMATS = (
    "a Turnout journal; OpenAI chat, OpenAI Responses and Anthropic message logs; OpenTelemetry "
    "GenAI and OpenInference spans; Langfuse and LangSmith exports; τ-bench and τ²-bench results"
)
SUFFIXES = (".json", ".jsonl", ".ndjson", ".db")
MAX_LISTED = 20

_SPAN_READERS = (langsmith, langfuse, otel)
_PAGES = ("data", "spans", "runs", "traces", "results", "post", "patch")


@dataclass(frozen=True, slots=True)
class Problem:
    where: str
    what: str


class Reading:
    """Runs, read as they are iterated. The counts describe the last pass."""

    def __init__(
        self, sources: Iterable[Source], design: str | None, hand_offs: Iterable[str]
    ) -> None:
        self.sources = [fspath(source) for source in sources]
        self.design = design
        self.hand_offs = frozenset(hand_offs)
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

    def __iter__(self) -> Iterator[Trace]:
        self._begin()
        designs: set[str] = set()
        for trace in self._traces():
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
        return f"Found no runs in {names}.{causes} Turnout reads, as JSON or JSON Lines: {FORMATS}."

    def _traces(self) -> Iterator[Trace]:
        with closing(Spool()) as for_logs, closing(Spool()) as for_spans:
            self._logs, self._spans = logs.Logs(for_logs), Spans(for_spans)
            for source in self.sources:
                for trace in self._source(source):
                    trace.group = shown(source)
                    yield trace
            for joiner in (self._logs, self._spans):
                for where, build in joiner.runs():
                    try:
                        built = build()
                    except MISSHAPEN as error:
                        self._refuse(where, error)
                        continue
                    if built is None:
                        self.left_out["with no span of a model or a tool"] += 1
                    else:
                        built.group = self._groups[where.rpartition(":")[0]]
                        yield built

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
            except (OSError, EOFError, zlib.error) as error:
                self._complain(str(path), getattr(error, "strerror", None) or str(error))

    def _journal(self, location: str) -> Iterator[Trace]:
        from turnout.traces.readers import journal

        try:
            yield from journal.read(location, lambda why: self.left_out.update([why]))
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
        began = ""
        for where, value in files.values(path, self._complain):
            if value is not files.END_OF_LIST and _is_loose(value, bool(loose)):
                began = began if loose else where
                loose.append(value)
                continue
            if loose:
                yield from self._record({"messages": loose}, began)
                loose = []
            if value is not files.END_OF_LIST:
                yield from self._record(value, where)
        if loose:
            yield from self._record({"messages": loose}, began)

    def _record(self, record: Any, where: str) -> Iterator[Trace]:
        inside: list[Any] | None = None
        trace = None
        try:
            if not isinstance(record, dict):
                raise ValueError("not a JSON object")
            if tau.matches(record):
                trace = tau.read(record, where)
            elif tau2.matches(record):
                trace = self._once(tau2.read(record, where))
            elif (inside := _unwrap(record)) is not None:
                pass
            elif reader := next((r for r in _SPAN_READERS if r.matches(record)), None):
                self._spans.add(reader.read(record), where)
            elif logs.matches(record):
                self.repeats += not self._logs.add(record, where)
            else:
                keys = ", ".join(key[:20] for key in list(record)[:5]) or "none"
                raise ValueError(f"not a known format (its keys: {keys})")
        except MISSHAPEN as error:
            self._refuse(where, error)
        if trace:
            yield trace
        for place, inner in enumerate(inside or (), 1):
            yield from self._record(inner, f"{where} item {place}")

    def _once(self, trace: Trace) -> Trace | None:
        identity = hash((trace.id, trace.case, trace.task, len(trace.turns), trace.cost))
        if trace.id and identity in self._seen:
            self.repeats += 1
            return None
        self._seen.add(identity)
        return trace

    def _refuse(self, where: str, error: Exception) -> None:
        plain = type(error) is ValueError
        self._complain(where, str(error)[:200] if plain else "a field has the wrong shape")

    def _complain(self, where: str, what: str) -> None:
        self.unread += 1
        if len(self.problems) < MAX_LISTED:
            self.problems.append(Problem(where, what))

    def is_hand_off(self, tool: str) -> bool:
        return tool in self.hand_offs or named_like_a_hand_off(tool)

    def _finished(self, trace: Trace) -> Trace:
        """Fill in what follows from the turns, where the recording does not say it."""
        if trace.format == "journal":
            return trace
        spoken = trace.model_turns
        trace.handed_off = any(self.is_hand_off(c.name) and not c.error for c in trace.calls)
        trace.output = next((turn.text for turn in reversed(spoken) if turn.text), None)
        if trace.passed is not None:
            trace.outcome = (
                "correct" if trace.passed else "escalated" if trace.handed_off else "wrong"
            )
        if trace.cost is None and spoken:
            costs = [turn.usage.cost if turn.usage else None for turn in spoken]
            trace.cost = None if None in costs else sum(filter(None, costs))
        return trace


def read_traces(
    sources: Source | Iterable[Source], *, design: str | None = None, hand_offs: Iterable[str] = ()
) -> Reading:
    """The runs in files, folders and journals. Iterating raises TurnoutError if there are none.

    Args:
        design: Keep only this design's runs from a journal.
        hand_offs: Tools that pass a request to a person, beside those named as if they did.
    """
    return Reading(
        [sources] if isinstance(sources, (str, PathLike)) else sources, design, hand_offs
    )


def shown(source: str) -> str:
    """A source's name, without the password that a database's URL may hold."""
    scheme, found, rest = source.partition("://")
    return f"{scheme}://{rest.rpartition('@')[2].partition('?')[0]}" if found else source


def _paths(path: Path) -> list[Path]:
    if not path.exists():
        raise TurnoutError(f"{path} does not exist. Give a file or a folder of recorded runs.")
    if not path.is_dir():
        return [path]
    return sorted(
        file
        for file in path.rglob("*")
        if file.name.lower().removesuffix(".gz").endswith(SUFFIXES)
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
        and file.is_file()
    )


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _is_loose(value: Json, among_others: bool) -> bool:
    if "role" in value and "stop_reason" in value:  # a response, unless in a list of messages
        return among_others
    wrapped = first(value.get("message"), "role") and "trace_id" not in value
    return bool(wrapped) or (messages.is_message(value) and not _is_span(value))


def _is_span(value: Json) -> bool:
    return any(reader.matches(value) for reader in _SPAN_READERS)


def _unwrap(record: Json) -> list[Any] | None:
    """The records in an export's envelope, or in a page of an API."""
    if "spanId" in record:  # by far the most numerous kind of record
        return None
    if "simulations" in record or "simulation_index" in record:
        return tau2.simulations(record)
    for unwrap in (otel.unwrap, langfuse.unwrap):
        if (inside := unwrap(record)) is not None:
            return inside
    pages = [record[name] for name in _PAGES if isinstance(record.get(name), list)]
    if isinstance(record.get("trace"), dict):
        pages = [[record["trace"]]]
    if not pages or "messages" in record or _is_span(record):
        return None
    return [inner for page in pages for inner in page]
