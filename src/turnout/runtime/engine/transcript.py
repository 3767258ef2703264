"""A model's conversation, rebuilt from the journal, where each message is stored once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from turnout.journal.events import Noted, Opened, Replied, ToolEnded, each
from turnout.journal.records import Event, Json
from turnout.models.messages import Message, Reply, ToolCall
from turnout.runtime.engine.values import bounded


def is_usable(reply: Reply) -> bool:
    """Whether a reply joins the conversation. Nothing in a cut or empty one is ever acted on."""
    message = reply.message
    return reply.stop == "paused" or (
        reply.stop in ("end", "tools") and bool(message.calls or message.text.strip())
    )


def tool_message(call: ToolCall, outcome: Json) -> Message:
    return Message("tool", outcome["text"], call_id=call.id, is_error="error" in outcome)


def conversation(
    events: Iterable[Event], first: Message, before: Sequence[Message] = (), *, whole: bool = False
) -> list[Message]:
    """The messages of one ask or agent call, from the events directly inside it.

    Unless `whole`, a fresh context drops all that came before it, as it did for the model.
    """
    messages = [*before, first]
    calls: tuple[ToolCall, ...] = ()
    results: dict[int, Json] = {}

    def close_turn() -> None:
        messages.extend(tool_message(calls[place], results[place]) for place in sorted(results))
        results.clear()

    for event in events:
        if (ended := event.read(ToolEnded)) and "call" in ended:
            results[ended["call"]] = event.data
        elif replied := event.read(Replied):
            close_turn()
            if is_usable(reply := Reply.from_json(event.data)) and not replied.get("summary"):
                messages.append(reply.message)
                calls = reply.message.calls
        elif note := event.read(Noted):
            close_turn()
            if note["fresh"] and not whole:
                messages[:] = [Message("user", event.text, attachments=first.attachments)]
            else:
                messages.append(Message("user", event.text))
    close_turn()
    return messages


def transcript(events: Sequence[Event]) -> list[Message]:
    """Every ask's and agent's messages, one call after another."""
    inside: dict[str, list[Event]] = defaultdict(list)  # by scope
    for event in events:
        inside[event.scope].append(event)
    return [
        message
        for event, opened in each(Opened, events)
        if "system" in opened
        for message in conversation(inside[event.key], Message("user", opened["input"]), whole=True)
    ]


def flatten(messages: Sequence[Message], characters: int) -> str:
    """A conversation as plain text of bounded size. Each call stays with its result."""
    share = max(characters // max(len(messages), 1), 300)
    lines = []
    for message in messages:
        calls = "".join(f"\ncalls {call.name}({call.arguments})" for call in message.calls)
        lines.append(f"[{message.role}] {bounded(message.text + calls, share)}")
    return bounded("\n".join(lines), characters)
