"""Spans of any exporter, gathered by trace and put together as turns.

A model call is counted where its span is, never in the history that later spans repeat. A tool
call is counted once, whether the model's reply shows it, its own span does, or both.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from operator import attrgetter
from sys import intern
from typing import Any

from turnout.traces.readers import fields, messages
from turnout.traces.readers.fields import MISSHAPEN, Used, decoded, first, mapping
from turnout.traces.readers.messages import MOST_OPEN, Said
from turnout.traces.readers.spool import Spool
from turnout.traces.readers.threads import Ends, Mark, continued, left, threads
from turnout.traces.trace import Call, Trace, Turn

UNKNOWN = "?"  # the trace of a span that names only its parent
_START, _KIND = attrgetter("start"), attrgetter("kind")


@dataclass(slots=True)
class Span:
    """A span, or a part of one that was logged apart. Contents stay as the exporter wrote them."""

    trace: str
    id: str
    parent: str = ""
    kind: str = ""  # model, tool, agent, or "" for any other
    name: str = ""  # of the model, the tool or the agent
    start: float = 0.0
    end: Any = None  # as written, since it is seldom needed
    input: Any = None
    output: Any = None
    system: Any = None
    tools: Any = None
    used: Used | None = None
    error: str = ""
    call_id: str = ""  # of the tool call, or of the model's response
    case: str = ""
    passed: bool | None = None
    events: Any = None  # messages that came as events or log records, not yet told in from out
    format: str = ""
    conversation: str = ""


_as_row = attrgetter(*Span.__slots__)


class Spans:
    """Takes spans in any order and from any file, then gives the runs that they make up."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._traces: dict[str, list[int]] = defaultdict(list)
        self._strays: list[tuple[str, int]] = []
        self._parents: dict[str, str] = {}  # of the strays
        self._batch: list[Span] = []  # the latest spans, while they are of one trace
        self._where = ""
        self._follows: dict[str, Mark] = {}  # the traces that go on from a reply
        self.damaged: set[str] = set()  # traces with a span that could not be read
        self._latest = ""  # the trace of the record before, if that was a span
        self._after_a_gap = False

    def lose_a_line(self) -> None:
        """Spans of unknown traces are lost here, so the traces on either side may lack some."""
        self.damaged.add(self._latest)
        self._after_a_gap = True

    def end(self) -> None:
        """The next span does not stand beside the last: a file or another record is between."""
        self._latest, self._after_a_gap = "", False

    def add(self, spans: list[Span], where: str) -> None:
        for span in spans:
            if not span.trace or not span.id:
                raise ValueError("a span has no trace id or no id")
            if span.trace == UNKNOWN:
                self._strays.append((span.id, self._spool.add((where, [_as_row(span)]))))
                self._parents[span.id] = span.parent or self._parents.get(span.id, "")
                continue
            if span.trace != self._latest or self._after_a_gap:
                if self._after_a_gap:
                    self.damaged.add(span.trace)
                self._flush()
                self._latest, self._after_a_gap, self._where = span.trace, False, where
            self._batch.append(span)

    def _flush(self) -> None:
        if self._batch:
            places = self._traces[trace := self._batch[0].trace]
            if not places:  # most traces come in one piece, which saves reading them twice
                self._note_start(trace, self._batch)
            # The spans go first, since marshal is faster with values that nothing else holds.
            rows, self._batch = [*map(_as_row, self._batch)], []
            places.append(self._spool.add((self._where, rows)))

    def _note_start(self, trace: str, parts: list[Span]) -> None:
        spans = _gathered(parts).values()
        self._follows.pop(trace, None)
        try:
            calls = _requests(spans)
            if calls and (mark := continued(_case(spans), calls[0].input)):
                self._follows[trace] = mark
        except MISSHAPEN:  # it is reported when the trace is built
            pass

    def runs(self) -> Iterator[tuple[str, Callable[[], Trace | None]]]:
        """Each run's place, and a function that builds it, or finds no call in it."""
        self._flush()
        if self._strays:
            self._place_strays()
        for trace, places in self._traces.items():
            if len(places) > 1 or self._strays:
                self._note_start(trace, self._parts(trace)[1])
        for thread in threads(self._traces, self._follows, self._ends):
            where, parts = self._parts(thread[0])
            for trace in thread[1:]:
                for span in self._parts(trace)[1]:  # a span's id is unique only within its trace
                    span.id, span.parent = trace + span.id, span.parent and trace + span.parent
                    parts.append(span)
            yield where, partial(_trace, thread, parts, where, self.damaged)

    def _parts(self, trace: str) -> tuple[str, list[Span]]:
        """Where the trace begins, and its spans."""
        places = self._traces[trace]
        where, rows = self._spool.get(places[0])
        for place in places[1:]:
            rows += self._spool.get(place)[1]
        return where, [*starmap(Span, rows)]

    def _ends(self, trace: str) -> Ends | None:
        spans = _gathered(self._parts(trace)[1]).values()
        if not (calls := _requests(spans)):
            return None
        return calls[0].start, left(_case(spans), calls[-1].input, calls[-1].output)

    def _place_strays(self) -> None:
        wanted = {*self._parents, *self._parents.values()}
        placed = ((span.id, trace) for trace in self._traces for span in self._parts(trace)[1])
        homes = {id: trace for id, trace in placed if id in wanted}
        for id, place in self._strays:
            chain = {id}
            while id not in homes and (parent := self._parents.get(id)) and parent not in chain:
                chain.add(id := parent)
            home = homes.get(id, id)
            homes.update(dict.fromkeys(chain, home))
            self._traces[home].append(place)


def _merged(span: Span, other: Span) -> Span:
    """The first, with its gaps filled from the second."""
    pairs = zip(_as_row(span), _as_row(other), strict=True)
    row: list[Any] = [own if own or own is False else filler for own, filler in pairs]
    return Span(*row)


def _gathered(parts: list[Span]) -> dict[str, Span]:
    spans = {part.id: part for part in parts if not part.events}
    if len(spans) == len(parts):  # each span came whole
        return spans
    spans = {}
    events: dict[str, dict[str, Any]] = defaultdict(dict)
    for part in parts:
        spans[part.id] = _merged(spans[part.id], part) if part.id in spans else part
        for event in part.events or ():  # a log record that was read twice is still one message
            events[part.id][repr(event)] = event
    for id, found in events.items():
        sent = [message for side, _, message in found.values() if side == "in"]
        given = [message for side, _, message in found.values() if side == "out"]
        spans[id] = _merged(spans[id], Span("", "", input=sent, output=given[:1]))
    return spans


def _requests(spans: Iterable[Span]) -> list[Span]:
    """The model calls whose input was logged, in order."""
    return sorted([span for span in spans if span.kind == "model" and span.input], key=_START)


def _case(spans: Iterable[Span]) -> str:
    for span in spans:
        if span.case:
            return span.case
    return ""


def _trace(ids: list[str], parts: list[Span], where: str, damaged: set[str]) -> Trace | None:
    if not damaged.isdisjoint(ids):
        raise ValueError("the trace that begins here has a span that could not be read")
    spans = _gathered(parts)
    above = _nearest_above(spans)
    run = _Run()
    calls = _without_wrappers(spans, above)
    calls.sort(key=_START)
    if "model" not in map(_KIND, calls):
        for span in spans.values():
            outer = span.kind == "agent" or not (span.kind or span.parent)
            if outer and span.output:
                run.whole(span)
    subagents = {outer.id for id, outer in above.items() if spans[id].kind in ("model", "agent")}
    format, tools = "", None
    for span in calls:
        format, tools = format or span.format, tools or span.tools
        owner = above.get(span.id)
        while owner and owner.kind == "model":
            owner = above.get(owner.id)
        agent = owner.name if owner else ""
        if span.kind == "model":
            run.model(span, agent)
        else:
            inside = owner is not None and owner.kind == "agent"
            run.tool(span, agent, inside).delegates = span.id in subagents
    if not run.transcript.turns:
        return None
    schemas = fields.schemas(tools) if tools else []
    trace = Trace("", run.transcript.turns, run.transcript.system, schemas)
    for span in spans.values():
        format = format or span.format
        if span.conversation or span.case:
            trace.id, trace.case = trace.id or span.conversation, trace.case or span.case or None
        if span.passed is not None:
            trace.passed = span.passed and trace.passed is not False
    trace.id, trace.aliases = trace.id or ids[0], tuple(ids)
    trace.format, trace.source = format, where
    return trace


def _nearest_above(spans: dict[str, Span]) -> dict[str, Span]:
    """For each span that has one, the nearest around it that is a model, a tool or an agent."""
    above: dict[str, Span] = {}
    placed: set[str] = set()
    for id, span in spans.items():
        if span.parent not in spans:
            continue
        chain: dict[str, Span] = {}
        while id in spans and id not in placed and id not in chain:
            chain[id], id = spans[id], spans[id].parent
        outer = spans[id] if id in placed else None  # else a missing parent, or a ring of parents
        for inner in reversed(chain.values()):
            if outer and (nearest := outer if outer.kind else above.get(outer.id)):
                above[inner.id] = nearest
            outer = inner
        placed.update(chain)
    return above


def _without_wrappers(spans: dict[str, Span], above: dict[str, Span]) -> list[Span]:
    """Layers of instrumentation each give the same call a span. Keep the innermost."""
    inner: dict[str, list[str]] = {}
    for id, outer in above.items():
        span = spans[id]
        if outer.kind == span.kind and (span.kind == "model" or _same_tool(outer, span)):
            inner.setdefault(outer.id, []).append(id)
    kept: list[Span] = []
    replies: dict[str, int] = {}
    for id, span in spans.items():
        if span.kind in ("model", "tool") and id not in inner:
            while inner and id in above and inner.get(above[id].id) == [id]:
                id, span = above[id].id, _merged(span, above[id])
            twin = replies.get(span.call_id) if span.call_id else None
            if twin is not None and _overlap(span, kept[twin]):
                kept[twin] = _merged(kept[twin], span)
            else:
                replies[span.call_id] = len(kept)
                kept.append(span)
    return kept


def _overlap(one: Span, other: Span) -> bool:
    ends = [fields.moment(span.end) or span.start for span in (one, other)]
    return one.start < ends[1] and other.start < ends[0]


def _same_tool(outer: Span, span: Span) -> bool:
    if outer.call_id and span.call_id:
        return span.kind == "tool" and outer.call_id == span.call_id
    return span.kind == "tool" and outer.name == span.name


def _arguments(tool: Span) -> Any:
    given = fields.arguments(tool.input)
    decorated = given.get("args") == [] and isinstance(given.get("kwargs"), dict)
    return given["kwargs"] if decorated else given  # as a decorator saw the call


def _outcome(output: Any) -> tuple[str | None, bool | None]:
    """A tool's result, and whether it is marked as an error. It may be wrapped in a message."""
    if isinstance(output, str) and "tool_call_id" not in output:
        return output, None
    body = decoded(output)
    if isinstance(body, dict) and "tool_call_id" in (mapping(body.get("kwargs")) or body):
        said = messages.read({"role": "tool"} | body.get("kwargs", body))
        return (said[0].text, said[0].error) if said else (None, None)
    return None if body is None else messages.result_text(output), None


class _Run:
    """Turns, built from the spans of model and tool calls in the order in which they began."""

    def __init__(self) -> None:
        self.transcript = messages.Transcript()
        self._unmatched: list[Call] = []  # asked for by a model, and no span has shown them yet
        self._last: dict[str, Turn] = {}
        self._heard: set[tuple[int, str]] = set()
        self._sent: tuple[str, list[Any]] = "", []

    def model(self, span: Span, agent: str) -> None:
        # Each call repeats the history, so reading all of it would take the square of the time.
        request, response = self._request(span.input), decoded(span.output)
        history = request if type(request) is list else first(request, "messages") or request
        old = len(history) if type(history) is list else 0  # up to the model's last message
        while old and not (
            type(last := history[old - 1]) is dict and last.get("role") == "assistant"
        ):
            old -= 1
        sent = messages.read(history[old:] if old else request)
        if not self.transcript.system:
            system = span.system
            if not system and dict in (type(request), type(response)):
                system = first(request, "system", "instructions")
                system = system or first(first(request, "config"), "system_instruction")
                system = system or first(response, "instructions")
            stated = messages.read(system, "system") if system else None
            for said in stated or (messages.read(history[:2]) if old else sent):
                if said.role == "system":
                    self.transcript.add(said)
        self._hear(sent, old)
        given = messages.read(response, "assistant")
        reply = messages.as_one_reply(given)
        reply.name, reply.used = span.name or reply.name, span.used or reply.used
        if not reply.used:
            reply.used = fields.usage(first(response, "usage", "usage_metadata", "usageMetadata"))
        self._speak(reply, agent)
        for said in given:
            if said.role == "tool":
                self.transcript.answer(said)

    def _request(self, given: Any) -> Any:
        """Where JSON text begins with the last request's messages, only the rest is parsed."""
        if type(given) is not str:
            return given
        opening, known = self._sent
        more = known and given.startswith(opening) and decoded("[" + given[len(opening) :])
        request = known + more if more and type(more) is list else decoded(given)
        if type(request) is list and given[-1] == "]":
            self._sent = f"{given[:-1]},", request
        return request

    def whole(self, span: Span) -> None:
        """An agent whose model calls have no spans. Words that follow its calls begin a new one."""
        given = messages.read(span.output, "assistant")
        if not any(said.role == "user" for said in given):
            self._hear(messages.read(span.input))
        pieces: list[Said] = []
        for said in [*given, Said("other")]:
            if pieces and (said.role != "assistant" or (said.text and pieces[-1].calls)):
                self._speak(messages.as_one_reply(pieces), span.name)
                pieces = []
            if said.role == "assistant":
                pieces.append(said)
            else:
                self.transcript.add(said)

    def _speak(self, reply: Said, agent: str) -> None:
        turn = self._last[agent] = self.transcript.speak(reply, agent)
        if len(self._unmatched) > MOST_OPEN:
            del self._unmatched[:-MOST_OPEN]
        self._unmatched += turn.calls

    def _hear(self, sent: list[Said], skipped: int = 0) -> None:
        """Take in what is new since the model last spoke."""
        old = len(sent)
        while old and sent[old - 1].role != "assistant":
            old -= 1
        place = skipped + old
        # A later call with no history is a step that code prompts, not the user speaking again.
        user = place or not self._last
        for said in sent[old:]:
            if said.role == "tool" and (said.id or said.name):
                self.transcript.answer(said)
            elif said.role == "user" and user and (place, said.text) not in self._heard:
                self._heard.add((place, said.text))
                self.transcript.add(said)
            place += 1

    def tool(self, span: Span, agent: str, inside_agent: bool) -> Call:
        if span.call_id and self._unmatched and self._unmatched[0].id == span.call_id:
            call: Call | None = self._unmatched.pop(0)
        else:
            call = self._match(span, _arguments(span))
        if call is None:
            call = Call(intern(span.name or "(unnamed)"), _arguments(span), id=span.call_id)
            turn = self._last.get(agent)
            if turn and (span.call_id or inside_agent or not (turn.text or turn.calls)):
                turn.calls.append(call)
            else:
                self.transcript.turns.append(Turn("code", calls=[call], agent=agent))
        result, flagged = _outcome(span.output)
        call.result = span.error or call.result if result is None else result
        failed = call.error if result is None else flagged or fields.looks_failed(result)
        call.error = bool(span.error or failed)
        return call

    def _match(self, span: Span, given: Any) -> Call | None:
        def closeness(call: Call) -> int:
            if span.call_id and call.id == span.call_id:
                return 4
            if call.name == span.name:
                return 3 if call.arguments == given else 2
            # Some exporters decorate the name, and name a transfer between agents after its target.
            handoff = span.name.startswith("handoff") and call.name.startswith("transfer_to")
            return int(handoff or call.name in span.name.replace(".", " ").split())

        ranks = list(map(closeness, self._unmatched))
        return self._unmatched.pop(ranks.index(max(ranks))) if any(ranks) else None
