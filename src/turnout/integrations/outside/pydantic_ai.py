"""Running a Pydantic AI agent as an outside design."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import DeferredToolRequests, RunUsage, exceptions, messages
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering

from turnout.integrations.outside.exchange import OutsideExchange
from turnout.models.messages import Json
from turnout.models.providers.pydantic_ai import usage_of
from turnout.runtime.engine.exceptions import Halt, ToolError
from turnout.runtime.engine.values import as_text

_OWN_TOOLS = ("tool-search", "capability-load")  # the library's, which only reveal other tools


@dataclass
class _Intercepting(AbstractCapability[Any]):
    """Passes each call of a tool through the exchange, whichever toolset or server it is from."""

    exchange: OutsideExchange

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def prepare_model_request(self, ctx: Any, request_context: Any) -> Any:
        for tool in request_context.model_request_parameters.native_tools:
            if tool.kind != "tool_search":
                self.exchange.cannot_intercept(tool.kind, "the model's provider runs it")
        return request_context

    async def before_output_process(self, ctx: Any, *, output_context: Any, output: Any) -> Any:
        if output_context.has_function:
            name = output_context.function_name or "output"
            self.exchange.cannot_intercept(name, "it is an output function")
        return output

    async def wrap_tool_execute(
        self, ctx: Any, *, call: Any, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        if tool_def.tool_kind in _OWN_TOOLS:
            return await handler(args)
        try:
            return await self.exchange.call(
                call.tool_name, call.args_as_dict(), lambda: handler(args)
            )
        except ToolError as error:
            raise exceptions.ToolFailed(str(error)) from None


async def _history(agent: Any, exchange: OutsideExchange) -> list[messages.ModelMessage]:
    if kept := exchange.history:
        return messages.ModelMessagesTypeAdapter.validate_json(json.dumps(kept))
    history: list[Any] = [
        messages.ModelRequest.user_text_prompt(turn["content"])
        if turn["role"] == "user"
        else messages.ModelResponse([messages.TextPart(turn["content"])])
        for turn in exchange.plain_history()
    ]
    if history:  # it adds its system prompt only to an empty history
        system = await agent.system_prompt_parts(deps=exchange.scope.deps)
        history[0].parts = [*system, *history[0].parts]
    return history


async def run(agent: Any, input: Any, exchange: OutsideExchange, options: Json) -> tuple[Any, Any]:
    scope, tally, history = exchange.scope, exchange.tally, await _history(agent, exchange)
    options = options | {
        "capabilities": [*options.get("capabilities", ()), _Intercepting(exchange)]
    }
    used = RunUsage()
    ours = {"deps": scope.deps, "message_history": history or None, "usage": used}
    prompt = input if isinstance(input, list) and _is_content(input) else as_text(input)
    try:
        async with agent.iter(prompt, **ours | options) as going:
            node = going.next_node
            while not agent.is_end_node(node):
                if agent.is_call_tools_node(node):
                    reply = node.model_response
                    name = f"{reply.provider_name or ''}:{reply.model_name}"
                    tally.add(name.lstrip(":"), usage_of(reply.usage), reply.text or "")
                    scope.raise_if_halted()
                node = await going.next(node)
    except exceptions.UsageLimitExceeded as error:
        scope.stop(Halt(str(error), "limit"))
    except exceptions.ContentFilterError:
        scope.stop(Halt("The model refused the request.", "refusal"))
    finally:
        tally.add_rest(replace(usage_of(used), model_calls=used.requests))
    if isinstance(going.result.output, DeferredToolRequests):
        scope.stop(Halt(f"{scope.name} stopped to ask for a person.", "hand_off"))
    exchange.keep(json.loads(going.result.all_messages_json()))
    return going.result, going.result.output


def _is_content(parts: list[Any]) -> bool:
    """Whether a list is a prompt with images or files in it, and not data."""
    return any(type(part).__module__.startswith("pydantic_ai") for part in parts)
