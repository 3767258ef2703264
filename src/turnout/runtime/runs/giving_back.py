"""Giving a conversation back to its design, once a person has dealt with its hand-off."""

from __future__ import annotations

import time

from turnout.errors import TurnoutError
from turnout.journal.events import Closed
from turnout.journal.items import ABOUT_A_RUN
from turnout.journal.records import Event, Item, Stored
from turnout.journal.steps import ending
from turnout.runtime.runs.conversation import Conversation, closing
from turnout.runtime.runs.notices import about_run

GIVEN_BACK = "given_back"


def events_to_give_back(stored: Stored) -> list[Event]:
    """An outcome for each message that a person has had, so that the design starts after them."""
    record, stop, conversation = stored.record, ending(stored.events), Conversation(stored)
    if record.status != "handed_off":
        raise TurnoutError(
            f'Run "{record.id}" is {record.status}. Only one that was handed off can be given back.'
        )
    events: list[Event] = []
    for number in range(len(conversation.outcomes), len(conversation.messages)):
        if (item := _item_for(stored, number, is_first=not events)) is None:
            break  # it has only just come, so the design will answer it
        if item.decision is None:
            raise TurnoutError(
                f'A hand-off of run "{record.id}" is still open. Run `turnout close {item.id}`, '
                "then give the run back."
            )
        halt = {"reason": stop["reason"], "cause": stop["cause"]}
        said = conversation.messages[number]["value"]
        person = {"item": item.id, "input": said, "note": item.decision["reason"]}
        closed = Closed(error=stop["reason"], halt=halt, person=person)
        events.append(closing(record.name, number, closed))
    changes = {"cause": GIVEN_BACK, "reason": "A person dealt with it, and gave it back."}
    return events and [*events, Event("stop", "", "", time.time(), stop | changes)]


def _item_for(stored: Stored, number: int, is_first: bool) -> Item | None:
    """A message's hand-off, or the item by which a person took over a run that was stuck on it."""
    id = about_run(stored.record, "hand_off", number, "", {}).id
    own = [item for item in stored.items if item.id == id]
    return next(iter(own or (taken_over(stored) if is_first else [])), None)


def taken_over(stored: Stored) -> list[Item]:
    """The items by which a person has taken a run over, and not given it back."""
    closed = [
        item
        for item in stored.items
        if item.kind in ABOUT_A_RUN and item.decision and item.decision["verdict"] == "closed"
    ]
    people = (event.data.get("person") for event in stored.events if closed and not event.scope)
    given_back = {person["item"] for person in people if person}
    return [item for item in closed if item.id not in given_back]
