"""A run's tool calls and its ending, read from its events."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from turnout.backtest.results import MOST_READS, READ_LENGTH
from turnout.journal.events import Closed, Gated, Intended, ToolEnded
from turnout.journal.records import Event, Json
from turnout.journal.steps import ending
from turnout.runtime.endings import Action, Ending
from turnout.runtime.engine.values import as_text
from turnout.text import clip


@dataclass(slots=True)
class MadeCall:
    """One call of a tool.

    Attributes:
        action: The call as it was asked for, before any reviewer's edit.
        message: The number of the message that it was made for.
        after: How many of the run's `effects` had begun when it ended.
        outcome: The data of its last event. None if it has not ended.
    """

    action: Action
    writes: bool
    message: int
    after: int = 0
    outcome: Json | None = None


def any_new(ours: Sequence[Action], theirs: Sequence[Action], ignore: Collection[str] = ()) -> bool:
    """Whether one run made a write that the other did not."""
    return any(not any(write.matches(other, ignore) for other in theirs) for write in ours)


class Calls:
    """What a run has done so far.

    Attributes:
        effects: The writes that were made or may have been, in the order in which they began.
        answers: The stored answer to each message that is dealt with.
    """

    def __init__(self, run: str, events: Sequence[Event]) -> None:
        self.events, self.answers = events, list[Json]()
        calls: dict[str, MadeCall] = {}
        begun: dict[str, Action] = {}
        for event in events:
            if event.read(Closed) is not None and not event.scope:
                self.answers.append(event.data)
            elif event.read(Gated) or event.read(Intended) or event.read(ToolEnded):
                data, ended = event.data, event.read(ToolEnded) is not None
                action = Action(event.name, data.get("arguments") or {})
                writes = not ended or bool(data.get("writes"))
                call = calls.setdefault(event.key, MadeCall(action, writes, len(self.answers)))
                if ended:
                    call.outcome, call.after = data, len(begun)
                if ended and ("error" in data or data.get("reused") == run):
                    begun.pop(event.key, None)
                elif writes and not event.read(Gated):
                    begun[event.key] = call.action
        self.calls, self.effects = list(calls.values()), list(begun.values())

    def reads(self, after_writes: bool) -> list[tuple[str, str]]:
        """The first reads and their results, as a reviewer is shown them."""
        found: dict[str, str] = {}
        for call in self.calls:
            if call.outcome and not call.writes and (after_writes or not call.after):
                ended = call.outcome
                result = ended.get("error") or ended.get("text", ended.get("value"))
                found.setdefault(str(call.action), clip(as_text(result), READ_LENGTH))
        return [*found.items()][:MOST_READS]

    def ending(self, is_label: bool = False) -> Ending:
        """With `is_label`, an answer in text is one of a fixed few, and so a typed output."""
        handed_off = ending(self.events).get("status") != "done"
        values = [answer.get("value") for answer in self.answers]
        output = values[-1] if values and not handed_off else None
        typed = output if is_label or not isinstance(output, str) else None
        replies = ["" if value is None else as_text(value) for value in values]
        return Ending(self.effects, handed_off, typed, replies)
