"""The embedded model: open weights run on this machine, with no server to set up and no key."""

from __future__ import annotations

import asyncio
import subprocess
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

from turnout.errors import SetupError
from turnout.models.messages import Json, Message, ProviderDown, Reply, Request
from turnout.models.model import Model, OnText
from turnout.models.providers.local.actions import CALL, as_plain_chat, grammar, read_action
from turnout.models.providers.local.engine import Engine, running
from turnout.models.providers.local.slots import ServerSlot

MAX_TOKENS = 1024
QUANTIZATIONS = ("Q4_K", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0")
# llama.cpp cuts the unlikely tokens by default. Here nothing is cut unless a setting says so.
SAMPLING: Json = {
    "temperature": 0.3,
    "top_p": 1,
    "top_k": 0,
    "min_p": 0,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "repetition_penalty": 1,
}
_SHORT_OPENING = 100  # tokens; reading so few again is as quick as restoring them
_EMPTY_TURN = Message("user", " ")


class Local:
    """One model's settings, over an engine that models with the same weights share."""

    def __init__(self, model: Model) -> None:
        settings = SAMPLING | model.settings
        quantization = settings.pop("quantization", "")
        if unknown := sorted(settings.keys() - SAMPLING):
            raise SetupError(
                f'{model.name} has no setting "{unknown[0]}". '
                f"It has quantization, {', '.join(SAMPLING)}."
            )
        if quantization not in (*QUANTIZATIONS, "", None):
            raise SetupError(
                f"{model.name} has no quantization {quantization!r}. "
                f"Give one of {', '.join(QUANTIZATIONS)}, or None for 32-bit weights."
            )
        settings["repeat_penalty"] = settings.pop("repetition_penalty")
        thinking = model.reasoning not in (None, "none")
        self._model = model
        self._settings = settings | {"chat_template_kwargs": {"enable_thinking": thinking}}
        self._max_tokens = model.max_tokens or MAX_TOKENS
        self._weights = model.id, "F32" if quantization is None else quantization

    async def send(self, request: Request, on_text: OnText | None) -> Reply:
        if any(message.attachments for message in request.messages):
            raise SetupError("The embedded model reads only text. Use another for images or PDFs.")
        engine = await asyncio.to_thread(running, *self._weights, self._model.context_tokens or 0)
        if request.tools and engine.carries_tools:
            return await self._complete(engine, request, {}, on_text)
        # Where tools are on offer, only the whole reply shows whether it is an answer.
        held_to, listen = {"grammar": grammar(request)}, None if request.tools else on_text
        reply = await self._complete(engine, as_plain_chat(request), held_to, listen)
        if request.tools and reply.stop == "end":
            reply.message = read_action(reply.message.text, request)
            reply.stop = "tools" if reply.message.calls else "end"
            if on_text and reply.message.text:
                on_text(reply.message.text)
        return reply

    async def _complete(
        self, engine: Engine, request: Request, settings: Json, on_text: OnText | None
    ) -> Reply:
        request = await asyncio.to_thread(_inert, request, engine)
        opening = replace(request, messages=[*request.messages[: request.examples], _EMPTY_TURN])
        parts: list[Request | Message] = [opening, *request.messages[request.examples :]]
        turns = tuple(str(hash(_words(part))) for part in parts)
        tokens = _most_tokens(request) + self._max_tokens
        reading = None
        try:
            async with (
                asyncio.timeout(self._model.timeout) as deadline,
                engine.slots.take(turns, tokens) as slot,
            ):
                if slot.holds[:1] != turns[:1] and _most_tokens(opening) > _SHORT_OPENING:
                    reader = self._server(engine, slot, {"max_tokens": 1})
                    read = partial(reader.complete, opening)
                    reading = await engine.load_opening(slot, turns[0], read)
                if on_text:  # a stream has that long for each of its parts
                    deadline.reschedule(None)
                slot.holds = turns
                reply = await self._server(engine, slot, settings).complete(request, on_text)
                slot.expects_more = reply.stop == "tools" or CALL in reply.message.text[:12]
        except TimeoutError:
            late = f"{self._model.name} gave no reply within {self._model.timeout:g} s."
            raise ProviderDown(f"{late} Raise timeout=, or lower max_tokens=.") from None
        except ProviderDown:
            with suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(engine.process.wait, 0.2)
                raise ProviderDown(engine.why_it_stopped(self._model.id)) from None
            raise
        if reading:  # llama.cpp counts the opening as cached, though it was read for this call
            reply.usage.cached_tokens = min(reply.usage.cached_tokens, reading.usage.cached_tokens)
        reply.usage.cost = None  # it is the outer model that knows a price
        return reply

    def _server(self, engine: Engine, slot: ServerSlot, settings: Json) -> Model:
        """One slot of the engine, as the chat server that it is."""
        server = Model(
            f"chat:{self._model.id}",
            base_url=f"{engine.address}/v1",
            api_key=engine.key,
            max_tokens=self._max_tokens,
            timeout=self._model.timeout,
            retries=0,
            settings=self._settings | settings | {"id_slot": slot.number},
        )
        server.name = self._model.name  # in errors
        return server


def _words(part: Request | Message) -> str:
    if isinstance(part, Message):
        return part.text + "".join(call.name + call.arguments for call in part.calls)
    return "\n".join([part.system, *map(repr, part.tools), *map(_words, part.messages)])


def _most_tokens(request: Request) -> int:
    """An estimate on the high side. Each turn takes some tokens for its marks."""
    return len(_words(request).encode(errors="replace")) // 3 + 12 * len(request.messages)


def _inert(request: Request, engine: Engine) -> Request:
    def turn(message: Message) -> Message:
        calls = tuple(replace(c, arguments=engine.inert(c.arguments)) for c in message.calls)
        return replace(message, text=engine.inert(message.text), calls=calls, encoded={})

    tools = [replace(t, description=engine.inert(t.description), encoded={}) for t in request.tools]
    messages = [*map(turn, request.messages)]
    return replace(request, system=engine.inert(request.system), messages=messages, tools=tools)


def connect(model: Model) -> Local:
    if not all(map(find_spec, ["xllamacpp", "gguf", "huggingface_hub"])):
        raise SetupError(f"{model.name} needs an extra: pip install '.[local]' in a clone.")
    return Local(model)
