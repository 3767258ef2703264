"""How connections are used and reused, against a server that sends the exact bytes it is given."""

import asyncio
import gzip
import json
import re
from contextlib import asynccontextmanager, closing, suppress

import pytest
from provider_server import KEY, Say, chat

from turnout.errors import SetupError
from turnout.models.messages import ContextOverflow, Message, ProviderDown, Request
from turnout.models.model import Model

HELLO = Request("", [Message("user", "Hello")])
BODY = json.dumps(chat(Say("ok"), [])[0]).encode()
OK = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(BODY), BODY)


@asynccontextmanager
async def answering(*replies, reads_bodies=True):
    """Give a model, and for each request its head and the number of its connection."""
    left, connections, seen = list(replies), [], []

    async def serve(reader, writer):
        connections.append(writer)
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while left:
                head = (await reader.readuntil(b"\r\n\r\n")).decode()
                seen.append((head, connections.index(writer)))
                if reads_bodies:
                    await reader.readexactly(int(re.search(r"Content-Length: (\d+)", head)[1]))
                writer.write(left.pop(0))
                if not reads_bodies:
                    await over.wait()

    over = asyncio.Event()
    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
    try:
        yield Model("chat:m", base_url=url, retries=0), seen
    finally:
        over.set()
        server.close()
        for writer in connections:
            writer.close()


async def test_one_connection_serves_one_call_after_another():
    async with answering(OK, OK, OK) as (model, seen):
        for _ in range(3):
            assert (await model.complete(HELLO)).message.text == "ok"
    assert [connection for _, connection in seen] == [0, 0, 0]
    assert seen[0][0].startswith("POST /v1/chat/completions HTTP/1.1\r\nHost: 127.0.0.1:")


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\n\r\n" + OK,
        b"HTTP/1.0 200 OK\r\n\r\n" + BODY,
        b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nConnection: close\r\n\r\n"
        + gzip.compress(BODY),
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n"
        % (len(BODY), BODY),
    ],
    ids=["after interim replies", "ended by the connection", "compressed", "in chunks"],
)
async def test_a_reply_is_read_in_any_form_that_http_allows(reply):
    async with answering(reply) as (model, _):
        assert (await model.complete(HELLO)).message.text == "ok"


@pytest.mark.parametrize(
    "reply",
    [
        b"",
        b"SSH-2.0-OpenSSH\r\n\r\n",
        OK[:-5],
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 5\r\n\r\nplain",
    ],
)
async def test_a_reply_that_is_not_whole_http_means_that_the_provider_is_down(reply):
    async with answering(reply) as (model, _):
        with pytest.raises(ProviderDown, match="gave no reply"):
            await model.complete(HELLO)


@pytest.mark.parametrize("sent", [b"", OK[:-5]], ids=["before the head", "in the body"])
async def test_the_connection_of_a_cancelled_call_is_not_used_again(sent):
    async with answering(sent, OK) as (model, seen):
        call = asyncio.create_task(model.complete(HELLO))
        while not seen:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.02)
        call.cancel()
        await asyncio.wait([call])
        assert (await model.complete(HELLO)).message.text == "ok"
    assert [connection for _, connection in seen] == [0, 1]


async def test_a_request_that_is_refused_before_it_is_read_does_not_run_into_the_next():
    refusal = b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n"
    async with answering(refusal, OK, reads_bodies=False) as (model, seen):
        with pytest.raises(ContextOverflow):
            await model.complete(Request("", [Message("user", "a" * 20_000_000)]))
        assert (await model.complete(HELLO)).message.text == "ok"
    assert [connection for _, connection in seen] == [0, 1]


async def test_a_key_or_header_that_changes_between_calls_is_sent_from_then_on(monkeypatch):
    async with answering(OK, OK, OK) as (model, seen):
        monkeypatch.setenv("OPENAI_BASE_URL", model.base_url)
        for key in (KEY, KEY + "-renewed"):
            monkeypatch.setenv("OPENAI_API_KEY", key)
            await model.complete(HELLO)
            assert f"Bearer {key}\r\n" in seen[-1][0]
        model.headers["x-team"] = "billing"
        await model.complete(HELLO)
    assert "x-team: billing\r\n" in seen[-1][0]


async def test_a_proxy_in_the_environment_that_is_no_address_is_a_mistake_in_set_up(monkeypatch):
    monkeypatch.setenv("http_proxy", "http://[oops")
    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(SetupError, match="environment's proxy must be an address"):
        await Model("chat:m", base_url="http://models.invalid").complete(HELLO)
