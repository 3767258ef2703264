"""Finding recorded calls again after a deploy has changed their keys.

A key holds the instructions of an ask or agent that has no name, the name of a step or flow, and
the name of the function that a branch runs. When replay is stuck on a recorded call that the code
does not make, and the code is waiting with a new call that looks the same in all else, the new
call takes the recorded key. That is a guess, which the run's recorded writes then confirm. If they
do not, the run starts over without the guess.
"""

from __future__ import annotations

import asyncio
import weakref
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from turnout.errors import SetupError
from turnout.journal.records import Event
from turnout.runtime.engine.replay.recorded_calls import RecordedCalls
from turnout.runtime.engine.stored.codec import Codec
from turnout.runtime.engine.values import as_text
from turnout.text import value_of

_ALIKE = 0.5  # the share of words that makes one prompt a rewording of this one and not of another


@dataclass
class NewCall:
    """A call that has no record, and waits for replay to end."""

    kind: str
    name: str
    scope: str
    identity: str  # as it went into the key
    preview: str | None  # a step's or a flow's arguments, as they are recorded
    codec: Codec | None
    woken: asyncio.Future[None]
    recorded_key: str | None = None


class Renames:
    """Pairs the new calls that are waiting with recorded calls that the code has not made."""

    def __init__(self, replay: RecordedCalls) -> None:
        self._replay: RecordedCalls = weakref.proxy(replay)  # which holds this in turn
        self.waiting: list[NewCall] = []
        self.guessed: set[str] = set()

    def find(self) -> bool:
        """Give recorded keys to the new calls that match. True if any did."""
        replay, found = self._replay, False
        recorded: dict[str, Event] = {}  # the first event of each call, oldest first
        for event, _ in replay.latest:
            if event.key not in replay.reached and replay.has_begun(event.key):
                recorded.setdefault(event.key, event)
        free = [event for key, event in recorded.items() if key not in replay.not_renamed]
        free.sort(key=lambda event: event.at - event.data.get("seconds", 0))
        self.waiting = [call for call in self.waiting if not call.woken.done()]
        for call in self.waiting:
            if matches := [e for e in free if e.scope == call.scope and self._matches(call, e)]:
                match = max(matches, key=lambda event: _likeness(call, event))
                free.remove(match)
                self._adopt(call, match)
                found = True
        return found

    def _adopt(self, call: NewCall, event: Event) -> None:
        key = call.recorded_key = event.key
        renamed_step = call.kind == "step" and call.name != event.name
        if renamed_step and key in self._replay.results and key in self._replay.unmatched:
            self._replay.go_inside(key)
        self._replay.reached.add(key)
        self.guessed.add(key)
        call.woken.set_result(None)

    def _matches(self, call: NewCall, event: Event) -> bool:
        data, replay = event.data, self._replay
        if call.kind == "tool":
            ended = replay.results.get(event.key, event).data
            arguments = data.get("arguments") or ended.get("arguments") or {}
            given = value_of(call.identity)
            return (
                (event.kind in ("tool", "gate", "intent") or data.get("kind") == "tool")
                and event.name == call.name
                and isinstance(given, dict)
                and all(_same(value, arguments.get(name)) for name, value in given.items())
            )
        if data.get("kind") != call.kind or not self._fits(call, event.key):
            return False
        if call.kind in ("ask", "agent"):
            return event.name == call.name and self._same_job(call, event)
        if call.preview != data.get("input"):
            return False
        return call.name == event.name or self._is_needed(event.key)

    def _same_job(self, call: NewCall, event: Event) -> bool:
        instructions, *_, input = value_of(call.identity)
        system, text = event.data.get("system"), event.data.get("input", "")
        if input is None:  # the instructions are the whole prompt
            return not system and (instructions in ("", text) or bool(self._replay.unmatched))
        if not (input == text or _same(input, value_of(text))):
            return False
        # With no write to come back to, new words get a new answer. That mends a failed run.
        return instructions in ("", system) or bool(self._replay.unmatched)

    def _is_needed(self, key: str) -> bool:
        """Whether a recorded write, which will confirm the guess, depends on a step or a flow."""
        unmatched, result = self._replay.unmatched, self._replay.results.get(key)
        if result is None or key in unmatched:
            return result is None or "value" in result.data
        arguments = as_text([write.data["arguments"] for write in unmatched.values()])
        return any(len(part) > 1 and part in arguments for part in _parts(result.data.get("value")))

    def _fits(self, call: NewCall, key: str) -> bool:
        result = self._replay.results.get(key)
        try:
            if call.codec and result and "value" in result.data:
                call.codec.load(result.data)
        except (ValueError, SetupError):
            return False
        return True


def _likeness(call: NewCall, event: Event) -> float:
    """Among calls that all match, the closest wording wins, and then the oldest call."""
    if call.kind not in ("ask", "agent"):
        return call.name == event.name
    new = set(value_of(call.identity)[0].split())
    old = set((event.data.get("system") or event.data.get("input", "")).split())
    share = len(new & old) / max(len(new | old), 1)
    return share if share >= _ALIKE else 0


def _parts(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        inner = value.values() if isinstance(value, dict) else value
        return [part for item in inner for part in _parts(item)]
    return [as_text(value)]


def _same(given: Any, recorded: Any) -> bool:
    """Whether JSON from a key and JSON from the journal are one value. They spell numbers apart."""
    if isinstance(given, dict) and isinstance(recorded, dict):
        return given.keys() == recorded.keys() and all(_same(given[n], recorded[n]) for n in given)
    if isinstance(given, list) and isinstance(recorded, list):
        return len(given) == len(recorded) and all(map(_same, given, recorded))
    with suppress(ArithmeticError):
        if str(number := Decimal(str(recorded))) == str(recorded):
            return number == Decimal(str(given))
    return bool(given == recorded)
