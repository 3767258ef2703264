"""What tokens cost. The published rates come from genai-prices, loaded on first use."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from turnout.errors import SetupError
from turnout.imports import import_quickly
from turnout.models.messages import Json, Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

MODES = ("service_tier", "speed")  # fields of a request, and of its reply, that change the rates


@dataclass(frozen=True, slots=True)
class Price:
    """Dollars per million tokens. Cache reads and writes cost as much as input unless given.

    `above` holds the rates that replace these once a call's input passes a number of tokens.
    """

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None
    above: tuple[tuple[int, Price], ...] = ()

    def __post_init__(self) -> None:
        for name in ("input", "output", "cached", "cache_write"):
            given = getattr(self, name)
            if given is None and name.startswith("cache"):
                continue
            try:
                rate = float(given)
            except (TypeError, ValueError):
                rate = math.nan
            if not 0 <= rate < math.inf:
                raise SetupError(
                    f"Price({name}={given!r}) must be dollars per million tokens, 0 or more."
                )
            object.__setattr__(self, name, rate)

    @property
    def read_rate(self) -> float:
        return self.input if self.cached is None else self.cached

    @property
    def write_rate(self) -> float:
        return self.input if self.cache_write is None else self.cache_write

    def cost(self, usage: Usage) -> float:
        """Price some usage. The sum of several calls is priced in the tier of their mean size."""
        rates = self._tier(usage.input_tokens / (usage.model_calls or 1))
        fresh = max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0)
        return (
            fresh * rates.input
            + usage.cached_tokens * rates.read_rate
            + usage.cache_write_tokens * rates.write_rate
            + usage.output_tokens * rates.output
        ) / 1e6

    def worst(self, input_tokens: int, output_tokens: int) -> float:
        """The most that one call of this size can cost, however the cache treats it."""
        rates = self._tier(input_tokens)
        highest = max(rates.input, rates.read_rate, rates.write_rate)
        return (input_tokens * highest + output_tokens * rates.output) / 1e6

    def _tier(self, input_tokens: float) -> Price:
        for start, rates in reversed(self.above):
            if input_tokens > start:
                return rates
        return self

    @classmethod
    def from_json(cls, data: Json) -> Price:
        above = tuple((start, cls.from_json(rates)) for start, rates in data.get("above", ()))
        return cls(data["input"], data["output"], data["cached"], data["cache_write"], above)


FREE = Price(input=0, output=0)
ASSUMED = Price(2, 10, cached=0.10, cache_write=2.50)  # for logs whose model has no listed price


@lru_cache(maxsize=256)
def listing(name: str, vendor: str | None, url: str | None = None) -> ModelInfo | None:
    """Find a model in genai-prices: by its vendor, else by its server's address, else by name."""
    import_quickly("genai_prices.data")
    from genai_prices.data_snapshot import get_snapshot

    for address in (url, None):
        try:
            return get_snapshot().find_provider_model(name, None, vendor, address)[1]
        except LookupError as error:
            # If a known host does not list the model, another host's price would be wrong.
            if "Unable to find provider" not in str(error):
                break
    return None


def listed_price(
    name: str, vendor: str | None, url: str | None = None, options: Json | None = None
) -> Price | None:
    """Today's published price of a model under a request's options, or None if it has none."""
    # Some rates change on a date or by the time of day, so a looked-up price lasts five minutes.
    now = int(time.time()) // 300 * 300
    if not options:
        return _price_at(name, vendor, url, (), False, now)
    # Pydantic AI's settings put the vendor first, as in `openai_service_tier`.
    modes = tuple((m, str(v)) for key, v in options.items() for m in MODES if v and key.endswith(m))
    hour_cache = (options.get("cache_control") or {}).get("ttl") == "1h"
    return _price_at(name, vendor, url, modes, hour_cache, now)


@lru_cache(maxsize=256)
def _price_at(
    name: str,
    vendor: str | None,
    url: str | None,
    modes: tuple[tuple[str, str], ...],
    hour_cache: bool,
    now: int,
) -> Price | None:
    model = listing(name, vendor, url)
    if model is None:
        return None
    listed = model.get_prices(datetime.fromtimestamp(now, UTC), dict(modes))
    write = listed.cache_write_1h_mtok if hour_cache else listed.cache_write_mtok
    rates: list[Any] = [listed.input_mtok, listed.output_mtok, listed.cache_read_mtok, write]
    if rates[0] is None or rates[1] is None:
        return None

    def at(tokens: int) -> list[Any]:
        return [_rate(rate, tokens) for rate in rates]

    starts = sorted({step.start for rate in rates for step in getattr(rate, "tiers", ())})
    above = tuple((start, Price(*at(start + 1))) for start in starts)
    return Price(*at(0), above)  # type: ignore[call-arg]


def _rate(rate: Any, tokens: int) -> Any:
    passed = [step.price for step in getattr(rate, "tiers", ()) if tokens > step.start]
    return passed[-1] if passed else getattr(rate, "base", rate)
