"""Learn rules and paths from recorded runs, and keep them only if they pay on held-out cases."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property, partial

from turnout.errors import TurnoutError
from turnout.models.prices import listed_price
from turnout.runtime.read_ahead import Rule
from turnout.traces.compile.candidates import candidates
from turnout.traces.compile.choose import choose
from turnout.traces.compile.estimate import Estimate, Plan, left_to_agent, replayed
from turnout.traces.compile.find_paths import Refusal, find_paths
from turnout.traces.compile.origins import Origins
from turnout.traces.compile.path import Path, objection
from turnout.traces.compile.replay import Replayer, total
from turnout.traces.compile.result import Compilation
from turnout.traces.compile.runs import Run, count_cases, prepare
from turnout.traces.compile.sample import sample
from turnout.traces.effects import is_read
from turnout.traces.read import read_traces
from turnout.traces.tokens import Prices
from turnout.traces.trace import Trace

FOLDS = 5
THRIFT = (1, 3, 9, 27)
"""How many times more a share of cost counts than one of calls: the first that pays is used."""


def compile_runs(
    *sources: str | os.PathLike[str],
    design: str | None = None,
    agent: str | None = None,
    reads: Collection[str] = (),
    writes: Collection[str] = (),
    prices: Prices | None = None,
) -> Compilation:
    """Compile the runs in these files, folders or journals.

    Args:
        design: Use only the runs of this design.
        agent: Which of several agents to compile. By default, the one that calls most tools.
        reads: Tools that only read, where a recording does not say and the name misleads.
        writes: Tools that change something, likewise.
        prices: What tokens cost, in place of the recorded model's list price.
    """
    reading = read_traces(sources, design=design)
    kept = sample(reading, agent)
    _check_corrections(reads, writes, kept.declared)
    runs = prepare(kept.traces, kept.agent, partial(is_read, reads=reads, writes=writes))
    priced_as, prices = ("given", prices) if prices else _list_prices(kept.traces, kept.agent)
    replayer = Replayer(runs, prices)
    result = Compilation(kept.found, len(runs), count_cases(runs), prices, priced_as)
    result.notes += kept.notes
    if reading.unread:
        result.notes.append(f"Could not read {reading.unread:,} records: `analyze` lists them.")
    for tool, call in sorted(replayer.tools.items()):
        if not kept.declared[tool]:
            (result.assumed_writes if call.writes else result.assumed_reads).append(tool)
    if runs:
        _decide(result, runs, replayer)
    return result


class _Lesson:
    """What some runs teach, with the runs that were held out from it."""

    def __init__(self, runs: Sequence[Run], held: Collection[str], replayer: Replayer) -> None:
        self.runs = [run for run in runs if run.case not in held]
        self.held = [run for run in runs if run.case in held]
        self.replayer, self.origins = replayer, Origins(self.runs)
        self.paths, self.refusals = find_paths(self.runs, self.origins)

    def plan(self, rules: tuple[Rule, ...] = ()) -> Plan:
        return Plan(rules, tuple(self.paths))

    def rules(self, thrift: float) -> tuple[Rule, ...]:
        return choose(self._families, self._left, self.replayer, thrift)

    @cached_property
    def _left(self) -> list[Run]:
        return left_to_agent(self.paths, self.runs)

    @cached_property
    def _families(self) -> list[list[Rule]]:
        found = candidates(self._left, self.origins)
        return [forms for forms in found if not self.replayer.tools[forms[0].tool].writes]


def _decide(result: Compilation, runs: Sequence[Run], replayer: Replayer) -> None:
    """Each case is held out once. What is emitted is learned, in the same way, from all of them."""
    cases = sorted({run.case for run in runs})
    whole = _Lesson(runs, (), replayer)
    folds = [_Lesson(runs, set(cases[fold::FOLDS]), replayer) for fold in range(FOLDS)]

    def held_out(plans: Iterable[Plan]) -> Estimate:
        pairs = zip(plans, folds, strict=True)
        return Estimate([replayed(plan, run, replayer) for plan, f in pairs for run in f.held])

    trial = held_out(fold.plan() for fold in folds)
    failures = [(path, _fails(path, trial)) for path in whole.paths]
    result.refusals = whole.refusals + [
        Refusal(p.tools, p.cases, why) for p, why in failures if why
    ]
    passed = [path.tools for path, why in failures if not why]
    for lesson in (whole, *folds):
        lesson.paths = [path for path in lesson.paths if path.tools in passed]
    result.plan, result.held_out = whole.plan(), held_out(fold.plan() for fold in folds)

    for thrift in THRIFT:
        if not (rules := whole.rules(thrift)):
            break
        with_rules = held_out(fold.plan(fold.rules(thrift)) for fold in folds)
        if _improves(with_rules, result.held_out):
            result.plan, result.held_out = whole.plan(rules), with_rules
            result.calls_saved = [_calls_saved(rule, result.plan, runs, replayer) for rule in rules]
            return
    if len(cases) < 4 * FOLDS and not result.plan:
        result.notes.append("There are few cases to learn from and test on. Record 20 or more.")
    elif not result.plan:
        result.notes.append("No read-ahead rule saves calls on held-out cases at no extra cost.")


def _fails(path: Path, held_out: Estimate) -> str | None:
    taken = [run for run in held_out.runs if run.tools == path.tools]
    if not any(run.fit == "agrees" and run.run.succeeded for run in taken):
        return "it has too few cases to be tested on held-out ones"
    if reason := objection(path, {run.run: run.fit for run in taken}):
        return f"on held-out cases, {reason}"
    saves = Estimate(taken).saved
    return "it would raise cost" if min(saves("cached"), saves("uncached")) < 0 else None


def _improves(new: Estimate, old: Estimate) -> bool:
    """It removes at least one model call in a hundred, and costs no more, cached or not."""
    calls, *costs = (new.saved(it) - old.saved(it) for it in ("model_calls", "cached", "uncached"))
    return calls >= 0.01 and min(costs) >= 0


def _calls_saved(rule: Rule, plan: Plan, runs: Sequence[Run], replayer: Replayer) -> float:
    """The share of the agent's model calls that would come back without this rule."""
    rest = Plan(tuple(other for other in plan.rules if other != rule), plan.paths)
    within, without = (
        total(replayed(some, run, replayer).after for run in runs).model_calls
        for some in (plan, rest)
    )
    return (without - within) / total(replayer.bills(runs)).model_calls


def _list_prices(traces: Sequence[Trace], agent: str) -> tuple[str, Prices]:
    """Those of the model that made most calls, or the defaults if it has none."""
    models = Counter(t.model for trace in traces for t in trace.model_turns if t.agent == agent)
    for model, _ in models.most_common(1):
        provider, _, name = model.rpartition(":")
        is_free = provider in ("local", "ollama", "scripted")
        if name and not is_free and (price := listed_price(name.rpartition("/")[2], None)):
            read = price.input if price.cached is None else price.cached
            listed = Prices(price.input, price.output, read, price.cache_write or price.input)
            if listed.input:
                return name, listed
    return "default", Prices()


def _check_corrections(
    reads: Collection[str], writes: Collection[str], tools: Collection[str]
) -> None:
    for name in (*reads, *writes):
        if name not in tools:
            known = ", ".join(sorted(tools)) or "none"
            raise TurnoutError(f'No run calls a tool named "{name}" (found: {known}).')
        if name in reads and name in writes:
            raise TurnoutError(f'"{name}" is given both as a read and as a write. Choose one.')
