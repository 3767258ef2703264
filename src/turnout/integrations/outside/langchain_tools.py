"""Intercepting the tools of a LangGraph graph.

A compiled graph cannot be rebuilt with other tools, and any of its nodes may call one. Every
LangChain tool runs through `BaseTool.run` or `arun`, so those two are wrapped, once for the
process. Outside a Turnout run, the wrappers only pass the call on.
"""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial, wraps
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool

from turnout.errors import SetupError
from turnout.integrations.outside.exchange import OutsideExchange
from turnout.runtime.engine.exceptions import ToolError
from turnout.runtime.engine.reach import names_in, values_used
from turnout.runtime.engine.scope import current
from turnout.runtime.engine.values import as_text

_exchange: ContextVar[OutsideExchange | None] = ContextVar("turnout_exchange", default=None)
_passed: ContextVar[object] = ContextVar("turnout_passed", default=None)  # the tool now running
_guarded: dict[OutsideExchange, set[int]] = {}  # the tools of graphs that must not write just now
_INSIDE = ("nodes", "bound", "tools_by_name", "func", "afunc", "steps", "runnable", "tool")


@contextmanager
def intercepting(graph: Any, exchange: OutsideExchange) -> Iterator[BaseCallbackHandler]:
    """Pass the graph's tools through the exchange. Give the graph the handler that this yields."""
    _wrap_tools()
    tools = list(_reachable(graph, {})) if exchange.guarded else []
    for tool in tools:
        if (type(tool).run, type(tool).arun) != (BaseTool.run, BaseTool.arun):
            exchange.cannot_intercept(tool.name, "its class overrides `run`")
    token = _exchange.set(exchange)
    _guarded[exchange] = set(map(id, tools))
    try:
        yield _Offered(exchange, {tool.name for tool in tools})
    finally:
        del _guarded[exchange]
        _exchange.reset(token)


class _Offered(BaseCallbackHandler):
    """Looks at the tools that a model is offered, before the model is called."""

    run_inline = raise_error = True

    def __init__(self, exchange: OutsideExchange, known: set[str]) -> None:
        self.exchange, self.known = exchange, known

    def on_chat_model_start(self, serialized: Any, messages: Any, **about: Any) -> None:
        settings, refuse = about.get("invocation_params") or {}, self.exchange.cannot_intercept
        if settings.get("mcp_servers"):
            refuse("mcp_servers", "the model's provider calls them")
        if (about.get("options") or {}).get("ls_structured_output_format"):
            return  # its one tool is only the shape of the answer
        for tool in settings.get("tools") or ():
            if not isinstance(tool, dict):
                continue
            name = (tool.get("function") or tool).get("name")
            if (
                tool.get("type", "function") not in ("function", "custom")
                and name not in self.known
            ):
                refuse(name or tool["type"], "the model's provider runs it")
            elif name and name not in self.known:
                refuse(name, "no ToolNode holds it, and no node invokes it as a LangChain tool")


def _reachable(value: Any, seen: dict[int, Any], depth: int = 0) -> Iterator[BaseTool]:
    """The tools in a graph's nodes, in its subgraphs, and among the names that nodes use."""
    if id(value) in seen or depth > 16 or isinstance(value, str | type) or inspect.ismodule(value):
        return
    seen[id(value)] = value
    inner: list[Any] = []
    if isinstance(value, BaseTool):
        yield value
    elif isinstance(value, dict | list | tuple):
        inner = list(value.values() if isinstance(value, dict) else value)[:1_000]
    elif isinstance(value, partial):
        inner = [value.func, value.args, value.keywords]
    elif inspect.ismethod(value):
        inner = [value.__func__, value.__self__, getattr(value.__self__, "__dict__", None)]
    elif inspect.isfunction(value):
        # A tool's `func` is the user's own function, and a call of it passes no wrapper.
        unwrapped = names_in(value.__code__) & {"func", "coroutine", "_run", "_arun"}
        inner = [] if unwrapped else values_used(value)
    elif type(value).__module__.startswith(("langgraph", "langchain")):
        inner = [getattr(value, name, None) for name in _INSIDE]
    elif callable(value):  # a node written as a class
        inner = list(getattr(value, "__dict__", {}).values())
    for each in inner:
        yield from _reachable(each, seen, depth + 1)


@cache
def _wrap_tools() -> None:
    real_run, real_arun = BaseTool.run, BaseTool.arun

    @wraps(real_run)
    def run(tool: BaseTool, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        if (exchange := _exchange_for(tool)) is None:
            return real_run(tool, tool_input, *args, **kwargs)

        async def real() -> Any:
            return real_run(tool, tool_input, *args, **kwargs)

        return _at_once(_call(exchange, tool, tool_input, kwargs.get("tool_call_id"), real))

    @wraps(real_arun)
    async def arun(tool: BaseTool, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        real = partial(real_arun, tool, tool_input, *args, **kwargs)
        if (exchange := _exchange_for(tool)) is None:
            return await real()
        return await _call(exchange, tool, tool_input, kwargs.get("tool_call_id"), real)

    BaseTool.run, BaseTool.arun = run, arun  # type: ignore[method-assign,assignment]


def _exchange_for(tool: BaseTool) -> OutsideExchange | None:
    exchange = _exchange.get()
    if not (exchange or current()) and any(id(tool) in ids for ids in _guarded.copy().values()):
        raise SetupError(
            f"{tool.name} was called from a thread that the graph started itself, where it cannot "
            "be intercepted. Use a ToolNode, or LangChain's ContextThreadPoolExecutor."
        )
    return None if _passed.get() is tool else exchange


async def _call(
    exchange: OutsideExchange,
    tool: BaseTool,
    given: Any,
    id: str | None,
    real: Callable[[], Awaitable[Any]],
) -> Any:
    if not isinstance(given, dict):
        given = {next(iter(tool.args), "input"): given}
    injected = getattr(tool.args_schema, "model_fields", {}).keys() - tool.args.keys()
    arguments = {name: value for name, value in given.items() if name not in injected}
    ran = False

    async def make() -> Any:
        nonlocal ran
        ran, token = True, _passed.set(tool)
        try:
            return await real()
        finally:
            _passed.reset(token)

    status = "success"
    try:
        value = await exchange.call(tool.name, arguments, make)
    except ToolError as error:
        value, status = str(error), "error"
    if id is None or (ran and status == "success"):
        return value
    return ToolMessage(as_text(value), tool_call_id=id, name=tool.name, status=status)


def _at_once(call: Coroutine[Any, Any, Any]) -> Any:
    """Finish a call that has nothing to wait for. A sync tool's thread may be the loop's own."""
    try:
        call.send(None)
    except StopIteration as done:
        return done.value
    call.close()
    raise SetupError("This run's stand-in had to wait, so it cannot answer a sync LangChain tool.")
