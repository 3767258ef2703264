"""Running an agent of the OpenAI Agents SDK as an outside design."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any

import agents
from agents.models import get_default_model
from agents.sandbox import SandboxAgent

from turnout.integrations.outside.exchange import OutsideExchange
from turnout.integrations.outside.tally import CallTally
from turnout.models.messages import Json, Usage
from turnout.runtime.engine.exceptions import Halt, ToolError
from turnout.runtime.engine.values import as_text, jsonable
from turnout.text import value_of

_CAUSES: dict[type[Exception], str] = {
    agents.MaxTurnsExceeded: "limit",
    agents.ModelRefusalError: "refusal",
    agents.InputGuardrailTripwireTriggered: "check",
    agents.OutputGuardrailTripwireTriggered: "check",
    agents.ToolInputGuardrailTripwireTriggered: "check",
    agents.ToolOutputGuardrailTripwireTriggered: "check",
}


class _Counting(agents.RunHooks[Any]):
    """Hooks that report each model call to the tally."""

    def __init__(self, tally: CallTally, config: Any) -> None:
        self.tally = tally
        self.model = config.get("model") if isinstance(config, dict) else config and config.model

    async def on_llm_end(self, context: Any, agent: Any, response: agents.ModelResponse) -> None:
        model = self.model or agent.model or get_default_model()
        name = model if isinstance(model, str) else str(getattr(model, "model", ""))
        text = "".join(agents.ItemHelpers.extract_text(item) or "" for item in response.output)
        self.tally.add(name.removeprefix("openai/"), _usage(response.usage, 1), text)
        self.tally.scope.raise_if_halted()


class _Copies:
    """Copies of an agent and of those that it can transfer to, whose tools pass the exchange."""

    def __init__(self, exchange: OutsideExchange) -> None:
        self.exchange = exchange
        # Each original is kept, so that no other object takes its id.
        self._made: dict[int, tuple[Any, Any]] = {}

    def named(self, name: str) -> Any:
        return next((made for _, made in self._made.values() if made.name == name), None)

    def agent(self, agent: Any) -> Any:
        if id(agent) in self._made:
            return self._made[id(agent)][1]
        refuse = self.exchange.cannot_intercept
        if agent.prompt:
            refuse("prompt", "a stored prompt can give the agent tools that its provider runs")
        if isinstance(agent, SandboxAgent):
            refuse("sandbox", "the sandbox runs its own tools")
        for tool in agent.tools:  # now, before any agent is paid for
            self._tool(tool)
        made = agent.clone(handoffs=[])
        self._made[id(agent)] = agent, made
        made.handoffs = [self._transfer(target) for target in agent.handoffs]
        listed = made.get_all_tools

        async def get_all_tools(context: Any) -> list[Any]:  # those of its MCP servers too
            return [self._tool(tool) for tool in await listed(context)]

        made.get_all_tools = get_all_tools
        return made

    def _transfer(self, target: Any) -> Any:
        if not isinstance(target, agents.Handoff):
            return self.agent(target)
        if known := target._agent_ref and target._agent_ref():
            self.agent(known)

        async def invoke(context: Any, arguments: str) -> Any:
            return self.agent(await target.on_invoke_handoff(context, arguments))

        return replace(target, on_invoke_handoff=invoke)

    def _tool(self, tool: Any) -> Any:
        if not isinstance(tool, agents.FunctionTool):
            if not isinstance(tool, agents.ToolSearchTool):
                self.exchange.cannot_intercept(tool.name, "it is not a function tool")
            return tool

        async def invoke(context: Any, text: str) -> Any:
            given = value_of(text or "{}")
            arguments = given if isinstance(given, dict) else {"input": given}
            try:
                return await self.exchange.call(
                    tool.name, arguments, lambda: tool.on_invoke_tool(context, text)
                )
            except ToolError as error:
                return str(error)

        made = copy.copy(tool)
        made.on_invoke_tool = invoke
        return made


async def run(agent: Any, input: Any, exchange: OutsideExchange, options: Json) -> tuple[Any, Any]:
    scope, tally, copies = exchange.scope, exchange.tally, _Copies(exchange)
    agent = copies.agent(agent)
    agent = copies.named(exchange.last_agent) or agent
    # With a session, the library adds the earlier messages itself.
    said = [] if "session" in options else exchange.history or exchange.plain_history()
    is_items = isinstance(input, list) and all(isinstance(i, dict) and "role" in i for i in input)
    items: Any = [*said, *(input if is_items else [{"role": "user", "content": as_text(input)}])]
    options = dict(options)
    context = agents.RunContextWrapper(options.pop("context", scope.deps))
    hooks = _Counting(tally, options.get("run_config"))
    try:
        result = await agents.Runner.run(agent, items, context=context, hooks=hooks, **options)
    except tuple(_CAUSES) as error:
        scope.stop(Halt(str(error), next(c for k, c in _CAUSES.items() if isinstance(error, k))))
    finally:
        tally.add_rest(_usage(context.usage, context.usage.requests))
    if result.interruptions:
        scope.stop(Halt(f"{scope.name} stopped to ask for a person.", "hand_off"))
    exchange.keep(jsonable(result.to_input_list()), result.last_agent.name)
    return result, result.final_output


def _usage(used: agents.Usage, calls: int) -> Usage:
    cache = used.input_tokens_details
    read, written = cache.cached_tokens or 0, getattr(cache, "cache_write_tokens", 0) or 0
    return Usage(calls, used.input_tokens, read, written, used.output_tokens, None)
