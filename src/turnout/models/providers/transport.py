"""HTTP: one pool of connections for each event loop, proxies, and server-sent events.

aiohttp makes the connections and parses the replies, but its `ClientSession` is not used. That
builds each request afresh, ready for redirects, cookies and tracing, and would add a quarter to the
CPU time of a model call. Here a request is prepared once for each destination.
"""

from __future__ import annotations

import asyncio
import atexit
from codecs import BOM_UTF8
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, StreamWriter
from yarl import URL

from turnout.errors import SetupError
from turnout.models.base import check_address
from turnout.models.messages import RequestRejected

MAX_REPLY_BYTES = 64_000_000
BROKEN = (aiohttp.ClientError, HttpProcessingError)
"""What a connection that fails, or a reply that is not HTTP, raises."""

_NO_TIME_LIMIT = aiohttp.ClientTimeout()  # the caller sets one
_pools: dict[asyncio.AbstractEventLoop, Connections] = {}


class Destination(NamedTuple):
    """Where requests go, and with which headers. With no `proxy`, the environment's is used."""

    url: str
    headers: tuple[tuple[str, str], ...]
    proxy: str | None


@dataclass(slots=True)
class Response:
    """A reply whose body is yet to be read. Leaving it as a context frees its connection."""

    status: int
    headers: Mapping[str, str]
    content: aiohttp.StreamReader
    connection: Connection

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # A server may answer before it has read the request. The rest must not start the next one.
        if (transport := self.connection.transport) and transport.get_write_buffer_size():
            transport.abort()
        self.connection.release()  # which closes it, unless the body was read to its end


class Connections:
    """The connections of one event loop, closed when the loop shuts down."""

    def __init__(self) -> None:
        self.connector = aiohttp.TCPConnector(limit=0)
        self.prepared = lru_cache(maxsize=64)(_prepare)
        self.keeper = self._keep()

    async def _keep(self) -> AsyncGenerator[None]:
        # Asyncio has no hook for a loop's end, but it does finalise the generators left open.
        try:
            yield
        finally:
            _pools.pop(asyncio.get_running_loop(), None)
            await self.connector.close()


async def post(destination: Destination, body: bytes) -> Response:
    """Send a request. A redirect is never followed, as it would carry the key to another host."""
    loop = asyncio.get_running_loop()
    if (pool := _pools.get(loop)) is None:
        _drop([other for other in list(_pools) if other.is_closed()])
        pool = _pools[loop] = Connections()
        await anext(pool.keeper)
    request, first_line = pool.prepared(destination)
    connection = await pool.connector.connect(request, [], _NO_TIME_LIMIT)
    try:
        protocol = connection.protocol
        assert protocol is not None
        protocol.set_response_params(read_until_eof=True)
        headers = request.headers.copy()  # only now do they have the login for a proxy
        headers["Content-Length"] = str(len(body))
        writer = StreamWriter(protocol, loop)
        await writer.write_headers(first_line, headers)
        await writer.write(body, drain=False)
        head, content = await protocol.read()
        while head.code < 200 and head.code != 101:  # such as "103 Early Hints"
            head, content = await protocol.read()
    except BaseException:
        connection.close()
        raise
    return Response(head.code, head.headers, content, connection)


def _prepare(destination: Destination) -> tuple[aiohttp.ClientRequest, str]:
    """A request with no body, and its first line."""
    url = URL(destination.url, encoded=True)
    proxy = destination.proxy or _proxy(url)
    request = aiohttp.ClientRequest(
        "POST", url, headers=dict(destination.headers), proxy=URL(proxy) if proxy else None
    )
    # HTTPS goes through a tunnel. For plain HTTP, a proxy is told the whole address.
    target = request.url if proxy and url.scheme == "http" else url.raw_path_qs
    return request, f"POST {target} HTTP/1.1"


def _drop(loops: list[asyncio.AbstractEventLoop]) -> None:
    """Let go of pools whose loops never shut down, and so cannot await a proper close."""
    for loop in loops:
        if left := _pools.pop(loop, None):
            left.connector._close()


atexit.register(lambda: _drop(list(_pools)))


def _proxy(url: URL) -> str | None:
    if url.host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(f"{url.host}:{url.port}"):
        return None
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy:
        return None
    if proxy.startswith("socks"):
        raise SetupError(
            "The environment names a SOCKS proxy, and only HTTP proxies work. Set HTTPS_PROXY to "
            f"one, or add {url.host} to NO_PROXY."
        )
    return check_address(proxy if "://" in proxy else f"http://{proxy}", "The environment's proxy")


async def read(response: Response) -> bytes:
    """A whole body, up to the size limit."""
    parts = []
    while not response.content.at_eof():
        parts.append(await response.content.readany())
        _check_size(response)
    return b"".join(parts)


async def events(response: Response) -> AsyncIterator[list[bytes]]:
    """The data of each server-sent event, in the batches in which they arrive."""
    partial: list[bytes] = []
    data: list[bytes] = []

    def take(lines: list[bytes]) -> list[bytes]:
        batch = []
        for line in lines:
            if line.startswith((b"data:", BOM_UTF8 + b"data:")):
                data.append(line.partition(b":")[2].strip())
            elif data and not line.strip():
                batch.append(b"\n".join(data))
                data.clear()
        return batch

    async for chunk in response.content.iter_any():
        _check_size(response)
        partial.append(chunk)
        if b"\n" in chunk or b"\r" in chunk:
            lines = b"".join(partial).splitlines(keepends=True)
            # A last line that ends in CR is kept too, since its LF may be yet to come.
            partial = [] if lines[-1].endswith(b"\n") else [lines.pop()]
            yield take(lines)
    # Some servers end the last event with the connection, and no empty line.
    yield take([*b"".join(partial).splitlines(), b""])


def _check_size(response: Response) -> None:
    if response.content.total_bytes > MAX_REPLY_BYTES:
        raise RequestRejected(f"The server's reply is over {MAX_REPLY_BYTES // 1_000_000} MB.")
