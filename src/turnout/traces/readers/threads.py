"""Find the traces that are one conversation: a trace for each message, or for each model call.

A trace continues another if its first request's history ends with the other's last reply. Session
ids cannot tell, since many exporters write none, and one session may hold unrelated requests.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

from turnout.traces.readers import messages
from turnout.traces.readers.fields import MISSHAPEN
from turnout.traces.readers.messages import UNIQUE_ID, Said

Mark = str | int | None  # of a reply: its call's unique id, or else a hash of what was said
Ends = tuple[float, list[Mark]]  # when a trace's first model call began, and what its last one said


def threads(
    traces: Collection[str], follows: dict[str, Mark], ends: Callable[[str], Ends | None]
) -> Iterator[list[str]]:
    """The traces of each conversation, earliest first. `follows` has what `continued` found."""
    timeline, wanted = [], set(follows.values())
    for trace in traces if follows else ():
        with suppress(*MISSHAPEN):  # it is reported when the trace is built
            if found := ends(trace):
                timeline.append((found[0], trace, wanted.intersection(found[1])))
    joined = {trace: [trace] for _, trace, _ in timeline}
    waiting: dict[Mark, list[list[str]]] = defaultdict(list)
    for _, trace, marks in sorted(timeline, key=lambda each: each[0]):
        thread, mark = joined[trace], follows.get(trace)
        if earlier := waiting.get(mark):
            # Many conversations may say the same words, but only a retry repeats a call's id.
            thread = earlier[-1] if isinstance(mark, str) else earlier.pop()
            thread.append(trace)
            joined[trace] = []
        for mark in marks:
            waiting[mark].append(thread)
    return filter(None, (joined.get(trace, [trace]) for trace in traces))


def continued(case: str, first_request: Any) -> Mark:
    """The reply that a trace goes on from, if it is not the start of a conversation."""
    history = messages.read(first_request)
    while history:
        said = history.pop()
        if said.role == "tool" and len(said.id) >= UNIQUE_ID:  # the provider may hold the rest
            return said.id
        if said.role == "assistant":
            return _marks(case, history, said)[0]
    return None


def left(case: str, last_request: Any, last_reply: Any) -> list[Mark]:
    """The marks by which a later trace may show that it goes on from this reply."""
    reply = messages.as_one_reply(messages.read(last_reply, "assistant"))
    return _marks(case, messages.read(last_request), reply)


def _marks(case: str, history: Sequence[Said], reply: Said) -> list[Mark]:
    if reply.calls and len(reply.calls[0][0]) >= UNIQUE_ID:
        return [id for id, _, _ in reply.calls]
    asked = next((said.text for said in reversed(history) if said.role == "user"), "")
    words, calls = reply.text.strip(), [call[1:] for call in reply.calls]
    return [hash((case, asked.strip(), words, repr(calls))) if words or calls else None]
