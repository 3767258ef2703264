"""What a run has asked to write so far, as its gates and its retries need to know it."""

from __future__ import annotations

import asyncio
import json
from bisect import bisect
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from decimal import Context, Decimal, InvalidOperation
from itertools import dropwhile, takewhile
from typing import Any, NamedTuple

from turnout import secrets
from turnout.journal.events import (
    Cancelled,
    Closed,
    Gated,
    Intended,
    Opened,
    Raised,
    Reopened,
    TimersEnded,
    ToolEnded,
)
from turnout.journal.once_per import fold, plain_number
from turnout.journal.records import Event, Json
from turnout.runtime.engine.blocks import Cuts
from turnout.runtime.engine.undoing import (
    Made,
    Route,
    Waypoint,
    cleans_up,
    follows,
    same_subject,
    shared,
)
from turnout.text import call_text

_HUGE = Decimal("1e100")
_EXACT = Context(prec=250)  # so that taking a huge amount out of a total leaves the small ones


def amount_of(value: Any) -> Decimal | None:
    """The value as a number from 0 up, or None if it is not one."""
    try:
        amount = Decimal(str(value))
    except InvalidOperation:
        return None
    return amount if amount.is_finite() and amount >= 0 else None


def likeness(tool: str, arguments: Json | None) -> str:
    """Text that is the same for calls whose JSON arguments differ only in spelling."""
    folded = secrets.map_strings(fold(secrets.conceal(arguments)), plain_number)
    return json.dumps([tool, folded], sort_keys=True)


class Unheard(NamedTuple):
    """A write whose caller was cancelled, and so never heard how it ended."""

    write: str
    task: asyncio.Task[Json] | None  # None if it ended in an earlier process
    path: str  # of the code that asked for it


class WriteHistory:
    """Totals and earlier calls are read from the events, so a resumed run has the same ones.

    Each event is read once, when a gate first needs it. A run with no writes pays nothing.
    """

    def __init__(self, events: Sequence[Event], cuts: Cuts) -> None:
        self._events, self._read = events, 0
        self._parents: dict[str, str] = {}  # by key, the scope that a call is in
        self._messages = 0  # that have been answered

        # For gates.
        self._counted: dict[str, tuple[str, Json]] = {}  # made, under way or waiting, by scope
        self._totals: dict[tuple[str, str], Decimal] = defaultdict(Decimal)
        self._rejected: set[str] = set()
        self._asked: dict[str, Json] = {}  # each write's arguments before any edit, by scope
        self._subagents: set[str] = set()
        self._in_workflow: set[str] = set()  # the scopes inside a hybrid's workflow
        self._made_by_workflow: dict[str, int] = {}  # the first message that each was made for

        # For retries. A "call" is a hash of a write's tool, arguments and message.
        self.retried: set[str] = set()  # the ids of writes that a later call has taken over
        self.refused: dict[str, int] = {}  # by call, the place where it ended with an error
        self._made: dict[str, list[Made]] = defaultdict(list)  # by call
        self._made_inside: dict[tuple[str, str], list[Made]] = defaultdict(list)  # by scope, tool
        self._shown: set[str] = set()  # the scopes of the writes that a person was asked about
        self._latest: dict[tuple[object, ...], str] = {}  # the scope of each name and input
        self._try_before: dict[str, str] = {}  # by scope, the last with the same name and input
        self._failed: dict[str, int] = {}  # by scope, where it is on record as raised or cancelled
        self._failures: list[tuple[int, str]] = []  # the place of each, and its call if a write's
        self._began: dict[str, int] = {}  # by key, the place of a call's first event
        self._effects: list[Made] = []  # those that did not take another write's result
        self._skipped: dict[str, set[str]] = {}  # by retry, the calls that its first try went on to

        # What this process has seen for itself, which no event holds.
        self._cuts = cuts
        self.given_up: set[str] = set()  # scopes that raised or were cancelled
        self.unheard: dict[str, deque[list[Unheard]]] = defaultdict(deque)
        """By call. Each list is one write and the retries of it."""
        self.under_way: dict[tuple[object, str], Callable[[], bool]] = {}
        """By the task that asked for a write and by call, whether that write has begun."""
        self.cleaning: dict[str, tuple[Route, str, str]] = {}
        """By key, the route, lane and text of each write that a handler has yet to see end."""

    def total(self, tool: str, argument: str, but: str) -> Decimal:
        """The sum of an argument over a tool's writes, leaving out the one with this scope key."""
        self._catch_up()
        own = self._counted[but][1].get(argument) if but in self._counted else 0
        return _EXACT.subtract(self._totals[tool, argument], _countable(own))

    def was_rejected(self, tool: str, arguments: Json) -> bool:
        self._catch_up()
        return bool(self._rejected) and likeness(tool, arguments) in self._rejected

    def workflow_made_earlier(self, tool: str, arguments: Json) -> bool:
        """Whether a workflow made this write for an earlier message of the conversation."""
        self._catch_up()
        now = self._messages
        return now > 0 and self._made_by_workflow.get(likeness(tool, arguments), now) < now

    def lost(self, call: str, under_way: Collection[str]) -> Iterator[Made]:
        """The same calls before, made by code that then raised or was cancelled.

        Args:
            under_way: The scopes around the new call. A resumed run may be in one that failed.
        """
        return (made for made in self.made(call) if self._is_lost(made, under_way))

    def lost_by_last_try(self, tool: str, under_way: Collection[str]) -> Iterator[Made]:
        """Like `lost`, with any arguments, where a step or an agent has the same input again."""
        for scope in self._try_before.keys() & under_way:
            writes = self._made_inside.get((self._try_before[scope], tool), ())
            yield from (made for made in writes if self._is_lost(made, under_way))

    def _is_lost(self, made: Made, under_way: Collection[str]) -> bool:
        return any(
            key in self.given_up
            or key in self._failed
            or any(block.was_cut_short for block in self._cuts.around.get(key, ()))
            for key in takewhile(lambda key: key not in under_way, self._outwards(made.key))
        )

    def _outwards(self, key: str) -> Iterator[str]:
        while key:
            yield key
            key = self._parents[key]

    def made(self, call: str) -> Sequence[Made]:
        self._catch_up()
        return self._made.get(call, ())

    def effects(self, call: str) -> list[Made]:
        """Those of the same calls that were really made, and did not take another's result."""
        return [made for made in self.made(call) if "reused" not in self._events[made.place].data]

    def since(
        self, first: Made, again: Route, under_way: Collection[str]
    ) -> tuple[Made | None, list[str]]:
        """What has followed a write that is now asked for again, by this route.

        Returns a write that may have undone it, or else the calls to which its try went on
        before it failed. A true retry comes to those too.
        """
        went_on: list[str] = []
        # The code went on from a cancelled write without waiting for it to end.
        start = self._began[first.key] if first.key in self._failed else first.place
        failed = self._failure_after(first.key, start)
        for later in takewhile(lambda made: made.place > start, reversed(self._effects)):
            if later is first:
                continue
            route, began = later.route, self._began[later.key]
            if cleans_up(route, later.in_handler, first.route, again):
                return later, []
            own = route[shared(route, first.route) :]
            call_began = min((self._began.get(each.id, began) for each in own), default=began)
            if self._is_lost(later, under_way):
                if follows(route, first.route, again, was_going=call_began < start):
                    went_on.append(later.call)
                continue
            # A step that was already running may be a worker that cleans up.
            is_related = same_subject(*(self._events[each.place].data for each in (first, later)))
            if follows(route, first.route, again, (began if is_related else call_began) < failed):
                return later, []
        return None, went_on

    def _failure_after(self, key: str, place: int) -> int:
        """Where a call around a write failed. If none did, a timeout ended no sooner than this."""
        own = (self._failed[each] for each in self._outwards(key) if each in self._failed)
        any_next = self._failures[(index := bisect(self._failures, (place, ""))) : index + 1]
        return min(own, default=any_next[0][0] if any_next else place)

    def skipped_wrongly(self, under_way: Collection[str], here: Route = (), after: int = 0) -> str:
        """Describe a retry that was not made, if its try has left out a write that the first made.

        Args:
            here: Look only at the retries on the way to this call, or inside it.
            after: Look only at the writes that began after this place.
        """
        self._catch_up()
        for call, went_on in list(self._skipped.items()):
            retry, last = self._made[call][-1], (self._made[each][-1] for each in sorted(went_on))
            if not (left_out := next((m for m in last if self._is_lost(m, under_way)), None)):
                del self._skipped[call]
                continue
            *_, message = self._outwards(retry.key)
            is_in_line = shared(retry.route, here) == min(len(retry.route), len(here))
            counts = is_in_line and message in under_way and self._began[left_out.key] > after
            if counts and not self._is_lost(retry, under_way):
                return (
                    f"{self.text(retry)} was asked for again and was not made, since it looked "
                    f"like a retry, but the first try went on to {self.text(left_out)}, which may "
                    "have undone it"
                )
        return ""

    def text(self, made: Made) -> str:
        event = self._events[made.place]
        return call_text(event.name, event.data["arguments"])

    def may_be_undone(self, is_it: Callable[[str], bool]) -> bool:
        """Whether a clean-up, or a write about the same thing, followed the one with such a key."""
        self._catch_up()
        since = [*dropwhile(lambda made: not is_it(made.key), self._effects)]
        ended = [self._events[made.place].data for made in since]
        return any("in_handler" in later or same_subject(ended[0], later) for later in ended[1:])

    def approved_since(self, call: str, made: Made) -> bool:
        """Whether a person has let this call be made again since."""
        later = takewhile(lambda each: each.place > made.place, reversed(self._made[call]))
        return any(each.key in self._shown for each in later)

    def failed_since(self, call: str, unless_in: str | None) -> bool:
        """Whether this call was made, other than in one scope, and another has failed since."""
        self._catch_up()
        last = self._made[call][-1] if call in self._made else None
        if last and self._parents[last.key] != unless_in:
            for place, failed in reversed(self._failures):
                if failed != call:
                    return place > last.place
        return False

    def _catch_up(self) -> None:
        for place, event in enumerate(self._events[self._read :], self._read):
            self._follow_failures(place, event)
            if asked := event.read(Gated) or event.read(Intended):
                self._count(event.key, (event.name, asked["arguments"]))
                self._asked.setdefault(event.key, asked["arguments"])
            elif event.key in self._counted and (ended := event.read(ToolEnded)):
                self._end(event, ended)
            elif opened := event.read(Opened):
                # A hybrid tries its workflow in an attempt, and so does a subagent its agent.
                tries = opened["kind"] == "attempt" and event.scope not in self._subagents
                if tries or event.scope in self._in_workflow:
                    self._in_workflow.add(event.key)
                elif opened["kind"] == "delegate":
                    self._subagents.add(event.key)
            elif event.read(Closed) is not None and not event.scope:
                self._messages += 1
        self._read = len(self._events)

    def _follow_failures(self, place: int, event: Event) -> None:
        key = event.key
        self._parents[key] = event.scope
        self._began.setdefault(key, place)
        if ended := event.read(ToolEnded):
            if "error" in ended:
                self.refused[ended.get("asked", "")] = place
                if event.data["by"] == "code":
                    self._failures.append((place, ended.get("asked", "")))
            elif "asked" in ended:
                self._note_made(place, event, ended)
        elif (gate := event.read(Gated)) and gate["item"]:
            self._shown.add(key)
            self.retried.update(gate.get("redoes", ()))
        elif event.read(Cancelled) or event.read(Raised):
            self._failed[key] = place
            self._failures.append((place, ""))
        elif (timers := event.read(TimersEnded)) and any(t["raises"] for t in timers["timers"]):
            self._failures.append((place, ""))
        elif (opened := event.read(Opened)) and event.scope and "input" in opened:
            same = (self._messages, opened["kind"], event.name, opened["input"])
            self._try_before[key], self._latest[same] = self._latest.get(same, ""), key
        elif event.read(Closed):
            self._failed.pop(key, None)
        elif reopened := event.read(Reopened):
            for call in reopened["calls"]:
                self._failed.pop(call, None)

    def _note_made(self, place: int, event: Event, ended: ToolEnded) -> None:
        call, retried = ended["asked"], ended.get("retried", ())
        route = [Waypoint(*point) for point in ended.get("route", ())]
        path, in_handler = ended.get("path", ""), ended.get("in_handler", "")
        made = Made(event.key, call, place, retried, path, route, in_handler)
        self._made[call].append(made)
        for scope in self._outwards(event.scope):
            self._made_inside[scope, event.name].append(made)
        self.retried.update(retried)
        if "reused" not in ended:
            self._effects.append(made)
            self._skipped.pop(call, None)
        elif "went_on_to" in ended:
            self._skipped.setdefault(call, set()).update(ended["went_on_to"])

    def _end(self, event: Event, ended: ToolEnded) -> None:
        tool, arguments = self._counted[event.key]
        calls = (likeness(tool, each) for each in (arguments, self._asked[event.key]))
        if ended.get("rejected"):
            self._rejected.update(calls)
        if "error" in ended or "reused" in ended:
            self._count(event.key, None)
        elif event.data["by"] == "code" or event.scope in self._in_workflow:
            for call in calls:
                self._made_by_workflow.setdefault(call, self._messages)

    def _count(self, key: str, call: tuple[str, Json] | None) -> None:
        """Replace what one write adds to the totals."""
        if call == (before := self._counted.get(key)):
            return
        if before:
            self._change_totals(*self._counted.pop(key), _EXACT.subtract)
        if call:
            self._counted[key] = call
            self._change_totals(*call, _EXACT.add)

    def _change_totals(self, tool: str, arguments: Json, change: Callable[..., Decimal]) -> None:
        for name, value in arguments.items():
            if amount := _countable(value):
                self._totals[tool, name] = change(self._totals[tool, name], amount)


def _countable(value: Any) -> Decimal:
    amount = amount_of(value) if isinstance(value, str | int | float) else None
    return min(amount or Decimal(), _HUGE)
