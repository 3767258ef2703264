"""What every HTTP provider shares. A wire format is a subclass that encodes and reads."""

from __future__ import annotations

import asyncio
import base64
import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Iterable, Sequence
from functools import lru_cache
from typing import Any, ClassVar, Protocol, cast

import aiohttp
from pydantic_core import PydanticSerializationError, from_json, to_json
from yarl import URL

from turnout.errors import SetupError
from turnout.models.answers import whole_characters
from turnout.models.base import CAP_FIELDS, Model, OnText, check_address
from turnout.models.messages import Json, Message, Reply, Request, Schema, Stop
from turnout.models.prices import MODES, listing
from turnout.models.providers import transport
from turnout.models.providers.faults import Fault, key_advice
from turnout.models.providers.retries import persist
from turnout.models.vendors import corrected
from turnout.secrets import environment, named_secrets, public_address

_MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError, OverflowError)
_MOST_TOKENS = 10**10
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete", "response.failed")
_SECONDS_TO_HANG_UP = 1
_MOST_MENDS = 5  # of one request, in case a server contradicts itself
_ACCOUNT = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
DONE: Json = {"type": "done"}  # the event for "[DONE]"


class StreamedBody(Protocol):
    """Adds a stream's events up to the body that an unstreamed reply would have had."""

    def add(self, event: Json) -> str | None:
        """Take one event, and return any text that it adds to the answer."""

    def body(self) -> Json | None:
        """The whole reply, or None if the stream broke off."""


class Wire(ABC):
    """One wire format. Each message and tool is encoded once, and a request joins the bytes."""

    path: ClassVar[str]
    messages_field: ClassVar[str] = "messages"
    marks_cache: ClassVar[bool] = False  # the format decides where `cache_control` goes
    stream: ClassVar[type[StreamedBody]]

    def __init__(self, model: Model) -> None:
        self.model = model
        self.name, self.quirks = model.provider, model.quirks
        self.encoding = f"{self.name} {hash(self.quirks)}"  # the key in a message's `encoded`
        self._located: tuple[object, tuple[transport.Destination, str]] | None = None

    @abstractmethod
    def fields(self, request: Request, stream: bool, cap: int | None) -> Json:
        """The body's fields, but for the messages and tools. Those that are None are left out."""

    @abstractmethod
    def message(self, message: Message) -> list[Json]:
        """One message, as the items that stand for it."""

    @abstractmethod
    def tool(self, tool: Schema) -> Json:
        """One tool's definition."""

    @abstractmethod
    def read(self, body: Json) -> Reply:
        """The reply in a body."""

    def turns(self, request: Request) -> list[bytes]:
        return self.encoded(request.messages)

    def auth(self, key: str) -> dict[str, str]:
        if key and (vendor := self.model.vendor).key_header:
            tokens = [os.environ.get(v, "").strip() for v in vendor.key_variables if "_TOKEN" in v]
            if key not in tokens:
                return {vendor.key_header: key}
        return {"Authorization": f"Bearer {key}"} if key else {}

    def address(self) -> str:
        return self.model.address()

    def must_stream(self) -> bool:
        return False

    def encoded(self, messages: Sequence[Message]) -> list[bytes]:
        return [message.encoded.get(self.encoding) or self._encode(message) for message in messages]

    def _encode(self, message: Message) -> bytes:
        encoded = message.encoded[self.encoding] = dump(self.message(message))[1:-1]
        return encoded

    def body(self, request: Request, stream: bool, cap: int | None = None) -> bytes:
        """The request's bytes. A `cap` takes the place of the model's own."""
        known = {} if request.encoded is None else request.encoded
        if (key := (self, stream, cap)) not in known:
            known[key] = self._opening(request, stream, cap)
        return b"%b%b]}" % (known[key], b",".join(self.turns(request)))

    def _opening(self, request: Request, stream: bool, cap: int | None) -> bytes:
        """The body up to its first message."""
        model = self.model
        ours = self.fields(request, stream, cap or model.output_limit)
        fields = merged({"model": model.id}, ours)
        if stream:
            fields["stream"] = True
        if settings := model.settings:
            placed = ("cache_control",) * self.marks_cache + (CAP_FIELDS if cap else ())
            fields = merged(fields, {name: v for name, v in settings.items() if name not in placed})
        name = self.encoding
        tools = [
            tool.encoded.get(name) or tool.encoded.setdefault(name, dump(self.tool(tool)))
            for tool in request.tools
        ]
        tools += map(dump, fields.pop("tools", ()))
        parts = [dump(fields)[:-1]]
        if tools:
            parts += b',"tools":[', b",".join(tools), b"]"
        return b"".join([*parts, b',"%b":[' % self.messages_field.encode()])

    def check(self) -> None:
        self._destination()
        self.body(Request("", ()), False)

    def send(self, request: Request, on_text: OnText | None) -> Awaitable[Reply]:
        address, call = self._destination()[1], _Call(self, request, on_text)
        return persist(call.attempt, on_text, self.model, address, call.mend)

    def forget_thinking(self, request: Request, fault: Fault) -> bool:
        """Leave out earlier reasoning if that is what the server refused, and say whether it is."""
        return False

    def _destination(self) -> tuple[transport.Destination, str]:
        """Where to post, and the address to show. Both are kept until their sources change."""
        model = self.model
        sources = environment(), model.base_url, model.proxy, tuple(model.headers.items())
        if self._located is None or self._located[0] != sources:
            self._located = sources, self._find_destination()
        return self._located[1]

    def _find_destination(self) -> tuple[transport.Destination, str]:
        model, vendor = self.model, self.model.vendor
        url, address, login = _locate(
            self.address(), vendor.base_path, self.path, vendor.url_variables[0]
        )
        key = model.key()
        if not (key.isascii() and key.isprintable()):
            raise SetupError(
                f"The key for {model.name} has a line break or a stray character. Copy it again."
            )
        needed = not vendor.any_server or (address == vendor.url and not vendor.free)
        if needed and not (key or login or named_secrets(model.headers) or model.withholds_key()):
            raise SetupError(f"{model.name} has no key. {key_advice(model)}")
        ours = {"Content-Type": "application/json", **login, **self.auth(key), **_account(model)}
        headers = {name.lower(): text for name, text in (ours | model.headers).items()}
        return transport.Destination(url, tuple(headers.items()), model.proxy), address

    async def post(self, body: bytes, stream: bool, on_text: OnText | None) -> Reply:
        destination, _ = self._destination()
        try:
            async with asyncio.timeout(self.model.timeout) as deadline:
                with await transport.post(destination, body) as response:
                    kind = response.headers.get("Content-Type", "")
                    if response.status == 200 and (
                        "event-stream" in kind or (stream and "json" not in kind)
                    ):
                        if stream:  # which has a time limit for each event
                            deadline.reschedule(None)
                        return self._reply(await self._follow(response, on_text))
                    raw = await transport.read(response)
        except aiohttp.ClientHttpProxyError as error:
            raise Fault(error.status, f"the proxy said {error.message}") from None
        except aiohttp.ClientSSLError as error:
            raise SetupError(
                f"{self.model.name}: no secure connection to {URL(destination.url).host} "
                f"({error.__cause__}). Check the address, or name your own certificates in "
                "SSL_CERT_FILE."
            ) from None
        except TimeoutError:
            raise Fault(0, f"nothing came within {self.model.timeout:g} s") from None
        except transport.BROKEN as error:
            raise Fault(0, str(error) or type(error).__name__) from None
        try:
            parsed = _parse(raw)
        except ValueError:
            parsed = raw[:20_000].decode(errors="replace")
        if response.status != 200:
            raise Fault(response.status, parsed, response.headers)
        reply = self._reply(parsed)
        if on_text and reply.message.text:
            on_text(reply.message.text)
        return reply

    async def _follow(self, response: transport.Response, on_text: OnText | None) -> Json:
        stream, ended, now = self.stream(), False, asyncio.get_running_loop().time
        halves: list[bytes] = []
        try:
            # A server can send keep-alive comments for ever, so only an event extends the time.
            async with asyncio.timeout(self.model.timeout) as deadline:
                async for batch in transport.events(response):
                    for data in filter(None, batch):
                        ended = _take(data, stream, on_text, halves) or ended
                    if batch:
                        wait = _SECONDS_TO_HANG_UP if ended else self.model.timeout
                        deadline.reschedule(now() + wait)
        except (TimeoutError, *transport.BROKEN):
            if not ended:  # a complete reply is kept even if its connection then fails
                raise
        try:
            body = stream.body()
        except _MISSHAPEN:
            raise Fault(0, "a stream's events did not add up to a reply") from None
        if body is None:
            raise Fault(0, "the stream broke off before its end")
        return body

    def _reply(self, body: Any) -> Reply:
        try:
            if body.get("error"):
                raise Fault(200, body)
            reply = self.read(body)
            self._refuse_broken(reply.message)
            usage = body.get("usage") or {}
            for mode in MODES:
                if served := body.get(mode) or usage.get(mode):
                    reply.served[mode] = served
            if self.model.vendor.deployments and listing(
                str(body.get("model")), self.model.vendor.listed_as
            ):
                reply.served["model"] = body["model"]
        except _MISSHAPEN:
            raise Fault(0, f"this is not the {self.name} format: {body}") from None
        return reply

    def _refuse_broken(self, message: Message) -> None:
        """Refuse a reply that could not be sent back, before the journal stores it."""
        for call in message.calls:
            if not (type(call.id) is type(call.name) is type(call.arguments) is str):
                raise TypeError
        if len(message.calls) > 1 and len({call.id for call in message.calls}) < len(message.calls):
            raise ValueError
        if message.native:
            self._encode(message)


class _Call:
    """One request on its way, which may be changed to suit a server that has refused it."""

    def __init__(self, wire: Wire, request: Request, on_text: OnText | None) -> None:
        self.wire, self.request, self.on_text = wire, request, on_text
        self.stream = on_text is not None or wire.must_stream()
        self.body = wire.body(request, self.stream)
        self.cap: int | None = None
        self.mends = 0

    def attempt(self) -> Awaitable[Reply]:
        return self.wire.post(self.body, self.stream, self.on_text)

    def mend(self, fault: Fault) -> bool:
        """Change the request as this refusal asks, and say whether it is now another."""
        wire, refused = self.wire, self.body
        if not 400 <= fault.status <= 500 or self.mends >= _MOST_MENDS:
            return False
        self.mends += 1
        if (quirks := corrected(wire.quirks, fault.text)) != wire.quirks:
            self.wire = cast(Wire, wire.model.adopt(quirks))
        elif smaller := fault.smaller_cap(self.cap or wire.model.output_limit):
            self.cap = smaller
        elif not wire.forget_thinking(self.request, fault):
            return False
        self.body = self.wire.body(self.request, self.stream, self.cap)
        return self.body != refused


def _parse(raw: bytes, halves: list[bytes] | None = None) -> Any:
    try:
        return from_json(raw, allow_inf_nan=False)
    except ValueError:
        return from_json(whole_characters(raw, halves), allow_inf_nan=False)


def _take(data: bytes, stream: StreamedBody, on_text: OnText | None, halves: list[bytes]) -> bool:
    """Add one event to a stream, and say whether it was the last."""
    if data == b"[DONE]":
        stream.add(DONE)
        return True
    try:
        event = _parse(data, halves)
        if event.get("error") or event.get("type") == "error":
            raise Fault(200, event)
        text = stream.add(event)
    except _MISSHAPEN:
        raise Fault(0, f"a stream's event could not be read: {data!r}") from None
    if text and on_text:
        on_text(str(text))
    return event.get("type") in _LAST_EVENTS


@lru_cache(maxsize=64)
def _locate(
    address: str, base_path: str, path: str, variable: str
) -> tuple[str, str, dict[str, str]]:
    """The URL to post to, the address to show, and the header for a login in the address."""
    if not address:
        raise SetupError(f"Set {variable} to the server's address, or pass Model(base_url=).")
    base = URL(check_address(address, variable))
    if base_path and not base.path.endswith("/v1"):
        # Azure's portal also shows the address of one deployment, with a version that v1 refuses.
        query = {name: value for name, value in base.query.items() if name != "api-version"}
        base = base.with_path(re.sub(r"/openai(/.*)?$|/$", "", base.path) + base_path) % query
    url = base.with_user(None).with_path(base.path.rstrip("/").removesuffix(path) + path)
    login = base64.b64encode(f"{base.user or ''}:{base.password or ''}".encode()).decode()
    headers = {"Authorization": f"Basic {login}"} if base.user or base.password else {}
    return str(url.with_query(base.query)), public_address(address), headers


def _account(model: Model) -> dict[str, str]:
    """The headers that say which of OpenAI's organisations and projects pays."""
    if model.provider not in ("openai", "chat") or model.withholds_key():
        return {}
    found = {header: os.environ.get(name, "").strip() for header, name in _ACCOUNT.items()}
    return {header: v for header, v in found.items() if v}


def dump(value: Any) -> bytes:
    """JSON bytes. Half a surrogate pair, as a bad file name has, becomes a question mark."""
    try:
        return to_json(value)
    except PydanticSerializationError:
        try:
            return json.dumps(value, ensure_ascii=False).encode(errors="replace")
        except TypeError as error:
            raise SetupError(f"A model's settings must be JSON: {error}.") from None


def merged(fields: Json, settings: Json) -> Json:
    """Merge the user's settings into the fields, at every depth. None removes a field."""
    result = dict(fields)
    for name, value in settings.items():
        if value is None:
            result.pop(name, None)
        elif isinstance(value, dict) and isinstance(result.get(name), dict):
            result[name] = merged(result[name], value)
        else:
            result[name] = value
    return result


def cache_mark(model: Model) -> Json | None:
    """The `cache_control` for Claude, with the lifetime that the user's setting gives."""
    mark: Json | None = model.settings.get("cache_control", {} if model.cache else None)
    return None if mark is None else {"type": "ephemeral", **mark}


def arguments_of(text: str) -> Json | None:
    """A call's arguments, or None if the model did not write a JSON object."""
    try:
        arguments = from_json(text, allow_inf_nan=False)
    except (ValueError, TypeError):
        return None
    return arguments if isinstance(arguments, dict) else None


def valid_arguments(text: str) -> str:
    """Arguments that are safe to send back: many servers reject a history that does not parse."""
    return "{}" if arguments_of(text) is None else text


def stop_of(said: Stop | None, has_calls: bool) -> Stop:
    """Why a reply ended. Its calls count for more than the server's word on whether it has any."""
    if has_calls and said in ("end", "tools"):
        return "tools"
    return "unknown" if said is None or said == "tools" else said


def bill(dollars: Any) -> float | None:
    """A cost that a server reports, unless it is absurd and would defeat a dollar limit."""
    return float(dollars) if isinstance(dollars, int | float) and 0 <= dollars < 1e6 else None


def counts(*numbers: Any) -> Iterable[int]:
    """Token counts from a server, which may leave any of them out."""
    found = [max(int(number), 0) if number else 0 for number in numbers]
    if max(found) > _MOST_TOKENS:
        raise ValueError("this is no count of tokens")
    return found
