"""The connection to an MCP server.

It lives on an event loop of its own, since the SDK ties a connection to the task that opened it,
and tools are defined at import and then called from any thread or loop.
"""

from __future__ import annotations

import asyncio
import atexit
import os
import sys
import threading
from collections.abc import Coroutine, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from contextvars import Context
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import httpx2
import mcp_types
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from turnout.errors import SetupError
from turnout.models.base import check_address
from turnout.runtime.engine.exceptions import ToolError
from turnout.secrets import address_secrets, named_secrets, printable, public_address

T = TypeVar("T")

MOST_PAGES = 100


@dataclass
class Link:
    """Only the server and its folder say which link this is: credentials change."""

    server: str | Sequence[str | Path]
    headers: dict[str, str] = field(compare=False, repr=False)
    env: dict[str, str] = field(compare=False, repr=False)
    cwd: str | Path | None
    seconds: float = field(compare=False)

    def __post_init__(self) -> None:
        self.secrets = named_secrets(self.headers | self.env)
        if isinstance(self.server, str) and "://" in self.server:
            self.name = public_address(check_address(self.server, "An MCP server's address"))
            self.secrets += address_secrets(self.server)
        elif isinstance(self.server, str) or not self.server:
            raise SetupError(
                'An MCP server is an address, or a command as a list: ["python", "server.py"].'
            )
        else:
            self.name = Path(self.server[0]).name  # its arguments may hold a key
        self._folder = Path(self.cwd or "").absolute()
        self._keeper: asyncio.Task[None] | None = None
        self._ready: asyncio.Future[Client]
        self._hang_up: asyncio.Event

    def open(self) -> list[mcp_types.Tool]:
        """Connect, and list the server's tools."""
        try:
            return _submit(self._list()).result()
        except Exception as error:
            self.close()
            raise SetupError(
                f"Can't use the MCP server {self.name}: {self._told(error)}. "
                "Check that it runs by itself, and its address and credentials."
            ) from None

    def close(self) -> None:
        atexit.unregister(self.close)
        _submit(self._drop(self._keeper)).result()

    async def call(
        self, name: str, arguments: dict[str, Any], *, writes: bool
    ) -> mcp_types.CallToolResult:
        """Raises `ToolError` if nothing was changed, and another error if something may have."""
        return await asyncio.wrap_future(_submit(self._call(name, arguments, writes)))

    def scrub(self, text: str) -> str:
        return printable(text, self.secrets)

    async def _list(self) -> list[mcp_types.Tool]:
        client, tools, cursor = await self._client(), [], None
        async with asyncio.timeout(self.seconds):
            for _ in range(MOST_PAGES):
                page = await client.list_tools(cursor=cursor)
                tools += page.tools
                if not (cursor := page.next_cursor):
                    return tools
        raise ValueError(f"its list of tools goes on past {MOST_PAGES} pages")

    async def _call(
        self, name: str, arguments: dict[str, Any], writes: bool
    ) -> mcp_types.CallToolResult:
        if not writes and self._keeper:
            with suppress(Exception):  # a read is safe to make again, on a connection that works
                return await (await self._client()).call_tool(name, arguments)
        client = await self._working_client()
        try:
            return await client.call_tool(name, arguments)
        except Exception as error:
            # No error code proves that a write did not run. A server answers "invalid params" for
            # any validation error in its handler, even one that comes after the effect.
            refused = isinstance(error, MCPError) and not writes
            raise (ToolError if refused else ConnectionError)(self._told(error)) from None

    async def _working_client(self) -> Client:
        """A write sent down a dead connection has an unknown outcome, so try the line first."""
        for _ in range(2):
            connecting = self._client()
            keeper = self._keeper
            try:
                client = await connecting
                await client.list_tools()
                return client
            except Exception as error:
                trouble = self._told(error)
                await self._drop(keeper)
        raise ToolError(f"The MCP server {self.name} can't be reached: {trouble}.")

    def _client(self) -> asyncio.Future[Client]:
        loop = asyncio.get_running_loop()
        # After a fork the connection is the parent's, on a loop that no longer runs.
        if self._keeper is None or self._keeper.done() or self._keeper.get_loop() is not loop:
            self._ready, self._hang_up = loop.create_future(), asyncio.Event()
            # In an empty context, or it would keep alive the run that happened to reconnect.
            self._keeper = loop.create_task(
                self._keep(self._ready, self._hang_up), context=Context()
            )
            atexit.unregister(self.close)
            atexit.register(self.close)
        return asyncio.shield(self._ready)

    async def _keep(self, ready: asyncio.Future[Client], hang_up: asyncio.Event) -> None:
        try:
            async with asyncio.timeout(self.seconds) as starting, AsyncExitStack() as stack:
                # A result that misses its own schema is still the result of a write that happened.
                client = Client(
                    await self._transport(stack), cache=None, validate_tool_results=False
                )
                ready.set_result(await stack.enter_async_context(client))
                starting.reschedule(None)
                await hang_up.wait()
        except Exception as error:
            if not ready.done():
                ready.set_exception(error)

    async def _transport(self, stack: AsyncExitStack) -> Any:
        if isinstance(self.server, str):
            # No limit on reading: each call has its tool's.
            http = httpx2.AsyncClient(headers=self.headers, timeout=httpx2.Timeout(30, read=None))
            await stack.enter_async_context(http)
            return streamable_http_client(
                self.server, http_client=http, keep_open_on_network_error=True
            )
        command, *arguments = map(str, self.server)
        process = StdioServerParameters(
            command=command, args=arguments, env=self.env, cwd=self._folder
        )
        return stdio_client(process, sys.__stderr__ or sys.stderr)  # a notebook's is no real file

    async def _drop(self, keeper: asyncio.Task[None] | None) -> None:
        # Another call may already have replaced it.
        if keeper and keeper is self._keeper and keeper.get_loop() is asyncio.get_running_loop():
            self._keeper = None
            self._hang_up.set()
            await asyncio.wait([keeper], timeout=10)

    def _told(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            return f"no answer within {self.seconds:g} seconds"
        return self.scrub(str(error) or type(error).__name__)[:500].rstrip(".")


@cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="turnout-mcp", daemon=True).start()
    return loop


def _submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(work, _loop(os.getpid()))  # a fork needs its own
