"""Anthropic's Messages API."""

from __future__ import annotations

import logging
from collections import defaultdict

from turnout.errors import SetupError
from turnout.models.messages import (
    Attachment,
    Json,
    Message,
    Reply,
    Request,
    Schema,
    Stop,
    ToolCall,
    Usage,
)
from turnout.models.providers.faults import Fault
from turnout.models.providers.schemas import closed, safe_name, told, within_limits
from turnout.models.providers.wire import Wire, arguments_of, cache_mark, counts, dump, stop_of

logger = logging.getLogger("turnout.models")

_STOPS: dict[str, Stop] = {
    "end_turn": "end",
    "stop_sequence": "end",
    "tool_use": "tools",
    "pause_turn": "paused",
    "max_tokens": "length",
    "refusal": "refusal",
    "model_context_window_exceeded": "context",
}
_THINKING = ("thinking", "redacted_thinking")
_DELTAS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
# The SDK's rule: a longer reply can take over ten minutes, and an idle connection is dropped.
_LONGEST_UNSTREAMED = 21_333
# No model caches a prefix of fewer characters than this.
_SHORTEST_CACHED = 1_500


class MessagesStream:
    """Adds up the events of a streamed message."""

    def __init__(self) -> None:
        self.message: Json = {}
        self.blocks: dict[int, Json] = {}
        self.parts: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self.ended = False

    def add(self, event: Json) -> str | None:
        match event["type"]:
            case "content_block_delta":
                return self._add_delta(event["index"], event["delta"])
            case "content_block_start":
                block = self.blocks[event["index"]] = event["content_block"]
                return str(block.get("text", ""))
            case "message_start":
                self.message = event["message"]
            case "message_delta":
                # The counts are running totals, and one that has not changed may be left out.
                totals = {k: v for k, v in (event.get("usage") or {}).items() if v is not None}
                self.message |= {**event["delta"], "usage": self.message.get("usage", {}) | totals}
            case "message_stop":
                self.ended = True
        return None

    def _add_delta(self, index: int, delta: Json) -> str | None:
        block = self.blocks[index]
        if field := _DELTAS.get(delta["type"]):
            self.parts[index, field].append(str(delta[field]))
        elif delta["type"] == "signature_delta":
            block["signature"] = delta["signature"]
        elif delta["type"] == "citations_delta":
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        return delta.get("text")

    def body(self) -> Json | None:
        for (index, field), parts in self.parts.items():
            self.blocks[index][field] = (self.blocks[index].get(field) or "") + "".join(parts)
        return {**self.message, "content": list(self.blocks.values())} if self.ended else None


class Messages(Wire):
    """The wire format of Claude."""

    path = "/v1/messages"
    marks_cache = True
    stream = MessagesStream

    def address(self) -> str:
        return self.model.address().removesuffix("/v1")

    def auth(self, key: str) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01", **super().auth(key)}

    def must_stream(self) -> bool:
        return (self.model.output_limit or 0) > _LONGEST_UNSTREAMED

    def fields(self, request: Request, stream: bool, cap: int | None) -> Json:
        model, mark = self.model, cache_mark(self.model)
        schema = request.output and self._enforced(request.output)
        config: Json = {"format": {"type": "json_schema", "schema": schema}} if schema else {}
        thinking: Json | None = None
        if isinstance(model.thinking, int):
            if not 1024 <= model.thinking < (cap or 0):
                raise SetupError(
                    f"{model.name} takes a reasoning budget of 1,024 or more, below max_tokens."
                )
            thinking = {"type": "enabled", "budget_tokens": model.thinking}
        elif model.thinking == "none":
            thinking = {"type": self.quirks.thinking_off}
        elif model.thinking:
            thinking, config["effort"] = {"type": "adaptive"}, model.thinking
        text = request.system if schema else told(request)
        # Caching costs a quarter more, so it is asked for only where the text will be sent again.
        shared = mark and text and (request.tools or len(text) > _SHORTEST_CACHED)
        return {
            "max_tokens": cap,
            "system": [{"type": "text", "text": text, "cache_control": mark}]
            if shared
            else text or None,
            "cache_control": mark if request.tools else None,
            "thinking": thinking,
            "output_config": config or None,
        }

    def _enforced(self, output: Schema) -> Json | None:
        schema = closed(output, strict=False) if self.quirks.typed == "schema" else None
        return (
            None if schema and self.quirks.schema_limits and not within_limits(output) else schema
        )

    def forget_thinking(self, request: Request, fault: Fault) -> bool:
        # Claude signs its thinking together with the tools, which a deploy may have changed.
        if "bound to a different conversation" not in fault.text:
            return False
        logger.warning(
            "%s goes on without its earlier thinking, since its tools or its prompt have changed.",
            self.model.name,
        )
        for message in request.messages:
            if message.native:
                message.encoded = {"stale thinking": True}
        return True

    def turns(self, request: Request) -> list[bytes]:
        messages = request.messages
        blocks = self.encoded(messages)
        if not request.tools and len(messages) > 2 and (mark := cache_mark(self.model)):
            # Worked examples, or a conversation so far, come again before the next question.
            *earlier, last = self.message(messages[-2])
            if last["type"] == "text":
                blocks[-2] = dump([*earlier, {**last, "cache_control": mark}])[1:-1]
        # Roles alternate, so a batch's results and any text after them make one user turn.
        turns: list[tuple[bytes, list[bytes]]] = []
        for message, encoded in zip(messages, blocks, strict=True):
            role = b"assistant" if message.role == "assistant" else b"user"
            if turns and turns[-1][0] == role:
                turns[-1][1].append(encoded)
            else:
                turns.append((role, [encoded]))
        return [b'{"role":"%b","content":[%b]}' % (role, b",".join(parts)) for role, parts in turns]

    def message(self, message: Message) -> list[Json]:
        if message.role == "tool":
            result = {"type": "tool_result", "tool_use_id": safe_name(message.call_id)}
            return [{**result, "content": message.text or "(empty)", "is_error": message.is_error}]
        if message.native and "anthropic" in message.native:
            blocks = _sent_back(message.native["anthropic"], message)
            if "stale thinking" in message.encoded:
                blocks = [block for block in blocks if block["type"] not in _THINKING]
        else:
            blocks = [_attachment(file) for file in message.attachments]
            if message.text.strip():
                blocks.append({"type": "text", "text": message.text})
            for call in message.calls:
                use = {"type": "tool_use", "id": safe_name(call.id), "name": call.name}
                blocks.append({**use, "input": arguments_of(call.arguments) or {}})
        # The API rejects a turn that is empty, or that ends in thinking.
        if not blocks or blocks[-1]["type"] in _THINKING:
            blocks.append({"type": "text", "text": "(empty)"})
        return blocks

    def tool(self, tool: Schema) -> Json:
        return {"name": tool.name, "description": tool.description, "input_schema": tool.schema}

    def read(self, body: Json) -> Reply:
        blocks: list[Json] = body["content"]
        calls = []
        for block in blocks:
            # A stream's arguments stay as they were written, even when they were cut short.
            if written := block.pop("partial_json", ""):
                block["input"] = arguments_of(written) or {}
            if block["type"] == "tool_use":
                arguments = written or dump(block["input"]).decode()
                calls.append(ToolCall(block["id"], block["name"], arguments))
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        plain = all(block["type"] in ("text", "tool_use") for block in blocks)
        message = Message("assistant", text, tuple(calls))
        message.native = None if plain else {"anthropic": blocks}
        stop = stop_of(_STOPS.get(body["stop_reason"]), bool(calls))
        usage = body.get("usage") or {}
        fresh, cached, cache_write, output = counts(
            usage.get("input_tokens"),
            usage.get("cache_read_input_tokens"),
            usage.get("cache_creation_input_tokens"),
            usage.get("output_tokens"),
        )
        input = fresh + cached + cache_write
        return Reply(message, stop, Usage(1, input, cached, cache_write, output, None))


def _sent_back(blocks: list[Json], message: Message) -> list[Json]:
    """A reply's own blocks, without those that the API would reject."""
    calls = {call.id for call in message.calls}

    def valid(block: Json) -> bool:
        match block["type"]:
            case "text":
                return bool(block["text"].strip())
            case "tool_use":
                return block["id"] in calls
            case "thinking":
                return "signature" not in block or bool(block["signature"])
        return True

    # A result's id is made safe, so its call's must be too.
    return [
        block | {"id": safe_name(block["id"])} if block["type"] == "tool_use" else block
        for block in blocks
        if valid(block)
    ]


def _attachment(file: Attachment) -> Json:
    source = {"type": "base64", "media_type": file.media_type, "data": file.data}
    return {
        "type": "image" if file.media_type.startswith("image/") else "document",
        "source": source,
    }


connect = Messages
