"""The tool calls of one agent call: what a model asks for, and what code reads ahead for it."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from turnout.errors import SetupError
from turnout.journal.records import Json
from turnout.models.messages import Message, ToolCall
from turnout.runtime.agents.earlier_calls import earlier_messages
from turnout.runtime.agents.output import user_message
from turnout.runtime.agents.subagent import START_HELPER, had_rejection
from turnout.runtime.engine.exceptions import Halt, ToolError
from turnout.runtime.engine.limits import LoopGuard
from turnout.runtime.engine.scope import Scope, child
from turnout.runtime.engine.transcript import tool_message
from turnout.runtime.engine.values import as_text, identity, jsonable
from turnout.runtime.read_ahead import ReadAhead
from turnout.runtime.tools.call import Invocation
from turnout.runtime.tools.tool import Tool

READ_AHEAD = "These calls were already made for you. Use their results, and do not make them again."
SKIPPED = (
    "This was not done, because your call of {tool} before it did not go through. "
    "Ask for it again if it is still right."
)
MOST_CALLS_IN_A_TURN = 200


@dataclass(slots=True)
class _Call:
    """One of the calls of a turn."""

    tool: Tool[Any] | None
    arguments: Json | ToolError
    scope: Scope
    signature: tuple[str, str]
    marks: Json

    @property
    def label(self) -> str:
        return self.tool.name if self.tool else "A call of an unknown tool"

    @property
    def is_write(self) -> bool:
        return bool(self.tool and self.tool.policy)

    @property
    def may_write(self) -> bool:
        """True for a write, and for a subagent that has one."""
        return bool(self.tool and self.tool.writes)

    def follows(self, earlier: _Call) -> bool:
        """Whether this call must wait for one that the model asked for before it."""
        if self.label == earlier.label == START_HELPER:  # they are given independent work
            return False
        return self.is_write or earlier.is_write or (self.may_write and earlier.may_write)

    def make(self) -> Awaitable[Json]:
        return Invocation(self.tool, self.scope, self.arguments, self.marks).make()

    async def make_after(self, ahead: Sequence[tuple[_Call, asyncio.Task[Json]]]) -> Json:
        # If an earlier process began this call, its turn had come.
        replay, key = self.scope.run.replay, self.scope.key
        if self.scope.is_recorded or key in replay.gates or key in replay.opened:
            return await self.make()
        for earlier, task in ahead:
            outcome = await asyncio.shield(task)
            if isinstance(self.arguments, ToolError) or not (self.may_write and earlier.may_write):
                continue
            if "error" in outcome or (not earlier.is_write and had_rejection(earlier.scope)):
                self.marks |= {"skipped": True, "arguments": jsonable(self.arguments)}
                self.arguments = ToolError(SKIPPED.format(tool=earlier.label))
        return await self.make()


class Toolbox:
    """Makes an agent's calls, and stops the agent if it goes round in circles."""

    def __init__(
        self, scope: Scope, tools: Mapping[str, Tool[Any]], rules: Sequence[Any], input: str
    ) -> None:
        self.scope, self.tools = scope, tools
        self.guard = LoopGuard(scope.limits)
        try:
            self.ahead = ReadAhead(rules, tools) if rules else None
        except SetupError as error:
            scope.run.abort(error)
        if self.ahead:
            if scope.is_message:  # the agent holds the run's whole conversation
                for earlier, key, events in earlier_messages(scope):
                    if earlier:
                        own = [event for event in events if event.scope == key]
                        self.ahead.recall(user_message(earlier.input).text, own)
            self.ahead.saw_input(input)

    async def call_all(self, wanted: Sequence[ToolCall]) -> list[Message]:
        """One result for each call, in the order asked."""
        if len(wanted) > MOST_CALLS_IN_A_TURN:
            too_many = f"The model asked for {len(wanted)} tool calls at once."
            self.scope.stop(Halt(f"{too_many} The most is {MOST_CALLS_IN_A_TURN}.", "limit"))
        calls = [
            self._prepare(c.name, c.arguments, "model", call=place)
            for place, c in enumerate(wanted)
        ]
        for call in calls:
            reason = self.guard.before(call.scope.name, call.signature)
            if reason and call.scope.key not in self.scope.run.replay.results:
                self.scope.stop(Halt(reason, "loop"))
        if len(calls) > 1 and (
            reason := self.guard.too_many(c.signature for c in calls if c.is_write)
        ):
            self.scope.stop(Halt(reason, "loop"))
        outcomes = await self._make(calls)
        # The same call twice in one turn is one try, since the model has not seen the first result.
        tries: dict[tuple[str, str], tuple[_Call, Json]] = {}
        failed: dict[str, str] = {}
        worked, results = set(), []
        for asked, call, outcome in zip(wanted, calls, outcomes, strict=True):
            results.append(tool_message(asked, outcome))
            if "skipped" in outcome:
                continue
            tries[call.signature] = call, outcome
            if "error" in outcome:
                failed[call.label] = outcome["error"]
            else:
                worked.add(call.label)
        for call, outcome in tries.values():
            wrote, final = call.may_write and "error" not in outcome, outcome.get("retry") is False
            self.guard.saw(call.signature, outcome["text"], wrote=wrote, final=final)
        if label := self.guard.after_turn(failed, worked):
            self.scope.stop(Halt(f"{label} kept failing: {failed[label]}", "tool_failure"))
        return results

    async def read_ahead(self) -> str:
        """Make the reads that the rules predict, and return a note of their results."""
        lines = []
        while self.ahead and (wanted := self.ahead.next()):
            calls = [self._prepare(read.tool, as_text(read.arguments), "code") for read in wanted]
            for call, outcome in zip(calls, await self._make(calls), strict=True):
                if "error" not in outcome:
                    lines.append(
                        f"{call.label}({as_text(outcome['arguments'])}) -> {outcome['text']}"
                    )
        return "\n".join([READ_AHEAD, *lines]) if lines else ""

    def _prepare(self, name: str, text: str, by: str, **marks: int) -> _Call:
        tool, name, asked = self.tools.get(name), as_text(name[:64]), text
        arguments: Json | ToolError
        try:
            if tool is None:
                raise ToolError(
                    f'There is no tool "{name}". The tools are: {", ".join(self.tools) or "none"}.'
                )
            arguments = tool.from_model(as_text(text))
            text = identity(arguments)
        except ToolError as error:
            arguments = error
        # A write must be found again even if its arguments have a default such as a fresh uuid.
        key = asked if tool and tool.policy else text
        return _Call(tool, arguments, child("tool", name, key, by), (name, text), marks)

    async def _make(self, calls: Sequence[_Call]) -> list[Json]:
        outcomes = [await calls[0].make()] if len(calls) == 1 else await _in_order(calls)
        if self.ahead:
            for call, outcome in zip(calls, outcomes, strict=True):
                self.ahead.saw_outcome(call.label, outcome)
        return outcomes


async def _in_order(calls: Sequence[_Call]) -> list[Json]:
    """Make one turn's calls. Reads run together, and a write waits for all that came before it.

    The model chose a later write before it knew how an earlier one would end. So if that one is
    rejected or fails, the later one is not made, and the model is told.
    """
    started: list[tuple[_Call, asyncio.Task[Json]]] = []
    for call in calls:
        ahead = [(earlier, task) for earlier, task in started if call.follows(earlier)]
        started.append((call, asyncio.create_task(call.make_after(ahead))))
    tasks = [task for _, task in started]
    try:
        await asyncio.wait(tasks)
    except asyncio.CancelledError:
        for task in tasks:
            task.cancel()
        raise
    finally:
        for task in tasks:
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return [task.result() for task in tasks]
