"""A run's messages, and what became of each. The request that started the run is message 0."""

from __future__ import annotations

import time
from itertools import takewhile
from typing import Any

from turnout import secrets
from turnout.errors import SetupError
from turnout.journal.events import Closed, Stopped, each, start_of
from turnout.journal.records import Event, Json, Stored
from turnout.journal.steps import total_usage
from turnout.runtime.engine.values import digest
from turnout.runtime.runs.runnable import Runnable


def exchange_key(number: int) -> str:
    """The key of the scope in which a run answers one message."""
    return digest("exchange", number)


def closing(design: str, number: int, outcome: Closed) -> Event:
    """The event that deals with a message in place of the design's own answer."""
    data = {"name": design, "by": "code", **outcome}
    return Event("close", exchange_key(number), "", time.time(), data)


class Conversation:
    """The messages of one run, followed through its events.

    Attributes:
        messages: Each input as it is stored, with its `id`.
        outcomes: For each message that is dealt with, its stored answer, or else the `halt` with
            which it was given to a person. Messages are dealt with in order.
        replies: The answers, as `Result.replies` has them.
        usage: The sum over the run's model calls.
    """

    def __init__(self, stored: Stored) -> None:
        self.id, self.events, self._seen = stored.record.id, stored.events, 0
        first = start_of(stored.events)["input"] | {"id": self.id}
        self.messages: list[Json] = [first, *stored.messages]
        self.outcomes: list[Json] = []
        self.replies: list[Json] = []
        self.usage: Json = {}
        self.follow()

    def follow(self) -> None:
        """Take in the events that the run has added since the last call."""
        new, self._seen = self.events[self._seen :], len(self.events)
        self.usage = total_usage(new, self.usage)
        for event, outcome in each(Closed, new):
            if not event.scope:
                if "halt" not in outcome:
                    id = self.messages[len(self.outcomes)]["id"]
                    self.replies.append({"message": id, "output": outcome["value"], "at": event.at})
                self.outcomes.append(event.data)

    def answered_since_last_stop(self) -> list[int]:
        """The numbers of the messages that have got a reply since the run was last put away."""
        recent = takewhile(lambda event: event.read(Stopped) is None, reversed(self.events))
        count = sum(not event.scope for event, _ in each(Closed, recent))
        numbers = range(len(self.outcomes) - count, len(self.outcomes))
        return [number for number in numbers if "halt" not in self.outcomes[number]]

    @property
    def has_unanswered(self) -> bool:
        return len(self.outcomes) < len(self.messages)

    @property
    def current(self) -> int:
        """The number of the message that the run is working on, or else of the last one."""
        return min(len(self.outcomes), len(self.messages) - 1)

    @property
    def later(self) -> list[Json]:
        """The messages that wait behind the current one."""
        return self.messages[self.current + 1 :]


def output_of(outcome: Json, design: Runnable[Any] | None) -> Any:
    if design:
        try:
            return design.output_codec.load(outcome)
        except SetupError:  # it held a key that this process lacks, and code gets no mask
            raise
        except ValueError:  # its type has changed since
            return secrets.reveal(outcome["value"])
    return outcome["value"]
