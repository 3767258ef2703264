"""One call of a model: within its limits, and on record."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

from turnout.errors import SetupError, TurnoutError
from turnout.journal.events import Abandoned, Calling, Replied, Streamed, start_of
from turnout.models.messages import (
    ContextOverflow,
    Message,
    ProviderDown,
    ProviderError,
    Reply,
    Request,
    Schema,
    Usage,
    once_each,
)
from turnout.models.model import Model, ModelLike, default_model, resolve, restore_model
from turnout.runtime.engine.exceptions import Halt
from turnout.runtime.engine.run import Run, observers
from turnout.runtime.engine.scope import Scope
from turnout.runtime.engine.spending import SpendingCap
from turnout.runtime.engine.values import as_text, digest


def choose_model(run: Run, named: ModelLike | None) -> Model:
    """A model named on the call wins over the run's, which wins over TURNOUT_MODEL."""
    try:
        if named is None and run.model:
            return run.model
        given, recorded = run.options.model, start_of(run.events).get("model")
        if named is not None:
            model = resolve(named)
        elif given is None and recorded:
            model = run.model = restore_model(recorded)
        elif given := given or default_model():
            model = run.model = resolve(given)
        else:
            raise SetupError(
                'No model is named. Pass model="provider:name" or --model, or set TURNOUT_MODEL.'
            )
    except TurnoutError as error:
        run.abort(error)
    return model


def worst_cost(model: Model, input_tokens: int) -> float:
    cost = model.worst_cost(input_tokens)
    if cost is None:
        raise SetupError(
            f"A dollar limit needs a price, and none is known for {model.name}. Give one, in "
            f'dollars for a million tokens: Model("{model.name}", price=Price(input=2, output=10)).'
        )
    return cost


def model_key(caller: Scope, place: int) -> str:
    return digest(caller.key, "model", place)


async def call_model(
    caller: Scope, place: int, request: Request, named: ModelLike | None, **marks: Any
) -> Reply:
    run, by = caller.run, "model" if request.tools else "code"
    scope = Scope(run, caller, model_key(caller, place), "model", "", by)
    if (stored := await scope.recorded()) is not None:
        return Reply.from_json(stored)
    model = choose_model(run, named)
    scope.name = model.name
    caps, worst = await _reserve(caller, model, request) if caller.budgets else ([], 0.0)
    cost: float | None = 0.0
    try:
        _take_turn(caller)
        with scope:
            try:
                reply = await _complete(scope, caller, place, request, model, "summary" in marks)
            except asyncio.CancelledError:
                # The provider may well finish the reply and bill for it, and will not tell us.
                tokens = most_tokens(request)
                cost = model.worst_cost(tokens)
                if not run.closed:
                    scope.add(Abandoned, usage=Usage(1, tokens // 2, cost=cost).to_json())
                raise
            cost = reply.usage.cost
            await scope.finish(Replied, **reply.to_json(), **marks)
            return reply
    finally:
        for cap in caps:
            cap.settle(worst, cost)


async def _reserve(
    caller: Scope, model: Model, request: Request
) -> tuple[list[SpendingCap], float]:
    """Hold the call's worst cost under every dollar limit around it, or hand off."""
    priced = [budget for budget in caller.budgets if budget.limits.dollars is not None]
    if not priced:
        return [], 0.0
    try:
        worst = worst_cost(model, most_tokens(request))
    except SetupError as error:
        caller.run.abort(error)
    caps: list[SpendingCap] = []
    try:
        for budget in reversed(priced):  # the run's comes last, so a call never holds it and waits
            cap = budget.dollars
            if not await cap.reserve(worst):
                spent = f"it has spent ${cap.spent:.4f}"
                budget.reached(f"${cap.cap:g}: {spent}, and the next call could cost ${worst:.4f}")
            caps.append(cap)
    except BaseException:
        for cap in caps:
            cap.settle(worst, 0.0)
        raise
    return caps, worst


def _take_turn(caller: Scope) -> None:
    """Count the call against every limit on turns around it, or hand off."""
    caller.raise_if_halted()
    for budget in caller.budgets:
        if budget.limits.turns is not None and budget.turns >= budget.limits.turns:
            budget.reached(f"{budget.limits.turns} model calls")
    run = caller.run
    if run.turns >= run.most_turns and caller.root.limits.turns is None:
        reason = f"The run reached its default limit of {run.most_turns} model calls."
        run.stop(Halt(reason, "limit"))
    run.turns += 1
    for budget in caller.budgets:
        budget.turns += 1


def most_tokens(request: Request) -> int:
    """A high estimate: two bytes to a token, where English takes about four."""
    parts: list[Message | Schema] = [
        *request.tools,
        *filter(None, [request.output]),
        *request.messages,
    ]
    return (len(as_text(request.system).encode()) + sum(map(_bytes_in, parts))) // 2


@once_each
def _bytes_in(part: Message | Schema) -> int:
    data = part.to_json() if isinstance(part, Message) else [part.description, part.schema]
    return len(as_text(data).encode())


async def _complete(
    scope: Scope, caller: Scope, place: int, request: Request, model: Model, quiet: bool
) -> Reply:
    run = scope.run
    on_text: Callable[[str], None] | None = None
    if run.options.listen or observers:
        scope.tell(Calling, kind="model")
        if run.options.listen:  # a summary is no draft of the answer
            on_text = (
                (lambda text: None)
                if quiet
                else (lambda text: scope.tell(Streamed, name=caller.name, text=text))
            )
    try:
        if run.options.tape:
            return await run.options.tape.reply(caller.key, place, request, model, on_text)
        return await model.complete(request, on_text)
    except ContextOverflow as error:
        return Reply(Message("assistant"), "context", Usage(1), model.name, detail=str(error))
    except ProviderError as error:
        cause = "provider_down" if isinstance(error, ProviderDown) else "request_rejected"
        run.stop(Halt(str(error), cause, "failed"))
    except TurnoutError as error:
        run.abort(error)
