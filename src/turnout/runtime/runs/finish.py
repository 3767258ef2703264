"""How a run is put away: its last event, what it needs of a person, and its result."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from turnout import secrets
from turnout.journal import items, messages
from turnout.journal.background import add_background
from turnout.journal.events import Closed, Stopped
from turnout.journal.items import Notice
from turnout.journal.outcomes import Outcome, fell_back
from turnout.journal.records import Item, Json, Stored, Write
from turnout.journal.steps import ending
from turnout.models.messages import Usage
from turnout.runtime.engine.exceptions import Halt
from turnout.runtime.engine.result import Result
from turnout.runtime.engine.run import Run
from turnout.runtime.engine.values import as_text, bounded
from turnout.runtime.runs.conversation import Conversation, closing, output_of
from turnout.runtime.runs.giving_back import GIVEN_BACK, taken_over
from turnout.runtime.runs.notices import about_run, in_doubt, story
from turnout.runtime.runs.runnable import Runnable
from turnout.text import call_text

_MOST_DESCRIBED = 5  # of the items that a waiting run's reason names


def ended_before(stored: Stored) -> Halt | None:
    """The hand-off that ends a run whatever its code would do, so that no design is needed.

    An earlier hand-off is final until it is given back. An expired approval is one, and so is a
    person's taking over.
    """
    stop = ending(stored.events)
    if stop.get("status") == "handed_off" and not (
        stop["cause"] == GIVEN_BACK and Conversation(stored).has_unanswered
    ):
        kept = {name: stop[name] for name in ("off_path", "findings")}
        return Halt(stop["reason"], stop["cause"], **kept)
    for item in taken_over(stored):
        assert item.decision
        note = item.decision["reason"]
        return Halt(f"{item.decision['by']} took it over{f': {note}' if note else '.'}", "closed")
    for item in stored.items:
        if item.expired:
            return Halt(
                f"Nobody decided on {call_text(item.tool, item.arguments)} in time.", "expired"
            )
    return None


async def put_away(
    run: Run, conversation: Conversation, output: Any, notice: Notice, delivers: bool
) -> Result[Any]:
    """Record how the run stopped, store what it needs of a person, and give up its lease.

    With `delivers`, its new replies go into the outbox in the same transaction.
    """
    halt, record = run.halt, run.record
    replies = conversation.answered_since_last_stop() if delivers else []
    status = halt.status if halt else "done"
    writes = await run.journal.writes(record) if run.wrote else []
    needs = _needs(run, conversation, halt, writes) if halt else []
    if halt and status == "waiting":
        halt.reason = _waits_for(needs)
    stop = Stopped(
        status=status,
        reason=secrets.mask(halt.reason) if halt else None,
        cause=halt.cause if halt else "",
        off_path=bool(halt and halt.off_path) or fell_back(run.events),
        findings=halt and secrets.conceal(halt.findings),
        traceback=halt.traceback if halt else None,
        seconds=round(run.clock, 4),
    )
    run.mark(Stopped, **stop)
    summary = {
        "cause": stop["cause"],
        "off_path": stop["off_path"],
        "seconds": stop["seconds"],
        "usage": conversation.usage,
        "answered": len(conversation.outcomes),
    }
    if halt:
        summary["reason"] = bounded(stop["reason"] or "", 500)
    else:
        summary["output"] = bounded(as_text(output), 300)
    new = [item for item in needs if item.kind == "unknown" or item.id not in run.items]
    outcome = None
    if status != "running" and not record.space:
        approvals = sum(item.kind == "approval" for item in (*run.items.values(), *new))
        outcome = Outcome.of(record.name, record.version, status, summary, approvals)
    needed = {item.id for item in needs}
    await run.lease.release(status, summary, new, needed, notice, outcome, replies)
    result = _result(conversation, dict(stop), writes, run.deps)
    result.output = None if halt else output
    if status in ("waiting", "failed"):
        if new:
            stored = await run.journal.read(lambda tx: [items.by_id(tx, item.id) for item in new])
            run.items.update((item.id, item) for item in stored)
        result.waiting = [run.items[item.id] for item in needs if item.kind != "failed"]
    if waiting := result.waiting:
        add_background(waiting, Stored(record, run.events, [], writes, conversation.messages[1:]))
        later = [messages.shown(message) for message in conversation.later]
        # Events in memory may hold a key that the journal masks.
        request, said = secrets.conceal([waiting[0].request, waiting[0].conversation])
        for item in waiting:
            item.messages, item.request, item.conversation = later, request, said
    return result


def _needs(run: Run, conversation: Conversation, halt: Halt, writes: list[Write]) -> list[Item]:
    """The items that a stopped run leaves in the inbox."""
    if halt.status == "waiting":
        # A branch that is asleep has not come back to its item yet, and still needs it.
        unmatched = run.replay.unmatched
        asleep = [i for i in run.items.values() if i.details.get("key") in unmatched]
        return run.waiting + [item for item in asleep if not item.decision]
    if halt.status == "running" or run.record.space:
        return []
    number, asked = conversation.current, {item.id: item for item in run.waiting}
    doubts = in_doubt(run.record, run.events, writes, "Its run ended before the result was saved.")
    doubts = [asked.get(item.id, item) for item in doubts]
    if halt.status == "failed":
        details = _details(run, conversation.messages[number], halt, writes)
        mark = len(run.events)
        return [*doubts, about_run(run.record, "failed", mark, secrets.mask(halt.reason), details)]
    later = replace(halt, reason="Another message came after the hand-off.")
    first, *rest = (
        _hand_off(run, conversation, n, halt if n == number else later, writes)
        for n in range(number, len(conversation.messages))
    )
    # Whoever closed a run has its current message already. A hand-off lists the writes in doubt.
    return [*doubts, *rest] if halt.cause in ("closed", GIVEN_BACK) else [first, *rest]


def _details(run: Run, message: Json, halt: Halt, writes: list[Write]) -> Json:
    why = {"cause": halt.cause, "off_path": halt.off_path, "findings": halt.findings}
    return why | story(message, writes, run.items.values())


def _hand_off(
    run: Run, conversation: Conversation, number: int, halt: Halt, writes: list[Write]
) -> Item:
    details = _details(run, conversation.messages[number], halt, writes) | {"message": number}
    return about_run(run.record, "hand_off", number, halt.reason, details)


def _waits_for(waiting: list[Item]) -> str:
    def describe(item: Item) -> str:
        call = bounded(call_text(item.tool, item.arguments), 250)
        if item.kind == "approval":
            return f"{call} needs a person: {item.reason}."
        return f"{call}: {item.reason}"

    more = len(waiting) - _MOST_DESCRIBED
    named = " ".join(map(describe, waiting[:_MOST_DESCRIBED]))
    return named + (f" There are {more} more in the inbox." if more > 0 else "")


async def give_message_to_person(
    run: Run, conversation: Conversation, design: Runnable[Any], notice: Notice
) -> None:
    """Hand off only the message that the run failed on, so that those behind it get answers."""
    failure, number = run.halt, conversation.current
    assert failure
    reason = f"This message could not be answered: {secrets.mask(failure.reason)}"
    halt, writes = Halt(reason, failure.cause), await run.journal.writes(run.record)
    item = _hand_off(run, conversation, number, halt, writes)
    closed = Closed(error=reason, halt={"reason": reason, "cause": halt.cause})
    run.add(closing(design.name, number, closed))
    await run.lease.commit(lambda tx: items.add(tx, run.record.number, item, notice))


def _result(conversation: Conversation, stop: Json, writes: list[Write], deps: Any) -> Result[Any]:
    # The lists are copied because a run that stays in memory goes on adding to its own.
    lists: Json = {"events": conversation.events[:], "replies": conversation.replies[:]}
    usage = Usage(**conversation.usage)
    return Result(conversation.id, **stop, **lists, usage=usage, writes=writes, deps=deps)


def stored_result(
    stored: Stored,
    design: Runnable[Any] | None = None,
    deps: Any = None,
    message: int | None = None,
) -> Result[Any]:
    """A run as the journal has it, or what became of one of its messages.

    Without its design, the output is plain JSON.
    """
    record, events, conversation = stored.record, stored.events, Conversation(stored)
    answers_more = record.status == "done" or record.cause == GIVEN_BACK
    under_way = record.status == "running" or (answers_more and conversation.has_unanswered)
    stop = {"status": "running"} if under_way else ending(events)
    result = _result(conversation, stop, stored.writes, deps)
    result.waiting = [
        item for item in stored.items if item.kind in ("approval", "unknown") and not item.decision
    ]
    add_background(result.waiting, stored)
    # The last message may have its answer while a process is still putting the run away.
    answered = len(conversation.outcomes) if under_way else conversation.current
    if message is not None and message < answered:
        return answer_to(message, result, conversation, design)
    if result.status == "done":
        result.output = output_of(conversation.outcomes[-1], design)
    return result


def answer_to(
    message: int, result: Result[Any], conversation: Conversation, design: Runnable[Any] | None
) -> Result[Any]:
    """Make a run's result that of an earlier message, whatever the later ones came to."""
    outcome = conversation.outcomes[message]
    result.off_path, result.findings, result.traceback, result.waiting = False, None, None, []
    if halt := outcome.get("halt"):
        result.status, result.output = "handed_off", None
        result.reason, result.cause = halt["reason"], halt["cause"]
    else:
        result.status, result.output = "done", output_of(outcome, design)
        result.reason, result.cause = None, ""
    return result
