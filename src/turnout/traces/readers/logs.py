"""Message logs of the OpenAI chat, OpenAI Responses and Anthropic APIs.

A record is a whole conversation, a request, a response, or a request with its response. Each
request repeats the history, so records that continue one another are joined into one run.
"""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, starmap
from operator import attrgetter
from typing import Any, NamedTuple

from turnout.models.messages import Json
from turnout.runtime.engine.limits import CHARACTERS_PER_TOKEN
from turnout.traces.readers import fields, messages
from turnout.traces.readers.fields import Used, decoded, first, mapping, text
from turnout.traces.readers.messages import UNIQUE_ID, Said
from turnout.traces.readers.spool import Spool
from turnout.traces.trace import Trace

_REQUESTS = ("request", "request_body", "body", "params", "kwargs")
_RESPONSES = ("response", "response_body", "completion", "result")
_HISTORIES = ("messages", "input", "conversation", "history", "items")
_as_row = attrgetter(*Said.__slots__)


def _request(record: Json) -> Json | None:
    if isinstance(first(record, *_HISTORIES), list) or ("model" in record and "input" in record):
        return record
    if isinstance(decoded(record.get("messages")), list):
        return record
    inner = mapping(first(record, *_REQUESTS))
    return _request(inner) if inner else None


def _response(record: Json) -> Json | None:
    if "choices" in record or record.get("object") == "response" or "stop_reason" in record:
        return record if first(record, "choices", "output", "content") is not None else None
    if isinstance(record.get("output"), list) or record.get("role") == "assistant":
        return record
    inner = mapping(first(record, *_RESPONSES, "body", "message"))
    return _response(inner) if inner else None


def matches(record: Json) -> bool:
    return _request(record) is not None or _response(record) is not None


def _format(request: Json, response: Json, history: Any) -> str:
    if "choices" in response:
        return "openai-chat"
    if "input" in request or "output" in response:
        return "openai-responses"
    if "system" in request or "stop_reason" in response:
        return "anthropic-messages"
    for message in history if isinstance(history, list) else ():
        if not isinstance(message, dict) or "tool_calls" in message:
            break
        if "call_id" in message:
            return "openai-responses"
        content = message.get("content") or mapping(message.get("message")).get("content")
        if isinstance(content, list) and any(first(p, "type") == "tool_use" for p in content):
            return "anthropic-messages"
    described = any(first(tool, "input_schema") for tool in fields.listed(request.get("tools")))
    claude = "claude" in text(request.get("model")) and "max_tokens" in request
    return "anthropic-messages" if described or claude else "openai-chat"


def _reply(response: Json, record: Json) -> list[Said]:
    """A response is one call, however many items it has."""
    if not response:
        return []
    said = messages.understood(messages.read(response, "assistant"))
    counted = response.get("usage") or record.get("usage")
    used = fields.usage(counted, first(record, "cost", "response_cost"))
    reply = messages.as_one_reply(said)
    reply.name, reply.used = text(response.get("model")), used
    return [reply, *(message for message in said if message.role == "tool")]


def _marks(said: list[Said], mark: int, salt: int | None) -> array[int]:
    """A hash of the conversation up to each message, leaving out system text, which may vary.

    With a salt it restarts at each provider-made call id, so a shortened history still matches.
    """
    marks = array("q")
    for message in said:
        if message.calls:
            id = message.calls[0][0]
            mark = salt if salt is not None and len(id) >= UNIQUE_ID else mark
            mark = hash((mark, id, message.calls[0][1]))
        elif message.role != "system":
            mark = hash((mark, message.role, message.text.strip()))
        marks.append(mark)
    return marks


class _About(NamedTuple):
    """What a record says beside its messages. Only one with no response has the last three."""

    id: str
    case: str | None
    passed: bool | None
    format: str
    where: str
    tools: Any
    cost: float | None = None
    used: Used | None = None
    model: str = ""


@dataclass(slots=True)
class _Entry:
    """What stays in memory of a record."""

    marks: array[int]
    salt: int | None
    answered: bool  # it holds a response
    follows: str  # the id of the response that it continues
    parent: int | None = None
    known: int = 0  # how many of its messages the parent already holds


class Logs:
    """Takes records in any order, then gives the runs that they make up."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._entries: dict[int, _Entry] = {}
        self._responses: dict[str, int] = {}
        self._seen: set[int] = set()
        self._unanswered: dict[str, int] = {}

    def add(self, record: Json, where: str) -> bool:
        """False if this very response has been read before."""
        request, response = _request(record) or {}, _response(record) or {}
        history = decoded(first(request, *_HISTORIES))
        said = messages.read_all(history) + _reply(response, record)
        if not said:
            raise ValueError("it holds no message with a known role")
        system = first(request, "system", "instructions") or response.get("instructions")
        said = messages.read(system, "system") + said
        if id := text(response.get("id")):
            identity = hash((id, repr(said[-1])))
            if identity in self._seen:
                return False
            self._seen.add(identity)
        labels = mapping(request.get("metadata")) | fields.labels(record)
        case, thread = fields.case(labels), fields.conversation(labels)
        pair = text(first(record, "custom_id", "request_id"))
        asked = None if request else self._unanswered.pop(pair, None)
        start = hash((thread, case, text(labels.get("trial"))))
        salt = start if response or "model" in request else None
        if asked is not None:
            start, salt = self._entries[asked].marks[-1], self._entries[asked].salt
        about: tuple[Any, ...] = (
            thread or fields.label(record.get("id")) or id or where,
            case or None,
            fields.grade(labels),
            _format(request, response, history),
            where,
            first(request, "tools", "functions") or response.get("tools"),
        )
        if not response:
            cost, used = fields.number(record.get("cost")), fields.usage(labels.get("usage"))
            about += cost, used, text(request.get("model"))
        place = self._spool.add((about, list(map(_as_row, said))))
        follows = text((response | request).get("previous_response_id"))
        self._entries[place] = _Entry(
            _marks(said, start, salt), salt, bool(response), follows, asked
        )
        if id:
            self._responses[id] = place
        if not response:
            self._unanswered[pair] = place
        return True

    def runs(self) -> Iterator[tuple[str, Callable[[], Trace]]]:
        """Each run's place, and a function that builds it."""
        self._link()
        children: dict[int | None, list[int]] = defaultdict(list)
        for place, entry in self._entries.items():
            children[entry.parent].append(place)
        left = dict.fromkeys(self._entries)
        # Records that continue one another in a ring have no root, so any of them serves as one.
        for root in [*children[None], *left]:
            if root in left:
                family = [root]
                for place in family:
                    del left[place]
                    family += [child for child in children.get(place, ()) if child != root]
                abouts, rows = zip(*map(self._spool.get, family), strict=True)
                skips = [0, *(self._entries[place].known for place in family[1:])]
                about = [*starmap(_About, abouts)]
                yield about[0].where, partial(_trace, about, rows, skips)

    def _link(self) -> None:
        """Give each record the one that it continues, preferring one that nothing continues yet."""
        taken = {entry.parent for entry in self._entries.values()}
        free: dict[int, list[int]] = defaultdict(list)
        answered: dict[int, int] = {}
        for place, entry in reversed(self._entries.items()):
            if place not in taken:
                free[entry.marks[-1]].append(place)
            if entry.answered:
                answered[entry.marks[-1]] = place
        for entry in self._entries.values():
            if entry.parent is None:
                entry.parent = self._responses.get(entry.follows)
            known = len(entry.marks) - 1
            while entry.parent is None and known:
                mark = entry.marks[known - 1]
                if mark != entry.marks[-1]:
                    entry.parent = free[mark].pop() if free.get(mark) else answered.get(mark)
                    entry.known = 0 if entry.parent is None else known
                known -= 1


def _trace(records: list[_About], rows: Sequence[Any], skips: list[int]) -> Trace:
    transcript = messages.Transcript()
    for about, own, skip in zip(records, rows, skips, strict=True):
        said = [*starmap(Said, own)]
        if about.used:
            _share_usage(about.used, said, skip)
        for message in said[skip:]:
            if message.role == "assistant":
                message.name = message.name or about.model
            transcript.add(message)
    return Trace(
        records[0].id,
        transcript.turns,
        transcript.system,
        fields.schemas(next((about.tools for about in records if about.tools), None)),
        case=records[0].case,
        passed=next((each.passed for each in reversed(records) if each.passed is not None), None),
        cost=records[-1].cost,
        format=records[-1].format,
        source=records[0].where,
    )


def _share_usage(total: Used, said: list[Said], skip: int) -> None:
    """Divide a record's tokens among the replies that it adds, unless they have their own."""
    replies = [n for n in range(skip, len(said)) if said[n].role == "assistant"]
    if not replies or any(said[n].used for n in replies):
        return
    sizes = [1 + len(each.text + repr(each.calls)) // CHARACTERS_PER_TOKEN for each in said]
    before = [*accumulate(sizes, initial=1)]
    # What the text does not explain, such as the tools' schemas, is the same in each call.
    fixed = max(total[0] - sum(before[n] for n in replies), 0) // len(replies)
    shares = fields.divided(total, [(before[n] + fixed, sizes[n]) for n in replies])
    for n, used in zip(replies, shares, strict=True):
        said[n].used = used
