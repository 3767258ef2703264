"""The section of a study's report that says why each design fails."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from urllib.parse import urlencode

from turnout.economics.costs import by_key
from turnout.reporting.document import Cell, Rows, Section, Table, money
from turnout.study.results.departures import Failure
from turnout.text import counted, one_line, plain

MOST_IN_A_TERMINAL = 4
MOST_OF_A_DESIGN = 8  # the JSON has the rest


def why_it_fails(
    failures: Sequence[Failure], names: Mapping[str, str], ship: str | None
) -> Section:
    """The design to ship comes first, since its failures are the ones that will be met."""
    by_design = by_key((failure.design, failure) for failure in failures)
    worst = sorted((found[0] for found in by_design.values()), key=lambda f: f.design != ship)
    brief: Rows = [
        [names[f.design], _linked(f"{f.why}: {f.where}", f), f.trials, money(f.dollars)]
        for f in worst
    ]
    headers = ["design", "its most expensive failure", "trials", "a request"]
    summary = Table(headers, brief, most=MOST_IN_A_TERMINAL)
    tables = [_table(names[f.design], by_design[f.design], f is not worst[0]) for f in worst]
    return Section(
        "Why it fails",
        [summary, *tables] if tables else [],
        "Failed trials are grouped by the step where they first left the passing runs of the same "
        "case: the design's own, or else a rival's, or else those of other cases. That shows where "
        "to look, and does not prove that the step was at fault. The dollars are the group's part "
        "of all-in cost.",
    )


def _table(name: str, failures: Sequence[Failure], folded: bool) -> Table:
    rows: Rows = [
        [
            _linked(f.where, f),
            Cell(f.why, f.why, one_line(f.reason, 90), more={"reason": f.reason}),
            Cell(f"{f.trials:,}", f.trials, counted(f.cases, "case"), more={"cases": f.cases}),
            money(f.dollars),
        ]
        for f in failures[:MOST_OF_A_DESIGN]
    ]
    if rest := failures[MOST_OF_A_DESIGN:]:
        trials, dollars = sum(f.trials for f in rest), sum(f.dollars for f in rest)
        rows.append([counted(len(rest), "smaller group"), None, trials, money(dollars)])
    headers = ["where it left the passing runs", "cause", "trials", "a request"]
    return Table(headers, rows, f"Failures of {name}", detail=True, folded=folded)


def _linked(text: str, failure: Failure) -> Cell:
    """Opens the bench with the failed run at its step, and a passing run on its right."""
    view: dict[str, object] = {"case": plain(failure.case), "step": failure.at or ""}
    for side, place in (("left", failure.example), ("right", failure.passing)):
        if place:
            view |= {side: plain(place.design), f"{side}_trial": place.trial}
    return Cell(text, text, link=urlencode(view))
