"""OpenAI's Responses API, with nothing stored on its side."""

from __future__ import annotations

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
from turnout.models.providers.chat import effort, output_format
from turnout.models.providers.faults import Fault
from turnout.models.providers.schemas import portable
from turnout.models.providers.wire import Wire, counts, dump, merged, valid_arguments

_INCOMPLETE: dict[str, Stop] = {"max_output_tokens": "length", "content_filter": "refusal"}


class ResponsesStream:
    """Adds up the events of a streamed response."""

    def __init__(self) -> None:
        self.items: list[Json] = []
        self.response: Json | None = None

    def add(self, event: Json) -> str | None:
        match event["type"]:
            case "response.output_text.delta":
                return str(event["delta"])
            case "response.output_item.done":
                self.items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self.response = {**event["response"]}
                # The final event may lack encrypted reasoning that the item's own event had.
                done = {item.get("id"): item for item in self.items if item["type"] == "reasoning"}
                self.response["output"] = [
                    done.get(item.get("id"), item)
                    if item["type"] == "reasoning" and not item.get("encrypted_content")
                    else item
                    for item in self.response.get("output") or self.items
                ]
        return None

    def body(self) -> Json | None:
        return self.response


class Responses(Wire):
    """The wire format of OpenAI's own models."""

    path = "/responses"
    messages_field = "input"
    stream = ResponsesStream

    def fields(self, request: Request, stream: bool, cap: int | None) -> Json:
        model, output, quirks = self.model, request.output, self.quirks
        return {
            "instructions": request.system or None if quirks.caches_instructions else None,
            "store": False,
            "include": ["reasoning.encrypted_content"] if quirks.encrypts_reasoning else None,
            "max_output_tokens": cap,
            "reasoning": {"effort": effort(model)} if model.thinking else None,
            "text": output and {"format": {"type": "json_schema", **output_format(output)}},
        }

    def turns(self, request: Request) -> list[bytes]:
        turns = self.encoded(request.messages)
        if request.system and not self.quirks.caches_instructions:
            turns.insert(0, dump({"role": "system", "content": request.system}))
        return turns

    @property
    def _native(self) -> str:
        """The key of a message's own items. Azure and OpenAI can't decrypt each other's."""
        return "openai" if self.name == "openai" else f"{self.name}/responses"

    def message(self, message: Message) -> list[Json]:
        if message.role == "tool":
            result = {"call_id": message.call_id, "output": message.text}
            return [{"type": "function_call_output", **result}]
        if message.native and self._native in message.native:
            return _sent_back(message.native[self._native], message)
        if message.attachments:
            text = [{"type": "input_text", "text": message.text}] if message.text else []
            return [{"role": "user", "content": [*map(_attachment, message.attachments), *text]}]
        calls = [
            {
                "type": "function_call",
                "call_id": call.id,
                "name": call.name,
                "arguments": valid_arguments(call.arguments),
            }
            for call in message.calls
        ]
        said = {"role": message.role, "content": message.text}
        return [said, *calls] if message.text or not calls else [*calls]

    def tool(self, tool: Schema) -> Json:
        # Strict mode would make optional arguments required; they are validated on our side.
        named = {"type": "function", "name": tool.name, "description": tool.description}
        schema = portable(tool.schema, reads_refs=self.quirks.reads_refs)
        return {**named, "parameters": schema, "strict": False}

    def read(self, body: Json) -> Reply:
        if body["status"] == "failed":
            raise Fault(200, "the response failed")
        items: list[Json] = body["output"]
        calls = tuple(
            ToolCall(item["call_id"], item["name"], item["arguments"] or "")
            for item in items
            if item["type"] == "function_call"
        )
        messages = [item for item in items if item["type"] == "message"]
        final = [item for item in messages if item.get("phase") != "commentary"]
        parts = [part for item in final or messages for part in item["content"]]
        text = "".join(part.get("text") or part.get("refusal") or "" for part in parts)
        stop: Stop
        if any(part["type"] == "refusal" for part in parts):
            stop = "refusal"
        elif body["status"] != "completed":
            stop = _INCOMPLETE.get(
                (body.get("incomplete_details") or {}).get("reason", ""), "unknown"
            )
        elif any(item.get("status") == "incomplete" for item in items):
            stop = "length"
        else:
            stop = "tools" if calls else "paused" if messages and not final else "end"
        plain = len(calls) + len(messages) == len(items) and not any(
            m.get("phase") for m in messages
        )
        message = Message("assistant", text, calls, native=None if plain else {self._native: items})
        usage = body.get("usage") or {}
        details = usage.get("input_tokens_details") or {}
        input, cached, written, output = counts(
            usage.get("input_tokens"),
            details.get("cached_tokens"),
            details.get("cache_write_tokens"),
            usage.get("output_tokens"),
        )
        return Reply(message, stop, Usage(1, input, cached, written, output, None))


def _sent_back(items: list[Json], message: Message) -> list[Json]:
    """A reply's own items, without those that the API would reject."""
    calls = {call.id for call in message.calls}
    kept = [
        {name: value for name, value in item.items() if value is not None}
        for item in items
        if item["type"] != "function_call" or item["call_id"] in calls
    ]
    # Reasoning must be followed by what it led to, which a cut reply lacks.
    while kept and kept[-1]["type"] == "reasoning":
        kept.pop()
    if any(item["type"] == "reasoning" and not item.get("encrypted_content") for item in kept):
        # Nothing was stored, so the API could not look an item up by its id.
        kept = [merged(item, {"id": None}) for item in kept if item["type"] != "reasoning"]
    return kept or [{"role": "assistant", "content": message.text}]


def _attachment(file: Attachment) -> Json:
    if file.media_type.startswith("image/"):
        return {"type": "input_image", "image_url": file.url, "detail": "auto"}
    return {"type": "input_file", "filename": file.name or "file.pdf", "file_data": file.url}


connect = Responses
