"""One trial of a backtest: a candidate goes through one logged conversation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from turnout.backtest.world import World
from turnout.models.model import ModelLike
from turnout.runtime.endings import Ending, difference
from turnout.runtime.engine.result import Result
from turnout.runtime.engine.run import Exchange, Options
from turnout.runtime.engine.values import as_text, jsonable
from turnout.study.cases.case import Case
from turnout.study.customer import Customer
from turnout.study.trials.attempt import Attempt, Unscorable
from turnout.study.trials.trial import PREVIEW
from turnout.text import clip

SPARE_MESSAGES = 4  # that a played customer may add to the number in the log
_SAID = "In an earlier conversation about the same matter, you wrote these messages:\n\n"


@dataclass(eq=False)
class LoggedAttempt(Attempt):
    """One candidate's trial on one logged conversation.

    The trial's `extra` holds both endings and all else that a report or a reviewer needs.
    """

    world: World
    player: ModelLike | None  # plays the customer

    def __post_init__(self) -> None:
        self.logged = self.world.conversation
        self.exchanges: Sequence[Exchange] = ()
        self.study = replace(self.study, customer=self.next_message)

    def options(self, world: Any) -> Options:
        return replace(super().options(world), stand_in=self.world)

    async def next_message(self, case: Case, exchanges: Sequence[Exchange]) -> Any:
        """What the customer said next. A model plays them once the replies leave the log's."""
        logged, sent, self.exchanges = self.logged, len(exchanges), exchanges
        if self.world.handed_off and logged.handed_off_at is None:
            return None
        replies = [as_text(exchange.output).strip() for exchange in exchanges]
        if self.player is None or replies == [r.strip() for r in logged.ending.replies[:sent]]:
            return logged.messages[sent] if sent < len(logged.messages) else None
        known = replace(case, conversation=_SAID + as_text(logged.messages))
        return await Customer(self.player, len(logged.messages) + SPARE_MESSAGES)(known, exchanges)

    async def converse(self, options: Options) -> None:
        try:
            await super().converse(options)
        except Unscorable as fault:
            if fault.by == "outage":
                raise
            self.world.miss = {"tool": "(the customer)", "call": "", "why": str(fault)[:PREVIEW]}

    async def score(self, result: Result[Any]) -> None:
        if result.cause == "provider_down":
            raise Unscorable(result.reason, "outage")
        trial, world, ending = self.trial, self.world, self._ending(result)
        crashed = result.status == "failed"
        if crashed and world.unlogged and not world.miss:
            why = "the design crashed without its result, which the log does not hold"
            world.miss = {"tool": world.unlogged[-1], "call": "", "why": why}
        trial.crashed, trial.approvals = crashed and not world.miss, world.approvals
        trial.reason = clip(result.reason or "", PREVIEW)
        differs = "crash" if crashed else difference(self.logged.ending, ending, world.ignore)
        # A hand-off needs no grade, unless writes that the log does not hold came before it.
        escalated = ending.handed_off and not world.miss and not (differs and world.unlogged)
        trial.outcome = "escalated" if escalated else "unknown"  # type: ignore[assignment]
        trial.extra = {
            "match": "unanswered" if world.miss else "different" if differs else "same",
            "difference": None if world.miss else differs,
            "ending": ending.to_json(),
            "messages": [as_text(exchange.input) for exchange in self.exchanges],
            "reads": asdict(world.reads),
            "miss": world.miss,
            "unlogged_writes": len(world.unlogged),
            "unchecked": world.unchecked,
        }

    def _ending(self, result: Result[Any]) -> Ending:
        output, is_label = result.output, self.entry.design.output_codec.is_label
        typed = jsonable(output) if is_label or not isinstance(output, str) else self.world.output
        handed_off = self.world.handed_off or result.status != "done"
        replies = ["" if e.output is None else as_text(e.output) for e in self.exchanges]
        return Ending(self.world.writes, handed_off and not self.world.miss, typed, replies)
