"""A log as a backtest needs it: its conversations, its tools, and an index of its reads.

The conversations wait on disk. Memory holds only a few numbers for each conversation and for each
distinct read, so a log may be far larger than memory.
"""

from __future__ import annotations

import hashlib
import marshal
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from turnout.backtest.shapes import defaults, infer
from turnout.errors import TurnoutError
from turnout.integrations.outside.exchange import Roles
from turnout.models.messages import Json, Schema
from turnout.models.prices import Price
from turnout.runtime.endings import Action, Ending, as_number, equal, names_its_subject
from turnout.runtime.engine.values import digest
from turnout.text import text_of, value_of
from turnout.traces.analysis.runs import measure
from turnout.traces.effects import named_like_a_hand_off, named_like_a_read, require_known
from turnout.traces.origins.runs import case_of, mark
from turnout.traces.read import OUTPUT_TOOL, Source, read_traces
from turnout.traces.readers.spool import Spool
from turnout.traces.trace import Call, Trace

Kind = Literal["read", "write", "hand-off", "subagent", "output"]
EXAMPLES = 200  # calls of each tool, kept to infer its schema
AGREEMENTS = 2  # between conversations, to show that a tool tells every customer the same
_VARIES = (0, -1)  # in the index, a read that gave two different results


class LoggedCall(NamedTuple):
    """A call of a tool in one conversation.

    Attributes:
        result: None if the log does not hold it.
        after: How many of the conversation's writes had succeeded before this call.
        inside: For a subagent, the places of the calls that it made.
    """

    tool: str
    arguments: Json
    result: str | None
    error: bool
    kind: Kind
    after: int
    inside: tuple[int, ...] = ()


@dataclass(slots=True)
class LoggedConversation:
    """One logged run: what the customer said, what the agent did, and how it ended."""

    id: str
    messages: list[str]
    calls: list[LoggedCall]
    ending: Ending
    instructions: str
    tools: list[Schema]
    handed_off_at: int | None  # the message during which a tool handed it off
    ends_at_hand_off: bool  # the agent said nothing after that call
    facts: Json  # its group, outcome, fees and the like, which each trial keeps
    run: tuple[str, int] | None  # its journal and its number there, if it was read from one
    tenant: str


@dataclass(slots=True)
class LoggedTool:
    """What the whole log shows of one tool. `basis` says how its kind is known."""

    name: str
    kind: Kind
    basis: Literal["you", "the log", "the design", "its name", "default"]
    calls: int = 0
    described: Schema | None = None
    defaults: Json = field(default_factory=dict)
    examples: list[Json] = field(default_factory=list)
    results: list[str] = field(default_factory=list)

    @property
    def schema(self) -> Schema:
        if self.described and self.described.schema:
            return self.described
        about = self.described.description if self.described else ""
        return Schema(self.name, about, infer(self.examples or [{}]))


class Log:
    """Reads the sources once. Tools that are not known to be reads are taken for writes.

    Args:
        roles: The user's corrections, by tool name.
        declared: For each tool that a candidate defines, whether it writes.
        design: Use only this design's runs from a journal.
        price: What tokens cost, where the log has no fees.
    """

    def __init__(
        self,
        sources: Source | Iterable[Source],
        *,
        roles: Roles = Roles(),  # noqa: B008 (it cannot be changed)
        declared: dict[str, bool] | None = None,
        design: str | None = None,
        price: Price | None = None,
    ) -> None:
        self.roles, self.declared, self.price = roles, declared or {}, price
        self.reading = read_traces(
            sources,
            design=design,
            hand_offs=roles.hand_offs,
            not_hand_offs=roles.reads | roles.writes,
        )
        self.tools: dict[str, LoggedTool] = {}
        self.places: dict[str, int] = {}  # of each conversation in the spool, by its id
        self.marks: dict[str, str] = {}  # by which a compiled file names what it learned from
        self.models: Counter[str] = Counter()
        self.tokens = [0, 0]  # sent and written, over all conversations
        self.tokens_counted = True  # and not estimated from the length of the text
        self.several_agents = 0  # conversations in which more than one agent spoke
        self.outputs: list[Any] = []  # examples of the typed outputs
        self.in_prose = 0  # conversations that ended with neither one nor a hand-off
        self.repeated: Counter[str] = Counter()  # by tool, reads made again before any write
        self.varied: Counter[str] = Counter()  # and those of them that gave another result
        self._agreed: Counter[str] = Counter()  # or the result that another conversation got
        self._spool, self._hash = Spool(), hashlib.blake2b(digest_size=16)
        weakref.finalize(self, self._spool.close)
        self._setups: dict[bytes, int] = {}
        self._index: dict[int, tuple[int, int]] = {}  # a read, to its result's hash and its place
        self._ids: Counter[str] = Counter()
        for trace in self.reading:
            self._add(trace)
        if not self.places:
            why = "; ".join(f"{n:,} {reason}" for reason, n in self.reading.left_out.items())
            raise TurnoutError(
                f"No conversation in the log can be backtested ({why}). A backtest needs the "
                "text of messages and tool calls, so export the log with its content."
            )
        require_known(roles.named, [*self.tools, *self.declared])

    @property
    def digest(self) -> str:
        """A hash of all that was read."""
        return self._hash.hexdigest()

    def __iter__(self) -> Iterator[LoggedConversation]:
        return map(self.conversation, self.places)

    def conversation(self, id: str) -> LoggedConversation:
        messages, calls, ending, setup, *rest = marshal.loads(self._spool.get(self.places[id]))
        instructions, tools = marshal.loads(self._spool.get(setup))
        logged = [LoggedCall._make(call) for call in calls]
        writes = [Action(c.tool, c.arguments) for c in logged if c.kind == "write" and not c.error]
        schemas = [Schema(*tool) for tool in tools]
        return LoggedConversation(
            id, messages, logged, Ending(writes, *ending), instructions, schemas, *rest
        )

    def tool(self, name: str, effect: Any = None) -> LoggedTool:
        """What the log knows of a tool, or would take it for. `effect` is what a call declares."""
        found = self.tools.get(name)
        if found and (effect is None or (found.kind, found.basis) == ("write", "the log")):
            return found
        kind, basis = self._classify(name, effect)
        found = found or LoggedTool(name, kind, basis)
        found.kind, found.basis = kind, basis
        return found

    def _classify(self, name: str, effect: Any) -> tuple[Kind, Any]:
        if name in self.roles.reads or name in self.roles.writes:
            return ("read" if name in self.roles.reads else "write"), "you"
        if self.reading.is_hand_off(name):
            return "hand-off", "you" if name in self.roles.hand_offs else "its name"
        if effect:
            return effect, "the log"
        if name in self.declared:
            return ("write" if self.declared[name] else "read"), "the design"
        if OUTPUT_TOOL.fullmatch(name):
            return "output", "its name"
        return ("read", "its name") if named_like_a_read(name) else ("write", "default")

    def borrow(self, tool: str, arguments: Json, tenant: str = "") -> LoggedCall | None:
        """This read as a conversation of the tenant made it before any write, if all agree on it.

        A read with no id may depend on who is signed in, as `get_balance()` does. So it is lent
        only if the log shows that its tool gives the same answers to all.
        """
        place = self._index.get(self._key(tool, arguments, tenant), _VARIES)[1]
        for_all = self._agreed[tool] >= AGREEMENTS and not self.varied[tool]
        if place < 0 or not (for_all or names_its_subject(Action(tool, arguments))):
            return None
        calls = map(LoggedCall._make, marshal.loads(self._spool.get(place))[1])
        usual = self.tools[tool].defaults
        same = (c for c in calls if c.tool == tool and not c.after and c.result is not None)
        return next((c for c in same if equal(usual | c.arguments, usual | arguments)), None)

    def _key(self, tool: str, arguments: Json, tenant: str) -> int:
        usual = self.tools[tool].defaults if tool in self.tools else {}
        return hash((tenant, tool, _frozen(usual | arguments)))

    def _add(self, trace: Trace) -> None:
        messages, replies, handed_off_at = self._exchanges(trace)
        if not any(messages):
            self.reading.left_out["with no message from a user that was answered"] += 1
            return
        if trace.outcome == "unscored":
            self.reading.left_out["that the log marks as broken"] += 1
            return
        calls, output = self._calls(trace), _typed_output(trace)
        if trace.format == "journal":
            replies[-1] = "" if trace.output is None else text_of(trace.output)
        self.in_prose += output is None and not trace.handed_off
        if output is not None and len(self.outputs) < EXAMPLES:
            self.outputs.append(output)
        last, spoken = trace.turns[-1], trace.model_turns
        run = measure(trace, (), self.price)[0]
        facts = {
            "group": f"{trace.task}/{trace.case}" if trace.case else digest(*messages),
            "outcome": "escalated" if trace.handed_off else trace.outcome,
            "harmed": trace.harmed,
            "approvals": trace.approvals,
            "fees": run.cost,
            "fees_basis": run.basis,
            "model_calls": len(spoken),
            "aliases": trace.aliases,
        }
        record = (
            messages,
            calls,
            (trace.handed_off, output, replies),
            self._setup(trace),
            handed_off_at,
            any(self.reading.is_hand_off(call.name) for call in last.calls),
            facts,
            (trace.source.removesuffix(f" run {trace.id}"), trace.number) if trace.number else None,
            trace.tenant,
        )
        self._ids[trace.id] += 1
        id = trace.id or "1"
        while id in self.places:
            id = f"{trace.id}#{self._ids[trace.id]}"
            self._ids[trace.id] += id in self.places
        # Version 2 writes equal values as equal bytes.
        packed = marshal.dumps(record, 2)
        self._hash.update(packed + id.encode(errors="replace"))
        self.places[id] = place = self._spool.add(packed)
        self.marks[id] = mark(case_of(trace))
        self.models.update({turn.model for turn in spoken if turn.model})
        self.tokens = [self.tokens[0] + run.input_tokens, self.tokens[1] + run.output_tokens]
        self.tokens_counted &= run.counted
        self.several_agents += len({turn.agent for turn in spoken}) > 1
        self._index_reads(calls, place, trace.tenant)

    def _exchanges(self, trace: Trace) -> tuple[list[str], list[str], int | None]:
        """The messages that the agent answered, its replies, and when a tool handed off."""
        messages: list[str] = []
        replies: list[str] = []
        waiting: list[str] = []
        handed_off_at = None
        for turn in trace.turns:
            if turn.by == "user":
                waiting.append(turn.text)
                continue
            if waiting:
                messages.append("\n\n".join(waiting))
                replies.append("")
                waiting = []
            if replies and turn.text and not turn.calls:
                replies[-1] = turn.text
            if trace.handed_off and any(self.reading.is_hand_off(c.name) for c in turn.calls):
                handed_off_at = len(messages) - 1
        if waiting and trace.format == "journal":  # code alone may have answered it
            return [*messages, *waiting], replies + [""] * len(waiting), handed_off_at
        return messages, replies, handed_off_at

    def _calls(self, trace: Trace) -> list[tuple[Any, ...]]:
        for schema in trace.tools:
            tool = self.tools[schema.name] = self.tool(schema.name)
            if not (tool.described and tool.described.schema):
                tool.described, tool.defaults = schema, defaults(schema.schema)
        made = [(turn.agent, call) for turn in trace.turns for call in turn.calls]
        relayed = _relayed(trace)
        calls, after = [], 0
        for place, (agent, call) in enumerate(made):
            tool = self.tools[call.name] = self.tool(call.name, call.effect)
            delegates = call.delegates or (agent, call.result) in relayed
            if delegates or _passes_to_agent(call):
                tool.kind, tool.basis = "subagent", "the log"
            tool.calls += 1
            if not call.error and len(tool.examples) < EXAMPLES:
                tool.examples.append(call.arguments)
                tool.results += [] if call.result is None else [call.result[:20_000]]
            end = place + 1
            while delegates and end < len(made) and made[end][0] != agent:
                end += 1
            # A journal holds every result, so a call without one was never made.
            error = call.error or (call.result is None and trace.format == "journal")
            inside = tuple(range(place + 1, end))
            calls.append((call.name, call.arguments, call.result, error, tool.kind, after, inside))
            after += tool.kind == "write" and not error
        return calls

    def _setup(self, trace: Trace) -> int:
        """Most conversations share their instructions and tools, so each set is stored once."""
        tools = [(tool.name, tool.description, tool.schema) for tool in trace.tools]
        packed = marshal.dumps((trace.system, tools), 2)
        key = hashlib.sha256(packed).digest()
        if key not in self._setups:
            self._setups[key] = self._spool.add(packed)
            self._hash.update(key)
        return self._setups[key]

    def _index_reads(self, calls: list[tuple[Any, ...]], place: int, tenant: str) -> None:
        seen = set()
        for tool, arguments, result, _, kind, after, _ in calls:
            if after:
                return
            if kind == "read" and result is not None:
                key, entry = self._key(tool, arguments, tenant), (hash(result), place)
                known = self._index.setdefault(key, entry)
                if known is not entry:
                    self.repeated[tool] += 1
                    if known[0] != entry[0]:
                        self.varied[tool] += 1
                        self._index[key] = _VARIES
                    elif key not in seen:
                        self._agreed[tool] += 1
                seen.add(key)


def _frozen(value: Any) -> Any:
    """A value that hashes alike whenever `equal` holds."""
    if isinstance(value, dict):
        return frozenset((n, _frozen(v)) for n, v in value.items() if v is not None)
    if isinstance(value, list):
        return tuple(map(_frozen, value))
    number = as_number(value)
    return value if number is None else str(number.normalize())


def _relayed(trace: Trace) -> set[tuple[str, str]]:
    """Each agent, with the last words of another that spoke between two of its own turns.

    Some exporters do not show that a tool was an agent. Its result is then those words.
    """
    found, spoke = set(), set()
    for before, turn in pairwise(trace.model_turns if trace.format != "journal" else ()):
        spoke.add(before.agent)
        if turn.agent != before.agent and turn.agent in spoke and before.text:
            found.add((turn.agent, before.text))
    return found


def _passes_to_agent(call: Call) -> bool:
    """A transfer between agents, as the OpenAI Agents SDK and LangGraph record it."""
    said = call.result or ""
    return (
        call.name.startswith("transfer_")
        and said.startswith(('{"assistant":', "{'assistant':", "Successfully transferred"))
        and not named_like_a_hand_off(call.name)
    )


def _typed_output(trace: Trace) -> Any:
    """The final output as JSON, or None if it was free text."""
    if trace.format == "journal":
        return None if isinstance(trace.output, str) else trace.output
    last = "".join(turn.text for turn in trace.model_turns[-1:])
    value = value_of(last) if last[:1] in ("{", "[") else None
    return None if isinstance(value, str) else unwrapped(value)


def unwrapped(output: Any) -> Any:
    """Libraries put a typed output that is no object under the key "response"."""
    return (
        output["response"] if isinstance(output, dict) and list(output) == ["response"] else output
    )
