"""Chat Completions, which nearly every server speaks."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

from turnout.errors import SetupError
from turnout.models.base import Model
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
    once_each,
)
from turnout.models.providers.faults import Fault
from turnout.models.providers.schemas import closed, portable, safe_name, told
from turnout.models.providers.wire import DONE, Wire, counts, dump, stop_of, valid_arguments

_STOPS: dict[str, Stop] = {
    "stop": "end",
    "eos": "end",
    "eos_token": "end",
    "stop_sequence": "end",
    "tool_calls": "tools",
    "length": "length",
    "model_length": "context",
    "content_filter": "refusal",
}
_TEXTS = ("content", "refusal", "reasoning_content", "reasoning")


class ChatStream:
    """Adds up the chunks of a streamed completion."""

    def __init__(self) -> None:
        self.texts: dict[str, list[str]] = {name: [] for name in _TEXTS}
        self.message: Json = {}
        self.calls: list[Json] = []
        self.open_calls: dict[int | None, Json] = {}
        self.finish: str | None = None
        self.usage: Json | None = None
        self.served: Json = {}
        self.ended = False

    def add(self, event: Json) -> str | None:
        self.usage = event.get("usage") or self.usage
        if tier := event.get("service_tier"):
            self.served["service_tier"] = tier
        if not event.get("choices") or (choice := event["choices"][0]).get("index"):
            self.ended = self.ended or event is DONE
            return None
        if choice.get("error"):
            raise Fault(200, choice)
        if finish := choice.get("finish_reason"):
            self.finish, self.served["model"] = finish, event.get("model")
            self.usage = self.usage or (event.get("x_groq") or {}).get("usage")
        delta = choice.get("delta") or {}
        if len(delta) == 1 and type(text := delta.get("content")) is str:  # nearly every chunk
            self.texts["content"].append(text)
            return text
        for name, value in delta.items():
            if not value:
                continue
            if name in self.texts:
                self.texts[name].append(_text(value))
            elif name == "tool_calls":
                for part in value:
                    self._add_call(part)
            elif name == "reasoning_details":
                for part in value:
                    self._add_reasoning(part)
            elif name == "extra_content":
                self.message[name] = value
        return _text(delta.get("content"))

    def _add_call(self, part: Json) -> None:
        function = part.get("function") or {}
        call = self.open_calls.get(part.get("index"))
        # Some servers give every call the same index, or none, so a new name starts a new call.
        same = call is not None and part.get("id") and part["id"] == call.get("id")
        if call is None or (function.get("name") and call["function"]["name"] and not same):
            call = self.open_calls[part.get("index")] = {"function": {"name": ""}, "parts": []}
            self.calls.append(call)
        call.update({name: part[name] for name in ("id", "extra_content") if part.get(name)})
        call["function"]["name"] = function.get("name") or call["function"]["name"]
        call["parts"].append(_arguments(function))

    def _add_reasoning(self, part: Json) -> None:
        details = self.message.setdefault("reasoning_details", [])
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(part["type"])
        last = details[-1] if details else {}
        goes_on = all(last.get(name) == part.get(name) for name in ("type", "index"))
        if field and goes_on and not last.get("signature"):
            text = (last.get(field) or "") + (part.get(field) or "")
            last.update({name: value for name, value in part.items() if value}, **{field: text})
        else:
            details.append(part)

    def body(self) -> Json | None:
        if self.finish is None and not self.ended:
            return None
        for call in self.calls:
            call["function"]["arguments"] = "".join(call.pop("parts"))
        texts = {name: "".join(parts) for name, parts in self.texts.items()}
        message = {**self.message, **texts, "tool_calls": self.calls}
        return {
            "choices": [{"message": message, "finish_reason": self.finish}],
            "usage": self.usage,
            **self.served,
        }


class Chat(Wire):
    """The wire format of chat completions, adapted to the model's quirks."""

    path = "/chat/completions"
    stream = ChatStream

    def fields(self, request: Request, stream: bool, cap: int | None) -> Json:
        quirks, settings = self.quirks, self.model.settings
        cap_field = (
            "max_completion_tokens" if "max_completion_tokens" in settings else quirks.cap_field
        )
        fields = {
            cap_field: cap,
            "response_format": self._format(request),
            "stream_options": {"include_usage": True} if stream and quirks.stream_options else None,
            **self.reasoning(),
        }
        if (
            request.tools
            and not quirks.tools_while_reasoning
            and "reasoning_effort" not in settings
        ):
            fields["reasoning_effort"] = self._effort_with_tools()
        return fields

    def reasoning(self) -> Json:
        return {"reasoning_effort": effort(self.model)}

    def _effort_with_tools(self) -> str | None:
        model, asked = self.model, effort(self.model)
        if asked not in (None, "none") or "none" not in self.quirks.efforts:
            raise SetupError(
                f"{model.name} cannot call tools while it reasons, on chat completions. "
                f'Name it "openai:{model.id}", which uses the Responses API.'
            )
        return "none" if self.quirks.reasons_by_default else asked

    def _format(self, request: Request) -> Json | None:
        typed = self.quirks.typed
        if not request.output or typed == "prompt" or (request.tools and not self._shows_schema()):
            return None
        if typed == "json":
            return {"type": "json_object"}
        return {"type": "json_schema", "json_schema": output_format(request.output)}

    def _shows_schema(self) -> bool:
        return self.quirks.shows_schema and self.quirks.typed == "schema"

    def system(self, request: Request) -> str:
        return told(request) if request.output and not self._shows_schema() else request.system

    def turns(self, request: Request) -> list[bytes]:
        turns = self.encoded(self.alternating(request.messages))
        if system := self.system(request):
            turns.insert(0, dump({"role": "system", "content": system}))
        return turns

    def alternating(self, messages: Sequence[Message]) -> list[Message]:
        """Many chat templates refuse two user turns in a row, as after a reply that was cut."""
        turns: list[Message] = []
        for message in messages:
            if message.role != "user" or not turns:
                turns.append(message)
            elif turns[-1].role == "user":
                text, files = f"{turns[-1].text}\n\n{message.text}", turns[-1].attachments
                turns[-1] = Message("user", text, attachments=files + message.attachments)
            elif turns[-1].role == "tool" and not self.quirks.user_after_tool:
                turns += Message("assistant", "OK."), message
            else:
                turns.append(message)
        return turns

    def message(self, message: Message) -> list[Json]:
        if message.role == "tool":
            return [
                {"role": "tool", "tool_call_id": self._id(message.call_id), "content": message.text}
            ]
        item: Json = {"role": message.role, "content": message.text}
        if message.attachments:
            text = [{"type": "text", "text": message.text}] if message.text else []
            item["content"] = [*map(self.attachment, message.attachments), *text]
        if native := message.native.get(self.name, {}) if message.native else {}:
            item |= {name: native[name] for name in self.quirks.sent_back if name in native}
        if message.calls:
            item["content"] = message.text or None
            if self.quirks.reasoning_on_calls:
                item.setdefault("reasoning_content", "")
            item["tool_calls"] = [
                {
                    "id": self._id(call.id),
                    "type": "function",
                    "function": {"name": call.name, "arguments": valid_arguments(call.arguments)},
                    **native.get("calls", {}).get(call.id, {}),
                }
                for call in message.calls
            ]
        return [item]

    def _id(self, id: str) -> str:
        if not self.quirks.short_call_ids or (len(id) == 9 and id.isascii() and id.isalnum()):
            return id
        return blake2b(dump(id)).hexdigest()[:9]

    def attachment(self, file: Attachment) -> Json:
        match "image_url" if file.media_type.startswith("image/") else self.quirks.pdf:
            case "image_url":
                return {"type": "image_url", "image_url": {"url": file.url}}
            case "document_url":
                return {"type": "document_url", "document_url": file.url}
            case "file":
                named = {"filename": file.name or "file.pdf", "file_data": file.url}
                return {"type": "file", "file": named}
        raise SetupError(f"{self.model.name} reads no PDFs. Pass the text, or use another model.")

    def tool(self, tool: Schema) -> Json:
        schema = portable(tool.schema, reads_refs=self.quirks.reads_refs)
        function = {"name": tool.name, "description": tool.description, "parameters": schema}
        return {"type": "function", "function": function}

    def read(self, body: Json) -> Reply:
        choice = body["choices"][0]
        if choice.get("error") or choice.get("finish_reason") == "error":
            raise Fault(200, choice.get("error") or "the reply ended in an error")
        said = choice.get("message") or {}
        native = {name: said[name] for name in self.quirks.sent_back if said.get(name)}
        calls: dict[str, ToolCall] = {}
        for call in said.get("tool_calls") or ():
            id = str(call.get("id") or "")
            if not id or id in calls:
                id = f"call_{secrets.token_hex(8)}"
            calls[id] = ToolCall(id, str(call["function"]["name"]), _arguments(call["function"]))
            if call.get("extra_content"):
                native.setdefault("calls", {})[id] = {"extra_content": call["extra_content"]}
        usage = self.usage(body.get("usage") or {})
        finish = str(choice.get("finish_reason") or self._likely_finish(usage))
        # Gemini adds the cause, as in "content_filter: OTHER".
        stop = stop_of(_STOPS.get(finish.partition(":")[0]), bool(calls))
        stop = "refusal" if said.get("refusal") else stop
        text = _text(said.get("content") or said.get("refusal"))
        message = Message("assistant", text, tuple(calls.values()))
        message.native = {self.name: native} if native else None
        detail = f"its finish_reason was {finish[:80]!r}" if stop == "unknown" else ""
        return Reply(message, stop, usage, detail=detail)

    def _likely_finish(self, usage: Usage) -> str:
        """Some servers give no `finish_reason`. A reply that used all of its room was cut."""
        cap, window = self.model.output_limit, self.model.context_tokens
        is_full = window and usage.input_tokens + usage.output_tokens >= window
        return "length" if is_full or (cap and usage.output_tokens >= cap) else "stop"

    def usage(self, usage: Json) -> Usage:
        details = usage.get("prompt_tokens_details") or {}
        input, cached, written, output, total = counts(
            usage.get("prompt_tokens"),
            details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens"),
            details.get("cache_write_tokens"),
            usage.get("completion_tokens"),
            usage.get("total_tokens"),
        )
        # Some servers bill reasoning as output and count it only in the total.
        return Usage(1, input, cached, written, max(output, total - input if input else 0), None)


@once_each
def output_format(output: Schema) -> Json:
    """A typed answer's schema as both of OpenAI's formats take it: enforced if it can be."""
    strict = closed(output, strict=True)
    schema = strict or portable(output.schema, reads_refs=True)
    return {"name": safe_name(output.name), "schema": schema, "strict": bool(strict)}


def effort(model: Model) -> str | None:
    """The reasoning effort, for a provider that takes no budget of tokens."""
    if isinstance(thinking := model.thinking, int):
        raise SetupError(f'{model.name} takes an effort such as reasoning="low", not a number.')
    return thinking


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content if part["type"] == "text") if content else ""


def _arguments(function: Json) -> str:
    if (arguments := function.get("arguments")) is None:
        return ""
    return arguments if isinstance(arguments, str) else dump(arguments).decode()


connect = Chat
