"""An analysis of recorded runs, as a page."""

from __future__ import annotations

from turnout.traces.analysis.report import Block, Rows, headline, provenance, sections
from turnout.traces.analysis.result import Analysis
from turnout.web.charts import Axis, Line, Lines
from turnout.web.page import Cell, Drawn, Page, Section, Table


def page(found: Analysis) -> Page:
    parts = {title: [*map(_drawn, blocks)] for title, blocks in sections(found, full=True)}
    advice = parts.pop("Advice")[1:]  # its first line heads the page
    if len(sent := found.tokens.by_call) > 1:
        across = Axis("model call", len(sent), low=1, whole=True)
        line = Line("mean input", [*enumerate(sent, 1)], 0)
        chart = Lines("Input grows as a run goes on", across, Axis("tokens", max(sent)), [line])
        parts["Tokens and cost"].insert(1, chart)
    ordered = {"What code could take over": advice} | parts
    return Page(
        "Analysis",
        ", ".join(found.formats),
        found.verdict.headline if found.verdict else found.advice.headline,
        [found.advice.headline] * bool(found.verdict) + [headline(found)],
        provenance(found),
        sections=[Section(title, blocks) for title, blocks in ordered.items() if blocks],
    )


def _drawn(block: Block) -> Drawn | str:
    if not isinstance(block, Rows):
        return block
    rows = [
        [Cell(cell) if n in block.numbers and isinstance(cell, str) else cell for n, cell in row]
        for row in map(enumerate, block.rows)
    ]
    return Table(block.headers, rows)
