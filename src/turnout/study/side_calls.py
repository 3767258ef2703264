"""Model work that serves a trial and is no part of its design: a judge, a simulated customer."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from turnout.errors import TurnoutError
from turnout.models.model import ModelLike
from turnout.runtime.engine.result import Result
from turnout.runtime.engine.run import Options
from turnout.runtime.runs.design import Design
from turnout.runtime.runs.start import start


class ProviderFailed(TurnoutError):
    """A side call's provider was down or rejected the request. `cause` says which."""

    def __init__(self, role: str, result: Result[Any]) -> None:
        super().__init__(f"The {role}'s model gave no answer in run {result.id}: {result.reason}")
        self.cause = result.cause


# Set while a trial runs, to the function that gives a side call its options, by its name.
side_options: ContextVar[Callable[[str], Options] | None] = ContextVar("side", default=None)


async def side_call(design: Design[Any], input: Any, model: ModelLike | None = None) -> Result[Any]:
    """Run a design under the current trial's recording and spending cap, with its fees apart.

    With no `model` it uses the trial's. Outside a study it is an ordinary run.
    """
    in_trial = side_options.get()
    options = in_trial(design.name) if in_trial else Options()
    options.model = model or options.model
    result = await start(design, input, options)
    if result.cause in ("provider_down", "request_rejected"):
        raise ProviderFailed(design.name, result)
    return result
