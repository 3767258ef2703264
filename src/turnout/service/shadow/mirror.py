"""The world as a candidate sees it: as the live run found it, and not as that run left it."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from turnout import secrets
from turnout.journal import writes
from turnout.journal.database import Transaction
from turnout.journal.events import Closed, Opened, each
from turnout.journal.records import Event, RunRecord
from turnout.journal.runs import events_of
from turnout.journal.store import Journal
from turnout.runtime.endings import Action, about_another, about_the_same, equal, lacking
from turnout.runtime.engine.exceptions import Halt, Rejected, ToolError
from turnout.runtime.engine.run import Run
from turnout.runtime.engine.scope import current
from turnout.runtime.engine.stand_in import Call
from turnout.runtime.engine.values import as_text
from turnout.service.calls import Calls, MadeCall
from turnout.text import value_of

UNANSWERED = "unanswered"  # the cause with which a candidate is stopped
FRESH = 600.0  # seconds after a message for which the real world may stand for the live run's


def running() -> Run:
    scope = current()
    assert scope
    return scope.run


def give_up(why: str) -> NoReturn:
    """Stop the whole run, so that no fallback takes this for the design's own hand-off."""
    running().stop(Halt(why, UNANSWERED))


@dataclass(eq=False)
class Mirror:
    """Stands in for a candidate's tools. It keeps its state in the two runs' events.

    Args:
        record: The live run's.
        unchanged: Reads that no write changes.
        reads: The only tools that may run for real, or None if the candidate declares its reads.
        ignore: Arguments that do not tell two writes apart.
        doubts_deps: Whether the deps may have been closed since the live run ended.
    """

    journal: Journal
    record: RunRecord
    unchanged: Collection[str]
    reads: Collection[str] | None
    ignore: Collection[str]
    doubts_deps: bool

    def __post_init__(self) -> None:
        self.live = Calls(self.record.id, ())
        self._arrived: list[float] = []  # when each of the live run's messages came
        self._others: list[Action] = []  # what other runs have written since it started

    async def refresh(self) -> None:
        await self.journal.read(self._load)

    def _load(self, tx: Transaction) -> None:
        number, started = self.record.number, self.record.started
        self.live = Calls(self.record.id, events_of(tx, number))
        later = tx.rows("SELECT at FROM messages WHERE run = ? ORDER BY number", (number,))
        self._arrived = [started, *(at or started for (at,) in later)]
        self._others = [Action(w.tool, w.arguments) for w in writes.recent(tx, started, number)]

    async def _refresh_inside(self) -> None:
        if asyncio._get_running_loop() is running().loop:
            await self.refresh()
        else:  # another library's sync tool, which cannot wait
            self.journal.db.transact_blocking(self._load, "read")

    def _own(self) -> Calls:
        return Calls(self.record.id, running().events[:])

    async def answer(self, call: Call) -> Any:
        own, action = self._own(), _as_stored(call.tool, call.arguments)
        if len(own.answers) >= len(self.live.answers):  # that message may have come since
            await self._refresh_inside()
        if made := self._same_call(own, action, call.writes):
            return _result(call, made)
        return call.acknowledgement() if call.writes else await self._read(call, action, own)

    def overrule(self, tool: str, arguments: dict[str, Any], objection: str) -> bool:
        """A write's check reads the real world, in which the live run may have made that write."""
        own, action = self._own(), _as_stored(tool, arguments)
        if self._same_call(own, action, writes=True):
            return True  # it gets what the live run got, an objection included
        if not all(about_another(w, action) for w in self._apart(own, self.live.effects)):
            give_up(f"The check of {tool} objected, perhaps only because of an earlier write.")
        return False

    def _same_call(self, own: Calls, action: Action, writes: bool) -> MadeCall | None:
        """The live run's call that answers this one: the first for the first, and so on."""

        def same(made: MadeCall) -> bool:
            if made.writes or writes:
                return made.writes == writes and made.action.matches(action, self.ignore)
            alike = made.action.tool == action.tool and made.message == len(own.answers)
            return alike and equal(made.action.arguments, action.arguments)

        def still_true(read: MadeCall) -> bool:
            apart = self._apart(own, self.live.effects[: read.after])
            return self._unaffected(action, as_text(read.outcome), apart)

        found = [made for made in self.live.calls if same(made)]
        asked = [made for made in own.calls if made.outcome and same(made)]
        if writes:
            return found[len(asked)] if len(asked) < len(found) else None
        found = [made for made in found if still_true(made)]
        again = sum(made.after == len(own.effects) for made in asked)
        return found[min(again, len(found) - 1)] if found else None

    def _apart(self, own: Calls, theirs: Sequence[Action]) -> list[Action]:
        """The writes that only one of the two runs has made."""
        return lacking(own.effects, theirs, self.ignore) + lacking(theirs, own.effects, self.ignore)

    def _unaffected(self, read: Action, result: str, writes: Sequence[Action]) -> bool:
        return read.tool in self.unchanged or all(about_another(w, read, result) for w in writes)

    async def _read(self, call: Call, action: Action, own: Calls) -> Any:
        """Make a read that the live run did not, and give its result only if it can be trusted."""
        assert call.live
        if self.reads is not None and call.tool not in self.reads:
            give_up(f"{call.tool} only reads if its name is right. Say so with outside(reads=).")
        require = partial(self._require_unchanged, action, own)
        require("")
        try:
            value = await call.live()
        except ToolError as error:
            if self.doubts_deps and error.__cause__:
                give_up(f"{call.tool} crashed, perhaps because its deps had been closed.")
            await self._refresh_inside()
            require(str(error))
            raise
        await self._refresh_inside()  # a write may have begun while the read was under way
        require(as_text(getattr(value, "content", value)))
        return value

    def _require_unchanged(self, read: Action, own: Calls, result: str) -> None:
        if read.tool in self.unchanged:
            return
        changed = not self._unaffected(read, result, self._apart(own, self.live.effects))
        if changed or any(about_the_same(write, read, result) for write in self._others):
            give_up(
                f"A write may have changed what {read.tool} reads. If none can, say so with "
                f'shadow(unchanged=["{read.tool}"]).'
            )
        if time.time() - self._arrived[min(len(own.answers), len(self._arrived) - 1)] > FRESH:
            give_up(f"The live run waited too long for {read.tool} to read what it would have.")

    def misled_step(self, own: Sequence[Event]) -> str:
        """A step of plain code that gave another result than in the live run, after that wrote."""
        ours, theirs = _plain_steps(own), _plain_steps(self.live.events)
        differing = (step for step in ours.keys() & theirs.keys() if ours[step] != theirs[step])
        return min(differing, default=("",))[0] if self.live.effects else ""


def _plain_steps(events: Sequence[Event]) -> dict[tuple[str, str], Any]:
    """The first result of each step with no call inside it, by its name and its input."""
    around = {event.scope for event in events}
    steps = {
        event.key: (event.name, opened.get("input", ""))
        for event, opened in each(Opened, events)
        if opened["kind"] == "step" and event.key not in around
    }
    closed = reversed([*each(Closed, events)])
    return {steps[event.key]: data.get("value") for event, data in closed if event.key in steps}


def _as_stored(tool: str, arguments: dict[str, Any]) -> Action:
    return Action(tool, secrets.conceal(arguments))


def _result(call: Call, made: MadeCall) -> Any:
    """What the live run's call came to, in the form that this caller expects."""
    if made.outcome is None:  # nobody decided on it, or nobody knows whether it happened
        running().stop(Halt(f"The live run stopped at {call.tool} too.", "hand_off"))
    outcome = secrets.reveal(made.outcome)
    if "error" in outcome:
        kind = Rejected if outcome.get("rejected") else ToolError
        raise kind(outcome["error"], retry=outcome["retry"])
    if call.returns is None:
        return outcome.get("text", outcome.get("value"))
    with suppress(ValueError):
        if "value" in outcome:
            return call.returns.load(outcome)
    for reading in (value_of(outcome["text"]), outcome["text"]) if "text" in outcome else ():
        with suppress(ValueError):
            return call.as_result(reading)
    give_up(f"The live run's result of {call.tool} is not of the type that the candidate expects.")
