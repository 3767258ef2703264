"""A shadow's spending cap for one day. The journal holds it, so all processes share it."""

from __future__ import annotations

import time
from functools import partial

from turnout.journal import experiments
from turnout.journal.outcomes import DAY
from turnout.journal.store import Journal
from turnout.models.messages import Reply, Request
from turnout.models.model import Model, OnText
from turnout.runtime.engine.model_call import most_tokens
from turnout.service.shadow.mirror import give_up
from turnout.study.trials.spending import paid_for

UNPRICED = 0.05  # the dollars that a call counts for if its model has no known price
REACHED = "The shadow has reached its spending cap for the day."


class DailyCap:
    """One day's spending cap for a shadow.

    As a run's tape, it reserves each call's worst cost first, and settles for the real one.
    """

    def __init__(self, journal: Journal, experiment: str, cap: float) -> None:
        self.cap, self._db = cap, journal.db
        self._spend = partial(experiments.spend, experiment=experiment, day=int(time.time() // DAY))

    async def reserve(self, dollars: float) -> bool:
        return await self._db.transact(partial(self._spend, dollars=dollars, cap=self.cap))

    async def settle(self, held: float, cost: float | None) -> None:
        """Replace a reservation with what was spent. An unknown cost uses all of it."""
        if cost is not None and cost != held:
            await self._db.transact(partial(self._spend, dollars=cost - held))

    async def reply(
        self, scope: str, place: int, request: Request, model: Model, on_text: OnText | None
    ) -> Reply:
        worst = model.worst_cost(most_tokens(request))
        held = UNPRICED if worst is None else worst
        if not await self.reserve(held):
            give_up(REACHED)
        return await paid_for(model.complete(request, on_text), partial(self.settle, held))
