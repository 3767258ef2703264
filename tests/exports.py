"""One made-up conversation, written the way each exporter would write it."""

import json
from typing import NamedTuple

SYSTEM = "You look after a library's loans."


class Use(NamedTuple):
    tool: str
    arguments: dict
    result: str = "ok"
    error: bool = False


class Talk(NamedTuple):
    id: str
    request: str
    turns: list  # of lists of uses
    answer: str = "Done."

    def steps(self):
        for n, uses in enumerate(self.turns):
            yield [(f"call_{self.id}_{n}_{k}", use) for k, use in enumerate(uses)]


def chat_messages(talk):
    said = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": talk.request}]
    for step in talk.steps():
        calls = [
            {"id": id, "function": {"name": use.tool, "arguments": json.dumps(use.arguments)}}
            for id, use in step
        ]
        said.append({"role": "assistant", "content": None, "tool_calls": calls})
        said += [{"role": "tool", "tool_call_id": id, "content": use.result} for id, use in step]
    return [*said, {"role": "assistant", "content": talk.answer}]


def _replies(said):
    """Each reply, with the history that was sent for it."""
    return [(said[:n], one) for n, one in enumerate(said) if one["role"] == "assistant"]


def chat(talk, **labels):
    return [{"messages": chat_messages(talk), **labels}]


def chat_by_call(talk):
    usage = {"prompt_tokens": 100, "completion_tokens": 10}
    return [
        {
            "request": {"model": "m", "messages": sent},
            "response": {"id": f"{talk.id}-{n}", "choices": [{"message": reply}], "usage": usage},
        }
        for n, (sent, reply) in enumerate(_replies(chat_messages(talk)))
    ]


def responses(talk):
    records, new, previous = [], [{"role": "user", "content": talk.request}], None
    for n, step in enumerate([*talk.steps(), []]):
        output = [
            {
                "type": "function_call",
                "call_id": id,
                "name": use.tool,
                "arguments": json.dumps(use.arguments),
            }
            for id, use in step
        ] or [{"role": "assistant", "content": [{"type": "output_text", "text": talk.answer}]}]
        request = {"model": "m", "input": new, "previous_response_id": previous}
        previous = f"resp_{talk.id}_{n}"
        response = {"id": previous, "object": "response", "output": output}
        records.append({"request": request, "response": response})
        new = [
            {"type": "function_call_output", "call_id": id, "output": use.result}
            for id, use in step
        ]
    return records


def anthropic(talk):
    said = [{"role": "user", "content": talk.request}]
    for step in talk.steps():
        uses = [
            {"type": "tool_use", "id": id, "name": u.tool, "input": u.arguments} for id, u in step
        ]
        results = [
            {"type": "tool_result", "tool_use_id": id, "content": u.result, "is_error": u.error}
            for id, u in step
        ]
        said += [{"role": "assistant", "content": uses}, {"role": "user", "content": results}]
    last = {"role": "assistant", "content": [{"type": "text", "text": talk.answer}]}
    return [{"system": SYSTEM, "messages": [*said, last]}]


def _spans(talk):
    """(id, second, history, reply) for a model call, and (id, second, call id, use) for a tool."""
    found = []
    for (sent, reply), step in zip(_replies(chat_messages(talk)), [*talk.steps(), []], strict=True):
        found += [(sent, reply), *step]
    return [(f"{talk.id}-{n}", 1_700_000_000 + n, *each) for n, each in enumerate(found)]


def _parts(message):
    if message["role"] == "tool":
        result = {"id": message["tool_call_id"], "response": message["content"]}
        return {"role": "tool", "parts": [{"type": "tool_call_response", **result}]}
    calls = [
        {"type": "tool_call", "id": call["id"], **call["function"]}
        for call in message.get("tool_calls", ())
    ]
    words = [{"type": "text", "content": message["content"]}]
    return {"role": message["role"], "parts": calls or words}


def otel(talk):
    spans = []
    for id, second, sent, got in _spans(talk):
        if isinstance(got, Use):
            attributes = {
                "operation.name": "execute_tool",
                "tool.name": got.tool,
                "tool.call.id": sent,
                "tool.call.arguments": json.dumps(got.arguments),
                "tool.call.result": got.result,
            }
        else:
            attributes = {
                "operation.name": "chat",
                "input.messages": json.dumps([*map(_parts, sent)]),
                "output.messages": json.dumps([_parts(got)]),
            }
        pairs = [{"key": f"gen_ai.{k}", "value": {"stringValue": v}} for k, v in attributes.items()]
        span = {"traceId": talk.id, "spanId": id, "name": "span", "attributes": pairs}
        status = {"code": 2 if isinstance(got, Use) and got.error else 0}
        spans.append(span | {"startTimeUnixNano": f"{second}000000000", "status": status})
    return [{"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]} for span in spans]


def _flattened(prefix, said):
    flat = {}
    for n, message in enumerate(said):
        at = f"{prefix}.{n}.message"
        flat |= {f"{at}.{k}": v for k, v in message.items() if isinstance(v, str)}
        for k, call in enumerate(message.get("tool_calls", ())):
            flat[f"{at}.tool_calls.{k}.tool_call.id"] = call["id"]
            for name, value in call["function"].items():
                flat[f"{at}.tool_calls.{k}.tool_call.function.{name}"] = value
    return flat


def openinference(talk):
    spans = []
    for id, second, sent, got in _spans(talk):
        span = {"context": {"trace_id": talk.id, "span_id": id}, "name": "s", "start_time": second}
        if isinstance(got, Use):
            attributes = {"tool.name": got.tool, "input.value": json.dumps(got.arguments)}
            attributes |= {"openinference.span.kind": "TOOL", "output.value": got.result}
        else:
            attributes = {"openinference.span.kind": "LLM"} | _flattened("llm.input_messages", sent)
            attributes |= _flattened("llm.output_messages", [got])
        spans.append(span | {"attributes": attributes})
    return spans


def langfuse(talk):
    rows = []
    for id, second, sent, got in _spans(talk):
        row = {"type": "GENERATION", "input": sent, "output": got}
        if isinstance(got, Use):
            row = {"type": "TOOL", "name": got.tool, "input": got.arguments, "output": got.result}
        rows.append(row | {"id": id, "traceId": talk.id, "startTime": second})
    return [{"trace": {"id": talk.id}, "observations": rows}]


def langsmith(talk):
    runs = []
    for id, second, sent, got in _spans(talk):
        run = {"run_type": "llm", "inputs": {"messages": sent}}
        run["outputs"] = {"choices": [{"message": got}]}
        if isinstance(got, Use):
            run = {"run_type": "tool", "name": got.tool, "inputs": got.arguments}
            run["outputs"] = {"output": got.result}
        runs.append(run | {"id": id, "trace_id": talk.id, "start_time": second})
    return runs


def tau(talk, case=None, reward=1.0):
    return [
        {
            "task_id": talk.id if case is None else case,
            "reward": reward,
            "traj": chat_messages(talk),
        }
    ]


def tau2(talk):
    said = [{"role": "assistant", "content": "Hello!"}, {"role": "user", "content": talk.request}]
    for step in talk.steps():
        calls = [{"id": id, "name": use.tool, "arguments": use.arguments} for id, use in step]
        said.append({"role": "assistant", "tool_calls": calls})
        said += [
            {"role": "tool", "id": id, "content": u.result, "error": u.error} for id, u in step
        ]
    said += [
        {"role": "user", "tool_calls": [{"id": "own", "name": "restart_phone", "arguments": {}}]},
        {"role": "tool", "id": "own", "content": "Error: no", "requestor": "user", "error": True},
        {"role": "assistant", "content": talk.answer},
    ]
    run = {"id": talk.id, "task_id": talk.id, "reward_info": {"reward": 1}, "messages": said}
    return [{"info": {}, "simulations": [run]}]


EXPORTERS = {
    chat: "openai-chat",
    chat_by_call: "openai-chat",
    responses: "openai-responses",
    anthropic: "anthropic-messages",
    otel: "otel-genai",
    openinference: "openinference",
    langfuse: "langfuse",
    langsmith: "langsmith",
    tau: "tau-bench",
    tau2: "tau2-bench",
}


def save(path, *exports):
    lines = (json.dumps(record) + "\n" for records in exports for record in records)
    path.write_text("".join(lines))
    return path


def renewal(n):
    """The member is looked up, then the loan that the look-up names."""
    member = Use("find_member", {"card": f"C-{n}"}, json.dumps({"loan": f"L-{n * 7 + 1}"}))
    loan = Use("get_loan", {"id": f"L-{n * 7 + 1}", "detail": "full"}, '{"due": "May"}')
    return Talk(f"r{n}", f"When is my book due? My card is C-{n}.", [[member], [loan]])
