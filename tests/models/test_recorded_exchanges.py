"""Real exchanges with the hosted APIs, served from loopback and read beside the vendors' SDKs."""

import json

import anthropic
import openai
import pytest
import yaml
from provider_server import KEY, Raw, Say

from turnout.errors import SetupError
from turnout.models.messages import Message, ProviderDown, Reply, Request, RequestRejected

PROVIDER = {
    "anthropic": "anthropic",
    "openai-chat": "chat",
    "openai-responses": "openai",
    "openrouter": "openrouter",
}
ERRORS = {400: RequestRejected, 404: SetupError, 429: ProviderDown}
STOPS = {"end_turn": "end", "stop": "end", "tool_use": "tools", "tool_calls": "tools"}
STOPS |= {"max_tokens": "length", "length": "length", "max_output_tokens": "length"}
HELLO = [Message("user", "Hello")]


def exchanges(path):
    """Each (request, reply) in a file. Only a cassette holds its requests."""
    text, stream = path.read_text(), {"Content-Type": "text/event-stream"}
    if path.suffix != ".yaml":
        return [(None, Raw(text) if path.suffix == ".json" else Raw(text + "\n\n", headers=stream))]
    found = []
    for each in yaml.safe_load(text)["interactions"]:
        response = each["response"]
        body = response.get("parsed_body") or response["body"]["string"]
        reply = Raw(body, response["status"]["code"], stream if isinstance(body, str) else {})
        found.append((each["request"]["parsed_body"], reply))
    return found


async def by_anthropic(url, stream):
    ask = {"model": "m", "max_tokens": 9, "messages": []}
    async with anthropic.AsyncAnthropic(base_url=url, api_key=KEY) as client:
        if stream:
            async with client.messages.stream(**ask) as events:
                said = await events.get_final_message()
        else:
            said = await client.messages.create(**ask)
    text = "".join(block.text for block in said.content if block.type == "text")
    calls = [(b.id, b.name, b.input) for b in said.content if b.type == "tool_use"]
    used = said.usage
    read, written = used.cache_read_input_tokens or 0, used.cache_creation_input_tokens or 0
    tokens = used.input_tokens + read + written, read, written, used.output_tokens
    return text, calls, STOPS.get(said.stop_reason, said.stop_reason), tokens


async def by_responses(url, stream):
    async with openai.AsyncOpenAI(base_url=url, api_key=KEY) as client:
        if stream:
            async with client.responses.stream(model="m", input="") as events:
                said = await events.get_final_response()
        else:
            said = await client.responses.create(model="m", input="")
    items = [item for item in said.output if item.type == "function_call"]
    calls = [(item.call_id, item.name, json.loads(item.arguments)) for item in items]
    cut, used, cache = said.incomplete_details, said.usage, said.usage.input_tokens_details
    tokens = used.input_tokens, cache.cached_tokens, cache.cache_write_tokens or 0
    stop = STOPS[cut.reason] if cut else "tools" if calls else "end"
    return said.output_text, calls, stop, (*tokens, used.output_tokens)


async def by_chat(url, stream):
    async with openai.AsyncOpenAI(base_url=url, api_key=KEY) as client:
        if stream:
            async with client.chat.completions.stream(model="m", messages=[]) as events:
                await events.until_done()
                said = events.current_completion_snapshot
        else:
            said = await client.chat.completions.create(model="m", messages=[])
    message, used, cache = said.choices[0].message, said.usage, said.usage.prompt_tokens_details
    calls = [
        (c.id, c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or ()
    ]
    read, written = (cache.cached_tokens, cache.cache_write_tokens or 0) if cache else (0, 0)
    stop = "refusal" if message.refusal else STOPS[said.choices[0].finish_reason]
    tokens = used.prompt_tokens, read, written, used.completion_tokens
    return message.content or message.refusal or "", calls, stop, tokens


@pytest.mark.parametrize(
    ("folder", "sdk", "count"),
    [
        ("anthropic", by_anthropic, 13),
        ("openai-responses", by_responses, 13),
        ("openai-chat", by_chat, 9),
        ("openrouter", by_chat, 9),
    ],
)
async def test_every_exchange_is_read_as_the_vendors_sdk_reads_it(
    shared_data, server, folder, sdk, count
):
    skipped = ("LICENSE", "SOURCE", "truncated.request")
    paths = [p for p in (shared_data / "wire" / folder).iterdir() if not p.name.startswith(skipped)]
    recorded = [reply for path in paths for _, reply in exchanges(path)]
    assert len(recorded) >= count
    server.checks, model = False, server.model(PROVIDER[folder], retries=0)
    for served in recorded:
        server.replies, heard = [served], []
        if served.status != 200:
            with pytest.raises(ERRORS[served.status]) as raised:
                await model.complete(Request("", HELLO))
            assert served.body["error"]["message"].rstrip(".") in str(raised.value)
            continue
        stream = bool(served.headers)
        reply = await model.complete(Request("", HELLO), heard.append if stream else None)
        text, calls, stop, tokens = await sdk(server.url, stream)
        used, ours = reply.usage, reply.message.calls
        assert (reply.message.text, reply.stop) == (text, stop)
        assert (used.input_tokens, used.cached_tokens, used.cache_write_tokens) == tokens[:3]
        assert used.output_tokens == tokens[3]
        assert [(call.id, call.name) for call in ours] == [call[:2] for call in calls]
        if stop != "length":
            assert [json.loads(call.arguments) for call in ours] == [call[2] for call in calls]
        if stream and stop != "refusal":
            assert "".join(heard) == text


async def sent_back(server, provider, served, result):
    """Our next request after a recorded reply, which has been through JSON as in a restart."""
    model = server.model(provider, served, Say("Done."))
    reply = await model.complete(Request("", HELLO), (lambda _: None) if served.headers else None)
    said = Reply.from_json(json.loads(json.dumps(reply.to_json()))).message
    results = [Message("tool", result, call_id=call.id) for call in said.calls]
    await model.complete(Request("", [*HELLO, said, *(results or HELLO)]))
    return server.bodies[-1]


def without(name, items):
    return [{key: value for key, value in item.items() if key != name} for item in items]


async def test_a_thinking_block_goes_back_as_recorded(shared_data, server):
    path = shared_data / "wire/anthropic/anthropic_tool_with_thinking.yaml"
    (_, served), (recorded, _) = exchanges(path)
    sent = await sent_back(server, "anthropic", served, "Mexico")
    assert sent["messages"][1:] == recorded["messages"][1:]


async def test_streamed_server_tool_blocks_go_back_as_recorded(shared_data, server):
    path = shared_data / "wire/anthropic/anthropic_native_tool_search_streaming.yaml"
    (_, served), (recorded, _) = exchanges(path)
    sent = await sent_back(server, "anthropic", served, "0.92")
    assert without("caller", sent["messages"][1]["content"]) == recorded["messages"][1]["content"]


async def test_a_streamed_thinking_block_is_the_one_that_the_sdk_builds(shared_data, server):
    path = shared_data / "wire/anthropic/anthropic_model_thinking_part_stream.yaml"
    [(_, served)] = exchanges(path)
    sent = await sent_back(server, "anthropic", served, "")
    server.replies = [served]
    async with (
        anthropic.AsyncAnthropic(base_url=server.url, api_key=KEY) as client,
        client.messages.stream(model="m", max_tokens=9, messages=[]) as events,
    ):
        thinking = (await events.get_final_message()).content[0]
    assert thinking.signature
    assert sent["messages"][1]["content"][0] == thinking.to_dict()


async def test_a_reasoning_item_goes_back_as_recorded(shared_data, server):
    path = shared_data / "wire/openai-responses/openai_responses_thinking_with_tool_calls.yaml"
    (_, served), (recorded, _) = exchanges(path)
    sent = await sent_back(server, "openai", served, recorded["input"][-1]["output"])
    assert without("status", sent["input"][1:]) == without("status", recorded["input"][1:])
    assert (sent["store"], sent["include"]) == (False, recorded["include"])


async def test_a_messages_phase_goes_back(shared_data, server):
    path = shared_data / "wire/openai-responses/openai_responses_prompt_cache_e2e.yaml"
    sent = await sent_back(server, "openai", exchanges(path)[0][1], "")
    assert sent["input"][1]["phase"] == "final_answer"


async def test_reasoning_that_led_to_nothing_is_not_sent_back(shared_data, server):
    [(_, served)] = exchanges(shared_data / "wire/openai-responses/truncated.response.json")
    sent = await sent_back(server, "openai", served, "")
    assert [item.get("type") for item in sent["input"]] == [None, None, None]


async def test_openrouters_reasoning_goes_back_unchanged(shared_data, server):
    path = shared_data / "wire/openrouter/openrouter_thinking_high_emits_effort_high.yaml"
    [(_, served)] = exchanges(path)
    sent = await sent_back(server, "openrouter", served, "")
    said = served.body["choices"][0]["message"]
    assert sent["messages"][1]["reasoning_details"] == said["reasoning_details"]


async def test_openrouters_streamed_reasoning_goes_back_as_one_signed_block(shared_data, server):
    [(_, served)] = exchanges(shared_data / "wire/openrouter/openrouter_streaming_reasoning.yaml")
    events = [json.loads(line[5:]) for line in served.body.splitlines() if line[:7] == "data: {"]
    thought = "".join(event["choices"][0]["delta"].get("reasoning") or "" for event in events)
    sent = await sent_back(server, "openrouter", served, "")
    [block] = sent["messages"][1]["reasoning_details"]
    assert block["text"] == thought
    assert len(block["signature"]) > 100


async def test_openrouters_own_bill_is_the_cost(shared_data, server):
    path = shared_data / "wire/openrouter/openrouter_cache_instructions_gemini_real_api.yaml"
    served = exchanges(path)[0][1]
    model = server.model("openrouter", served, name="google/gemini-2.5-flash")
    assert (await model.complete(Request("", HELLO))).usage.cost == served.body["usage"]["cost"]
