"""A broken line refuses the run that it was a part of, and no other that can be told from it."""

import json

import pytest

from turnout.traces.read import read_traces


def read(tmp_path, *lines):
    path = tmp_path / "log.jsonl"
    path.write_text("\n".join(x if isinstance(x, str) else json.dumps(x) for x in lines))
    return [trace.id for trace in read_traces(path)]


def span(trace, n):
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 9}
    return {"name": "chat", "traceId": trace, "spanId": f"{trace}{n}", "attributes": attributes}


@pytest.mark.parametrize("kept", [slice(-9), slice(5, None)], ids=["its end", "its start"])
def test_a_span_that_lost_a_part_refuses_the_trace_that_it_names(kept, tmp_path):
    broken = json.dumps(span("a", 2))[kept]
    assert read(tmp_path, span("a", 1), span("b", 1), broken, span("c", 1)) == ["b", "c"]


def test_a_span_that_names_no_trace_refuses_those_on_either_side(tmp_path):
    a, b, c, d = (span(trace, 1) for trace in "abcd")
    assert read(tmp_path, a, b, '{"name": "ch', c, d) == ["a", "d"]
    assert read(tmp_path, a, b, "exporter restarted", c, d) == ["a", "b", "c", "d"]


def test_a_cut_batch_refuses_its_traces_and_the_one_that_may_have_begun_in_it(tmp_path):
    def batch(*spans):
        return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})

    cut = batch(span("b", 2), span("c", 1))[:150]
    lines = batch(span("a", 1), span("b", 1)), cut, batch(span("c", 2), span("d", 1))
    assert read(tmp_path, *lines) == ["a", "d"]


HI, BYE = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Bye"}
WHOLE = {"id": "whole", "messages": [{"role": "user", "content": "Hello"}, BYE]}


def test_a_conversation_with_a_message_on_each_line_is_refused_whole(tmp_path):
    assert read(tmp_path, HI, json.dumps(BYE)[:-4], HI, BYE, WHOLE) == ["whole"]


def test_a_request_whose_sequel_is_broken_is_refused(tmp_path):
    asks = {"role": "assistant", "tool_calls": [{"id": "c1", "function": {"name": "get"}}]}
    first = {"request": {"messages": [HI]}, "response": {"choices": [{"message": asks}]}}
    result = {"role": "tool", "tool_call_id": "c1", "content": "x"}
    second = json.dumps({"request": {"messages": [HI, asks, result]}, "response": {}})
    assert read(tmp_path, first, second[:-4], WHOLE) == ["whole"]


def test_a_session_whose_first_line_is_broken_is_refused(tmp_path):
    asked, answer = ({"sessionId": "s", "type": m["role"], "message": m} for m in (HI, BYE))
    assert read(tmp_path, json.dumps(asked)[:-4], answer, WHOLE) == ["whole"]


def test_an_indented_stray_line_costs_none_of_the_lines_after_it(tmp_path):
    assert read(tmp_path, WHOLE, '  File "agent.py", line 3', WHOLE | {"id": "next"}) == [
        "whole",
        "next",
    ]


def test_the_messages_left_in_a_line_that_lost_its_start_are_no_run(tmp_path):
    line = json.dumps({"messages": [HI, BYE, HI, BYE]})
    assert read(tmp_path, line[line.index("}") + 2 :], WHOLE) == ["whole"]


def test_a_session_with_a_line_that_lost_its_start_is_refused(tmp_path):
    asked, answer = ({"sessionId": "s", "type": m["role"], "message": m} for m in (HI, BYE))
    assert read(tmp_path, asked, json.dumps(answer)[22:], answer, WHOLE) == ["whole"]


def test_json_in_a_field_that_was_cut_short_refuses_its_run(tmp_path):
    cut = span("a", 2) | {"attributes": '{"gen_ai.operation.name": "ch'}
    asks = {"messages": [HI, {"role": "assistant", "tool_calls": '[{"id": "c1", "func'}]}
    assert read(tmp_path, span("a", 1), cut, asks, WHOLE) == ["whole"]
