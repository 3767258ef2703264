"""An agent built elsewhere, as a design: Turnout runs it whole and counts what it spends."""

from __future__ import annotations

import copy
import re
import sys
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator
from importlib import import_module
from types import FunctionType
from typing import Any

from turnout import secrets
from turnout.errors import SetupError
from turnout.integrations.outside.exchange import OutsideExchange, Roles
from turnout.integrations.outside.tally import CallTally
from turnout.models.messages import OutOfCredit, ProviderDown
from turnout.models.model import ModelLike, Price, price_of
from turnout.models.providers.faults import Fault
from turnout.runtime.engine.exceptions import Halt
from turnout.runtime.engine.scope import Scope, current
from turnout.runtime.engine.stored.codec import Codec
from turnout.runtime.engine.threads import awaited
from turnout.runtime.engine.values import as_text, bounded
from turnout.runtime.runs.design import Design

# By the package that an agent's class comes from: its name, and the module that runs it.
_LIBRARIES = {
    "pydantic_ai": ("Pydantic AI", "pydantic_ai"),
    "langgraph": ("LangGraph", "langgraph"),
    "agents": ("OpenAI Agents", "openai_agents"),
}
_MODEL_CLIENTS = ("openai", "anthropic", "pydantic_ai")
# How each client says that it has no key. None of them has an error class for that.
_NO_KEY = re.compile(
    r"Missing credentials|Could not resolve authentication method|Set the `\w+_API_KEY` env"
)


class Outside(Design[Any]):
    """A design whose tools pass no gate. `outside` says what it is, for the report."""

    kind = "flow"
    outside: str
    roles: Roles | None = None  # None if its tools cannot be intercepted

    def __init__(self, name: str, price: Price | ModelLike | None) -> None:
        super().__init__(name)
        self.price = price if isinstance(price, Price | None) else price_of(price)

    def uses_own_model(self) -> bool:
        return True

    @property
    def input_codec(self) -> Codec:
        return Codec(Any, f"The input of {self.name}")

    @property
    def output_codec(self) -> Codec:
        return Codec(Any, f"The result of {self.name}")

    async def __call__(self, input: Any) -> Any:
        if current():
            raise SetupError(
                f"{self.name} passes no gate, so it is a design by itself. To use it in a flow, "
                "call its own library from a @tool.write."
            )
        return await self._alone(input)

    def corrected(self, roles: Roles) -> Outside:
        """A copy that also knows these roles of its tools."""
        copied = copy.copy(self)
        copied.roles = self.roles and self.roles.corrected(roles)
        return copied

    @abstractmethod
    async def answer(self, scope: Scope, input: Any, tally: CallTally) -> Any: ...

    async def perform(self, scope: Scope, input: Any) -> Any:
        run = scope.run
        if run.options.stand_in and self.roles is None:
            raise SetupError(f"{self.name} is {self.outside}, so its tools cannot be intercepted.")
        if scope.key in run.replay.opened:
            reason = f"{self.name} stopped part-way, and running it again could repeat what it did."
            scope.stop(Halt(reason, "departed"))
        scope.open(input=bounded(as_text(input), 400), outside=self.outside)
        await run.commit(None, "sync")  # like a write's intent: it is about to have effects
        try:
            output = await self.answer(scope, input, CallTally(scope, self.price))
        except Exception as error:
            self._stop_for_provider(scope, error)
            raise
        scope.raise_if_halted()
        return output

    def _stop_for_provider(self, scope: Scope, error: BaseException) -> None:
        """A provider that is down, or a bad key, is no more this design's fault than ours."""
        for cause in _causes(error):
            if _NO_KEY.search(str(cause)):
                said = secrets.printable(str(cause))
                raise SetupError(f"{self.name}'s model has no key: {said[:600]}") from None
            status = getattr(cause, "status_code", None)
            lost = any(kind.__name__.endswith("ConnectionError") for kind in type(cause).__mro__)
            if _packages(cause) & {*_MODEL_CLIENTS} and (status or lost):
                kind = Fault(status or 0, str(cause)).kind()
                said = f"{self.name}'s model gave no reply: {secrets.printable(str(cause))[:600]}"
                if kind is ProviderDown:
                    scope.run.stop(Halt(said, "provider_down", "failed"))
                if kind in (SetupError, OutOfCredit):
                    raise kind(secrets.mask(said)) from None


class _Built(Outside):
    """An agent that was built with another library, and runs in this process."""

    def __init__(
        self,
        agent: Any,
        name: str | None,
        price: Price | ModelLike | None,
        hooks: tuple[Callable[[Any], Any] | None, Callable[[Any], Any] | None],
        options: dict[str, Any],
        roles: Roles,
    ) -> None:
        self.builds = not is_outside_agent(agent) and callable(agent)
        self.outside = "built for each run" if self.builds else _library(agent)[0]
        super().__init__(name or getattr(agent, "name", None) or "outside", price)
        self.agent, self.hooks, self.options, self.roles = agent, hooks, options, roles
        # Without these, an edit to its prompt or tools would leave a study's old trials standing.
        self.origins = [agent] if self.builds else list(_origins(agent, self.homes))

    async def answer(self, scope: Scope, input: Any, tally: CallTally) -> Any:
        prepare, pick = self.hooks
        agent = await awaited(self.agent(scope.deps)) if self.builds else self.agent
        runner = import_module(f"turnout.integrations.outside.{_library(agent)[1]}")
        exchange = OutsideExchange(scope, tally, self.roles or Roles())
        input = prepare(input) if prepare else input
        result, output = await runner.run(agent, input, exchange, self.options)
        exchange.finish(output)
        return pick(result) if pick else output


def outside(
    agent: Any,
    *,
    name: str | None = None,
    input: Callable[[Any], Any] | None = None,
    output: Callable[[Any], Any] | None = None,
    price: Price | ModelLike | None = None,
    reads: Collection[str] = (),
    writes: Collection[str] = (),
    hand_offs: Collection[str] = (),
    **options: Any,
) -> Design[Any]:
    """A Pydantic AI agent, a compiled LangGraph graph or an OpenAI Agents agent, as a design.

    It uses its own model and tools, and no gate covers them. Turnout does intercept its tools: a
    backtest runs none of them, and a study with `writes=False` runs only the reads.

    Args:
        agent: The agent, or a function that builds one from each run's deps.
        input: Turns the run's input into the agent's.
        output: Picks the answer from the library's own result.
        price: Its model's rates, or a model to price it as, if not the published ones.
        reads: Tools that only read. Any other is a write, unless it is named like `get_order`.
        writes: Tools that change something, although they are named like reads.
        hand_offs: Tools that give the request to a person. A run that calls one is handed off.
        options: Passed to the library's own call, such as `max_turns` or `config`.
    """
    return _Built(agent, name, price, (input, output), options, Roles.of(reads, writes, hand_offs))


def is_outside_agent(value: object) -> bool:
    """Whether this is an agent of one of the libraries that `outside` runs."""
    return bool(_packages(value) & _LIBRARIES.keys())


def _packages(value: object) -> set[str]:
    return {kind.__module__.partition(".")[0] for kind in type(value).__mro__}


def _library(agent: object) -> tuple[str, str]:
    for package in _packages(agent) & _LIBRARIES.keys():
        if package == "langgraph" and not hasattr(agent, "ainvoke"):
            raise SetupError("Compile the graph first: outside(graph.compile()).")
        return _LIBRARIES[package]
    raise SetupError(
        "outside() takes a Pydantic AI agent, a LangGraph graph, an OpenAI Agents agent, or a "
        f"function that builds one; this is a {type(agent).__name__}. For a program, use Command."
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if error is None:
            return
        yield error
        error = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__


def _origins(agent: object, homes: list[dict[str, Any]]) -> Iterator[object]:
    """The modules that hold or wrap an agent, and the functions and prompts that they import."""
    for _, module in sorted(sys.modules.copy().items()):
        names = getattr(module, "__dict__", {})
        values = [*names.items()]
        if any(names is home for home in homes[:1]) or any(v is agent for _, v in values):
            yield module
            yield [v for n, v in values if type(v) in (str, FunctionType) and n[0] != "_"]
