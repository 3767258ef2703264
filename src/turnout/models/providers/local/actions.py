"""Tools and typed answers for a model whose chat template cannot carry them.

Each turn of the model is one JSON action, a call or an answer, and decoding is held to that shape.
"""

from __future__ import annotations

import json
import re
import uuid
from dataclasses import replace
from typing import Any, Literal

from turnout.models.messages import Json, Message, Request, ToolCall
from turnout.text import json_writer

CALL = '{"tool":'  # how an action that calls a tool begins
_compact = json_writer(ensure_ascii=False)


def as_plain_chat(request: Request) -> Request:
    """The same request in user and assistant turns only, with no tools and no output type."""
    system = "\n\n".join(filter(None, [request.system, _guide(request)]))
    examples = _plain_turns(replace(request, messages=request.messages[: request.examples]))
    return Request(system, _plain_turns(request), examples=len(examples))


def grammar(request: Request) -> str | None:
    """What decoding is held to, in LLGuidance's syntax. None allows any text."""
    if request.tools:
        schema = _action_schema(request)
    elif request.output:
        schema = _enforceable(request.output.schema, "#")
    else:
        return None
    # With free whitespace a small model can fill its whole reply with spaces.
    schema = {**schema, "x-guidance": {"whitespace_flexible": False, "lenient": True}}
    return f"%llguidance {{}}\nstart: %json {json.dumps(schema)}"


def read_action(text: str, request: Request) -> Message:
    """The message for a whole action. Text is cut out, not parsed, to keep numbers as written."""
    action = json.loads(text)
    if "tool" in action:
        arguments = text.partition(',"arguments":')[2][:-1]
        return Message(
            "assistant", calls=(ToolCall(uuid.uuid4().hex[:9], action["tool"], arguments),)
        )
    return Message("assistant", text.partition(":")[2][:-1] if request.output else action["answer"])


def _guide(request: Request) -> str:
    """A grammar constrains the model but is not shown to it, so the prompt has to say it."""
    shape = request.output and _compact(request.output.schema)
    if not request.tools:
        return f"Give your answer as JSON with this schema: {shape}" if shape else ""
    tools = [f"- {t.name}: {t.description} Arguments: {_compact(t.schema)}" for t in request.tools]
    return "\n".join(
        [
            "Tools:",
            *tools,
            "",
            'To call a tool, reply {"tool":NAME,"arguments":{...}} and wait for its result.',
            'To finish, reply {"answer":ANSWER}, where ANSWER '
            + (f"has this schema: {shape}" if shape else "is a string."),
        ]
    )


def _plain_turns(request: Request) -> list[Message]:
    """User and assistant turns that alternate: each call, then its result as the user's turn."""
    turns: list[Message] = []
    calls: dict[str, ToolCall] = {}

    def say(role: Literal["user", "assistant"], text: str) -> None:
        if turns and turns[-1].role == role:
            text = f"{turns.pop().text}\n\n{text}"
        turns.append(Message(role, text))

    for message in request.messages:
        if message.calls:
            calls = {call.id: call for call in message.calls}
        elif message.role == "tool" and (call := calls.get(message.call_id)):
            say("assistant", f'{{"tool":{_compact(call.name)},"arguments":{call.arguments or {}}}}')
            say("user", f"{'Error' if message.is_error else 'Result'}: {message.text}")
        elif message.role == "assistant" and request.tools:
            answer = message.text if request.output else _compact(message.text)
            say("assistant", f'{{"answer":{answer}}}')
        else:
            say("assistant" if message.role == "assistant" else "user", message.text)
    return turns


def _action_schema(request: Request) -> Json:
    actions = []
    for place, tool in enumerate(request.tools):
        arguments = _enforceable(tool.schema, f"#/anyOf/{place}/properties/arguments")
        actions.append({"tool": {"const": tool.name}, "arguments": arguments})
    answer = request.output.schema if request.output else {"type": "string"}
    actions.append({"answer": _enforceable(answer, f"#/anyOf/{len(actions)}/properties/answer")})
    closed = {"type": "object", "additionalProperties": False}
    return {"anyOf": [{**closed, "properties": a, "required": list(a)} for a in actions]}


def _enforceable(schema: Any, root: str) -> Any:
    """A schema moved to `root`, with closed objects. What it leaves out, the runtime validates."""
    if isinstance(schema, list):
        return [_enforceable(each, root) for each in schema]
    if not isinstance(schema, dict):
        return schema
    kept: Json = {"additionalProperties": False} if schema.get("properties") else {}
    for key, value in schema.items():
        if key in ("properties", "$defs", "definitions"):
            kept[key] = {name: _enforceable(each, root) for name, each in value.items()}
        elif key in ("items", "prefixItems", "anyOf", "oneOf", "allOf", "additionalProperties"):
            kept["anyOf" if key == "oneOf" else key] = _enforceable(value, root)
        elif key == "$ref":
            kept[key] = root + value.removeprefix("#")
        # The engine has no look-around, and would meet a maximum length by cutting a text short.
        elif key != "maxLength" and not (key == "pattern" and re.search(r"\(\?<?[=!]", value)):
            kept[key] = value
    return kept
