"""Each tool's calls, errors and writes, and what followed an error."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from turnout.text import clip
from turnout.traces.trace import Call, Trace

Kind = Literal["read", "write", "hand-off", "subagent"]
Signature = tuple[str, str]
_MOST_MESSAGES = 200  # different errors remembered for one tool


@dataclass(slots=True)
class ToolUse:
    """How one tool was used.

    Attributes:
        declared: The recording gives its kind. Otherwise that is a guess from its name.
        recovered: Errors after which the same tool worked in a later turn of the run.
        repeated: Calls with the arguments and the result of an earlier one, and no write between.
    """

    name: str
    kind: Kind
    declared: bool
    calls: int = 0
    runs: int = 0
    errors: int = 0
    recovered: int = 0
    repeated: int = 0
    commonest_error: str = ""


@dataclass
class ToolErrors:
    """The runs that met a tool's error, and how they did against the rest."""

    runs: int = 0
    recovered: int = 0
    graded_with: int = 0  # graded runs that met an error
    passed_with: int = 0
    graded_without: int = 0
    passed_without: int = 0


@dataclass
class Writes:
    """Those that did not fail. `duplicates` repeat an earlier write of the run exactly."""

    calls: int = 0
    runs: int = 0
    in_wrong_runs: int = 0
    wrong_runs: int = 0
    duplicates: int = 0
    tools: dict[str, int] = field(default_factory=dict)


def signature(call: Call) -> Signature:
    return call.name, repr(sorted(call.arguments.items()))


class ToolTally:
    """Counts each tool's calls, errors and writes, run by run."""

    def __init__(self, kind: Callable[[Call], Kind]) -> None:
        self.kind = kind
        self.errors, self.writes = ToolErrors(), Writes()
        self.runs_with_repeats = 0
        self._uses: dict[str, ToolUse] = {}
        self._messages: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, trace: Trace) -> None:
        unrecovered: dict[str, int] = {}
        results: dict[Signature, str] = {}
        written: set[Signature] = set()
        erred = repeated = False
        writes = 0
        times: dict[str, int] = {}
        for turn in trace.turns:
            for call in turn.calls:
                times[call.name] = times.get(call.name, 0) + 1
        for turn in trace.turns:
            if not turn.calls:
                continue
            failed = []
            for call in turn.calls:
                use = self._use(call)
                # Only the arguments of a tool that is called twice need comparing.
                key = signature(call) if times[call.name] > 1 else (call.name, "")
                if call.result is not None and not turn.checking:
                    if results.get(key) == call.result:
                        use.repeated, repeated = use.repeated + 1, True
                    results[key] = call.result
                if call.error:
                    failed.append(call)
                    continue
                if call.result is not None and not turn.checking:
                    use.recovered += unrecovered.pop(call.name, 0)
                if use.kind == "write":
                    writes += 1
                    self.writes.tools[call.name] = self.writes.tools.get(call.name, 0) + 1
                    self.writes.duplicates += key in written
                    if key not in written:
                        written.add(key)
                        results = {key: call.result or ""}
            for call in failed:
                erred, unrecovered[call.name] = True, unrecovered.get(call.name, 0) + 1
                self._note_error(call)
        for name, count in times.items():
            self._uses[name].calls += count
            self._uses[name].runs += 1
        self.runs_with_repeats += repeated
        self._note_run(trace, erred, writes)

    def _use(self, call: Call) -> ToolUse:
        use = self._uses.get(call.name)
        if use is None:
            use = self._uses[call.name] = ToolUse(call.name, self.kind(call), bool(call.effect))
        elif call.effect and not use.declared:
            use.kind, use.declared = self.kind(call), True
        return use

    def _note_error(self, call: Call) -> None:
        self._uses[call.name].errors += 1
        seen, message = self._messages[call.name], clip(call.result or "", 200)
        if message in seen or len(seen) < _MOST_MESSAGES:
            seen[message] += 1

    def _note_run(self, trace: Trace, erred: bool, writes: int) -> None:
        errors, graded, passed = self.errors, trace.passed is not None, bool(trace.passed)
        if erred:
            errors.runs += 1
            errors.graded_with += graded
            errors.passed_with += passed
        else:
            errors.graded_without += graded
            errors.passed_without += passed
        self.writes.calls += writes
        self.writes.runs += writes > 0
        if trace.outcome == "wrong":
            self.writes.in_wrong_runs += writes
            self.writes.wrong_runs += writes > 0

    def uses(self) -> list[ToolUse]:
        """The most called first."""
        for name, messages in self._messages.items():
            self._uses[name].commonest_error = messages.most_common(1)[0][0]
        self.errors.recovered = sum(use.recovered for use in self._uses.values())
        return sorted(self._uses.values(), key=lambda use: (-use.calls, use.name))
