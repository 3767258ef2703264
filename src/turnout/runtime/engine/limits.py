"""Limits, the run's clock, and the guard against an agent that goes round in circles."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

from turnout.errors import SetupError
from turnout.runtime.engine.call_site import Place, users_line


@dataclass(frozen=True)
class Limits:
    """Bounds on a run, a flow or an agent. One that is set covers everything inside.

    Args:
        turns: Model calls. By default 12 for each call of an agent, and 100 for a run.
        dollars: Model fees. A call reserves its worst case before it starts.
        seconds: Working time. Waiting for a person does not count.
        repeats: How often an agent may get the same result from the same call. By default 3.
        tool_failures: How often in a row one tool may fail an agent. By default 3.
        tool_seconds: How long one call of a tool may take. By default 60.
        result_tokens: How much of a tool's result a model sees. By default 25,000.
    """

    turns: int | None = None
    dollars: float | None = None
    seconds: float | None = None
    repeats: int | None = None
    tool_failures: int | None = None
    tool_seconds: float | None = None
    result_tokens: int | None = None

    def __post_init__(self) -> None:
        vars(self)["place"] = users_line()
        for name, value in self.given().items():
            whole = name not in ("dollars", "seconds", "tool_seconds")
            least = 0 if name in ("turns", "dollars") else 1e-9
            if (
                type(value) not in ((int,) if whole else (int, float))
                or not least <= value < math.inf
            ):
                kind = "a whole number" if whole else "a number"
                raise SetupError(
                    f"Limits({name}={value!r}): give {kind} above zero, or leave it out."
                )

    if TYPE_CHECKING:

        @property
        def place(self) -> Place: ...

    @property
    def result_characters(self) -> int:
        return (self.result_tokens or RESULT_TOKENS) * CHARACTERS_PER_TOKEN

    def given(self) -> dict[str, float]:
        return {name: value for name in _NAMES if (value := getattr(self, name)) is not None}

    def within(self, outer: Limits | None) -> Limits:
        """The tighter of each pair."""
        if outer is None or outer is UNSET:
            return self
        if self is UNSET:
            return outer
        merged = outer.given()
        for name, value in self.given().items():
            merged[name] = min(value, merged.get(name, value))
        return Limits(**merged)  # type: ignore[arg-type]


_NAMES = [field.name for field in fields(Limits)]
UNSET = Limits()

AGENT_TURNS = 12
RUN_TURNS = 100
REPEATS = 3
TOOL_FAILURES = 3
TOOL_SECONDS = 60
RESULT_TOKENS = 25_000
CHARACTERS_PER_TOKEN = 4


def run_turns(set_inside: int | None) -> int:
    """The run's default limit, which never overrides a larger one that is set inside it."""
    return RUN_TURNS + set_inside if set_inside and set_inside >= RUN_TURNS else RUN_TURNS


class Stopwatch:
    """A run's seconds of work, over all the processes that have had it."""

    def __init__(self, seconds: float) -> None:
        self._zero = time.perf_counter() - seconds
        self._stops, self._stopped_at = 0, 0.0

    def read(self) -> float:
        return (self._stopped_at if self._stops else time.perf_counter()) - self._zero

    def stop(self) -> None:
        if not self._stops:
            self._stopped_at = time.perf_counter()
        self._stops += 1

    def start(self) -> None:
        self._stops -= 1
        if not self._stops:
            self._zero += time.perf_counter() - self._stopped_at

    @contextmanager
    def stopped(self) -> Iterator[None]:
        self.stop()
        try:
            yield
        finally:
            self.start()


class LoopGuard:
    """Watches one agent's tool calls. A call is any hashable stand-in for name and arguments."""

    def __init__(self, limits: Limits = UNSET) -> None:
        self._repeats = limits.repeats or REPEATS
        self._most_failures = limits.tool_failures or TOOL_FAILURES
        self._same: dict[Hashable, tuple[int, int]] = {}  # the last result's hash, and how often
        self._writes: set[Hashable] = set()
        self._final: set[Hashable] = set()
        self._failures: dict[str, int] = {}

    def before(self, tool: str, call: Hashable) -> str | None:
        """The reason to stop rather than make this call, if there is one."""
        if call in self._final:
            return f"The agent called {tool} again after being told that it cannot work."
        if self._same.get(call, (0, 0))[1] >= self._repeats:
            return (
                f"The agent kept repeating {tool}, and got the same result {self._repeats} times."
            )
        return None

    def too_many(self, writes: Iterable[Hashable]) -> str | None:
        """The reason to stop, if one turn holds the same write more often than it may repeat."""
        most = max(Counter(writes).values(), default=0)
        return f"The agent asked for one write {most} times." if most > self._repeats else None

    def saw(self, call: Hashable, result: str, *, wrote: bool = False, final: bool = False) -> None:
        if wrote and call not in self._writes:
            # The world has changed, so looking again is no repeat.
            self._writes.add(call)
            self._same = {old: seen for old, seen in self._same.items() if old in self._writes}
            self._final.clear()
        last, count = self._same.get(call, (0, 0))
        self._same[call] = (hash(result), count + 1 if last == hash(result) else 1)
        if final:
            self._final.add(call)

    def after_turn(self, failed: Iterable[str], worked: Iterable[str]) -> str | None:
        """The tool that has now failed too many turns in a row, if there is one."""
        for tool in set(failed):
            self._failures[tool] = self._failures.get(tool, 0) + 1
        for tool in worked:
            self._failures.pop(tool, None)
        for tool, count in self._failures.items():
            if count >= self._most_failures:
                return tool
        return None
