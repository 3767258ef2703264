"""Runs the whole paths that `turnout compile` writes, with the agent as their fallback."""

from __future__ import annotations

import dataclasses
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

from turnout.errors import SetupError
from turnout.models.messages import Json
from turnout.runtime.agents.agent import Agent, ask
from turnout.runtime.agents.loop import Loop
from turnout.runtime.agents.output import Example, user_message
from turnout.runtime.engine.exceptions import ToolError
from turnout.runtime.engine.limits import UNSET
from turnout.runtime.engine.scope import Context, child, current, hand_off
from turnout.runtime.engine.stored_names import LEARNED, hash_as
from turnout.runtime.engine.values import as_text, bounded, identity, jsonable
from turnout.runtime.fallback import fallback
from turnout.runtime.flow import Flow, step
from turnout.runtime.guards import Guard, distinct
from turnout.runtime.read_ahead import call_key
from turnout.runtime.sources import Seen, Source, parsed
from turnout.runtime.tools.tool import Tool

# Recordings hash what a model is sent, so a change to these words makes them stale.
RESULTS = "These calls were already made for you:"
PROPOSAL = (
    "The proposed next call is {call}. {description}\n"
    "Set proceed to true only if the request and your instructions call for exactly this, now."
)

NOT_DONE = (
    "Call this instead of answering if the request needs any of these, which have not been "
    "called: {writes}."
)

T = TypeVar("T")
_Made = tuple[Any, Mapping[str, Any], Any]


class _OffPath(Exception):
    """A guard failed. The reason holds no customer's value, so equal ones can be counted."""


class Route:
    """One request on its way along a compiled path. Any method may find it off the path."""

    def __init__(self, agent: Agent[Any], request: Any) -> None:
        self._agent, self._input = agent, request
        self.request = Seen(parsed(user_message(request).text))
        self._made: list[_Made] = []
        self._fresh: dict[tuple[str, str], Seen | _OffPath] = {}
        self._wrote = False

    def one(self, source: Source, seen: Seen) -> Any:
        """The one value that the source finds. None, or several, is off the path."""
        values = distinct(source, seen)
        if len(values) != 1:
            raise _OffPath(f"{source} found {'several values' if values else 'nothing'}")
        return values[0]

    def require(self, guard: Guard, seen: Seen) -> None:
        if not guard.holds(seen):
            raise _OffPath(f"{guard} does not hold")

    async def read(self, name: str, arguments: Json, fill: Sequence[str] = ()) -> Seen:
        """Call a read. The model supplies the arguments named in `fill`."""
        tool = self._tool(name)
        if tool.writes:
            raise SetupError(
                f'A compiled path reads with "{name}", which is not declared a read. '
                f"Compile again with --writes {name}."
            )
        if fill:
            arguments = await self._propose(tool, arguments, fill)
        key = call_key(name, arguments)
        if key not in self._fresh:  # paths that start alike share their reads
            try:
                self._fresh[key] = await self._call(tool, arguments)
            except ToolError:
                self._fresh[key] = _OffPath(f"{name} failed")
        if isinstance(outcome := self._fresh[key], _OffPath):
            raise outcome
        return outcome

    async def write(self, name: str, arguments: Json, fill: Sequence[str] = ()) -> Seen:
        """Call a write, if the model agrees that it is wanted, through the tool's own gate.

        One that fails or is rejected goes to a person: the agent is never asked to try again.
        """
        tool = self._tool(name)
        arguments = await self._propose(tool, arguments, fill)
        self._wrote = True
        self._fresh.clear()
        return await self._call(tool, arguments)

    def _tool(self, name: str) -> Tool[Any]:
        if name not in self._agent.tools:
            raise SetupError(
                f'A compiled path calls "{name}", which the agent lacks '
                f"(it has: {', '.join(self._agent.tools) or 'none'}). Compile again."
            )
        return self._agent.tools[name]

    async def _call(self, tool: Tool[Any], arguments: Json) -> Seen:
        tool.validate(arguments)
        text = as_text(await tool(**arguments))
        self._made.append((tool.name, arguments, text))
        return Seen(parsed(text), arguments)

    async def _propose(self, tool: Tool[Any], known: Json, fill: Sequence[str]) -> Json:
        if not {*known, *fill} <= tool.function.hints.keys():
            raise _OffPath(f"{tool.name} no longer takes these arguments")
        fields = [("proceed", bool), *((f"with_{n}", tool.function.hints[n]) for n in fill)]
        call = f"{tool.name}({as_text(known | dict.fromkeys(fill, '?'))})"
        about = tool.schema.description if tool.schema.opening is None else tool.schema.opening
        proposal = PROPOSAL.format(call=call, description=about)
        answer: Any = await ask(
            self._agent.instructions,
            f"{self._told(self._input, self._made)}\n\n{proposal}",
            output=dataclasses.make_dataclass("Proposal", fields),
            model=self._agent.model,
            name=f"propose_{tool.name}",
        )
        if not answer.proceed:
            raise _OffPath(f"the model turned down {tool.name}")
        arguments = known | {name: jsonable(getattr(answer, f"with_{name}")) for name in fill}
        try:
            tool.validate(arguments)
        except ToolError:
            raise _OffPath(f"the arguments do not fit {tool.name}") from None
        return arguments

    async def _answer(self) -> Any:
        """One model step with the agent's instructions, examples, output type and check."""
        job = self._agent.job
        examples = [Example(self._told(e.input, e.calls), e.output) for e in job.examples]
        job = dataclasses.replace(job, tools=self._way_out(), read_ahead=(), examples=examples)
        told = self._told(self._input, self._made)
        scope = child("ask", "answer", identity(told))

        def answer() -> Awaitable[Any]:
            loop = Loop(job, scope, told)
            loop.input = self._input  # a check gets the request, as it does from the agent
            return loop.run()

        return await scope.once(job.answer.codec, answer)

    def _way_out(self) -> dict[str, Tool[Any]]:
        """No guard foresees a new kind of request, so the model may say that a write is missing."""
        made = {name for name, _, _ in self._made}
        writes = [name for name, t in self._agent.tools.items() if t.writes and name not in made]

        async def more_to_do() -> None:
            self._leave("the model asked for more than the path does")

        told = NOT_DONE.format(writes=", ".join(writes))
        return {"more_to_do": Tool(more_to_do, description=told)} if writes else {}

    def _leave(self, reason: str) -> NoReturn:
        """To the agent; but after a write, to a person."""
        after = ", after a write" if self._wrote else ""
        hand_off(f"Off the compiled path{after}: {reason}.", off_path=not self._wrote)

    def _told(self, request: Any, calls: Iterable[_Made]) -> str:
        scope = current()
        room = (scope.limits if scope else UNSET).result_characters
        lines = [
            f"{getattr(tool, 'name', tool)}({as_text(given)}) -> {bounded(as_text(result), room)}"
            for tool, given, result in calls
        ]
        return "\n".join([as_text(request), "", RESULTS, *lines]) if lines else as_text(request)

    async def _follow(self, paths: Sequence[Callable[[Route], Awaitable[None]]]) -> Any:
        reasons = []
        for path in paths:
            try:
                await path(self)
            except _OffPath as reason:
                reasons.append(f"{path.__name__}: {reason}")
                if self._wrote:
                    break
            else:
                return await self._answer()
        self._leave("; ".join(reasons))


@step(name=LEARNED)
async def _learned(paths: list[str], falls_back: float) -> Json:
    return {"paths": paths, "falls_back": falls_back}


def with_paths(
    agent: Agent[T], *paths: Callable[[Route], Awaitable[None]], falls_back: float = 0.0
) -> Flow[T]:
    """Try each path, then answer in one model call. The agent takes what fits none of them.

    Args:
        falls_back: The share of requests that the agent is expected to take.
    """

    async def follow(request: Any, ctx: Context[Any]) -> Any:
        if ctx.history or user_message(request).attachments:
            hand_off("Compiled paths take only a first message, in text.", off_path=True)
        await _learned([path.__name__ for path in paths], falls_back)
        return await Route(agent, request)._follow(paths)

    follow.__annotations__ = {"request": "Any", "ctx": "Context[Any]", "return": agent.output}
    hash_as(follow, "with_paths.<locals>.follow", agent, falls_back, paths)
    return fallback(Flow(follow, "compiled", deps=agent.deps, limits=agent.limits), agent)
