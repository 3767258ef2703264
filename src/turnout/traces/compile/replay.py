"""Replay a recorded run under read-ahead rules, with the runtime's `ReadAhead`, and price it."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from turnout.models.prices import Price
from turnout.runtime.read_ahead import Key, ReadAhead, Rule
from turnout.traces.origins.runs import AgentRun, ChosenCall

NOTE = 30  # tokens around each batch of results that code hands to the model

Sizes = list[tuple[int, int]]  # the tokens that each model call is sent, and those that it writes


class Bill(NamedTuple):
    """What one run, or several, used."""

    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached: float = 0.0  # dollars with caching
    uncached: float = 0.0
    used: int = 0  # calls that code made and the agent would have made
    wasted: int = 0


def total(bills: Iterable[Bill]) -> Bill:
    return Bill(*map(sum, zip(*bills, strict=True)))


def bill(sizes: Sizes, prices: Price, used: int = 0, wasted: int = 0) -> Bill:
    """With caching, a call reads the previous input from the cache and writes what is new."""
    cached = uncached = 0.0
    before = 0
    for sent, written in sizes:
        known = before if before <= sent else 0  # a shorter input is a fresh context
        reading = known * prices.read_rate + (sent - known) * prices.write_rate
        cached = cached + written * prices.output + reading
        uncached = uncached + written * prices.output + sent * prices.input
        before = sent
    sent, written = sum(tokens for tokens, _ in sizes), sum(tokens for _, tokens in sizes)
    return Bill(len(sizes), sent, written, cached / 1e6, uncached / 1e6, used, wasted)


class Replayer:
    """Assumes that the agent skips a read whose result it holds, and does all else as before."""

    def __init__(self, runs: Sequence[AgentRun], prices: Price) -> None:
        self.prices = prices
        self.tools: dict[str, ChosenCall] = {}  # a call of each tool, and one that wrote if any did
        self._answers: dict[str, list[ChosenCall]] = defaultdict(list)
        for call in (call for run in runs for call in run.calls):
            if call.writes or call.tool not in self.tools:
                self.tools[call.tool] = call
            if call.ok:
                self._answers[call.tool].append(call)
        self._bills: dict[tuple[Rule, ...], dict[AgentRun, Bill]] = defaultdict(dict)

    def bills(self, runs: Sequence[AgentRun], rules: Sequence[Rule] = ()) -> list[Bill]:
        """One for each run. Folds share runs and try the same rules, so each is replayed once."""
        known = self._bills[tuple(rules)]
        for run in runs:
            if run not in known:
                known[run] = Replay(self, run, rules).bill()
        return [known[run] for run in runs]

    def stand_in(self, key: Key) -> ChosenCall:
        """What a read that no run made might have given: another result of its tool."""
        answers = self._answers[key[0]]
        return answers[zlib.crc32(key[1].encode()) % len(answers)]


class Replay:
    """One run under some rules, with the reads that they make."""

    def __init__(self, replayer: Replayer, run: AgentRun, rules: Sequence[Rule]) -> None:
        self.replayer, self.run, self.rules = replayer, run, ReadAhead(rules, replayer.tools)
        self.own = {call.key: call for call in reversed(run.calls)}
        self.held: set[Key] = set()
        self.made = self.used = 0
        self.guesses: list[ChosenCall] = []
        self.facts: list[str] = []

    def bill(self) -> Bill:
        context, sizes = self.run.overhead, []
        for step in self.run.steps:
            if step.message:
                self.rules.heard(step.message)
                self.facts.append(step.message.text)
                context += step.tokens
                continue
            context += self._read()
            calls = [call for call in step.calls if not self._answers(call)]
            if step.calls and not calls:
                continue
            written = step.tokens + sum(call.call_tokens for call in calls)
            sizes.append((context, written))
            context += written
            for call in calls:
                context += call.result_tokens
                if call.writes:
                    self.held.clear()
                self.facts.append(call.text)
                self.rules.answered(call.key, call.seen if call.ok else None)
        return bill(sizes, self.replayer.prices, self.used, self.made - self.used)

    def _read(self) -> int:
        """Make the reads that are due, and return the tokens that they add."""
        added = 0
        while batch := self.rules.next():
            for read in batch:
                self.made += 1
                call = self.own.get(read.key)
                if call is None:
                    call = self.run.known.get(read.key) or self.replayer.stand_in(read.key)
                    self.guesses.append(call)
                elif not call.ok:
                    continue
                elif not self.guesses or self._founded(read.arguments.values()):
                    self.held.add(read.key)
                    self.facts.append(call.text)
                added += call.call_tokens + call.result_tokens
                self.rules.answered(read.key, call.seen)
        return added + NOTE if added else 0

    def _answers(self, call: ChosenCall) -> bool:
        if call.key not in self.held:
            return False
        self.held.remove(call.key)
        self.used += 1
        return True

    def _founded(self, values: Iterable[object]) -> bool:
        """A read that only a stand-in's result led to is luck, and earns nothing."""
        return all(
            any(value in fact for fact in self.facts)
            or not any(value in call.text for call in self.guesses)
            for value in map(str, values)
        )
