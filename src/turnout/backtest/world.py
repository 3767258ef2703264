"""The world of one trial: a logged conversation that answers reads and captures writes."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

from turnout.backtest.log import Log, LoggedCall, LoggedConversation, unwrapped
from turnout.backtest.shapes import python_name
from turnout.models.messages import Json
from turnout.runtime.endings import Action, about_another, equal
from turnout.runtime.engine.exceptions import Halt, ToolError
from turnout.runtime.engine.scope import current, hand_off
from turnout.runtime.engine.stand_in import ACKNOWLEDGED, Call
from turnout.runtime.engine.values import jsonable
from turnout.text import value_of

_NOTEPADS = ("think", "reason", "reflect")
_FINAL = " Do not try this call again."


@dataclass(slots=True)
class Reads:
    """How a candidate's reads were served. `answered` counts the log's answers, borrowed or not."""

    asked: int = 0
    answered: int = 0
    borrowed: int = 0
    live: int = 0


@dataclass(eq=False)
class World:
    """Stands in for a candidate's tools. At the first call that it cannot serve, the run stops.

    Args:
        defaults: For each of the candidate's tools, the arguments that have a default.
        ignore: Arguments that do not tell two writes apart.
        declares: Whether the candidate says itself which tools write, as a Turnout design does.
    """

    log: Log
    conversation: LoggedConversation
    live_reads: bool = False
    defaults: Mapping[str, Json] = field(default_factory=dict)
    ignore: Collection[str] = ()
    declares: bool = True

    def __post_init__(self) -> None:
        self.reads = Reads()
        self.writes: list[Action] = []
        self.handed_off = False
        self.output: Any = None  # if the candidate gave it by calling a tool
        self.miss: Json | None = None  # the call that could not be served, and why
        self.unlogged: list[str] = []  # tools whose writes were only acknowledged
        self.approvals = 0
        self.unchecked = ""
        self._logged = self.conversation.calls
        self._in_order = [
            n for n, c in enumerate(self._logged) if c.kind == "write" and not c.error
        ]
        self._used: set[int] = set()
        self._new: list[Action] = []  # the writes that the logged run did not make

    async def answer(self, call: Call) -> Any:
        tool = self.log.tool(call.tool)
        kind, action = tool.kind, Action(call.tool, self._as_logged(call))
        if self.declares and call.tool not in self.log.tools and tool.basis == "default":
            kind = "write" if call.writes else "read"
        self.approvals += bool(call.gate)
        self.unchecked = self.unchecked or call.unchecked
        if kind == "hand-off":
            return self._hand_off(call)
        if kind == "output":
            self.output = unwrapped(call.arguments)
            return ACKNOWLEDGED
        found: LoggedCall | None
        if kind == "subagent":
            found = self.delegate(action) or self._stop(action, "the log has no such call")
        elif kind != "read" or call.writes:
            found = self.write(action)
            if found is None or found.result is None:
                self.unlogged.append(call.tool)
                return call.acknowledgement()
        elif (found := self.read(action)) is None:
            return await self._read_live(call, action)
        return self._result(call, action, found)

    def read(self, action: Action) -> LoggedCall | None:
        """The logged call that answers this read, given the writes so far."""
        if note := self._notepad(action):
            return note
        self.reads.asked += 1
        own = [n for n in self._matching(action, "read") if self._logged[n].result is not None]
        exact = [n for n in own if not self._apart(self._logged[n].after)]
        fitting = exact or [n for n in own if self._unaffected(self._logged[n])]
        found = None
        if fitting:
            # A status that was polled changes from call to call, and then stays as it last was.
            place = next((n for n in fitting if n not in self._used), fitting[-1])
            self._used.add(place)
            found = self._logged[place]
        elif (borrowed := self._borrow(action)) and self._unaffected(borrowed):
            self.reads.borrowed += 1
            found = borrowed
        self.reads.answered += found is not None
        return found

    def write(self, action: Action) -> LoggedCall | None:
        """Capture a write. Returns the logged call that it repeats, if there is one."""
        same = self._matching(action, "write")
        unused = [n for n in same if n not in self._used]
        exact = [n for n in same if not self._apart(self._logged[n].after)]
        # Asked again in the same state, a write that failed fails again.
        failed = [n for n in exact if self._logged[n].error]
        places = [n for n in exact if n in unused] or failed[-1:] or unused
        if not places:
            self._new.append(action)
            self.writes.append(action)
            return None
        return self._repeat(places[0])

    def delegate(self, action: Action) -> LoggedCall | None:
        """A subagent that the candidate cannot run does as it did in the log, writes included."""
        places = [n for n in self._matching(action, "subagent") if n not in self._used]
        if not places or self._logged[places[0]].result is None:
            return None
        found = self._repeat(places[0])
        for inner in found.inside:
            self._repeat(inner)
        return found

    def _repeat(self, place: int) -> LoggedCall:
        logged = self._logged[place]
        if logged.kind == "write" and not logged.error and place not in self._used:
            self.writes.append(Action(logged.tool, logged.arguments))
        self._used.add(place)
        return logged

    def _as_logged(self, call: Call) -> Json:
        """A Python function spells an argument such as `from` or `max-results` in another way."""
        tool = self.log.tool(call.tool)
        logged = {python_name(name): name for example in tool.examples[:20] for name in example}
        return {logged.get(name, name): value for name, value in call.arguments.items()}

    def _usual(self, tool: str) -> Json:
        return self.log.tool(tool).defaults | self.defaults.get(tool, {})

    def _matching(self, action: Action, kind: str) -> list[int]:
        usual = self._usual(action.tool)
        asked = Action(action.tool, usual | action.arguments)

        def same(logged: LoggedCall) -> bool:
            if kind == "read":
                return equal(usual | logged.arguments, asked.arguments)
            return asked.matches(Action(logged.tool, usual | logged.arguments), self.ignore)

        calls = enumerate(self._logged)
        return [n for n, c in calls if c.tool == action.tool and c.kind == kind and same(c)]

    def _borrow(self, action: Action) -> LoggedCall | None:
        usual = self._usual(action.tool)
        needed = {
            n: v for n, v in action.arguments.items() if n not in usual or not equal(v, usual[n])
        }
        borrow = partial(self.log.borrow, action.tool, tenant=self.conversation.tenant)
        return borrow(needed) or borrow(usual | action.arguments)

    def _apart(self, after: int) -> list[Action]:
        """The writes that were made here or before that point of the log, and not in both."""
        places = self._used.intersection(self._in_order) ^ set(self._in_order[:after])
        return self._new + [Action(*self._logged[n][:2]) for n in places]

    def _unaffected(self, read: LoggedCall) -> bool:
        asked = Action(read.tool, read.arguments)
        return all(about_another(w, asked, read.result or "") for w in self._apart(read.after))

    def _notepad(self, action: Action) -> LoggedCall | None:
        """A tool such as `think` reads nothing: it gives one result, whatever it is told."""
        if action.tool not in _NOTEPADS:
            return None
        results = set(self.log.tool(action.tool).results)
        if len(results) != 1:
            return None
        return LoggedCall(action.tool, action.arguments, results.pop(), False, "read", 0)

    async def _read_live(self, call: Call, action: Action) -> Any:
        # A tool's name is no proof that it only reads, so a guess never runs it.
        sure = self.declares or self.log.tool(call.tool).basis != "its name"
        if self.live_reads and call.live and sure:
            if all(about_another(w, Action(call.tool, call.arguments)) for w in self.writes):
                self.reads.live += 1
                return await call.live()
            self._stop(action, "a live read would not show a write that was only captured")
        seen = self._matching(action, "read") or self._borrow(action)
        self._stop(action, "a write may have changed it" if seen else "the log has no sure answer")

    def _hand_off(self, call: Call) -> Any:
        self.handed_off = True
        logged = next((c for c in self._logged if c.tool == call.tool and not c.error), None)
        if logged is None or logged.result is None or self.conversation.ends_at_hand_off:
            hand_off(f"It called {call.tool}.", findings=jsonable(call.arguments))
        return self._result(call, Action(call.tool, call.arguments), logged)

    def _result(self, call: Call, action: Action, logged: LoggedCall) -> Any:
        text = logged.result or ""
        if logged.error:
            message = re.sub(r"^Error: ", "", text).removesuffix(_FINAL)
            raise ToolError(message, retry=not text.endswith(_FINAL))
        if call.returns is None:
            return text
        for value in _readings(text):
            with suppress(ValueError):
                return call.as_result(value)
        self._stop(action, "its logged result is not of the tool's return type")

    def _stop(self, action: Action, why: str) -> NoReturn:
        self.miss = self.miss or {"tool": action.tool, "call": str(action)[:300], "why": why}
        scope = current()
        assert scope
        # At the root, so that no fallback takes this for the design's own hand-off.
        scope.run.stop(Halt(f"The log cannot answer {action.tool}: {why}.", "unanswered"))


def _readings(text: str) -> Iterator[Any]:
    """What a logged result may stand for. Some frameworks log a Python value's `repr`."""
    value = value_of(text)
    if value is text and (text[:1] in ("{", "[") or text in ("None", "True", "False")):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = jsonable(ast.literal_eval(text))
    yield from (value, text, *([] if text else [None]))
