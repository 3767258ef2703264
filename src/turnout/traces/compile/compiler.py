"""Learn rules and paths from recorded runs, and keep them only if they pay on held-out cases."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial

from turnout.errors import TurnoutError
from turnout.runtime.read_ahead import Rule
from turnout.traces.compile.candidates import candidates
from turnout.traces.compile.choose import choose
from turnout.traces.compile.estimate import Estimate, Plan, replayed
from turnout.traces.compile.fence import tolerance
from turnout.traces.compile.find_paths import Refusal, find_paths
from turnout.traces.compile.origins import Origins
from turnout.traces.compile.path import Path
from turnout.traces.compile.replay import Replayer, total
from turnout.traces.compile.result import Compilation, RuleEffect
from turnout.traces.compile.runs import Run, count_cases, prepare, sample
from turnout.traces.effects import is_read
from turnout.traces.read import read_traces
from turnout.traces.tokens import Prices
from turnout.traces.trace import Trace

FOLDS = 5


def compile_runs(
    *files: str | os.PathLike[str],
    design: str | None = None,
    reads: Collection[str] = (),
    writes: Collection[str] = (),
    prices: Prices | None = None,
) -> Compilation:
    """Compile the runs in these files, folders or journals.

    Args:
        design: Use only the runs of this design.
        reads: Tools that only read, where a recording does not say and the name misleads.
        writes: Tools that change something, likewise.
        prices: What tokens cost, in place of the recorded model's prices or the defaults.
    """
    found = read_traces([os.fspath(file) for file in files], design=design)
    return compile_traces(found, reads=reads, writes=writes, prices=prices)


def compile_traces(
    traces: Iterable[Trace],
    *,
    reads: Collection[str] = (),
    writes: Collection[str] = (),
    prices: Prices | None = None,
) -> Compilation:
    """The same, for runs that are already read."""
    counts: Counter[str] = Counter()
    effects: dict[str, bool] = {}  # whether each tool's effect is declared
    kept = _of_agents(sample(_counted(traces, counts, effects)))
    _check_corrections(reads, writes, effects)
    runs = [prepare(trace, partial(is_read, reads=reads, writes=writes)) for trace in kept]
    replayer = Replayer(runs, prices or Prices())
    result = Compilation(counts.total(), len(runs), count_cases(runs), replayer.prices)
    used = {call.tool for run in runs for call in run.calls}
    for tool in sorted(tool for tool in used if not effects[tool]):
        (result.assumed_reads if replayer.reads(tool) else result.assumed_writes).append(tool)
    if len(designs := sorted({trace.design for trace in kept})) > 1:
        result.notes.append(f"Runs of {', '.join(designs)} were pooled. --design picks one.")
    _decide(result, runs, replayer)
    return result


class _Lesson:
    """What one set of runs teaches."""

    def __init__(self, runs: Sequence[Run], replayer: Replayer) -> None:
        self.runs, self.replayer = runs, replayer
        origins = Origins(runs)
        self.paths, self.refusals = find_paths(runs, origins)
        self.families = [f for f in candidates(runs, origins) if replayer.reads(f[0].tool)]

    def rules(self, thrifty: bool) -> tuple[Rule, ...]:
        return choose(self.families, self.runs, self.replayer, thrifty=thrifty)


def _decide(result: Compilation, runs: Sequence[Run], replayer: Replayer) -> None:
    """Each case is held out once. What is emitted is learned, in the same way, from all of them."""
    whole = _Lesson(runs, replayer)
    result.refusals = whole.refusals
    result.held_out = Estimate([replayed(Plan(), run, replayer) for run in runs])
    if not whole.paths and not whole.families:
        result.notes.append(_why_nothing(runs))
        return
    cases = sorted({run.case for run in runs})
    folds = []
    for fold in range(min(FOLDS, len(cases))):
        held = set(cases[fold::FOLDS])
        lesson = _Lesson([run for run in runs if run.case not in held], replayer)
        folds.append((lesson, [run for run in runs if run.case in held]))

    def held_out(plans: Iterable[Plan]) -> Estimate:
        pairs = zip(plans, folds, strict=True)
        return Estimate(
            [replayed(plan, run, replayer) for plan, (_, held) in pairs for run in held]
        )

    # A fold's path counts only if it is one of those to be emitted.
    paths = list(whole.paths)

    def paths_of(lesson: _Lesson) -> tuple[Path, ...]:
        return tuple(path for path in lesson.paths if any(path.tools == p.tools for p in paths))

    alone = held_out(Plan(paths=paths_of(lesson)) for lesson, _ in folds)
    for path in whole.paths:
        if reason := _fails(path, alone):
            paths.remove(path)
            result.refusals.append(Refusal(path.tools, path.cases, reason))
    result.plan = Plan(paths=tuple(paths))
    result.held_out = held_out(Plan(paths=paths_of(lesson)) for lesson, _ in folds)
    for thrifty in (False, True):
        if not (rules := whole.rules(thrifty)):
            continue
        learned = [(lesson.rules(thrifty), paths_of(lesson)) for lesson, _ in folds]
        both = held_out(Plan(*plan) for plan in learned)
        if held_out(Plan(rules) for rules, _ in learned).pays and both.pays:
            result.plan, result.held_out = Plan(rules, tuple(paths)), both
            result.effects = [_effect(rule, rules, runs, replayer) for rule in rules]
            return
    if whole.families:
        result.notes.append(
            f"No set of the {len(whole.families)} possible read-ahead rules saves calls on "
            "held-out cases without raising cost."
        )


def _fails(path: Path, held_out: Estimate) -> str | None:
    taken = [run for run in held_out.runs if run.tools == path.tools]
    checked = [run for run in taken if run.run.succeeded]
    wrong = sum(run.fit == "disagrees" for run in checked)
    if not checked:
        return "it has too few cases to be tested on held-out ones"
    if wrong > tolerance(path) * len(checked):
        return f"it disagreed with the agent on {wrong} of {len(checked)} held-out runs"
    return None if Estimate(taken).pays else "it would raise cost on held-out cases"


def _effect(
    rule: Rule, rules: Sequence[Rule], runs: Sequence[Run], replayer: Replayer
) -> RuleEffect:
    before, within, without = (
        total(replayer.bills(runs, some)) for some in ((), rules, [r for r in rules if r != rule])
    )
    calls = (without.model_calls - within.model_calls) / before.model_calls
    return RuleEffect(rule, calls, (without.cached - within.cached) / before.cached)


def _counted(
    traces: Iterable[Trace], counts: Counter[str], effects: dict[str, bool]
) -> Iterator[Trace]:
    for trace in traces:
        counts[trace.design] += 1
        for call in trace.calls:
            effects[call.name] = effects.get(call.name, True) and call.effect is not None
        yield trace


def _of_agents(traces: list[Trace]) -> list[Trace]:
    """A study's journal holds its workflows too, and they have nothing to compile."""
    agents = {t.design for t in traces if any(turn.calls for turn in t.model_turns)}
    return [t for t in traces if t.model_turns and (t.design in agents or not agents)]


def _check_corrections(
    reads: Collection[str], writes: Collection[str], tools: Collection[str]
) -> None:
    for name in (*reads, *writes):
        if name not in tools:
            known = ", ".join(sorted(tools)) or "none"
            raise TurnoutError(f'No run calls a tool named "{name}" (found: {known}).')
        if name in reads and name in writes:
            raise TurnoutError(f'"{name}" is given both as a read and as a write. Choose one.')


def _why_nothing(runs: Sequence[Run]) -> str:
    if not any(call.by_model for run in runs for call in run.calls):
        return "No model chose a tool in these runs, so there is no work to move into code."
    if (cases := count_cases(runs)) < 2 * FOLDS:
        return f"Too few cases to learn from and test on ({cases}). Record 20 or more."
    return "No read is regularly fed by a message or an earlier result."
