"""The inbox items that are about a run as a whole, and telling `on_person` of any item."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from turnout.journal.events import Intended, each
from turnout.journal.records import Event, Item, Json, RunRecord, Write
from turnout.journal.store import Journal
from turnout.runtime.engine.exceptions import is_shutdown
from turnout.runtime.engine.run import log
from turnout.runtime.engine.threads import awaited
from turnout.runtime.engine.values import as_text, bounded, digest
from turnout.runtime.runs.runnable import OnPerson


def story(message: Json, writes: Iterable[Write], items: Iterable[Item]) -> Json:
    """What happened in a run: the request, the writes that it made, and who decided what."""
    decisions = [
        {"tool": item.tool, "arguments": item.arguments, **item.decision}
        for item in items
        if item.decision and item.decision.get("by")
    ]
    return {
        "input": bounded(as_text(message["value"]), 20_000),
        "writes": [write.to_json() for write in writes],
        "decisions": sorted(decisions, key=lambda decision: decision["at"]),
    }


def about_run(record: RunRecord, kind: Any, mark: object, reason: str, details: Json) -> Item:
    """A hand-off, a failure or a stop. `mark` tells it from the run's others of that kind."""
    id = digest(record.number, record.started, kind, mark, size=6)
    return Item(id, record.id, kind, reason, details=details)


def in_doubt(
    record: RunRecord, events: Sequence[Event], writes: Iterable[Write], why: str
) -> list[Item]:
    """An item for each write with no result, with the id that the run itself would give it."""
    doubted = [write for write in writes if write.state == "unknown"]
    keys = {intent["write"]: e.key for e, intent in each(Intended, events if doubted else ())}
    return [
        Item(
            digest(write.id, write.id, write.attempt, size=6),
            record.id,
            "unknown",
            f"Nobody knows whether this happened. {why}",
            write.tool,
            write.arguments,
            {"write": write.id, "attempt": write.attempt, "key": keys[write.id], "tool": ""},
        )
        for write in doubted
    ]


async def notify(journal: Journal, record: RunRecord, on_person: OnPerson | None) -> None:
    """Tell the team's own code, at least once: `resume --all` makes up for a missed call."""
    for item in await journal.unnotified(record):
        complaint = f"on_person raised for {item.id}. `turnout resume --all` tries it again."
        if not on_person or await succeeds(partial(on_person, item), complaint):
            await journal.mark_notified(item)


async def succeeds(callback: Callable[[], object], complaint: str) -> bool:
    """Call the user's own code. If it raises, log that and go on, unless it is a shutdown."""
    try:
        await awaited(callback())
    except (Exception, SystemExit) as error:
        if is_shutdown(error):
            raise
        log.exception(complaint)
        return False
    return True
