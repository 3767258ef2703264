"""`turnout compile`."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from turnout.cli.output import JsonFlag, print_json, say, table
from turnout.errors import TurnoutError
from turnout.models.messages import Json

_Tools = Annotated[list[str] | None, Parameter(consume_multiple=False)]


def command(
    *files: str,
    out: Path | None = None,
    design: str | None = None,
    reads: _Tools = None,
    writes: _Tools = None,
    json: JsonFlag = False,
) -> None:
    """Turn what an agent keeps doing into code: read-ahead rules, and whole paths with guards.

    Args:
        files: Recorded runs: files, folders or a journal, in any format that `analyze` reads.
        out: The Python file to write. Without it, only the report is printed.
        design: Use only the runs of this design.
        reads: Tools that only read, where the name misleads. Repeat it, or use commas.
        writes: Tools that change something, where the name misleads.
    """
    from turnout.traces.compile.compiler import compile_runs
    from turnout.traces.compile.result import check_destination

    if not files:
        raise TurnoutError("Name the runs: turnout compile .turnout/journal.db --out fast.py")
    if out:
        check_destination(out)
    result = compile_runs(*files, design=design, reads=_names(reads), writes=_names(writes))
    written = out is not None and result.write(out)
    report = result.to_json()
    report["out"] = str(out) if written else None
    report["compare"] = (
        f"turnout compare STUDY --compiled {shlex.quote(str(out))}" if written else None
    )
    if out and out.exists() and not written:
        report["notes"].append(f"{out} is from an earlier compile, and was left as it is.")
    if json:
        print_json(report)
    else:
        _show(report)


def _names(given: list[str] | None) -> list[str]:
    return [name.strip() for names in given or () for name in names.split(",") if name.strip()]


def _show(report: Json) -> None:
    pays = report["rules"] or report["paths"]
    of = f", of {report['runs_found']:,} found" if report["runs"] < report["runs_found"] else ""
    learned = f"{report['runs']:,} runs of {report['cases']:,} cases{of}"
    say(
        f"Compiled from {learned}."
        if pays
        else f"Nothing pays, so nothing was written ({learned}).",
        "bold",
    )
    if report["paths"]:
        say()
        rows = [(" -> ".join(p["tools"]), p["cases"], p["model_calls"]) for p in report["paths"]]
        table(["Whole path", "cases", "model calls"], rows, right=(1, 2))
    if report["rules"]:
        say()
        effects = [
            (r["text"], f"{r['model_calls_saved']:.1%}", f"{r['cost_saved']:.1%}")
            for r in report["rules"]
        ]
        table(["Read-ahead rule", "calls saved", "cost saved"], effects, right=(1, 2))
        say("A rule's figures are what the set would lose without it, on all runs.")
    if pays:
        _show_held_out(report)
    say()
    for left in report["not_compiled"]:
        say(
            f"Not compiled: {' -> '.join(left['tools'])} ({left['cases']} cases): {left['reason']}."
        )
    if report["assumed_reads"] or report["assumed_writes"]:
        say(f"Assumed to only read: {', '.join(report['assumed_reads']) or 'none'}.")
        say(f"Assumed to write: {', '.join(report['assumed_writes']) or 'none'}.")
        say("Correct these with --reads TOOL and --writes TOOL.")
    for note in report["notes"]:
        say(note)
    if report["out"]:
        say(f"\nWrote {report['out']}. Review it, then test it live on your study:")
        say(f"  {report['compare']}")
    elif pays:
        say("\nPass --out FILE.py to write the code.")


def _show_held_out(report: Json) -> None:
    held, prices = report["held_out"], report["prices"]
    rows = [
        (
            name,
            form.format(held["before"][key]),
            form.format(held["after"][key]),
            f"{held[saved]:.1%}",
        )
        for name, key, saved, form in (
            ("model calls", "model_calls", "model_calls_saved", "{:,}"),
            ("input tokens", "input_tokens", "input_tokens_saved", "{:,}"),
            ("output tokens", "output_tokens", "output_tokens_saved", "{:,}"),
            ("cost with caching", "cost", "cost_saved", "${:,.3f}"),
            ("cost without", "cost_uncached", "cost_saved_uncached", "${:,.3f}"),
        )
    ]
    say()
    table(["On held-out cases", "agent", "compiled", "saved"], rows, right=(1, 2, 3))
    say()
    say(
        f"Coverage: code did some of the work in {held['coverage']:.0%} of runs. It made "
        f"{held['reads']['used']:,} of the agent's calls, and {held['reads']['wasted']:,} reads "
        "that the agent did not make, whose cost is counted above."
    )
    if (paths := held["paths"])["agent_succeeded"]:
        say(
            f"Paths took {paths['taken']} of {held['runs']} runs. Of the {paths['agent_succeeded']} "
            f"in which the agent succeeded, they disagreed with it on {paths['disagreed']} (the true "
            f"share may be up to {paths['disagreement_high']:.0%}) and only read more on "
            f"{paths['read_more']}. Runs on which they differ are credited with no saving."
        )
    say(
        f"Tokens are estimated. Prices ({prices['of']}) for a million: ${prices['input']:g} in, "
        f"${prices['output']:g} out, ${prices['cache_read']:g} cache read, "
        f"${prices['cache_write']:g} cache write."
    )
