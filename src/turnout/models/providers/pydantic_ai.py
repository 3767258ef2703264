"""Any of Pydantic AI's models, for Bedrock, Vertex and the other providers that we don't speak."""

from __future__ import annotations

import asyncio
import base64
from typing import Any
from weakref import WeakKeyDictionary

from turnout.errors import SetupError
from turnout.models.messages import Json, Message, Reply, Request, Stop, ToolCall, Usage
from turnout.models.model import Model, OnText, Wrapped
from turnout.models.prices import MODES
from turnout.models.providers.chat import effort
from turnout.models.providers.faults import Fault
from turnout.models.providers.retries import persist
from turnout.models.providers.schemas import closed, safe_name, told
from turnout.models.providers.wire import stop_of, valid_arguments
from turnout.secrets import printable

try:
    from pydantic_ai import direct, exceptions, models
    from pydantic_ai import messages as parts
    from pydantic_ai.output import OutputObjectDefinition
    from pydantic_ai.tools import ToolDefinition
except ImportError:
    raise SetupError('This needs an extra: pip install ".[pydantic-ai]" in a clone.') from None

_STOPS: dict[str | None, Stop] = {
    "stop": "end",
    "tool_call": "end",
    "length": "length",
    "content_filter": "refusal",
}
# Its errors that carry no HTTP status, and the status that each stands for.
_STATUS_OF = (
    (exceptions.ModelQuotaExceededError, 402),
    (exceptions.ModelContextWindowExceededError, 413),
    (exceptions.ModelRateLimitError, 429),
    (exceptions.ModelAuthenticationError, 401),
    (exceptions.ModelNotFoundError, 404),
    (exceptions.ModelRequestRejectedError, 400),
)


class Bridge:
    """Sends a request through a Pydantic AI model."""

    def __init__(self, model: Model) -> None:
        self.model = model
        # Its HTTP clients belong to the loop on which they were first used.
        self._inner: WeakKeyDictionary[object, models.Model] = WeakKeyDictionary()

    def inner(self) -> models.Model:
        if isinstance(self.model, Wrapped):
            return self.model.inner
        loop = asyncio.get_running_loop()
        if loop not in self._inner:
            try:
                self._inner[loop] = models.infer_model(self.model.id)
            except (exceptions.UserError, ImportError, ValueError) as error:
                raise self._mistake(error) from None
        return self._inner[loop]

    def check(self) -> None:
        self.inner()
        effort(self.model)

    def _mistake(self, error: Exception) -> SetupError:
        return SetupError(f"{self.model.name}: {printable(str(error), self.model.secrets())}")

    async def send(self, request: Request, on_text: OnText | None) -> Reply:
        try:
            return await persist(lambda: self._attempt(request, on_text), on_text, self.model, "")
        except (exceptions.UserError, ImportError) as error:
            raise self._mistake(error) from None

    async def _attempt(self, request: Request, on_text: OnText | None) -> Reply:
        inner = self.inner()
        parameters = _parameters(request, inner)
        system = request.system if parameters.output_object else told(request)
        history = _history(system, request)
        settings = self._settings(request, inner)
        options: Json = {"model_settings": settings, "model_request_parameters": parameters}
        try:
            if on_text is None:
                return _reply(await direct.model_request(inner, history, **options))
            async with direct.model_request_stream(inner, history, **options) as stream:
                async for event in stream:
                    if text := _new_text(event):
                        on_text(text)
                response = stream.get()
            if _broke_off(response) and inner.system not in ("test", "function"):
                raise Fault(0, "the stream broke off before its end")
            return _reply(response)
        except exceptions.ContentFilterError as error:
            said = printable(error.message, self.model.secrets())
            return Reply(Message("assistant"), "refusal", Usage(cost=None), detail=said)
        except exceptions.ModelAPIError as error:
            known = (status for kind, status in _STATUS_OF if isinstance(error, kind))
            status = next(known, getattr(error, "status_code", 0))
            raise Fault(status, error.body or str(error), getattr(error, "headers", None)) from None
        except exceptions.UnexpectedModelBehavior as error:
            raise Fault(0, str(error)) from None

    def _settings(self, request: Request, inner: models.Model) -> Any:
        model = self.model
        thinking = False if model.reasoning == "none" else effort(model)
        ours: Json = {"max_tokens": model.output_limit, "thinking": thinking}
        # Only an agent sends its turns again, so only it gains from caching them.
        if model.cache and request.tools and "cache" not in (inner.settings or {}):
            ours["cache"] = True
        return {name: value for name, value in (ours | model.settings).items() if value is not None}


def _parameters(request: Request, inner: models.Model) -> models.ModelRequestParameters:
    parameters = models.ModelRequestParameters(
        function_tools=[
            ToolDefinition(
                name=tool.name, description=tool.description, parameters_json_schema=tool.schema
            )
            for tool in request.tools
        ]
    )
    # Many providers cannot call a tool under a schema, so with tools the prompt carries it.
    output = None if request.tools else request.output
    if output and inner.profile.get("supports_json_schema_output") and closed(output, strict=False):
        parameters.output_mode = "native"
        parameters.output_object = OutputObjectDefinition(output.schema, safe_name(output.name))
    return parameters


def _history(system: str, request: Request) -> list[parts.ModelMessage]:
    history: list[parts.ModelMessage] = []
    pending: list[parts.ModelRequestPart] = [parts.SystemPromptPart(system)] if system else []
    tool_of: dict[str, str] = {}
    for message in request.messages:
        if message.role == "assistant":
            history += [parts.ModelRequest(pending)] if pending else []
            history.append(_response(message))
            pending = []
            tool_of |= {call.id: call.name for call in message.calls}
        elif message.role == "tool":
            result = parts.ToolReturnPart(tool_of[message.call_id], message.text, message.call_id)
            result.outcome = "failed" if message.is_error else "success"
            pending.append(result)
        else:
            files = [
                parts.BinaryContent(base64.b64decode(file.data), media_type=file.media_type)
                for file in message.attachments
            ]
            pending.append(parts.UserPromptPart([*files, message.text] if files else message.text))
    return [*history, parts.ModelRequest(pending)] if pending else history


def _response(message: Message) -> parts.ModelMessage:
    if message.native and "pydantic-ai" in message.native:
        return parts.ModelMessagesTypeAdapter.validate_python(message.native["pydantic-ai"])[0]
    calls = [parts.ToolCallPart(c.name, valid_arguments(c.arguments), c.id) for c in message.calls]
    text = [parts.TextPart(message.text)] if message.text or not calls else []
    return parts.ModelResponse([*text, *calls])


def _broke_off(response: parts.ModelResponse) -> bool:
    """Pydantic AI returns half a stream as a reply, and may fill in a finish reason itself."""
    if (response.provider_details or {}).get("finish_reason"):
        return False
    return response.finish_reason is None or not response.usage.input_tokens


def _new_text(event: object) -> str:
    match event:
        case parts.PartStartEvent(part=parts.TextPart(content=text)):
            return text
        case parts.PartDeltaEvent(delta=parts.TextPartDelta(content_delta=text)):
            return text
    return ""


def _reply(response: parts.ModelResponse) -> Reply:
    calls = tuple(
        ToolCall(
            c.tool_call_id, c.tool_name, c.args if isinstance(c.args, str) else c.args_as_json_str()
        )
        for c in response.tool_calls
    )
    message = Message("assistant", response.text or "", calls)
    if not all(
        isinstance(part, parts.TextPart | parts.ToolCallPart) and not part.provider_details
        for part in response.parts
    ):
        dumped = parts.ModelMessagesTypeAdapter.dump_python([response], mode="json")
        message.native = {"pydantic-ai": dumped}
    stop = _STOPS.get(response.finish_reason, "unknown")
    details = response.provider_details or {}
    if response.finish_reason is None and not details.get("finish_reason"):
        stop = "end"  # some of its models never give a reason
    if response.state != "complete":
        stop = "paused" if response.state == "suspended" else "unknown"
    served = {mode: details[mode] for mode in MODES if details.get(mode)}
    return Reply(message, stop_of(stop, bool(calls)), usage_of(response.usage), served=served)


def usage_of(counted: Any) -> Usage:
    """One request's usage, from Pydantic AI's count of it."""
    read, written = counted.cache_read_tokens, counted.cache_write_tokens
    return Usage(1, counted.input_tokens, read, written, counted.output_tokens, None)


connect = Bridge
