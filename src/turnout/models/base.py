"""A model: its name, its settings and its price, whichever provider serves it."""

from __future__ import annotations

import os
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property
from operator import methodcaller
from typing import Any, Protocol, TypeAlias
from urllib.parse import urlsplit

from pydantic_core import SchemaValidator, ValidationError, core_schema, to_jsonable_python

from turnout import secrets
from turnout.errors import SetupError
from turnout.imports import import_quickly
from turnout.models.answers import Draft, tidy
from turnout.models.messages import Json, Reply, Request
from turnout.models.prices import FREE, Price, listed_price, listing
from turnout.models.vendors import PROVIDERS, Quirks, Vendor, quirks_of
from turnout.secrets import address_secrets, named_secrets, public_address, settings_secrets

OnText: TypeAlias = Callable[[str], object]
"""Takes a reply's text as it arrives. Empty text withdraws all so far: the attempt failed."""


CAP_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


class Provider(Protocol):
    """What `connect(model)` returns, in each provider's module. It may also have a `check()`."""

    def send(self, request: Request, on_text: OnText | None) -> Awaitable[Reply]:
        """Get one reply. The model then adds its name, the time, and a cost left as None."""
        ...


class Model:
    """A model, named "provider:name". Nothing is read or loaded until it is first used.

    Args:
        name: Such as "anthropic:claude-sonnet-5-6".
        base_url: The server, if not the provider's usual one.
        api_key: The key, if not the one in the provider's usual variable.
        price: Dollars per million tokens, if not the published price.
        max_tokens: The longest reply, reasoning included; usually 8,192 for a model with a price.
        reasoning: An effort such as "low" or "high", "none", or a budget of tokens.
        cache: Whether to ask for prompt caching, where it has to be asked for.
        context_tokens: The size of the context, if not the published one.
        timeout: Seconds to wait for a reply, or for the next part of a stream.
        retries: How often to send a request again after a passing fault.
        settings: Fields merged into each request's body as they are; None removes a field.
        headers: More HTTP headers. They are treated as secret.
        proxy: A proxy's URL, if not the one in HTTPS_PROXY or HTTP_PROXY.
    """

    _reasons_first = False  # its last stream began with reasoning that had no opening tag

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        price: Price | None = None,
        max_tokens: int | None = None,
        reasoning: str | int | None = None,
        cache: bool = True,
        context_tokens: int | None = None,
        timeout: float = 600,
        retries: int = 4,
        settings: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        proxy: str | None = None,
    ) -> None:
        self.provider, _, self.id = (part.strip() for part in str(name).partition(":"))
        self.name = f"{self.provider}:{self.id}"
        if not self.id or (type(self) is Model and self.provider not in PROVIDERS):
            raise SetupError(
                f'{name!r} is not a model. Write "provider:name", such as '
                f'"anthropic:claude-sonnet-5-6". The providers are {", ".join(PROVIDERS)}.'
            )
        if not isinstance(price, Price | None):
            raise SetupError("price= takes Price(input=, output=), in dollars per million tokens.")
        _check(core_schema.int_schema(ge=1), max_tokens=max_tokens, context_tokens=context_tokens)
        _check(core_schema.int_schema(ge=0), retries=retries)
        _check(core_schema.float_schema(gt=0), timeout=timeout)
        _check(core_schema.str_schema(), api_key=api_key)
        if isinstance(reasoning, bool) or not isinstance(reasoning, str | int | None):
            raise SetupError('reasoning= takes an effort such as "low", or a budget of tokens.')
        for header, value in (headers or {}).items():
            if not (isinstance(value, str) and value.isprintable()):
                raise SetupError(f"The header {header} must be one line of text.")
        self.vendor = PROVIDERS.get(self.provider) or Vendor()
        self.base_url = check_address(base_url, "base_url") if base_url else None
        self.max_tokens, self.cache = max_tokens, cache
        self.reasoning = "none" if reasoning == 0 else reasoning
        self.timeout, self.retries = timeout, retries
        self.settings: Json = dict(settings or {})
        self.headers = dict(headers or {})
        self.proxy = check_address(proxy, "proxy") if proxy else None
        self._api_key, self._price, self._context_tokens = api_key, price, context_tokens
        self._own_key = api_key is not None or self.vendor.any_server or bool(self._own_secrets())
        secrets.protect(
            self, [api_key or "", *self._own_secrets(), *settings_secrets(self.settings)]
        )

    async def check(self) -> None:
        """Raise now any `SetupError` that needs no request to find, such as for a missing key."""
        provider: object = self._provider  # a scripted model is its own provider
        if provider is not self and (check := getattr(provider, "check", None)):
            check()

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        """Get one reply, with its cost. With `on_text`, the text is passed on as it arrives."""
        started = time.perf_counter()
        draft = Draft(on_text, request, self._reasons_first) if on_text else None
        reply = await self._provider.send(request, draft.add if draft else None)
        tidy(reply, request)
        if draft:
            draft.finish(reply)
            self._reasons_first = draft.reasons_first
        reply.model, reply.seconds = self.name, reply.seconds or time.perf_counter() - started
        usage = reply.usage
        usage.model_calls = 1
        if usage.cost is None or (self._price and usage.input_tokens):
            usage.cost = self._charge(reply)
        return reply

    @cached_property
    def _provider(self) -> Provider:
        module = import_quickly(f"turnout.models.providers.{self.quirks.wire}")
        provider: Provider = module.connect(self)
        return provider

    @cached_property
    def quirks(self) -> Quirks:
        return quirks_of(self.vendor, self.id, self.address())

    def adopt(self, quirks: Quirks) -> Provider:
        """Take on the quirks that the server has shown, and return a provider that heeds them."""
        self.quirks = quirks
        self.__dict__.pop("_provider", None)
        return self._provider

    @cached_property
    def thinking(self) -> str | int | None:
        """The effort or the budget that is sent for `reasoning`."""
        sent = self.quirks.reasoning(self.reasoning)
        if isinstance(sent, int) and sent != self.reasoning and self.max_tokens:
            return max(min(sent, self.max_tokens // 2), 1024)  # it must leave room for an answer
        return sent

    def _charge(self, reply: Reply) -> float | None:
        # The tier that served a request sets its price, and may not be the one that it asked for.
        price, usage = self._price_under(reply.served) if reply.served else self.price, reply.usage
        # Every request has some input, so a count of none means that the server did not count.
        return price.cost(usage) if price and (usage.input_tokens or price == FREE) else None

    @property
    def price(self) -> Price | None:
        """The price that was given, else the published one, else None."""
        return self._price_under({})

    def _price_under(self, served: Json) -> Price | None:
        if self._price or self.vendor.free:
            return self._price or FREE
        name, vendor, address = self._listed()
        return listed_price(served.get("model", name), vendor, address, self.settings | served)

    @property
    def context_tokens(self) -> int | None:
        """How many tokens the model can read at once, if that is known."""
        if self.provider == "ollama" and not self._context_tokens:
            # Ollama drops the start of a longer prompt silently, so assume its smallest default.
            length = os.environ.get("OLLAMA_CONTEXT_LENGTH", "")
            return int(length) if length.isdecimal() else 4096
        if self._context_tokens or self.vendor.free:
            return self._context_tokens
        found = listing(*self._listed())
        return found.context_window if found else None

    def _listed(self) -> tuple[str, str | None, str | None]:
        if self.provider == "pydantic-ai":
            vendor, _, name = self.id.partition(":")
            return name, vendor, None
        name = self.id.removeprefix("models/")  # as Google lists them
        return name, self.vendor.listed_as, None if self.vendor.listed_as else self.address()

    @property
    def output_limit(self) -> int | None:
        """The cap that is sent. A model that costs money has one, so a call's cost is bounded."""
        if self.max_tokens:
            return self.max_tokens
        for field in CAP_FIELDS:
            if self.settings.get(field):
                return int(self.settings[field])
        return self._usual_cap

    @cached_property
    def _usual_cap(self) -> int | None:
        if self.provider != "anthropic" and self.price in (None, FREE):
            return None
        # Many servers refuse a request whose input and cap together pass the context.
        window = None if self.vendor.free else self.context_tokens
        usual, budget = self.quirks.default_cap, self.thinking
        most = min(usual, -(-window // 4)) if window else usual
        return most + (max(budget, 0) if isinstance(budget, int) else 0)

    def worst_cost(self, input_tokens: int) -> float | None:
        """The most that one call can cost, or None if no price is known."""
        price = self.price
        return price.worst(input_tokens, self.output_limit or 0) if price else None

    def address(self) -> str:
        """The server's address: the one that was given, the environment's, or the vendor's."""
        return self.base_url or self._usual_address()

    def _usual_address(self) -> str:
        return _first_set(self.vendor.url_variables).rstrip("/") or self.vendor.url

    def key(self) -> str:
        """The key that was given, else the environment's if it is for this server, else ""."""
        if self._api_key is not None:
            return self._api_key.strip()
        return "" if self.withholds_key() else _first_set(self.vendor.key_variables)

    def withholds_key(self) -> bool:
        """Whether this model's server is one that the environment's key was not meant for."""
        return self._own_key and self.base_url not in (None, self._usual_address())

    def secrets(self) -> tuple[str, ...]:
        """The credentials that its server is sent, and may echo, longest first."""
        found = {self.key(), *self._own_secrets(), *address_secrets(self.address())}
        found.update(settings_secrets(self.settings))
        return tuple(sorted(filter(None, found), key=len, reverse=True))

    def _own_secrets(self) -> list[str]:
        headers = named_secrets(self.headers)
        return [*headers, *address_secrets(self.base_url or ""), *address_secrets(self.proxy or "")]

    def to_json(self) -> Json:
        """All that is needed to build this model again, but for its key and headers."""
        settings = to_jsonable_python(self.settings, fallback=repr) if self.settings else None
        hidden = settings_secrets(settings)
        for secret in hidden:
            settings = secrets.map_strings(settings, methodcaller("replace", secret, secrets.MASK))
        data = {
            "name": self.name,
            "base_url": self.base_url and public_address(self.base_url),
            "proxy": self.proxy and public_address(self.proxy),
            "own_key": (self._own_key and bool(self.base_url)) or None,
            "price": self._price and to_jsonable_python(self._price),
            "max_tokens": self.max_tokens,
            "reasoning": self.reasoning,
            "cache": None if self.cache else False,
            "context_tokens": self._context_tokens,
            "timeout": None if self.timeout == 600 else self.timeout,
            "retries": None if self.retries == 4 else self.retries,
            "settings": settings,
            "in_python": bool(hidden) or None,
        }
        return {name: value for name, value in data.items() if value is not None}

    def __repr__(self) -> str:
        address = f", base_url={public_address(self.base_url)!r}" if self.base_url else ""
        return f"{type(self).__name__}({self.name!r}{address})"

    def __str__(self) -> str:
        return self.name


def _first_set(variables: tuple[str, ...]) -> str:
    for variable in variables:
        if value := os.environ.get(variable, "").strip():
            return value
    return ""


def check_address(url: str, source: str) -> str:
    """Return an HTTP address without its last slash, or say what is wrong with it."""
    url = str(url).strip().rstrip("/")
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        # The value is not shown, since a key pasted into the wrong place ends up here.
        raise SetupError(f"{source} must be an address such as http://localhost:8000/v1.")
    return url


def _check(schema: core_schema.CoreSchema, **options: object) -> None:
    """Check options that were given. No error shows a value, since it may be a key."""
    for name, value in options.items():
        try:
            SchemaValidator(core_schema.nullable_schema(schema)).validate_python(value, strict=True)
        except ValidationError as error:
            raise SetupError(f"{name}= is not valid. {error.errors()[0]['msg']}.") from None
