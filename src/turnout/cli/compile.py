"""`turnout compile`."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from turnout.cli.analyze import token_price, tool_names
from turnout.cli.output import JsonFlag, print_json, say, show
from turnout.errors import TurnoutError
from turnout.models.messages import Json
from turnout.reporting.document import Block, Cell, Document, Rows, Section, Table
from turnout.runtime.engine.threads import run_sync
from turnout.text import counted
from turnout.traces.compile.compiler import compile_runs
from turnout.traces.compile.result import check_destination
from turnout.traces.compile.service import fallbacks
from turnout.traces.read import shown


def command(
    *files: str,
    out: Path | None = None,
    design: str | None = None,
    agent: str | None = None,
    reads: list[str] | None = None,
    writes: list[str] | None = None,
    price: str | None = None,
    all_cases: bool = False,
    before_verification: bool = False,
    check: bool = False,
    json: JsonFlag = False,
) -> int:
    """Turn what an agent keeps doing into code: read-ahead rules, and whole paths with guards.

    Args:
        files: Recorded runs: files, folders or a journal, in any format that `analyze` reads.
        out: The Python file to write. Without it, only the report is printed.
        design: Use only the runs of this design.
        agent: Which of several agents to compile. By default, the one that calls most tools.
        reads: Tools that only read, where the name misleads. Repeat it, or use commas.
        writes: Tools that change something, where the name misleads.
        price: Dollars for a million tokens in and out, as 0.2,0.8, in place of the list price.
        all_cases: Learn from every case, and hold none back for a backtest.
        before_verification: Allow rules that read an id from a message although the agent always
            verified the customer first.
        check: Show how often compiled paths fall back in service. Exit with 1 if one is stale.
    """
    if check:
        if len(files) > 1 or out or design or agent or reads or writes:
            raise TurnoutError("--check takes one journal, or none, and compiles nothing.")
        return _check(files[0] if files else None, json)
    if not files:
        raise TurnoutError("Name the runs: turnout compile .turnout/journal.db --out fast.py")
    if out:
        check_destination(out)
    result = compile_runs(
        *files,
        design=design,
        agent=agent,
        reads=tool_names(reads),
        writes=tool_names(writes),
        prices=token_price(price),
        hold_back=not all_cases,
        before_verification=before_verification,
    )
    report: Json = result.to_json() | {"out": None, "compare": None, "backtest": None}
    if out and result.write(out):
        report["out"] = str(out)
        report["compare"] = f"turnout compare STUDY --compiled {shlex.quote(str(out))}"
        logs = [*map(shown, files)] if result.held_back else ["NEWER_LOGS"]
        flags = {"--logged-design": design, "--reads": ",".join(reads or ())}
        flags |= {"--writes": ",".join(writes or ()), "--model": "MODEL", "--compiled": str(out)}
        given = [word for flag, value in flags.items() if value for word in (flag, value)]
        report["backtest"] = shlex.join(["turnout", "backtest", *logs, *given])
    elif out and out.exists():
        report["notes"].append(f"{out} is from an earlier compile, and was left as it is.")
    print_json(report) if json else show(_document(report, files), wrap=False)
    return 0


def _check(journal: str | None, json: bool) -> int:
    found = run_sync(fallbacks(journal))
    if not found:
        raise TurnoutError("No recent run in the journal tried a compiled path: nothing to check.")
    if json:
        print_json([design.to_json() for design in found])
    for design in () if json else found:
        state = "stale, compile it again" if design.stale else "not stale"
        say(f"{design.design}: {state}.", "bold")
        say(
            f"Of its last {design.requests} requests, {design.rate.percent} fell back to the "
            f"agent. When it was compiled, {design.expected:.0%} did."
        )
        for reason, count in list(design.reasons.items())[:3]:
            say(f"{count:6}  {reason}")
    return int(any(design.stale for design in found))


def _document(report: Json, files: Sequence[str]) -> Document:
    pays = report["rules"] or report["paths"]
    learned = f"{report['runs']:,} runs of {report['cases']:,} cases"
    if 0 < report["runs"] < report["runs_found"]:
        learned += f", out of {report['runs_found']:,} runs"
    headline = f"Compiled {learned}." if pays else f"Nothing pays in {learned}: no code written."
    held_back = f"Held back for a backtest: {counted(report['held_back'], 'more case')}."
    sections = [
        Section("The code", [*_code(report)]),
        Section("Savings", [*_savings(report)] if pays else []),
        Section("Before you rely on it", [*_caveats(report)]),
        Section("Next", [*_next(report)] if pays else []),
    ]
    details = [held_back] if pays and report["held_back"] else []
    return Document("Compile", ", ".join(map(shown, files)), headline, details, sections=sections)


def _code(report: Json) -> Iterator[Block]:
    if paths := report["paths"]:
        rows = [[" -> ".join(p["tools"]), p["cases"], p["model_calls"]] for p in paths]
        yield Table(["whole path", "cases", "model calls"], rows)
    if rules := report["rules"]:
        rows = [[rule["text"], _cell("{:.1%}", rule["model_calls_saved"])] for rule in rules]
        yield Table(["read-ahead rule", "calls saved"], rows)
        yield "A rule's figure is what would be lost without it, on all runs."


def _caveats(report: Json) -> Iterator[str]:
    for left in report["not_compiled"]:
        tools = " -> ".join(left["tools"])
        yield f"Not compiled: {tools} ({left['cases']} cases): {left['reason']}."
    if report["assumed_reads"] or report["assumed_writes"]:
        yield f"Assumed to only read: {', '.join(report['assumed_reads']) or 'none'}."
        yield f"Assumed to write: {', '.join(report['assumed_writes']) or 'none'}."
        yield "Correct these with --reads TOOL and --writes TOOL."
    yield from report["notes"]


def _next(report: Json) -> Iterator[str]:
    if not report["out"]:
        yield "Pass --out FILE.py to write the code."
        return
    yield (
        f"Wrote {report['out']}. Review it, then try it on conversations that it did not learn "
        "from, or on your study:"
    )
    yield from (f"  {report[command]}" for command in ("backtest", "compare"))


def _cell(form: str, value: float) -> Cell:
    return Cell(form.format(value), value)


def _savings(report: Json) -> Iterator[Block]:
    held, prices = report["held_out"], report["prices"]
    before, after = held["before"], held["after"]
    rows: Rows = [
        [name, _cell(form, before[key]), _cell(form, after[key]), _cell("{:.1%}", held[saved])]
        for name, key, saved, form in (
            ("model calls", "model_calls", "model_calls_saved", "{:,}"),
            ("input tokens", "input_tokens", "input_tokens_saved", "{:,}"),
            ("output tokens", "output_tokens", "output_tokens_saved", "{:,}"),
            ("cost with caching", "cost", "cost_saved", "${:,.3f}"),
            ("cost without", "cost_uncached", "cost_saved_uncached", "${:,.3f}"),
        )
    ]
    yield Table(["on held-out cases", "agent", "compiled", "saved"], rows)
    yield (
        f"Coverage: code did some of the work in {held['coverage']:.0%} of runs. It made "
        f"{held['reads']['used']:,} of the agent's tool calls, and {held['reads']['wasted']:,} "
        "reads that the agent did not make, whose cost is counted above."
    )
    if (paths := held["paths"])["compared"]:
        passed, ungraded = paths["agent_succeeded"], paths["compared"] - paths["agent_succeeded"]
        counts = {"that the agent passed": passed, "that were not graded": ungraded}
        compared = " and ".join(f"{count} {which}" for which, count in counts.items() if count)
        yield (
            f"Paths took {paths['taken']} of {held['runs']} runs. In the {compared}, they differed "
            f"from the agent in {paths['disagreed']} (the true share may be up to "
            f"{paths['disagreement_high']:.0%}), and came to the same results by other reads in "
            f"{paths['other_reads']}. Neither is credited with a saving."
        )
        if ungraded:
            yield "A path that is learned from ungraded runs repeats the agent's mistakes too."
    yield (
        f"Code could save at most {held['read_ahead_ceiling']:.0%} of the model calls: the rest "
        "write, reply, or take their arguments from language."
    )
    yield (
        f"Tokens are estimated. Prices ({prices['of']}) for a million: ${prices['input']:g} in, "
        f"${prices['output']:g} out, ${prices['cache_read']:g} cache read, "
        f"${prices['cache_write']:g} cache write."
    )
