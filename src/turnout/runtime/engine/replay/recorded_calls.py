"""What a resumed run already knows: its recorded events, indexed by the call that they concern."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from turnout.journal.events import (
    RESULTS,
    Cancelled,
    Closed,
    Decided,
    Gated,
    Intended,
    Noted,
    Opened,
    Reopened,
    Stopped,
    TimersEnded,
    ToolEnded,
    start_of,
    usage_of,
)
from turnout.journal.records import Event, Json
from turnout.runtime.engine.replay.order import PlaceInLine

_IDLE = 0.02  # seconds with no event and no call under way, which suggest that the flow slept


def is_a_retry(event: Event) -> bool:
    """Whether this is the end of a write that took the result of an earlier try."""
    ended = event.read(ToolEnded)
    return ended is not None and "retried" in ended and "reused" in ended


class RecordedCalls:
    """The dictionaries are by the key of a call, except for `decisions`, which is by inbox item."""

    def __init__(self, events: Sequence[Event]) -> None:
        self.results: dict[str, Event] = {}
        self.cancelled: dict[str, Event] = {}  # calls that the flow stopped waiting for
        self.opened: dict[str, Event] = {}
        self.notes: dict[str, Event] = {}
        self.gates: dict[str, list[Json]] = defaultdict(list)
        self.decisions: dict[str, Json] = {}
        self.intents: set[str] = set()
        self.writes: dict[str, Event] = {}  # the first event of each that was made or must wait
        self.calls: Counter[str] = Counter()  # model calls, with all inside; "" is the run
        self.spent: dict[str, float] = defaultdict(float)
        self.began: dict[str, float] = {}  # on the run's clock
        self.run_again: dict[str, Event] = {}  # results that `go_inside` has set aside
        self._timers: dict[str, Event] = {}  # by their own id
        self._cut_by: dict[str, str] = {}  # the timers that ended just before a call was cancelled
        self._last_timers = ""  # unless a result has come since
        self._undone: list[tuple[float, float]] = []  # from a failure until it was reopened
        self.not_renamed: set[str] = set()
        self.reached: set[str] = set()  # calls that the code has come back to
        self.known = len(events) - 1  # 0 in a new run, and more each time that it is taken up
        self.is_format_1 = "cwd" not in start_of(events)  # whose keys spell a secret as stars
        self.clock = 0.0  # working time so far
        self.latest: list[tuple[Event, float]] = []  # since the last answer, with their clock
        last = events[0].at
        for event in events if self.known else ():
            if event.kind != "resume":
                self.clock += max(event.at - last, 0)
            last = event.at
            self.latest.append((event, self.clock))
            self._index(event)
        for key, write in self.writes.items():
            if key not in self.results:  # the code must go in, to see this write through
                for call in self.around(write):
                    self.cancelled.pop(call, None)
        self._find_writes()

    def _index(self, event: Event) -> None:
        key = event.key
        if event.kind in RESULTS:
            self.results[key], self._last_timers = event, ""
            if not event.scope and event.read(Closed):
                self.latest.clear()
        if usage := usage_of(event):
            for scope in self.around(event):
                self.calls[scope] += 1
                self.spent[scope] += usage["cost"] or 0
        elif event.read(Opened):
            self.opened[key], self.began[key] = event, self.clock
        elif gate := event.read(Gated):
            self.gates[key].append(event.data)
            if gate["item"]:
                self.writes.setdefault(key, event)
        elif event.read(Intended):
            self.intents.add(key)
            self.writes.setdefault(key, event)
        elif decision := event.read(Decided):
            self.decisions[decision["item"]] = event.data
        elif event.read(Noted):
            self.notes[key] = event
        elif event.read(Cancelled):
            self.cancelled[key], self._cut_by[key] = event, self._last_timers
        elif timers := event.read(TimersEnded):
            self._timers[timers["id"]], self._last_timers = event, timers["id"]
        elif stop := event.read(Stopped):
            self.clock = stop["seconds"]  # which leaves out the waits that were not work
        elif reopened := event.read(Reopened):
            self.not_renamed.update(reopened.get("not_renamed", ()))
            for call in reopened["calls"]:
                # A call that is made again must not be ended again by its old timeout.
                cause = self._timers.pop(self._cut_by.pop(call, call), None)
                if failure := self.cancelled.pop(call, None) or self.results.pop(call, cause):
                    self._undone.append((failure.at, event.at))

    def around(self, event: Event) -> Iterator[str]:
        """The scopes around an event, from the nearest out to the run."""
        scope = event.scope
        while scope:
            yield scope
            scope = self.opened[scope].scope
        yield ""

    def has_begun(self, key: str) -> bool:
        """Whether anything that the code must come back to is recorded under this key."""
        return any(key in each for each in (self.results, self.opened, self.writes, self.cancelled))

    def go_inside(self, key: str) -> None:
        """Run a finished step again, so that the writes inside it are matched one by one."""
        self.run_again[key] = self.results.pop(key)
        self._find_writes()

    def _find_writes(self) -> None:
        """Index each write and each retry by the call that the code makes to account for it."""
        found = {self._answered_by(write): write for write in self.writes.values()}
        self.unmatched = {key: write for key, write in found.items() if key not in self.reached}
        self.retries = {self._answered_by(e) for e in self.results.values() if is_a_retry(e)}

    def _answered_by(self, event: Event) -> str:
        """The outermost finished call around an event: it is answered whole, and not run again."""
        key = event.key
        for scope in self.around(event):
            ended = self.cancelled.get(scope) or self.results.get(scope)
            # A task that a call left behind may have asked for a write after that call ended.
            if ended and (event.key in self.results or ended.at >= event.at):
                key = scope
        return key

    def turns(self) -> Iterator[PlaceInLine]:
        """What the code comes back to, in order: results, cancellations, timers and writes."""
        if not self.known or not self.latest:
            return
        (previous, zero), slept = self.latest[0], False
        overtaken = {key: e for e in self._timers.values() for key in e.data["ahead_of"]}
        behind: dict[str, list[PlaceInLine]] = defaultdict(list)  # by the id of the timers
        for event, clock in self.latest:
            undone = any(start <= event.at <= end for start, end in self._undone)
            if ended := event.read(TimersEnded):
                timers = [each for each in ended["timers"] if self._runs_again(each["inside"])]
                if timers and ended["id"] in self._timers:
                    yield PlaceInLine(ended["id"], clock - zero, True, undone, timers=timers)
                yield from behind.pop(ended["id"], ())
                continue
            key, seconds = event.key, event.data.get("seconds", 0)
            slept |= bool(key and previous.key) and event.at - seconds - previous.at > _IDLE
            previous = previous if event.kind == "branch" else event
            cancelled = self.cancelled.get(key)
            awaited = cancelled or self.results.get(key) or self.writes.get(key)
            if event is awaited and self._is_asked_for(event):
                timed = cancelled is not None
                due = clock - zero - (0 if timed else seconds)
                place = PlaceInLine(key, due, slept or timed, undone and not timed, timed)
                slept = False
                if (first := overtaken.get(key)) and first.at >= event.at:
                    behind[first.data["id"]].append(place)
                else:
                    yield place

    def _runs_again(self, scope: str) -> bool:
        """Whether the code goes inside this call, because no call around it has an answer."""
        scopes = (scope, *self.around(self.opened[scope]))
        return not any(each in self.results or each in self.cancelled for each in scopes)

    def _is_asked_for(self, event: Event) -> bool:
        inside = [self.opened[scope].data["kind"] for scope in self.around(event) if scope]
        return bool(inside) and "tool" not in inside and self._answered_by(event) == event.key
