"""Which recorded failures a resumed run sees again, and which calls it makes afresh.

A failure that the flow caught is replayed, so that the flow takes the same path. A failure that
ended the run is reopened, so that the run can be mended and resumed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from traceback import walk_tb

from turnout.journal.events import (
    RESULTS,
    Cancelled,
    Gated,
    Intended,
    Opened,
    Raised,
    Reopened,
    TimersEnded,
    ToolEnded,
)
from turnout.journal.records import Event


def _key(event: Event) -> str:
    """What `Reopened` calls this event's call or timers."""
    return timers["id"] if (timers := event.read(TimersEnded)) else event.key


def _only_slept(event: Event) -> bool:
    ended = event.read(TimersEnded)
    return ended is not None and all(timer["is_sleep"] for timer in ended["timers"])


def _starts_afresh(event: Event) -> bool:
    """Whether this is a write, or the start or end of a message. What came before it stands."""
    return bool(event.read(Gated) or event.read(Intended) or (event.key and not event.scope))


class Failures:
    """Remembers which calls each exception has come out of, in this process."""

    def __init__(self, events: Sequence[Event]) -> None:
        self._events = events
        self._calls: dict[int, tuple[BaseException, list[str]]] = {}  # by the exception's id
        self._timers: dict[int, tuple[object, str]] = {}  # by the id of a timeout or its handle

    def note_timer(self, owner: object, key: str) -> None:
        self._timers[id(owner)] = owner, key

    def note(self, error: BaseException, calls: Iterable[str]) -> None:
        self._calls.setdefault(id(error), (error, []))[1].extend(calls)

    def behind(self, error: BaseException) -> list[str]:
        """The calls whose failure led to this exception."""
        if not (self._calls or self._timers):
            return []
        calls: list[str] = []
        seen, left = set[int](), [(error, True)]
        while left:
            error, certain = left.pop()
            if id(error) in seen:
                continue
            seen.add(id(error))
            own = self._calls.get(id(error), (error, []))[1]
            # An exception that was only being handled stands, if the handler has made a write.
            if own and (certain or own[-1] in self._since_last_write()):
                calls += own
            if not own:
                timeouts = self._timeouts_behind(error)
                calls += (key for key in timeouts if certain or key in self._since_last_write())
                left += [(inner, certain) for inner in getattr(error, "exceptions", ())]
                if cause := error.__cause__ or error.__context__:
                    left.append((cause, certain and cause is error.__cause__))
        return calls

    def _timeouts_behind(self, error: BaseException) -> list[str]:
        """The timers that raised this. The frame that raises holds the timeout or its handle."""
        if not isinstance(error, TimeoutError):
            return []
        frames = [frame for frame, _ in walk_tb(error.__traceback__)][-1:]
        held = (id(value) for frame in frames for value in frame.f_locals.values())
        return [self._timers[each][1] for each in held if each in self._timers]

    def to_reopen(self, error: BaseException) -> list[str]:
        """The calls behind an exception that ends the run, and those that it cancelled."""
        calls, failed = self.behind(error), False
        ended: list[Event] = []
        for event in self._events:
            failed |= event.key in calls and event.read(Raised) is not None
            if event.read(Cancelled) or event.read(TimersEnded):
                ended.append(event)
            elif not failed and (event.kind in RESULTS or event.read(Gated)):
                ended.clear()  # the flow went on from these
        if not calls and all(map(_only_slept, ended)):
            return []
        return [*dict.fromkeys([*calls, *map(_key, ended)])]

    def untried(self) -> list[str]:
        """Caught failures that no write has followed, of calls that have not worked since.

        A flow may give up over these with an exception of its own, as a loop of retries does.
        """
        failed: dict[str, Event] = {}
        for event in self._events:
            ended = event.read(ToolEnded)
            failed_read = ended and "error" in ended and not ended.keys() & {"writes", "text"}
            timed_out = event.read(TimersEnded) and not _only_slept(event)
            if failed_read or timed_out or event.read(Raised) or event.read(Cancelled):
                failed[_key(event)] = event
            elif _starts_afresh(event):
                failed.clear()
            elif reopened := event.read(Reopened):
                failed = {key: e for key, e in failed.items() if key not in reopened["calls"]}
            elif failed and event.kind in RESULTS:
                call = (event.scope, event.name)
                failed = {key: e for key, e in failed.items() if (e.scope, e.name) != call}
        return list(failed)

    def polls(self) -> list[str]:
        """The calls that the flow kept making since its last write, with the sleeps between them.

        A flow that polls some number of times and then raises would otherwise never look again.
        """
        sleeps: list[str] = []
        looks: dict[str, set[str]] = defaultdict(set)  # keys, by name and input
        for event in self._events:
            ended, opened = event.read(ToolEnded), event.read(Opened)
            if _starts_afresh(event):
                sleeps.clear()
                looks.clear()
            elif event.read(TimersEnded):
                sleeps.append(_key(event))
            elif ended and not ended.keys() & {"writes", "text"}:
                looks[repr([event.name, ended["arguments"]])].add(event.key)
            elif opened and opened["kind"] == "step":
                looks[repr([event.name, opened.get("input")])].add(event.key)
        polled = sorted(key for same in looks.values() if len(same) > 1 for key in same)
        return [*polled, *sleeps] if polled and sleeps else []

    def _since_last_write(self) -> set[str]:
        since = takewhile(lambda e: not (e.read(Gated) or e.read(Intended)), reversed(self._events))
        return {_key(event) for event in since}
