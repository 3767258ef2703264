"""An agent as another's tool, and the helpers that an agent may start for itself."""

from __future__ import annotations

from collections.abc import Coroutine, Mapping
from typing import Any, Protocol, TypeVar

from turnout.errors import SetupError
from turnout.journal.events import Intended, Opened, ToolEnded, each
from turnout.journal.records import Event
from turnout.runtime.engine.exceptions import Halt, ToolError
from turnout.runtime.engine.scope import Scope, child, current
from turnout.runtime.engine.stored.codec import Codec
from turnout.runtime.engine.stored_names import hash_as
from turnout.runtime.flow import attempt
from turnout.runtime.tools.tool import Tool

T = TypeVar("T", covariant=True)

START_HELPER = "start_helper"
MOST_DEPTH = 10

# Recordings hash what a model is sent, so a change to any of these words makes them stale.
HELPER_JOB = (
    "Give one independent piece of the work to a helper that has your tools, and get its report. "
    "It sees only the task that you write. You may start {most} in all."
)
HELPER = (
    "You are a helper. Do only the task that you are given, then report briefly. "
    "The rules of the agent that started you hold for you too:\n{instructions}"
)
NO_MORE_HELPERS = "No more helpers can start: the limit is {most}. Do this yourself."

# Ways of giving up that the caller may get round. Any other stop is meant for a person.
_OWN_TROUBLE = frozenset({"limit", "loop", "tool_failure", "check", "unusable", "context"})


class _Agent(Protocol[T]):
    """What a subagent needs of `Agent`, which is built on this module."""

    name: str
    instructions: str
    output: Any

    @property
    def tools(self) -> Mapping[str, Tool[Any]]: ...

    @property
    def output_codec(self) -> Codec: ...

    def __call__(self, input: Any) -> Coroutine[Any, Any, T]: ...

    def start(self, input: Any, *, by: str = ...) -> Coroutine[Any, Any, T]: ...

    def replace(self, **changes: Any) -> _Agent[T]: ...


class Subagent(Tool[T]):
    """Made by `Agent.as_tool`. It has no gate of its own: each write inside passes its own."""

    delegates = True

    def __init__(
        self, agent: _Agent[T], job: str, input: Any = str, name: str | None = None
    ) -> None:
        if not isinstance(job, str) or not job.strip():
            raise SetupError(f'Say what {agent.name} is for: as_tool("Find the order\'s status.").')

        async def delegate(task: Any) -> T:
            return await self._delegate(task)

        delegate.__annotations__ = {"task": input, "return": agent.output}
        hash_as(delegate, "Subagent.__init__.<locals>.delegate", self)
        super().__init__(delegate, name=name or agent.name, description=job)
        self.agent = agent
        self.writes = any(tool.writes for tool in agent.tools.values())

    async def _delegate(self, task: Any) -> T:
        call = current()
        if call is None:
            return await self.agent(task)
        self._admit(call)
        tried = child("attempt", self.name, "")
        outcome = await attempt(
            tried, self.agent.output_codec, lambda: self.agent.start(task, by=call.by)
        )
        if not isinstance(outcome, Halt):
            return outcome
        # After a write, a second try from a fresh context could make the same write again.
        if outcome.cause not in _OWN_TROUBLE or _wrote(tried):
            call.stop(outcome)
        raise ToolError(outcome.reason)

    def _admit(self, call: Scope) -> None:
        """Raise ToolError if this call may not start."""


class _StartHelper(Subagent[str]):
    """The tool with which an agent starts a copy of itself."""

    def __init__(self, helper: _Agent[str], most: int, level: int) -> None:
        super().__init__(helper, HELPER_JOB.format(most=most), name=START_HELPER)
        self._most, self._level = most, level

    def _admit(self, call: Scope) -> None:
        """Helpers are counted from the journal, so the count holds across a restart."""
        if call.key not in call.run.replay.opened:
            first = [scope for scope in call.outwards() if scope.kind == "agent"][self._level]
            started = sum(
                (opened["kind"], event.name) == ("delegate", self.name)
                for event, opened in each(Opened, events_inside(first))
            )
            if started >= self._most:
                raise ToolError(NO_MORE_HELPERS.format(most=self._most), retry=False)
        call.open()


def helper_tool(agent: _Agent[Any], most: int, depth: int) -> Tool[str]:
    """The tool with which an agent starts helpers. Those above the last level have it too."""
    if type(most) is not int or most < 1:
        raise SetupError(f"helpers={most!r}: give the most that may start, as a whole number.")
    if type(depth) is not int or not 1 <= depth <= MOST_DEPTH:
        raise SetupError(f"helper_depth={depth!r}: give a whole number from 1 to {MOST_DEPTH}.")
    below: list[Tool[str]] = []
    for level in reversed(range(depth)):
        helper = agent.replace(
            instructions=HELPER.format(instructions=agent.instructions),
            name="helper",
            tools=[*agent.tools.values(), *below],
            output=str,
            check=None,
            examples=(),
            read_ahead=(),
            limits=None,  # those of the agent that starts it already cover it
            helpers=0,
        )
        below = [_StartHelper(helper, most, level)]
    return below[0]


def events_inside(scope: Scope) -> list[Event]:
    """All that the run has recorded within one call, at any depth."""
    keys, found = {scope.key}, []
    for event in scope.run.events:
        if event.scope in keys:
            keys.add(event.key)
            found.append(event)
    return found


def had_rejection(scope: Scope) -> bool:
    """Whether a person rejected a write inside this call."""
    return any(ended.get("rejected") for _, ended in each(ToolEnded, events_inside(scope)))


def _wrote(scope: Scope) -> bool:
    events = events_inside(scope)
    failed = {event.key for event, ended in each(ToolEnded, events) if "error" in ended}
    return any(event.key not in failed for event, _ in each(Intended, events))
