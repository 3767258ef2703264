"""Retries, rate limits, fallbacks, proxies, and keeping keys where they belong."""

import asyncio
import json
import sys
import time
import traceback
from contextlib import closing

import pytest
from provider_server import FORMATS, KEY, PROVIDERS, Raw, Say, serving, sse

from turnout.errors import SetupError
from turnout.models.messages import (
    ContextOverflow,
    Message,
    OutOfCredit,
    ProviderDown,
    Request,
    RequestRejected,
)
from turnout.models.model import Model, resolve, restore_model
from turnout.models.providers import retries, transport

every_provider = pytest.mark.parametrize("provider", PROVIDERS)
HELLO = Request("", [Message("user", "Hello")])


def error(status, message="Oh no", headers=None, **more):
    return Raw({"error": {"message": message, **more}}, status, headers or {})


@pytest.mark.parametrize(
    "fault",
    [
        *(error(status) for status in (408, 409, 429, 500, 503, 529)),
        error(400, headers={"x-should-retry": "true"}),
        error(200, code=502),
        Raw("<html>Bad gateway</html>", 502),
        Raw("<html>Sign in</html>"),
        Raw({"choices": []}),
        Raw({"choices": [{"message": {"content": "Half"}, "finish_reason": "error"}]}),
    ],
)
async def test_a_passing_fault_is_tried_again_and_then_reported(server, fault):
    assert (await server.model("chat", fault, Say("ok")).complete(HELLO)).message.text == "ok"
    server.replies = [fault]
    with pytest.raises((ProviderDown, RequestRejected), match="Tried 3 times"):
        await server.model("chat", name="other", retries=2).complete(HELLO)
    assert len(server.bodies) == 5


@pytest.mark.parametrize(
    ("fault", "kind", "says"),
    [
        (error(401), SetupError, "valid key"),
        (error(404), SetupError, "model's name"),
        (error(200, type="not_found_error"), SetupError, "model's name"),
        (error(404, "No endpoints found that can handle it"), SetupError, "require_parameters"),
        (Raw([{"error": {"message": "API key not valid."}}], 400), SetupError, "valid key"),
        (error(429, code="insufficient_quota"), OutOfCredit, "Add credit"),
        (error(429, "You have reached your spend limit"), OutOfCredit, "Add credit"),
        (error(400, "Your credit balance is too low"), OutOfCredit, "Add credit"),
        (error(400, "prompt is too long: 9 tokens > 8 maximum"), ContextOverflow, "too long"),
        (error(400, code="context_length_exceeded"), ContextOverflow, "Oh no"),
        (error(413), ContextOverflow, "413"),
        (error(400), RequestRejected, "Oh no"),
        (error(200, code="invalid_prompt"), RequestRejected, "Oh no"),
        (error(403, "Your input was flagged"), RequestRejected, "flagged"),
        (error(503, headers={"x-should-retry": "false"}), ProviderDown, "503"),
        (error(429, headers={"retry-after": "3600"}), ProviderDown, "3,600 s"),
        (
            error(429, headers={"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"}),
            ProviderDown,
            "wait",
        ),
        (error(429, "Please retry in 500s"), ProviderDown, "500 s"),
        (error(307, headers={"Location": "/elsewhere"}), SetupError, "address"),
    ],
)
async def test_a_fault_that_a_retry_cannot_help_is_reported_at_once(server, fault, kind, says):
    with pytest.raises(kind, match=says) as raised:
        await server.model("anthropic", fault).complete(HELLO)
    assert (raised.type, len(server.bodies)) == (kind, 1)


async def test_a_server_without_the_responses_api_is_pointed_to_the_chat_provider(server):
    with pytest.raises(SetupError, match="only chat completions, write chat:"):
        await server.model("openai", error(404)).complete(HELLO)


@every_provider
async def test_a_stream_that_breaks_or_carries_an_error_is_never_an_answer(server, provider):
    failed = sse({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}})
    model = server.model(provider, Say("Pay 400", broken=True), failed, Say("Whole"))
    assert (await model.complete(HELLO, lambda _: None)).message.text == "Whole"


async def test_a_failed_response_is_tried_again(server):
    failed = Raw({"status": "failed", "error": {"code": "server_error", "message": "x"}})
    assert (await server.model("openai", failed, Say("ok")).complete(HELLO)).message.text == "ok"


async def test_a_listeners_own_error_is_not_taken_for_the_providers(server):
    with pytest.raises(KeyError):
        await server.model("chat", Say("ok")).complete(HELLO, {}.__getitem__)
    assert len(server.bodies) == 1


async def test_a_server_that_hangs_or_is_absent_is_down(server):
    with pytest.raises(ProviderDown, match=r"within 0\.05 s"):
        await server.model("chat", Raw({}, delay=9), timeout=0.05, retries=1).complete(HELLO)
    async with serving() as gone:
        model = gone.model("ollama")
    with pytest.raises(ProviderDown, match="Cannot connect"):
        await model.complete(HELLO)


async def test_an_endless_reply_is_refused(server, monkeypatch):
    monkeypatch.setattr(transport, "MAX_REPLY_BYTES", 1000)
    for listener in (None, print):
        with pytest.raises(RequestRejected, match="reply is over"):
            await server.model("chat", Say("a" * 2000)).complete(HELLO, listener)


async def test_a_pause_that_one_caller_is_given_holds_for_all(server):
    arrived = []

    def answer(body):
        arrived.append(time.monotonic())
        return Say("ok") if arrived[1:] else error(429, headers={"retry-after-ms": "200"})

    with pytest.raises(ProviderDown):
        await server.model("chat", answer, retries=0).complete(HELLO)
    await server.model("chat").complete(HELLO)
    assert arrived[1] - arrived[0] >= 0.19


async def test_many_callers_under_a_rate_limit_all_get_through(server):
    served = []

    def limited(body):
        if sum(time.monotonic() - at < 0.1 for at in served) >= 3:
            return error(429)
        served.append(time.monotonic())
        return Say("ok")

    server.checks, model = False, server.model("chat", limited)
    replies = await asyncio.gather(*(model.complete(HELLO) for _ in range(40)))
    assert [reply.message.text for reply in replies] == ["ok"] * 40
    assert len(server.bodies) < 160


async def test_more_than_a_hundred_calls_can_be_under_way_at_once(server):
    everyone = asyncio.Barrier(150)

    async def together(body):
        await everyone.wait()
        return Say("ok")

    server.checks, model = False, server.model("chat", together, timeout=30, retries=0)
    assert len(await asyncio.gather(*(model.complete(HELLO) for _ in range(150)))) == 150


@pytest.mark.parametrize("fault", [error(503), error(402)])
async def test_a_list_falls_back_in_order_and_rests_the_model_that_failed(server, fault):
    async with serving() as spare:
        model = resolve(
            [server.model("anthropic", fault, retries=0), spare.model("chat", Say("ok"))]
        )
        assert [(await model.complete(HELLO)).model for _ in range(2)] == ["chat:m", "chat:m"]
    assert len(server.bodies) == 1
    assert restore_model(model.to_json()).name == "anthropic:m,chat:m"


async def test_a_list_hides_no_wrong_key_and_reports_every_failure(server):
    models = [server.model("chat", name=name, retries=0) for name in "ab"]
    server.replies = [error(401), error(400), error(503)]
    with pytest.raises(SetupError):
        await resolve(models).complete(HELLO)
    with pytest.raises(ProviderDown, match=r"chat:a.*400.*chat:b.*503"):
        await resolve(models).complete(HELLO)


async def test_a_proxy_is_used_when_given_and_never_for_loopback_by_default(server, monkeypatch):
    async with serving() as proxy:
        proxy.replies = [Say("proxied")]
        login = proxy.url.replace("//", "//me:proxy-password@")
        model = server.model("chat", Say("direct"), proxy=login)
        assert (await model.complete(HELLO)).message.text == "proxied"
        assert "Proxy-Authorization" in proxy.requests[0].headers
        assert "proxy-password" not in json.dumps(model.to_json())
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert (await server.model("chat").complete(HELLO)).message.text == "direct"
        behind = server.model("chat", base_url="http://models.invalid")
        assert (await behind.complete(HELLO)).message.text == "proxied"


@pytest.mark.parametrize("status", [200, 400, 401, 500])
async def test_no_error_or_log_repeats_a_credential(server, caplog, status):
    caplog.set_level("DEBUG", "turnout")
    secrets = [KEY, "url-password", "query-secret", "header-secret"]
    url = server.url.replace("//", "//me:url-password@") + "?api-version=1&key=query-secret"
    echo = error(status, f"\x1b[2J{' '.join(secrets)}")
    model = server.model("chat", echo, base_url=url, headers={"X-Token": "header-secret"})
    with pytest.raises(Exception, match=r"\[key\]") as raised:
        await model.complete(HELLO)
    shown = "".join(traceback.format_exception(raised.value))
    shown += f"{caplog.text} {model!r} {model.to_json()}"
    assert not [secret for secret in [*secrets, "\x1b"] if secret in shown]
    assert set(model.secrets()) == set(secrets)
    assert dict(server.requests[0].query) == {"api-version": "1", "key": "query-secret"}


@pytest.mark.parametrize("provider", ["anthropic", "openai", "chat"])
async def test_a_rebuilt_model_never_sends_the_environments_key_elsewhere(
    server, monkeypatch, provider
):
    vendor = "ANTHROPIC" if provider == "anthropic" else "OPENAI"
    monkeypatch.setenv(f"{vendor}_API_KEY", "the-vendors-own-key")
    saved = server.model(provider, error(401), Say("ok")).to_json()
    with pytest.raises(SetupError, match=f"set {vendor}_BASE_URL"):
        await restore_model(restore_model(saved).to_json()).complete(HELLO)
    assert "the-vendors-own-key" not in str(server.requests[0].headers)
    monkeypatch.setenv(f"{vendor}_BASE_URL", server.url)
    await restore_model(saved).complete(HELLO)
    assert "the-vendors-own-key" in str(server.requests[1].headers)


async def test_a_chat_server_given_by_address_does_not_get_openais_key(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    await server.model("chat", Say("ok"), api_key=None).complete(HELLO)
    assert "Authorization" not in server.requests[0].headers


@pytest.mark.parametrize(
    ("key", "says"), [(None, "Set ANTHROPIC_API_KEY"), ("sk-a\nb", "line break"), ("sk-…", "stray")]
)
async def test_a_missing_or_mangled_key_is_a_mistake_in_set_up(server, key, says):
    with pytest.raises(SetupError, match=says):
        await server.model("anthropic", api_key=key).complete(HELLO)
    assert not server.requests


@pytest.mark.parametrize(
    "run",
    [
        "asyncio.run(call()); asyncio.run(call())",
        "asyncio.new_event_loop().run_until_complete(call())",
    ],
)
async def test_a_program_ends_with_no_word_of_open_connections(server, run):
    server.replies = [Say("ok")]
    program = f"""
import asyncio
from turnout.models.messages import Message, Request
from turnout.models.model import Model
model = Model("ollama:m", base_url="{server.url}")
def call(): return model.complete(Request("", [Message("user", "a" * 2**20)]))
{run}"""
    strict = ["-W", "always"] if run.startswith("asyncio.run") else []
    process = await asyncio.create_subprocess_exec(
        sys.executable, *strict, "-c", program, stderr=asyncio.subprocess.PIPE
    )
    assert (await process.communicate())[1] == b""
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("model", "says"),
    [
        *((f"{name}:m", "has no key") for name in PROVIDERS if name not in ("ollama", "azure")),
        ("azure:m", "Set AZURE_OPENAI_ENDPOINT"),
        (Model("azure:m", base_url="http://127.0.0.1:1"), "Set AZURE_OPENAI_API_KEY"),
        (["ollama:m", "gemini:m"], "gemini:m has no key"),
        (Model("anthropic:m", headers={"anthropic-beta": "new"}), "has no key"),
        (Model("anthropic:m", api_key=KEY, reasoning=500), "1,024 or more"),
        (Model("anthropic:m", api_key=KEY, reasoning=4000, max_tokens=4000), "below max_tokens"),
        (Model("openai:m", api_key=KEY, reasoning=4000), "takes an effort"),
        (Model("ollama:m", settings={"seed": object()}), "must be JSON"),
        ("pydantic-ai:anthropic:m", "ANTHROPIC_API_KEY"),
        ("pydantic-ai:nobody:m", "nobody"),
    ],
)
async def test_a_mistake_in_set_up_is_found_with_no_request(model, says):
    with pytest.raises(SetupError, match=says):
        await resolve(model).check()


@every_provider
async def test_a_model_that_is_set_up_passes_its_check_with_no_request(server, provider):
    await server.model(provider).check()
    assert not server.requests


@every_provider
async def test_the_text_of_a_broken_stream_is_withdrawn(server, provider):
    format = {"anthropic": "messages", "openai": "responses"}.get(provider, "completions")
    _, events = FORMATS[format](Say("Pay 400"), [])
    model, heard = server.model(provider, sse(*events[:-2]), Say("Whole")), []
    await model.complete(HELLO, heard.append)
    assert (heard[0], heard[-3:]) == ("Pay", ["", "Wh", "ole"])


async def test_a_wait_of_zero_still_backs_off(server, caplog, monkeypatch):
    monkeypatch.setattr(retries, "FIRST_WAIT", 0.1)
    caplog.set_level("INFO", "turnout")
    await server.model("chat", error(503, headers={"retry-after": "0"}), Say("ok")).complete(HELLO)
    assert "again in 0.1 s" in caplog.text


@pytest.mark.parametrize("ends", [True, False])
async def test_a_stream_that_is_held_open_with_comments_does_not_hang(ends):
    events = sse(*FORMATS["completions"](Say("ok"), [])[1]).body + "data: [DONE]\n\n"

    async def hold_open(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
        writer.write(events.encode() if ends else b"")
        with closing(writer):
            while not writer.is_closing():
                writer.write(b": still here\n\n")
                await asyncio.sleep(0.05)

    async with await asyncio.start_server(hold_open, "127.0.0.1", 0) as held:
        url = f"http://127.0.0.1:{held.sockets[0].getsockname()[1]}"
        model = Model("chat:m", base_url=url, timeout=600 if ends else 0.3, retries=0)
        if ends:
            assert (await model.complete(HELLO, print)).message.text == "ok"
        else:
            with pytest.raises(ProviderDown, match="nothing came"):
                await model.complete(HELLO, print)


async def test_credentials_in_settings_are_not_kept_with_the_model():
    tool = {"type": "mcp", "authorization": "first-secret", "headers": {"X-Key": "other-secret"}}
    model = Model("openai:m", settings={"tools": [tool], "prompt_cache_key": "support-desk"})
    assert set(model.secrets()) == {"first-secret", "other-secret"}
    saved = model.to_json()
    assert "-secret" not in str(saved) and "support-desk" in str(saved)
    with pytest.raises(SetupError, match="from Python"):
        await restore_model(saved).complete(HELLO)
