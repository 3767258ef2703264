"""What stands between a trial and its models: it counts each call and holds the spending cap."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from turnout.errors import SetupError, TurnoutError
from turnout.journal.store import Journal
from turnout.models.messages import Reply, Request, Schema, Usage, once_each
from turnout.models.model import Model, OnText, Price
from turnout.models.recording import Recording, TrialTape
from turnout.runtime.engine.model_call import most_tokens
from turnout.runtime.engine.spending import SpendingCap
from turnout.runtime.engine.threads import awaited
from turnout.text import dollars


class CapReached(TurnoutError):
    """The next model call could take the study past its spending cap."""


async def paid_for(call: Awaitable[Reply], settle: Callable[[float | None], object]) -> Reply:
    """Make a call whose worst cost is reserved. `settle` gets its real cost, or None if unknown."""
    cost = None
    try:
        reply = await call
        cost = reply.usage.cost
    except Exception:
        cost = 0.0  # a call that is cancelled may be billed, but not one that is refused
        raise
    finally:
        await awaited(settle(cost))
    return reply


class CallTokens(NamedTuple):
    """One call's tokens. `overhead` is the part of `input` that goes with every call."""

    input: int
    cached: int
    cache_write: int
    output: int
    overhead: int

    @classmethod
    def of(cls, used: Usage, overhead: int = 0) -> CallTokens:
        sent = (used.input_tokens, used.cached_tokens, used.cache_write_tokens)
        return cls(*sent, used.output_tokens, overhead)

    def cost(self, price: Price) -> float:
        return price.cost(Usage(1, self.input, self.cached, self.cache_write, self.output))

    def overhead_cost(self, price: Price) -> float:
        """The overhead leads the request, so it is the first to be cached."""
        cached = min(self.cached, self.overhead)
        written = min(self.cache_write, self.overhead - cached)
        return price.cost(Usage(1, self.overhead, cached, written))


@dataclass(slots=True)
class CallLog:
    """The model calls of one trial, or of one side call. It is the tape of that run."""

    spending: SpendingCap
    tape: TrialTape | None = None
    calls: list[CallTokens] = field(default_factory=list)
    models: dict[str, None] = field(default_factory=dict)  # those that replied, in order
    cost: float = 0.0
    overhead_cost: float = 0.0

    async def fetch(
        self, scope: str, place: int, request: Request, model: Model, on_text: OnText | None
    ) -> Reply:
        """Get a reply from the recording or the model, and pay for it."""
        settle = partial(self.spending.settle, await self._reserve(model, request))
        if self.tape:
            return await paid_for(self.tape.reply(scope, place, request, model, on_text), settle)
        return await paid_for(model.complete(request, on_text), settle)

    async def _reserve(self, model: Model, request: Request) -> float:
        worst = 0.0 if self.spending.cap is None else model.worst_cost(most_tokens(request))
        if worst is None:
            raise SetupError(
                f"The study has a spending cap, and no price is known for {model.name}. Give one, "
                f'Model("{model.name}", price=Price(input=, output=)), or drop the cap.'
            )
        if not await self.spending.reserve(worst):
            raise CapReached(f"the next call to {model.name} could cost {dollars(worst)}")
        return worst

    async def reply(
        self, scope: str, place: int, request: Request, model: Model, on_text: OnText | None
    ) -> Reply:
        fixed, whole = _characters(request)
        reply = await self.fetch(scope, place, request, model, on_text)
        used, cost = reply.usage, reply.usage.cost
        # Providers count a request whole, so its tokens are split by characters.
        overhead = round(used.input_tokens * fixed / whole) if whole else 0
        self.calls.append(CallTokens.of(used, overhead))
        self.models[reply.model or model.name] = None
        self.cost += cost or 0.0
        if cost and (price := model.price):
            self.overhead_cost += min(self.calls[-1].overhead_cost(price), cost)
        return reply


@dataclass(frozen=True)
class Resources:
    """What the trials of one run share."""

    journal: Journal
    spending: SpendingCap
    recording: Recording | None = None

    @property
    def replaying(self) -> bool:
        return bool(self.recording and self.recording.replaying)

    def call_log(self, design: str, model: str, case: str, repeat: int) -> CallLog:
        """The tape for one run. A replayed reply costs nothing, so it is under no cap."""
        tape = self.recording.tape(design, model, case, repeat) if self.recording else None
        return CallLog(SpendingCap() if self.replaying else self.spending, tape)


def _characters(request: Request) -> tuple[int, int]:
    """The size of what every call repeats, and of the whole request."""
    schemas = [*request.tools, request.output] if request.output else request.tools
    fixed = len(request.system) + sum(map(_size, schemas))
    said = [len(m.text) + sum(len(c.arguments) for c in m.calls) for m in request.messages]
    return fixed + sum(said[: request.examples]), fixed + sum(said)


@once_each
def _size(schema: Schema) -> int:
    return len(json.dumps([schema.name, schema.description, schema.schema]))
