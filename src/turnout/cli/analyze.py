"""`turnout analyze`"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from turnout.cli.output import JsonFlag, check_writable, print_json, say, table
from turnout.economics.costs import Costs
from turnout.errors import TurnoutError
from turnout.traces.analysis.analyzer import analyze
from turnout.traces.analysis.report import Rows, headline, provenance, sections

if TYPE_CHECKING:
    from turnout.traces.analysis.result import Analysis


def command(
    *files: str,
    design: str | None = None,
    reads: list[str] | None = None,
    writes: list[str] | None = None,
    hand_offs: list[str] | None = None,
    escalated: float | None = None,
    wrong: float | None = None,
    full: bool = False,
    html: Path | None = None,
    json: JsonFlag = False,
) -> None:
    """Measure recorded runs, Turnout's or anyone's, and say what code could take over.

    Name two files or folders of graded runs on the same cases to get a verdict between them.

    Args:
        files: Files, folders or a journal. Message logs, OpenTelemetry and OpenInference spans,
            Langfuse and LangSmith exports, and τ-bench and τ²-bench results are all read.
        design: Use only this design's runs from a journal.
        reads: Tools that only read, where the name misleads. Repeat it, or use commas.
        writes: Tools that change something, where the name misleads.
        hand_offs: Tools that pass a request to a person, where the name does not say so.
        escalated: Dollars for a request that a person handles, in the verdict.
        wrong: Dollars for a wrong reply, in the verdict.
        full: Print every row of each table.
        html: Also write the report as a page.
    """
    if not files:
        raise TurnoutError("Name the runs: turnout analyze traces.jsonl, or .turnout/journal.db")
    if html:
        check_writable(html)
    if html and html.suffix.lower() not in (".html", ".htm") and html.exists():
        raise TurnoutError(f"--html would overwrite {html}. Name a page, such as report.html.")
    given = {"escalated": escalated, "wrong": wrong}
    prices = {name: price for name, price in given.items() if price is not None}
    found = analyze(
        *files,
        design=design,
        reads=tool_names(reads),
        writes=tool_names(writes),
        hand_offs=tool_names(hand_offs),
        costs=Costs(**prices) if prices else None,
    )
    if html:
        from turnout.web.analysis import page

        page(found).write(html)
    if json:
        print_json(found.to_json())
    else:
        _show(found, full)


def tool_names(given: list[str] | None) -> list[str]:
    return [name.strip() for names in given or () for name in names.split(",") if name.strip()]


def _show(found: Analysis, full: bool) -> None:
    say(headline(found), "bold")
    if source := provenance(found):
        say(source)
    for title, blocks in sections(found, full=full):
        say(f"\n{title}", "bold")
        for block in blocks:
            if isinstance(block, Rows):
                table(block.headers, block.rows, block.numbers)
            else:
                say(block)
    if any(stage.action != "too few runs" for stage in found.advice.stages):
        say("`turnout compile` on the same runs writes what pays, and scores it on held-out cases.")
