"""Replay a recorded run under read-ahead rules, with the runtime's own `ReadAhead`, and price it."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from turnout.runtime.read_ahead import ReadAhead, Rule, call_key
from turnout.traces.compile.runs import Made, Run
from turnout.traces.tokens import Prices, Size, fees

NOTE = 30  # tokens around each batch of results that code hands to the model


class Bill(NamedTuple):
    """What one run, or several, used."""

    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached: float = 0.0  # dollars with caching
    uncached: float = 0.0
    used: int = 0  # reads that code made and the agent would have made
    wasted: int = 0


def total(bills: Iterable[Bill]) -> Bill:
    return Bill(*map(sum, zip(*bills, strict=True)))


def bill(sizes: Sequence[Size], prices: Prices, used: int = 0, wasted: int = 0) -> Bill:
    sent, written = sum(size.input for size in sizes), sum(size.output for size in sizes)
    cached, uncached = (fees(sizes, cached=cache, prices=prices) for cache in (True, False))
    return Bill(len(sizes), sent, written, cached, uncached, used, wasted)


@dataclass(frozen=True)
class _Declared:
    writes: bool


class Replayer:
    """Assumes that the agent skips a read whose fresh result it holds, and does all else as before."""

    def __init__(self, runs: Sequence[Run], prices: Prices) -> None:
        self.prices = prices
        self._tools: dict[str, _Declared] = {}
        self._answers: dict[str, list[Made]] = defaultdict(list)
        self._known: dict[tuple[str, str], Made] = {}
        for call in (call for run in runs for call in run.calls):
            if call.writes or call.tool not in self._tools:
                self._tools[call.tool] = _Declared(call.writes)
            if call.ok:
                self._answers[call.tool].append(call)
                self._known.setdefault(call.key, call)
        self._bills: dict[tuple[Rule, ...], dict[Run, Bill]] = defaultdict(dict)

    def reads(self, tool: str) -> bool:
        return not self._tools[tool].writes

    def bills(self, runs: Sequence[Run], rules: Sequence[Rule] = ()) -> list[Bill]:
        """One for each run. Folds share runs and try the same rules, so each is replayed once."""
        known = self._bills[tuple(rules)]
        for run in runs:
            if run not in known:
                known[run] = self.replay(run, rules)
        return [known[run] for run in runs]

    def stand_in(self, key: tuple[str, str]) -> Made:
        """What a read that this run never made might have given: another run's result."""
        answers = self._answers[key[0]]
        return self._known.get(key) or answers[zlib.crc32(key[1].encode()) % len(answers)]

    def replay(self, run: Run, rules: Sequence[Rule], given: int = 0) -> Bill:
        """`given` is tokens that the agent is handed at the start, beside the request."""
        ahead = _Ahead(self, run, ReadAhead(rules, self._tools))
        context, sizes = run.overhead + given, []
        for moment in run.moments:
            calls = moment.calls
            if moment.by == "user":
                ahead.rules.saw_input(moment.text)
            elif moment.by == "model":
                context += ahead.read()
                calls = [call for call in calls if not ahead.answers(call)]
                if moment.calls and not calls:
                    continue
            written = moment.tokens + sum(call.asking for call in calls)
            if moment.by == "model":
                sizes.append(Size(context, written, moment.agent))
            context += written
            for call in calls:
                context += call.answer
                ahead.saw(call)
        return bill(sizes, self.prices, ahead.used, ahead.made - ahead.used)


class _Ahead:
    """The reads that rules make during one replay."""

    def __init__(self, replayer: Replayer, run: Run, rules: ReadAhead) -> None:
        self.replayer, self.rules = replayer, rules
        self.own = {call.key: call for call in reversed(run.calls)}
        self.held: set[tuple[str, str]] = set()
        self.made = self.used = 0
        self.guesses: list[Made] = []
        self.facts = list(run.said)

    def read(self) -> int:
        """Make the reads that are due, and return the tokens that they add."""
        added = 0
        while batch := self.rules.next():
            for tool, arguments in batch:
                self.made += 1
                key = call_key(tool, arguments)
                call = self.own.get(key)
                if call is None:
                    call = self.replayer.stand_in(key)
                    self.guesses.append(call)
                elif not call.ok:
                    continue
                elif not self.guesses or self._founded(arguments.values()):
                    self.held.add(key)
                    self.facts.append(call.text)
                added += call.asking + call.answer
                self.rules.saw(tool, arguments, call.seen.value, False)
        return added + NOTE if added else 0

    def answers(self, call: Made) -> bool:
        if call.key not in self.held:
            return False
        self.held.remove(call.key)
        self.used += 1
        return True

    def saw(self, call: Made) -> None:
        if call.writes:
            self.held.clear()
        if call.ok or call.writes:
            self.facts.append(call.text)
            self.rules.saw(call.tool, dict(call.seen.arguments), call.seen.value, call.writes)

    def _founded(self, values: Iterable[object]) -> bool:
        """A read that only a stand-in's result led to is luck, and earns nothing."""
        guessed = [v for v in map(str, values) if any(v in call.text for call in self.guesses)]
        return all(any(value in fact for fact in self.facts) for value in guessed)
