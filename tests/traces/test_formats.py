"""What is particular to each format. `test_read.py` holds what all of them have in common."""

import json
import struct
import zipfile
import zlib

import exports
import pytest
import zstandard
from exports import EXPORTERS, Talk, Use, claude_code, inspect_sample, renewal, save
from hypothesis import given, settings
from hypothesis import strategies as st

from turnout import TurnoutError, analyze
from turnout.traces.read import read_traces
from turnout.traces.readers import files


def counts(trace):
    return len(trace.model_turns), len(trace.calls)


words = st.text(min_size=1, max_size=12).map(lambda text: f"w{text}w")
values = st.recursive(st.integers() | words | st.booleans(), st.lists, max_leaves=3)
arguments = st.dictionaries(words, values, max_size=2)
uses = st.builds(Use, st.sampled_from(["get", "put"]), arguments, words, st.just(False))
talks = st.builds(
    Talk, st.just("t"), words, st.lists(st.lists(uses, min_size=1, max_size=3), max_size=3), words
)


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(talks)
def test_any_conversation_reads_the_same_in_every_format(tmp_path_factory, talk):
    path = tmp_path_factory.mktemp("formats") / "log.jsonl"
    for export in EXPORTERS:
        [trace] = read_traces(save(path, export(talk)))
        made = [[Use(c.name, c.arguments, c.result) for c in t.calls] for t in trace.model_turns]
        assert Talk("t", trace.input, made[:-1], trace.output) == talk, export.__name__


@pytest.mark.parametrize("name", ["pydantic_ai", "adk", "atif", "sharegpt", "claude_code", "codex"])
def test_a_run_keeps_the_id_of_its_conversation(name, tmp_path):
    [trace] = read_traces(save(tmp_path / "log.jsonl", getattr(exports, name)(renewal(7))))
    assert trace.id == "r7"


def test_spans_go_by_their_conversation_and_keep_their_trace_as_an_alias(tmp_path):
    spans = exports.openinference(renewal(7))
    spans[1]["attributes"]["session.id"] = "ticket-12"
    [trace] = read_traces(save(tmp_path / "log.jsonl", spans))
    assert (trace.id, trace.aliases) == ("ticket-12", ("r7",))


@pytest.mark.parametrize("name", ["claude_code", "codex", "inspect"])
def test_tokens_count_once_for_each_model_call(name, tmp_path):
    talk = Talk("t", "Both?", [[Use("get", {"n": 1}), Use("get", {"n": 2})]])
    [trace] = read_traces(save(tmp_path / "log.jsonl", getattr(exports, name)(talk)))
    used = [(t.usage.input_tokens, t.usage.cached_tokens) for t in trace.model_turns]
    assert used == [(100, 90), (100, 90)]


@pytest.mark.parametrize(
    ("usage", "tokens"),
    [
        (
            {"input_tokens": 90, "input_token_details": {"ephemeral_1h_input_tokens": 80}},
            (0, 80, 0),
        ),
        ({"input_tokens": 90, "input_token_details": {"flex_cache_read": 80}}, (80, 0, 0)),
        ({"input_tokens": 90, "input_token_details": {"priority_cache_creation": 80}}, (0, 80, 0)),
        ({"promptTokenCount": 90, "candidatesTokenCount": 2, "thoughtsTokenCount": 7}, (0, 0, 9)),
    ],
)
def test_cached_and_thinking_tokens_are_read_under_each_vendors_name(usage, tokens, tmp_path):
    said = [{"role": "user", "content": "Hi"}, {"role": "ai", "content": "Hi", "usage": usage}]
    [trace] = read_traces(save(tmp_path / "log.jsonl", [{"messages": said}]))
    used = trace.model_turns[0].usage
    assert (used.cached_tokens, used.cache_write_tokens, used.output_tokens) == tokens


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ({"type": "robot", "content": "Hello"}, "no role"),
        ({"who": "robot", "says": "Hello"}, "no role"),
        ("Hello", "no role"),
        ({"role": "assistant", "says": "Hello"}, 'no "content"'),
        ({"role": "assistant", "content": [{"type": "text", "value": "Hello"}]}, "value"),
        ({"role": "assistant", "content": [{"type": "toolCall", "name": "get"}]}, "toolCall"),
    ],
)
def test_a_message_that_is_not_understood_refuses_its_run(reply, cause, tmp_path):
    log = save(tmp_path / "log.jsonl", [{"messages": [{"role": "user", "content": "Hi"}, reply]}])
    with pytest.raises(TurnoutError, match=cause):
        analyze(log)


def test_a_span_or_a_line_that_is_lost_refuses_its_run_and_no_other(tmp_path):
    spans = exports.openinference(renewal(1))
    spans[1]["attributes"] = [7]
    lines = [json.dumps(line) for line in [*spans, *claude_code(renewal(2))]]
    lines[-4] = lines[-4][:-9]
    lines += map(json.dumps, [*claude_code(renewal(3)), *exports.openinference(renewal(4))])
    (tmp_path / "log.jsonl").write_text("\n".join(lines))
    assert [trace.id for trace in read_traces(tmp_path)] == ["r3", "r4"]


def test_a_misspelt_kind_of_span_or_message_refuses_its_run(tmp_path):
    spans, [said] = exports.openinference(renewal(1)), exports.pydantic_ai(renewal(2))
    spans[0]["attributes"]["openinference.span.kind"] = "LLM."
    said[0]["kind"] = "Request"
    with pytest.raises(TurnoutError, match=r"unknown kind.*neither a request nor a response"):
        analyze(save(tmp_path / "log.jsonl", spans, [said]))


def test_a_claude_code_subagent_in_its_own_file_is_part_of_the_session(tmp_path):
    main = claude_code(Talk("s", "Look into it.", [[Use("Task", {"prompt": "Search."})]]))
    inner = claude_code(Talk("s", "Search.", [[Use("Grep", {})]], "Found."))
    inner = json.loads(json.dumps(inner).replace('"s-', '"i-').replace('"id": "', '"id": "i'))
    main = [line | {"timestamp": f"{n:02}"} for n, line in enumerate(main)]
    inner = [line | {"timestamp": "05.5", "isSidechain": True, "agentId": "a1"} for line in inner]
    save(tmp_path / "s.jsonl", main)
    save(tmp_path / "agent-a1.jsonl", inner)
    [trace] = read_traces(tmp_path)
    assert [turn.agent for turn in trace.turns] == ["", "", "subagent", "subagent", ""]
    assert [(call.name, call.delegates) for call in trace.calls] == [
        ("Task", True),
        ("Grep", False),
    ]


def test_pydantic_ais_own_histories_are_one_run_whose_typed_output_is_no_tool_call(tmp_path):
    from pydantic import BaseModel
    from pydantic_ai import Agent
    from pydantic_ai.models.test import TestModel

    class Due(BaseModel):
        days: int

    def get_loan(card: str) -> str:
        return "due in May"

    agent = Agent(TestModel(), output_type=Due, tools=[get_loan], instructions="Help.")
    first = agent.run_sync("When?")
    second = agent.run_sync("Sure?", message_history=first.all_messages())
    (tmp_path / "log.jsonl").write_bytes(first.all_messages_json() + second.all_messages_json())
    [trace] = read_traces(tmp_path)
    assert (trace.path, trace.output, trace.system) == (("get_loan",), {"days": 0}, "Help.")
    assert len(trace.model_turns) == first.usage.requests + second.usage.requests
    sent = sum(turn.usage.input_tokens for turn in trace.model_turns)
    assert sent == first.usage.input_tokens + second.usage.input_tokens
    assert trace.id == first.all_messages()[0].conversation_id


def test_codex_counts_that_come_before_their_reply_still_go_with_it(tmp_path):
    def line(kind, **payload):
        return {"timestamp": str(payload), "type": kind, "payload": payload}

    lines = [line("response_item", role="user", content="List it.")]
    for n in (1, 2):
        info = {"last_token_usage": {"input_tokens": n}, "total_token_usage": n}
        ended = {"call_id": str(n), "output": f"Exit code: {2 - n}"}
        lines += [
            line("event_msg", type="token_count", info=info),
            line("response_item", type="function_call", call_id=str(n), name="shell"),
            line("response_item", type="function_call_output", **ended),
        ]
    [trace] = read_traces(save(tmp_path / "rollout.jsonl", lines))
    found = [(turn.usage.input_tokens, turn.calls[0].error) for turn in trace.model_turns]
    assert found == [(1, True), (2, False)]


def test_an_atif_step_counts_as_the_model_calls_that_it_says_it_made(tmp_path):
    [run] = exports.atif(renewal(1))
    run["steps"][2] |= {"llm_call_count": 0}
    run["steps"][3] |= {"llm_call_count": 3, "metrics": {"prompt_tokens": 100}}
    run["steps"].insert(2, run["steps"][4] | {"is_copied_context": True})
    [trace] = read_traces(save(tmp_path / "trajectory.json", [run]))
    assert counts(trace) == (4, 2)
    assert sum(turn.usage.input_tokens for turn in trace.turns if turn.usage) == 100


def eval_log(path, samples, *, zstd=False):
    members = {"header.json": {"eval": {"task": "loans"}}}
    members |= {f"samples/{sample['id']}_epoch_1.json": sample for sample in samples}
    with zipfile.ZipFile(
        path, "w", zipfile.ZIP_STORED if zstd else zipfile.ZIP_DEFLATED
    ) as archive:
        for name, value in members.items():
            data = json.dumps(value).encode()
            frames = zstandard.compress(data[:9]) + zstandard.compress(data[9:])
            archive.writestr(name, frames if zstd else data)
            if zstd:  # the directory, which is written last, is what a reader goes by
                info = archive.getinfo(name)
                info.compress_type, info.file_size, info.CRC = 93, len(data), zlib.crc32(data)
    return path


@pytest.mark.parametrize("zstd", [False, True])
def test_an_eval_file_gives_each_sample_with_its_grade(zstd, tmp_path):
    samples = [inspect_sample(renewal(n)) for n in range(3)]
    samples[1]["scores"]["graded"]["value"] = "I"
    samples[2]["error"] = {"message": "The sandbox died."}
    eval_log(tmp_path / "loans.eval", samples, zstd=zstd)
    found = [(trace.case, trace.outcome, counts(trace)) for trace in read_traces(tmp_path)]
    assert found == [("r0", "correct", (3, 2)), ("r1", "wrong", (3, 2)), ("r2", "unscored", (3, 2))]


@pytest.mark.parametrize("zstd", [False, True])
def test_a_zip_bomb_is_refused_whatever_size_it_claims(zstd, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_VALUE", 2**16)
    path = eval_log(tmp_path / "a.eval", [inspect_sample(Talk("a", " " * 2**18, []))], zstd=zstd)
    with pytest.raises(TurnoutError, match="unpacks to over"):
        analyze(path)
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 24, 100)
    path.write_bytes(data)
    with pytest.raises(TurnoutError, match="damaged"):
        analyze(path)
