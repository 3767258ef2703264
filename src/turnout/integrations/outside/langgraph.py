"""Running a LangGraph graph as an outside design."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import convert_to_messages, messages_from_dict, messages_to_dict
from langchain_core.outputs import LLMResult
from langchain_core.runnables.config import merge_configs
from langgraph.errors import GraphRecursionError

from turnout.integrations.outside.exchange import OutsideExchange
from turnout.integrations.outside.langchain_tools import intercepting
from turnout.integrations.outside.tally import CallTally
from turnout.models.messages import Json, Usage
from turnout.runtime.engine.exceptions import Halt
from turnout.runtime.engine.values import as_text, jsonable
from turnout.traces.readers import fields


class _Counting(BaseCallbackHandler):
    """A callback that reports each model call to the tally."""

    run_inline = True

    def __init__(self, tally: CallTally) -> None:
        self.tally, self.loop = tally, asyncio.get_running_loop()

    def on_llm_end(self, response: LLMResult, **_: Any) -> None:
        said = response.generations[0][0]
        message = getattr(said, "message", None)
        about = getattr(message, "response_metadata", {})
        used = fields.usage(getattr(message, "usage_metadata", None))
        usage = Usage(1, *used) if used else Usage(1, cost=None)
        name = about.get("model_name") or about.get("model") or ""
        with suppress(RuntimeError):  # a sync node runs on a thread, and may outlive the loop
            self.loop.call_soon_threadsafe(self.tally.add, name, usage, said.text)


async def run(graph: Any, input: Any, exchange: OutsideExchange, options: Json) -> tuple[Any, Any]:
    scope, options = exchange.scope, {"context": exchange.scope.deps, **options}
    # A thread for each run, or a graph with a checkpointer would remember other trials.
    thread = {"thread_id": scope.root.context().idempotency_key}
    config = merge_configs(options.pop("config", None), {"configurable": thread})
    is_state = isinstance(input, dict) and input.keys() <= graph.channels.keys()
    if "messages" in graph.channels and not is_state:
        said: list[Any] = messages_from_dict(exchange.history)
        if graph.checkpointer and (await graph.aget_state(config)).values:
            said = []
        elif not said:
            said = exchange.plain_history()
        input = {"messages": [*said, {"role": "user", "content": as_text(input)}]}
    try:
        with intercepting(graph, exchange) as watch:
            watched = merge_configs(config, {"callbacks": [_Counting(exchange.tally), watch]})
            state = await graph.ainvoke(input, watched, **options)
    except GraphRecursionError:
        scope.stop(Halt(f"{scope.name} reached its recursion limit.", "limit"))
    finally:
        await asyncio.sleep(0)  # for the last call's count to arrive
    paused = graph.checkpointer and (await graph.aget_state(config)).next
    if paused or (isinstance(state, dict) and state.get("__interrupt__")):
        scope.stop(Halt(f"{scope.name} stopped to ask for a person.", "hand_off"))
    if not isinstance(state, dict):
        return state, state
    with suppress(ValueError, NotImplementedError):  # its "messages" may be of a kind of its own
        exchange.keep(jsonable(messages_to_dict(convert_to_messages(state.get("messages") or []))))
    if state.get("structured_response") is not None:
        return state, state["structured_response"]
    if not state.get("messages"):
        return state, state
    last = state["messages"][-1]
    return state, last["content"] if isinstance(last, dict) else str(getattr(last, "text", last))
