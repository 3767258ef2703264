"""`ask`, where the model fills in one step, and `Agent`, where it picks the steps."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any, TypedDict, TypeVar, Unpack, overload

from turnout.errors import SetupError
from turnout.journal.records import Delivery, Item
from turnout.models.messages import Attachment, Message
from turnout.models.model import ModelLike
from turnout.runtime.agents.earlier_calls import calls_made, earlier_messages
from turnout.runtime.agents.loop import Job, Loop
from turnout.runtime.agents.output import Example, answer_for, user_message
from turnout.runtime.agents.subagent import Subagent, helper_tool
from turnout.runtime.engine.function import UserFunction
from turnout.runtime.engine.limits import AGENT_TURNS, Limits
from turnout.runtime.engine.scope import Scope, child, current
from turnout.runtime.engine.stored.codec import Codec
from turnout.runtime.engine.transcript import conversation
from turnout.runtime.engine.values import identity
from turnout.runtime.read_ahead import ReadAhead
from turnout.runtime.runs.design import Design
from turnout.runtime.tools.tool import Tool

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
_ANY_INPUT = Codec(Any, "The agent's input")


class AskOptions(TypedDict, total=False):
    """What `ask` and `Agent` both take.

    Attributes:
        check: Gets the answer, and the input if it takes two arguments. It passes with None or
            True, and fails with False or a sentence on what to fix, which the model is shown.
        model: Wins over the run's.
        retries: How many unusable or failing answers are tried again. By default 2.
        examples: Worked examples.
        name: For the journal and reports.
    """

    check: Callable[..., Any] | None
    model: ModelLike | None
    retries: int
    examples: Sequence[Example]
    name: str | None


class AgentOptions(AskOptions, total=False):
    """What only an `Agent` takes.

    Attributes:
        tools: All that the agent may call.
        read_only: Refuse any tool that writes.
        read_ahead: Rules from `turnout compile`.
        helpers: How many helpers one call of the agent may start, theirs included. By default none.
        helper_depth: How many levels of helpers there may be. By default 1: they start none.
        limits: On each call of the agent, and all inside it.
        deps: A function that makes `Context.deps`, if the run has none.
        on_person: Called with each inbox item, when the agent is run alone.
        on_reply: Called with each reply, at least once, when the agent is run alone.
    """

    tools: Iterable[Tool[Any]]
    read_only: bool
    read_ahead: Sequence[Any]
    helpers: int
    helper_depth: int
    limits: Limits | None
    deps: Any
    on_person: Callable[[Item], object] | None
    on_reply: Callable[[Delivery], object] | None


def _job(instructions: str, output: Any, options: AskOptions, allowed: type) -> Job:
    if unknown := options.keys() - allowed.__annotations__.keys():
        raise TypeError(
            f"Unknown option {min(unknown)}=. There are: {', '.join(allowed.__annotations__)}."
        )
    if not isinstance(instructions, str):
        raise SetupError(
            f"Instructions are text, and come first. Got a {type(instructions).__name__}."
        )
    check = options.get("check")
    return Job(
        instructions,
        answer_for(output),
        UserFunction(check) if check else None,
        options.get("model"),
        options.get("retries", 2),
        options.get("examples", ()),
    )


class Agent(Design[T_co]):
    """A model that picks its own steps, within limits. Await it in a flow, or run it alone."""

    kind = "agent"

    @overload
    def __init__(self: Agent[str], instructions: str, **options: Unpack[AgentOptions]) -> None: ...
    @overload
    def __init__(
        self, instructions: str, *, output: type[T_co], **options: Unpack[AgentOptions]
    ) -> None: ...
    @overload
    def __init__(
        self: Agent[Any], instructions: str, *, output: Any, **options: Unpack[AgentOptions]
    ) -> None: ...
    def __init__(
        self, instructions: str, *, output: Any = str, **options: Unpack[AgentOptions]
    ) -> None:
        name = options.get("name")
        super().__init__(
            name or "agent",
            options.get("deps"),
            options.get("limits"),
            options.get("on_person"),
            options.get("on_reply"),
        )
        self.job = _job(instructions, output, options, AgentOptions)
        self.instructions, self.output, self.model = instructions, output, self.job.model
        self.check, self.examples = options.get("check"), self.job.examples
        self.read_only = options.get("read_only", False)
        self.tools = self.job.tools = self._toolset(options.get("tools", ()))
        self.options: AgentOptions = {**options, "tools": list(self.tools.values())}
        if helpers := options.get("helpers", 0):
            start = helper_tool(self, helpers, options.get("helper_depth", 1))
            self.tools = self.job.tools = self._toolset([*self.tools.values(), start])
        self.job.read_ahead = options.get("read_ahead", ())
        if self.job.read_ahead:
            ReadAhead(self.job.read_ahead, self.tools)  # refuses a rule that would write
        # A named agent keeps its place in a waiting run when its instructions are reworded.
        self.named = bool(name)
        self._identity = "" if name else instructions

    def _toolset(self, tools: Iterable[Tool[Any]]) -> dict[str, Tool[Any]]:
        named: dict[str, Tool[Any]] = {}
        for tool in tools:
            if not isinstance(tool, Tool):
                name = getattr(tool, "__name__", repr(tool))
                raise SetupError(f"{name} is not a tool. Mark it with @tool.read or @tool.write.")
            if named.setdefault(tool.name, tool) is not tool:
                raise SetupError(f'Two tools are called "{tool.name}". Give one another name=.')
            if self.read_only and tool.writes:
                raise SetupError(
                    f"This agent is read-only, and {tool.name} writes. Call it from the flow."
                )
        return named

    def replace(self, **changes: Any) -> Agent[T_co]:
        """A copy with other options."""
        return Agent(
            **{"instructions": self.instructions, "output": self.output, **self.options, **changes}
        )

    def as_tool(self, job: str, *, input: Any = str, name: str | None = None) -> Tool[T_co]:
        """This agent as another's tool. Each call has a fresh context that holds only its input.

        Args:
            job: What it is for, as the calling model reads it.
            input: The type of its one argument, `task`. It returns its own `output` type.
            name: In place of the agent's.
        """
        return Subagent(self, job, input, name)

    @property
    def input_codec(self) -> Codec:
        return _ANY_INPUT

    @property
    def output_codec(self) -> Codec:
        return self.job.answer.codec

    def __call__(self, input: Any) -> Coroutine[Any, Any, T_co]:
        return self._alone(input) if current() is None else self.start(input)

    def start(
        self, input: Any, *, by: str = "code", history: Sequence[Message] = (), note: str = ""
    ) -> Coroutine[Any, Any, T_co]:
        """One call inside a run. The model reads the history, the input and then the note."""
        scope = child("agent", self.name, identity([self._identity, input]), by)
        scope.limit(self.limits)
        return scope.once(
            self.output_codec, lambda: self._loop(scope, input, history, self.limits, note)
        )

    async def perform(self, scope: Scope, input: Any) -> T_co:
        history: list[Message] = []
        for exchange, key, events in earlier_messages(scope):
            if exchange:
                own = (event for event in events if event.scope == key)
                history = conversation(own, user_message(exchange.input), history)
            # A message that went to a person may be one that the provider refuses, so leave it out.
            elif calls := calls_made(events, scope.limits.result_characters):
                history.append(Message("user", calls))
        return await self._loop(scope, input, history, scope.limits)

    async def _loop(
        self,
        scope: Scope,
        input: Any,
        history: Sequence[Message],
        own: Limits | None,
        note: str = "",
    ) -> T_co:
        await self.provide_deps(scope)
        if self.read_only:
            scope.forbid_writes(f"the read-only agent {self.name}")
        most_turns = None if own and own.turns is not None else AGENT_TURNS
        loop = Loop(self.job, scope, input, history, most_turns)
        if note:
            loop.note("work_so_far", note)
        value: T_co = await loop.run()
        return value


@overload
def ask(
    instructions: str,
    input: Any = None,
    *,
    attachments: Sequence[Attachment] = (),
    **options: Unpack[AskOptions],
) -> Coroutine[Any, Any, str]: ...
@overload
def ask(
    instructions: str,
    input: Any = None,
    *,
    output: type[T],
    attachments: Sequence[Attachment] = (),
    **options: Unpack[AskOptions],
) -> Coroutine[Any, Any, T]: ...
@overload
def ask(
    instructions: str,
    input: Any = None,
    *,
    output: Any,
    attachments: Sequence[Attachment] = (),
    **options: Unpack[AskOptions],
) -> Coroutine[Any, Any, Any]: ...
def ask(
    instructions: str,
    input: Any = None,
    *,
    output: Any = str,
    attachments: Sequence[Attachment] = (),
    **options: Unpack[AskOptions],
) -> Coroutine[Any, Any, Any]:
    """One model step. An answer that keeps missing its type or its check hands the run off.

    Awaited outside a flow, it gets a run of its own and raises `NotDone` instead.
    """
    job, name = _job(instructions, output, options, AskOptions), options.get("name")
    if attachments:
        input = [*attachments] if input is None else [input, *attachments]
    if current() is None:
        options["name"] = name or "ask"
        return Agent(instructions, output=output, **options)(input)
    shape = job.answer.schema.name if job.answer.schema else ""
    scope = child("ask", name or "ask", identity(["" if name else instructions, shape, input]))
    return scope.once(job.answer.codec, lambda: Loop(job, scope, input).run())
