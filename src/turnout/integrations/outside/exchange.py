"""One message to an outside agent: what it remembers, and the one path that its tools take."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

from turnout import secrets
from turnout.errors import SetupError
from turnout.integrations.outside.tally import CallTally
from turnout.journal.events import Closed, ToolEnded, each
from turnout.models.messages import Json
from turnout.runtime.engine.exceptions import Halt
from turnout.runtime.engine.scope import Scope
from turnout.runtime.engine.stand_in import Call
from turnout.runtime.engine.values import as_text, bounded, digest, jsonable
from turnout.traces.effects import named_like_a_hand_off, named_like_a_read, named_only_like_a_read
from turnout.traces.readers.fields import looks_failed


class Roles(NamedTuple):
    """What the user has said of an outside agent's tools. The rest go by their names."""

    reads: frozenset[str] = frozenset()
    writes: frozenset[str] = frozenset()
    hand_offs: frozenset[str] = frozenset()

    @classmethod
    def of(cls, *given: Collection[str]) -> Roles:
        roles = cls(*(frozenset([names] if isinstance(names, str) else names) for names in given))
        named = [name for names in roles for name in names]
        for name in named:
            if not isinstance(name, str):
                raise SetupError(f"Give reads, writes and hand_offs by name, not as {name!r:.60}.")
            if named.count(name) > 1:
                raise SetupError(f"Name {name} as only one of a read, a write and a hand-off.")
        return roles

    @property
    def named(self) -> frozenset[str]:
        return self.reads | self.writes | self.hand_offs

    def corrected(self, by: Roles) -> Roles:
        return Roles(*(own - by.named | new for own, new in zip(self, by, strict=True)))

    def hands_off(self, tool: str) -> bool:
        unnamed = tool not in self.reads and tool not in self.writes
        return tool in self.hand_offs or (unnamed and named_like_a_hand_off(tool))

    def only_reads(self, tool: str) -> bool:
        unnamed = tool not in self.writes and not self.hands_off(tool)
        return tool in self.reads or (unnamed and named_like_a_read(tool))

    def safe_to_run(self, tool: str) -> bool:
        """Whether it may run where writes are forbidden. A name that leaves any doubt may not."""
        return tool in self.reads or (self.only_reads(tool) and named_only_like_a_read(tool))


class OutsideExchange:
    """What each library's runner is given for one message. Its tools may call from any thread."""

    def __init__(self, scope: Scope, tally: CallTally, roles: Roles) -> None:
        self.scope, self.tally, self.roles = scope, tally, roles
        options = scope.run.options
        self.guarded = bool(options.stand_in) or not options.writes
        self._numbers = count()
        self._hand_off: tuple[str, Json] | None = None
        self.history: list[Any] = []  # as the library itself wrote it, tool calls included
        self.last_agent = ""
        for _, closed in each(Closed, scope.run.events):
            if kept := secrets.reveal(closed.get("history")):
                self.history[kept["unchanged"] :], self.last_agent = kept["added"], kept["agent"]

    def plain_history(self) -> list[Json]:
        """The messages and answers alone, for a conversation that has no `history`."""
        return [
            {"role": role, "content": as_text(text)}
            for earlier in self.scope.run.history
            for role, text in (("user", earlier.input), ("assistant", earlier.output))
        ]

    def keep(self, messages: list[Any], agent: str = "") -> None:
        """Journal the library's whole history, as its change from that of the last message."""
        pairs = enumerate(zip(self.history, messages, strict=False))
        shared = min(len(self.history), len(messages))
        unchanged = next((place for place, (old, new) in pairs if old != new), shared)
        kept = {"unchanged": unchanged, "added": messages[unchanged:], "agent": agent}
        step = self._inside("step", "keep history", "code")
        step.open()
        step.add(Closed, value=None, history=kept)

    async def call(self, tool: str, arguments: Json, real: Callable[[], Awaitable[Any]]) -> Any:
        """Make one call of a tool, or let the stand-in answer it. That may raise ToolError."""
        scope, options = self.scope, self.scope.run.options
        scope.raise_if_halted()
        writes, hands_off = not self.roles.only_reads(tool), self.roles.hands_off(tool)
        arguments, started = jsonable(arguments), time.perf_counter()
        if not (options.writes or options.stand_in or self.roles.safe_to_run(tool)):
            if hands_off:
                scope.stop(_handed_off(tool, arguments))
            self._forbid(tool, f"{scope.name} called {tool}, which is taken for a write.")
        call = Call(tool, arguments, writes, "model", None if writes else real)
        try:
            value = await (options.stand_in.answer(call) if options.stand_in else real())
        except Exception as error:
            self._journal(call, started, error=str(error) or type(error).__name__, retry=True)
            raise
        text = as_text(getattr(value, "content", value))
        self._journal(call, started, text=text)
        if hands_off and not looks_failed(text):
            self._hand_off = tool, arguments
        return value

    def cannot_intercept(self, tool: str, why: str) -> None:
        """Refuse a tool that would run out of Turnout's sight, where that matters."""
        options = self.scope.run.options
        said = f"{self.scope.name} has the tool {tool}, which cannot be intercepted: {why}."
        if options.stand_in:
            advice = "Remove it from the agent that you try, or make it an ordinary function tool."
            self.scope.run.abort(SetupError(f"{said} {advice}"))
        if not options.writes and not self.roles.safe_to_run(tool):
            self._forbid(tool, said)

    def _forbid(self, tool: str, said: str) -> None:
        advice = f'If it only reads, say outside(agent, reads=["{tool}"]).'
        self.scope.run.abort(SetupError(f"{said} {self.scope.run.options.why_no_writes} {advice}"))

    def finish(self, output: Any) -> None:
        """An agent that called a hand-off tool has had its last word, and the run is handed off."""
        if self._hand_off:
            self.scope.stop(_handed_off(*self._hand_off, reply=jsonable(output)))

    def _inside(self, kind: str, name: str, by: str) -> Scope:
        key = digest(self.scope.key, kind, next(self._numbers))
        return Scope(self.scope.run, self.scope, key, kind, name, by)

    def _journal(self, call: Call, started: float, **outcome: Any) -> None:
        room = self.scope.limits.result_characters
        data: Json = {n: bounded(v, room) if type(v) is str else v for n, v in outcome.items()}
        data |= {"arguments": call.arguments, "seconds": round(time.perf_counter() - started, 4)}
        data |= {"writes": True} if call.writes else {}
        step = self._inside("tool", call.tool, "model")

        def add() -> None:
            if not step.run.closed:
                step.add(ToolEnded, **data)

        with suppress(RuntimeError):  # a thread of theirs has outlived the loop
            step.run.loop.call_soon_threadsafe(add)


def _handed_off(tool: str, arguments: Json, **more: Any) -> Halt:
    return Halt(f"It called {tool}.", "hand_off", findings={"arguments": arguments, **more})
