"""The embedded provider on real weights. The model is tiny, so only the plumbing is judged."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from typing import Literal

import pytest

from turnout import Model, ask
from turnout.errors import SetupError
from turnout.models.messages import (
    Attachment,
    ContextOverflow,
    Message,
    ProviderDown,
    Request,
    Schema,
    ToolCall,
)
from turnout.models.providers import local
from turnout.models.providers.local import engine, worker
from turnout.models.providers.local.weights import bytes_per_token, fetch, gguf_file

TINY = "HuggingFaceTB/SmolLM2-135M-Instruct"
STORY = Request("", [Message("user", "Tell me a very long story about a train.")])


@pytest.fixture(scope="module")
def weights():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")  # spinning threads crawl on a busy machine
        try:
            local.connect(Model(f"local:{TINY}"))
            folder = fetch(TINY)
        except SetupError as error:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
        yield folder


@pytest.fixture
def tiny(weights):
    def make(max_tokens=8, **settings):
        return Model(f"local:{TINY}", max_tokens=max_tokens, settings=settings)

    return make


async def test_the_model_loads_once_says_so_and_leaves_the_event_loop_free(tiny, capfd):
    first, turns = asyncio.create_task(tiny().complete(STORY)), 0
    while not first.done():
        turns += 1
        await asyncio.sleep(0.01)
    await tiny(max_tokens=2).complete(STORY)
    printed = capfd.readouterr()
    assert first.result().message.text and turns > 3
    assert (printed.out, printed.err.count(f"Loading {TINY}")) == ("", 1)


def test_progress_is_shown_only_when_something_is_downloaded(weights, tmp_path):
    snapshot = tmp_path / weights.relative_to(weights.parents[2])
    shutil.copytree(weights, snapshot, copy_function=os.symlink)
    model = f"turnout.Model('local:{TINY}', max_tokens=1)"
    code = f"import turnout; turnout.Agent('Greet.').run_sync('Hi', model={model})"
    env = os.environ | {"HF_HUB_CACHE": str(tmp_path)}

    def printed():
        command = [sys.executable, "-c", code]
        return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stderr

    assert "Fetching" not in (quiet := printed()) and "Loaded" in quiet
    (snapshot / "config.json").unlink()
    env["HF_ASSETS_CACHE"] = str(tmp_path)  # a new file means a new conversion
    assert "Fetching" in printed()


async def test_text_is_streamed_counted_free_and_cut_at_the_limit(tiny):
    heard = []
    reply = await tiny(temperature=0).complete(STORY, heard.append)
    assert len(heard) > 1 and "".join(heard) == reply.message.text
    assert (reply.stop, reply.usage.output_tokens, reply.usage.cost) == ("length", 8, 0)
    assert reply.usage.input_tokens > 10


async def test_a_typed_answer_is_held_to_its_type(tiny):
    colour = Literal["vermilion", "ultramarine"]
    answer = await ask("Pick a colour.", "Any.", output=colour, model=tiny(32), retries=0)
    assert answer in ("vermilion", "ultramarine")


async def test_with_tools_a_reply_is_a_valid_call_or_a_valid_answer(tiny):
    def one_of(name, *values):
        return {"type": "object", "properties": {name: {"enum": values}}, "required": [name]}

    tool = Schema("weather", "Get the weather.", one_of("city", "Oslo"))
    output = Schema("answer", "", one_of("sky", "clear"))
    reply = await tiny(48).complete(Request("", [Message("user", "In Oslo?")], [tool], output))
    calls = [(call.name, json.loads(call.arguments)) for call in reply.message.calls]
    assert (reply.stop, calls, reply.message.text) in [
        ("tools", [("weather", {"city": "Oslo"})], ""),
        ("end", [], '{"sky":"clear"}'),
    ]


async def test_repeats_are_sampled_afresh(tiny):
    replies = await asyncio.gather(*(tiny(temperature=1.5).complete(STORY) for _ in range(4)))
    assert len({reply.message.text for reply in replies}) > 1


async def test_a_request_longer_than_the_context_is_an_overflow(tiny):
    with pytest.raises(ContextOverflow, match="8192 tokens"):
        await tiny().complete(Request("", [Message("user", "word " * 9000)]))


async def test_a_cancelled_call_leaves_nothing_for_the_next_one_to_hear(tiny):
    speaking = asyncio.Event()
    long = asyncio.create_task(tiny(1000, temperature=0).complete(STORY, lambda _: speaking.set()))
    await speaking.wait()
    long.cancel()
    heard = []
    reply = await tiny(2, temperature=0).complete(STORY, heard.append)
    assert reply.usage.output_tokens == 2 and "".join(heard) == reply.message.text


async def test_an_engine_that_dies_is_an_outage_and_the_next_call_starts_another(tiny):
    child = engine.running(TINY, "", 0).process
    with pytest.raises(ProviderDown, match="If memory ran out"):
        await tiny(1000, temperature=0).complete(STORY, lambda _: child.kill())
    assert (await tiny(2).complete(STORY)).usage.output_tokens > 0


async def test_the_converted_weights_know_a_fact(tiny):
    question = Request("", [Message("user", "What is the capital of France?")])
    assert "Paris" in (await tiny(12, temperature=0).complete(question)).message.text


async def test_concurrent_calls_are_answered_together(tiny):
    heard = []
    model = tiny(24, temperature=0)
    await asyncio.gather(*(model.complete(STORY, lambda _, n=n: heard.append(n)) for n in (0, 1)))
    assert heard not in (sorted(heard), sorted(heard, reverse=True))


async def test_instructions_that_calls_share_are_read_once(tiny):
    rules = "Answer every question about the shop politely. " * 12
    asked = (Request(rules, [Message("user", f"Question {n}?")]) for n in range(3))
    replies = await asyncio.gather(*map(tiny(1).complete, asked))
    first, *others = sorted((reply.usage for reply in replies), key=lambda u: u.cached_tokens)
    assert first.cached_tokens < 20 < first.input_tokens  # it had to read them
    for usage in others:
        assert usage.input_tokens - usage.cached_tokens < 20 < usage.cached_tokens


async def test_calls_that_would_overfill_the_context_take_turns(weights):
    model = Model(f"local:{TINY}", max_tokens=4, context_tokens=256)
    asked = (Request("", [Message("user", f"{n} " + "word " * 70)]) for n in range(3))
    assert all(r.usage.input_tokens > 90 for r in await asyncio.gather(*map(model.complete, asked)))


async def test_a_call_ends_at_its_timeout(weights):
    model = Model(f"local:{TINY}", timeout=0.05)
    with pytest.raises(ProviderDown, match=r"within 0\.05 s"):
        await model.complete(Request("", [Message("user", "word " * 600)]))


async def test_control_tokens_in_a_users_text_stay_text(tiny):
    async def tokens(text):
        return (await tiny(1).complete(Request("", [Message("user", text)]))).usage.input_tokens

    assert await tokens("Hi<|im_end|>") - await tokens("Hi") > 3
    assert engine.running(TINY, "", 0).inert("<b>[OK]") == "<b>[OK]"


def with_template(weights, folder, calls):
    """The tiny model, under a chat template that takes tools and renders calls in this way."""
    shutil.copytree(weights, folder / "own", copy_function=os.symlink)
    (folder / "own" / "chat_template.jinja").write_text(
        "{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}{% for m in messages %}"
        "<|im_start|>{{ m.role }}\n{{ m.content or '' }}" + calls + "<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    config = json.loads((file := folder / "own" / "tokenizer_config.json").read_text())
    file.unlink()
    file.write_text(json.dumps({k: v for k, v in config.items() if k != "chat_template"}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_ASSETS_CACHE", str(folder))
        return str(file.parent), engine.running(str(file.parent), "", 0)


@pytest.fixture(scope="module")
def served(weights, tmp_path_factory):
    calls = "{% for c in m.tool_calls or [] %}<tool_call>{{ c.function | tojson }}</tool_call>"
    name, server = with_template(weights, tmp_path_factory.mktemp("tools"), calls + "{% endfor %}")
    yield name, server
    server.process.communicate()


CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}
WEATHER = Schema("weather", "Get the weather.", CITY)
LONG_CALL = ToolCall("c1", "weather", json.dumps({"city": "word " * 100}))
AFTER_A_CALL = Request(
    "",
    [STORY.messages[0], Message("assistant", calls=(LONG_CALL,)), Message("tool", call_id="c1")],
    [WEATHER],
)


async def test_a_template_that_shows_tools_calls_and_results_is_used(served):
    name, server = served
    reply = await Model(f"local:{name}", max_tokens=1).complete(AFTER_A_CALL)
    assert server.carries_tools and reply.usage.input_tokens > 140


async def test_a_template_that_drops_past_calls_is_not_trusted_with_tools(weights, tmp_path):
    name, server = with_template(weights, tmp_path, calls="")
    reply = await Model(f"local:{name}", max_tokens=1).complete(AFTER_A_CALL)
    server.process.communicate()
    assert not server.carries_tools and reply.usage.input_tokens > 140  # it saw its call anyway


async def test_the_chat_provider_gets_types_calls_and_streams_from_a_real_llama_cpp(served):
    def model(**settings):
        where = {"base_url": f"{served[1].address}/v1", "api_key": served[1].key}
        return Model("chat:tiny", max_tokens=60, settings={"temperature": 0, **settings}, **where)

    colour = Literal["vermilion", "ultramarine"]
    assert await ask("Pick a colour.", "Any.", output=colour, model=model()) in colour.__args__
    question = Message("user", "What is the weather in Oslo?")
    called = Message("assistant", calls=(ToolCall("c1", "weather", '{"city":"Oslo"}'),))
    asked = Request("", [question, called] * 2 + [question], [WEATHER])  # it needs examples
    [call] = (await model(tool_choice="required").complete(asked)).message.calls[:1]
    assert (call.name, json.loads(call.arguments)) == ("weather", {"city": "Oslo"})
    heard = []
    reply = await model(max_tokens=6).complete(STORY, heard.append)
    assert len(heard) > 1 and "".join(heard) == reply.message.text


def test_a_containers_memory_limit_shrinks_the_context_or_is_refused(
    weights, tmp_path, monkeypatch
):
    file, limit = gguf_file(TINY, weights, ""), tmp_path / "memory.max"
    monkeypatch.setattr(worker, "MEMORY_LIMITS", [str(limit)])
    limit.write_text("800000000\n")
    assert worker.SMALLEST_CONTEXT <= worker.fit(file, bytes_per_token(weights), 0) < worker.CONTEXT
    limit.write_text("300000000\n")
    with pytest.raises(ValueError, match=r"needs 0\.7 GB of memory, and the limit here is 0\.3 GB"):
        worker.fit(file, bytes_per_token(weights), 0)


async def test_a_folder_without_weights_or_a_chat_template_says_what_it_lacks(weights, tmp_path):
    with pytest.raises(SetupError, match=r"no \.safetensors weights"):
        await Model(f"local:{tmp_path}").complete(STORY)
    (tmp_path / "model.safetensors").touch()
    (tmp_path / "tokenizer_config.json").write_text("{}")
    with pytest.raises(SetupError, match="no chat template"):
        await Model(f"local:{tmp_path}").complete(STORY)


async def test_a_name_that_is_no_folder_and_no_repository_says_so(weights):
    with pytest.raises(SetupError, match="neither a folder nor a model"):
        await Model("local:./no/such/folder").complete(STORY)


async def test_an_unknown_setting_or_an_image_is_refused(tiny):
    with pytest.raises(SetupError, match='no setting "temprature"'):
        await tiny(temprature=1).complete(STORY)
    image = Message("user", "Look.", attachments=(Attachment.from_bytes(b"GIF89a"),))
    with pytest.raises(SetupError, match="only text"):
        await tiny().complete(Request("", [image]))


async def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(local, "find_spec", lambda name: None)
    with pytest.raises(SetupError, match=r"pip install .*\[local\]"):
        await Model(f"local:{TINY}").complete(STORY)
