"""A report as plain text, 100 columns wide. For three designs it fits one screen."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Sequence

from turnout.economics.costs import counted, dollars
from turnout.study.report import Group, Report, Row, Tally
from turnout.study.trial import OUTCOMES

WIDTH = 100
MOST_TAGS, MOST_CASES, MOST_COLUMNS = 4, 3, 6
Grid = list[list[str]]


def render(report: Report, *, full: bool = False) -> str:
    """With `full`, every tag and every differing case is listed."""
    size = f"{counted(report.cases, 'case')} x {counted(report.repeats, 'repeat')}"
    sections = [_wrap(f"{report.headline} {report.name}: {size}.")]
    if report.cases:
        sections += [_table(_outcomes(report)), _table(_effort(report)), _table(_money(report))]
    sections.append(list(_breakdown(report, full)))
    said = [part["text"] for part in (report.crossover, report.flip) if part]
    sections.append(_wrap(f"Verdict: {report.verdict.text}") + _wrap(" ".join(said)))
    notes = [*report.notes, *([report.lock["text"]] if report.lock else [])]
    sections[-1] += [line for note in notes for line in _wrap(f"Note: {note}")]
    sections.append(
        [
            line
            for p in report.properties
            for line in _wrap(
                f"{p.name}: {p.evidence}{f' -> {p.points_to}' if p.points_to else ''}"
            )
        ]
    )
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _outcomes(report: Report) -> Grid:
    most = max(len(row.pass_k) for row in report.designs.values())
    ks = [k for k in range(1, most + 1) if most <= 4 or k in (1, 2, 4, most)]
    grid = [["(95% intervals)", *OUTCOMES]]
    for name, row in report.designs.items():
        grid.append([name, *(_rate(row, outcome) for outcome in OUTCOMES)])
    if not any(row.unscored for row in report.designs.values()):
        for line, row in zip(grid[1:], report.designs.values(), strict=True):
            line[-1] = f"0/{row.trials}"
    grid[0] += ["pass^" + ",".join(map(str, ks))] if ks else [""]
    for line, row in zip(grid[1:], report.designs.values(), strict=True):
        line.append(
            " ".join(f"{row.pass_k[k - 1]:.2f}" if row.pass_k[k - 1 :] else "-" for k in ks)
        )
    return grid


def _rate(row: Row, outcome: str) -> str:
    rate, count = row.rates[outcome], getattr(row, outcome)
    if outcome != "unscored" and row.unscored * 10 > row.trials:
        return f"{count} of {row.trials}"  # a rate over the few that were scored would mislead
    if rate is None:
        return "-"
    total = row.trials if outcome == "unscored" else row.trials - row.unscored
    return f"{count}/{total} {_percent(rate.value)}% ({rate.low * 100:.0f}-{rate.high * 100:.0f})"


def _percent(share: float) -> str:
    """Only none is 0, and only all is 100."""
    return "<1" if 0 < share < 0.01 else ">99" if 0.99 < share < 1 else f"{share * 100:.0f}"


def _effort(report: Report) -> Grid:
    rows = report.designs.values()
    counts = [n for n in ("subagents", "approvals", "harmed") if any(getattr(r, n) for r in rows)]
    grid = [
        ["a request", "calls", "tokens sent (fixed)", "fees median, worst", "time median, worst"]
    ]
    grid[0] += counts
    for name, row in report.designs.items():
        fees = f"{_dollars(row.cost.median)}, {_dollars(row.cost.worst)}"
        grid.append(
            [
                name,
                f"{row.model_calls:.1f}",
                f"{row.tokens_sent:,.0f} ({row.overhead_tokens:,.0f})",
                "unknown" if row.cost.model is None else fees,
                ", ".join(_seconds(row.seconds[which]) for which in ("median", "worst")),
                *(f"{getattr(row, n)} in {row.trials - row.unscored}" for n in counts),
            ]
        )
    return grid


def _money(report: Report) -> Grid:
    grid = [["a request", "fees (fixed)", "people", "mistakes", "all-in", "95% interval"]]
    for name, row in report.designs.items():
        cost = row.cost
        fees = f"{_dollars(cost.model)} ({_dollars(cost.overhead)})" if cost.model else None
        parts = [dollars(cost.people), dollars(cost.mistakes), _dollars(cost.all_in)]
        span = f"{dollars(cost.low)} to {dollars(cost.high)}"
        figures = [fees or _dollars(cost.model), *parts, span]
        grid.append([name, *(["-"] * 5 if cost.all_in is None else figures)])
    person = dollars(report.baseline["all_in"])
    return [*grid, [report.baseline["name"], "", person, "", person, ""]]


def _breakdown(report: Report, full: bool) -> Iterator[str]:
    names = list(report.designs)
    paths = {f"{side}-path": group for side, group in (report.paths or {}).items()}
    tags = sorted(report.tags, key=lambda tag: -report.tags[tag].cases)
    shown_tags = tags if full else tags[:MOST_TAGS]
    shown_cases = report.differing if full else report.differing[:MOST_CASES]
    groups = [*paths.items(), *((f"tag {tag}", report.tags[tag]) for tag in shown_tags)]
    groups += [("regression cases", report.regressions)] if report.regressions else []
    lines = [(f"{_clean(label, 30)} ({group.cases})", group) for label, group in groups]
    cases = {case.id: Group(1, dict(case.designs)) for case in report.by_case}
    lines += [(f"differ on {_clean(id, 28)}", cases[id]) for id in shown_cases]
    for first in range(0, len(names) if lines else 0, MOST_COLUMNS):
        columns = names[first : first + MOST_COLUMNS]
        body = [[label, *(_tally(group.designs[n]) for n in columns)] for label, group in lines]
        yield from _table([["passed, all-in (cases)", *columns], *body])
    hidden = {
        "more tag": len(tags) - len(shown_tags),
        "more differing case": len(report.differing) - len(shown_cases),
    }
    if rest := " and ".join(counted(count, what) for what, count in hidden.items() if count):
        yield f"--full lists {rest}."


def _tally(tally: Tally) -> str:
    lost = f" +{tally.trials - tally.scored} unscored" if tally.scored < tally.trials else ""
    cost = "-" if tally.all_in is None else f"${tally.all_in:,.2f}"
    return f"{tally.passed}/{tally.scored}{lost} {cost:>6}"


def _dollars(amount: float | None) -> str:
    return "unknown" if amount is None else dollars(amount)


def _seconds(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 0.9995 else f"{seconds:.1f} s"


def _clean(text: str, width: int = 10_000) -> str:
    """One line, with whatever a terminal would obey spelled out."""
    line = re.sub(r"[^ -~]", lambda c: c[0] if c[0].isprintable() else ascii(c[0])[1:-1], text)
    return line if len(line) <= width else line[: width - 3] + "..."


def _wrap(text: str) -> list[str]:
    return textwrap.wrap(_clean(text), WIDTH, subsequent_indent="  ", break_on_hyphens=False)


def _table(grid: Sequence[Sequence[str]]) -> list[str]:
    from rich.cells import cell_len

    grid = [[_clean(cell) for cell in line] for line in grid]
    widths = [max(map(cell_len, column)) for column in zip(*grid, strict=True)]
    lines = []
    for line in grid:
        pads = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = [line[0] + pads[0], *map(str.__add__, pads[1:], line[1:])]
        lines.append("  ".join(cells).rstrip())
    return lines
