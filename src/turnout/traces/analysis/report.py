"""An analysis of recorded runs as a document."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from turnout.economics.verdict import BASELINE, THIN
from turnout.models.prices import ASSUMED
from turnout.reporting.document import (
    Block,
    Cell,
    Document,
    Rows,
    Section,
    Table,
    fraction,
    money,
    rate,
)
from turnout.reporting.figures import Axis, Line, Lines
from turnout.runtime.engine.limits import CHARACTERS_PER_TOKEN
from turnout.text import counted, dollars, one_line, sentences
from turnout.traces.analysis.analyzer import Analysis
from turnout.traces.analysis.runs import share

_LIMITS = {
    "turns": "{} model calls before an answer",
    "run_turns": "{} model calls in a run",
    "repeats": "{} repeats of a call",
    "tool_failures": "{} failures of a tool in a row",
}


def document(found: Analysis, *, full: bool = False) -> Document:
    """Unless `full`, tables and lists have only their first few entries."""
    parts = {
        "What code could take over": _advice,
        "Not counted": _not_counted,
        "Outcomes": _outcomes,
        "Sets of runs": _sets,
        "Paths": _paths,
        "Tool errors": _errors,
        "Loops and limits": _limits,
        "Writes": _writes,
        "Tokens and cost": _spend,
    }
    made = [Section(title, [*part(found, 1000 if full else 3)]) for title, part in parts.items()]
    said = " ".join([*([found.verdict.text] if found.verdict else []), found.advice.headline])
    headline, *details = sentences(said, (each.name for each in found.sets))
    sections = [section for section in made if section.blocks]
    return Document("Analysis", _size(found), headline, details, provenance(found), [], sections)


def _size(found: Analysis) -> str:
    formats = [f"{name} {n:,}" if found.formats[name] < found.runs else name
               for name, n in found.formats.items()]  # fmt: skip
    return (
        f"{counted(found.runs, 'run')} of {counted(found.cases, 'case')} ({', '.join(formats)}): "
        f"{counted(found.model_calls, 'model call')}, {counted(found.tool_calls, 'tool call')}, "
        f"{counted(found.tool_errors, 'tool error')}"
    )


def provenance(found: Analysis) -> str:
    """Which models spoke, so that a script or a playback is never taken for live runs."""
    names = [*found.models]
    more = f" and {len(names) - 4:,} more" * (len(names) > 4)
    words = f"Models: {', '.join(names[:4])}{more}." if names else ""
    if any(name.startswith("scripted:") for name in names):
        words += " A scripted model is not a real one."
    if found.replayed:
        words += f" {counted(found.replayed, 'run')} played back recorded replies."
    return words.strip()


def _not_counted(found: Analysis, most: int) -> Iterator[Block]:
    if found.unread:
        listed = found.problems[:most]
        first = f" The first {len(listed)}:" if len(listed) < found.unread else ""
        yield f"{counted(found.unread, 'record')} could not be read.{first}"
        yield from (f"{problem.where}: {problem.what}" for problem in listed)
    if found.duplicates:
        yield f"Files or records that came twice, counted once: {found.duplicates:,}."
    yield from (f"{counted(count, 'run')} {why}." for why, count in found.left_out.items())


def _outcomes(found: Analysis, most: int) -> Iterator[Block]:
    seen = found.outcomes
    if seen.ungraded == found.runs:
        yield f"No run is graded. {seen.handed_off:,} of {found.runs:,} went to a person."
        return
    rest = {"unscored": seen.unscored, "not graded": seen.ungraded}
    yield (
        f"{seen.correct:,} correct, {seen.escalated:,} escalated to a person, {seen.wrong:,} wrong "
        f"with no hand-off{''.join(f', {n:,} {name}' for name, n in rest.items() if n)}."
    )
    # Files may be further trials of one agent. A journal's designs are not.
    if seen.pass_rate and not (found.verdict and "journal" in found.formats):
        chances = [f"pass^{k} {chance:.3f}" for k, chance in enumerate(found.pass_k[:8], 1)]
        chances[0] += f" (95% interval {seen.pass_rate.low:.3f} to {seen.pass_rate.high:.3f})"
        thin = f" {counted(found.cases, 'case')}: too few for a failure rate."
        pooled = "All sets pooled: " * bool(found.sets)
        yield f"{pooled}{', '.join(chances)}.{thin * (found.cases < THIN)}"
        if len(chances) > 1 and (found.runs - seen.ungraded - seen.unscored) % found.cases:
            yield "Cases differ in their trials, and pass^k counts only those that have k."
    if seen.escalated and "journal" in found.formats:
        yield "A hand-off passes if its case needed a person."


def _sets(found: Analysis, most: int) -> Iterator[Block]:
    if not found.sets or (found.outcomes.ungraded == found.runs and "journal" not in found.formats):
        return
    ks = range(1, min(4, max(len(each.pass_k) for each in found.sets)) + 1)
    rows: Rows = [
        [
            each.name,
            each.runs,
            each.outcomes.escalated,
            each.outcomes.wrong,
            *(rate(each.pass_k[k - 1]) if k <= len(each.pass_k) else None for k in ks),
            Cell(f"{each.model_calls:.1f}", each.model_calls),
            money(each.cost),
            None if each.all_in is None else money(each.all_in),
        ]
        for each in found.sets
    ]
    headers = ["set", "runs", "escalated", "wrong", *(f"pass^{k}" for k in ks)]
    yield Table([*headers, "model calls", "fees", "all-in"], rows)
    if not found.verdict:
        yield "No verdict: the sets have no graded case in common."
        return
    if found.gap and found.verdict.leader == BASELINE:  # which says nothing of one against another
        saving = found.gap.saving
        yield (
            f"{found.gap.cheaper} costs {dollars(saving.value)} a request less than "
            f"{found.gap.rival} (95% interval {dollars(saving.low)} to {dollars(saving.high)})."
        )
    costs = found.costs
    pick = "; --design NAME takes one" * ("journal" in found.formats)
    assumed = " (assumed; set --escalated and --wrong)" if costs["assumed"] else ""
    unknown = " It leaves out fees that were not recorded." * (
        set(found.cost.basis) != {"recorded"}
    )
    yield (
        f"All-in prices a hand-off at {dollars(costs['escalated'])} and a wrong reply at "
        f"{dollars(costs['wrong'])}{assumed}.{unknown} The sections below pool all sets{pick}."
    )


def _paths(found: Analysis, most: int) -> Iterator[Block]:
    paths = found.paths
    words = counted(paths.distinct, "tool sequence")
    if paths.distinct > 1:
        words += f"; it takes {paths.for_most_runs:,} to cover 80% of runs"
    if paths.repeated_cases:
        words += f". {paths.steady_cases:,} of {counted(paths.repeated_cases, 'case')} took the "
        words += "same one in every trial"
        words += ", counting each design apart" * (paths.repeated_cases > found.cases)
    yield f"{words}."
    rows = [
        (path.runs, rate(path.share), fraction(path.passed, path.graded), _arrows(path.tools))
        for path in paths.commonest[:most]
    ]
    yield Table(["runs", "share", "passed", "path"], rows)


def _arrows(tools: Sequence[str]) -> Cell:
    runs = [(name, len(list(same))) for name, same in groupby(tools)]
    path = " > ".join(name if count == 1 else f"{name} x{count}" for name, count in runs)
    return Cell(one_line(path, 240) or "(no tool)", path)


def _errors(found: Analysis, most: int) -> Iterator[Block]:
    if not found.tool_errors:
        return
    seen = found.errors
    words = (
        f"{found.tool_errors:,} in {counted(seen.runs, 'run')}; after {seen.recovered:,} of them "
        "the same tool later worked."
    )
    if seen.graded_with and seen.graded_without:
        words += (
            f" Passed: {fraction(seen.passed_with, seen.graded_with).text} runs with an error, "
            f"{fraction(seen.passed_without, seen.graded_without).text} without."
        )
    yield words
    failing = sorted((use for use in found.tools if use.errors), key=lambda use: -use.errors)
    rows: Rows = [
        [
            use.name,
            fraction(use.errors, use.calls),
            use.recovered,
            Cell(one_line(use.commonest_error, 100), use.commonest_error),
        ]
        for use in failing[:most]
    ]
    yield Table(["tool", "failed", "recovered", "commonest error"], rows)


def _limits(found: Analysis, most: int) -> Iterator[Block]:
    loops, graded = found.loops, bool(found.pass_k)
    words = "No call was repeated for the same result."
    if loops.repeated_calls:
        words = (
            f"{counted(loops.repeated_calls, 'call')} in {counted(loops.runs_with_repeats, 'run')} "
            "repeated an earlier one for the same result."
        )
    correct = f" ({loops.longest_correct} in a correct run)" if loops.longest_correct else ""
    yield f"{words} Most model calls before an answer: {loops.longest}{correct}."
    rows = [
        (
            _LIMITS[stops.limit].format(stops.value),
            stops.runs,
            stops.cut_short if graded else None,
            stops.model_calls_saved,
            money(stops.cost_saved),
        )
        for stops in loops.limits
        if stops.runs
    ]
    if not rows:
        yield "Turnout's default limits would have stopped no run."
        return
    headers = ["default limit", "would stop", "of them correct", "model calls saved", "fees saved"]
    yield Table(headers, rows)
    if loops.limits[0].cut_short:
        yield f"Limits(turns={loops.longest_correct}) would let every correct run reach its answer."


def _writes(found: Analysis, most: int) -> Iterator[Block]:
    writes = found.writes
    if not writes.calls:
        return
    words = f"{writes.calls:,} in {counted(writes.runs, 'run')}"
    if writes.in_wrong_runs:
        words += f", {writes.in_wrong_runs:,} of them in {counted(writes.wrong_runs, 'wrong run')}"
    if writes.duplicates:
        words += f"; {writes.duplicates:,} repeated an earlier write exactly"
    ranked = sorted(writes.tools.items(), key=lambda pair: -pair[1])
    listed = [f"{name} {count:,}" for name, count in ranked[: most * 5]]
    yield f"{words}: {', '.join(listed + ['…'] * (len(ranked) > len(listed)))}."
    if not all(use.declared for use in found.tools if use.name in writes.tools):
        yield "A tool not named like a read counts as a write; --reads and --writes correct that."


def _spend(found: Analysis, most: int) -> Iterator[Block]:
    tokens, cost = found.tokens, found.cost
    if not tokens.input or not tokens.by_call:
        return
    cached = f" ({share(tokens.cached, tokens.input):.0%} cached)" if tokens.cached else ""
    yield (
        f"A run sends {tokens.input / found.runs:,.0f} tokens{cached} and gets "
        f"{tokens.output / found.runs:,.0f}. Input starts at {tokens.by_call[0]:,.0f} and grows by "
        f"{tokens.growth:,.0f} a call."
    )
    if len(sent := tokens.by_call) > 1:
        across = Axis("model call", len(sent), low=1, whole=True)
        line = Line("mean input", [*enumerate(sent, 1)], 0)
        yield Lines("Input grows as a run goes on", across, Axis("tokens", max(sent)), [line])
    yield (
        f"Fixed overhead (system text, tool schemas) is about {tokens.overhead:,.0f} a call: "
        f"{tokens.overhead_share:.0%} of all input."
    )
    if cost.total:
        spread = (
            f", median {dollars(cost.median)}, 95th percentile {dollars(cost.p95)}. The most "
            f"expensive tenth of runs takes {cost.dearest_tenth_share:.0%} of {dollars(cost.total)}"
        )
        yield f"Fees a run: mean {dollars(cost.mean)}{spread * (found.runs >= 10)}."
    if cost.total and found.runs > 1:
        rows = [
            (money(run.cost), run.model_calls, run.outcome or "-", run.source)
            for run in cost.dearest[:most]
        ]
        yield Table(["highest fees", "model calls", "outcome", "where"], rows)
    guesses = {
        f"tokens at {CHARACTERS_PER_TOKEN} characters each": tokens.estimated_runs,
        "fees at the price given": cost.basis.get("given"),
        "fees at the model's list price": cost.basis.get("listed"),
        f"fees at ${ASSUMED.input:g} and ${ASSUMED.output:g} a million": cost.basis.get("assumed"),
    }
    if said := [f"{what} ({counted(runs, 'run')})" for what, runs in guesses.items() if runs]:
        fix = " --price gives your model's rates." if cost.basis.get("assumed") else ""
        yield f"Not recorded, so estimated: {'; '.join(said)}.{fix}"


def _advice(found: Analysis, most: int) -> Iterator[Block]:
    advice = found.advice
    if all(stage.action == "too few runs" for stage in advice.stages):
        return
    shown = advice.stages[: most * 2]
    rows = [(s.tool, rate(s.model_call_share), s.action, s.evidence) for s in shown]
    rows.append(("(replies)", rate(advice.reply_share), "keep", "language is the model's job"))
    yield Table(["stage", "model calls", "advice", "evidence"], rows)
    if len(shown) < len(advice.stages):
        yield f"--full lists {counted(len(advice.stages) - len(shown), 'more stage')}."
    if advice.sampled_runs < found.runs:
        yield f"Arguments were traced in {advice.sampled_runs:,} of the runs."
    yield from advice.notes
    yield "`turnout compile` on the same runs writes what pays, and scores it on held-out cases."
