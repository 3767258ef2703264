"""The cost model's answer as a page."""

from __future__ import annotations

import os
from dataclasses import replace

from turnout.economics import cost_model
from turnout.economics.cost_model import MEANINGS, Assumptions, chain
from turnout.economics.estimate import Estimate
from turnout.economics.routes import Routed
from turnout.economics.verdict import BASELINE
from turnout.text import dollars
from turnout.web.charts import (
    COST_FILLS,
    OUTCOME_FILLS,
    Axis,
    Bar,
    Bars,
    Line,
    Lines,
    Mark,
    amounts,
    shares,
)
from turnout.web.page import Beside, Cell, Facts, Page, Rows, Section, Table

POINTS = 40  # along a curve


def write_html(estimate: Estimate, path: str | os.PathLike[str]) -> None:
    page(estimate).write(path)


def page(found: Estimate) -> Page:
    a = found.inputs
    costs = {name: outcome.cost for name, outcome in found.outcomes.items()}
    costs[BASELINE] = a.escalated_cost
    cards = {name: Cell(dollars(cost), note="all-in a request") for name, cost in costs.items()}
    headline, stop, rest = found.headline.partition(". ")
    return Page(
        "Estimate",
        "a workflow against an agent",
        headline + stop.strip(),
        [rest, *found.details],
        found.caveat,
        [Facts(cards)],
        [
            _outcomes(found),
            _cost(found),
            *([_routes(found.routed)] if found.routed else []),
            Section("Where the lead changes", [Beside([_off_path(found), chains(a)])]),
            _inputs(found),
        ],
    )


def chains(a: Assumptions) -> Lines:
    longest = max(20, a.agent_turns, a.workflow_steps)
    lengths = sorted({round(longest * n / POINTS) for n in range(POINTS + 1)})
    # Other styles than the first designs have, since these lines are not designs.
    lines = [
        Line(f"{r:.0%}", [(n, chain(a.step_success, n, r)) for n in lengths], s)
        for s, r in enumerate(sorted({0, a.recovery or 0.4, 0.8}), 3)
    ]
    return Lines(
        "Length and recovery, as modelled",
        Axis("steps in the chain", longest, whole=True),
        shares("chance that the whole chain is right"),
        lines,
        caption=f"Assumed, not measured: a step is right {a.step_success * 100:g}% of the time, "
        "and each line mends that share of the errors.",
    )


def _amount(amount: float) -> Cell:
    return Cell(f"${amount:,.0f}" if amount >= 1000 else dollars(amount), amount)


def _outcomes(found: Estimate) -> Section:
    bars = []
    rows: Rows = []
    for name, outcome in found.outcomes.items():
        parts = {fill: getattr(outcome, of) for fill, of in OUTCOME_FILLS.items()}
        bars.append(Bar(name, parts, f"{outcome.correct:.0%} correct"))
        rates = [Cell(f"{share:.1%}", share) for share in parts.values()]
        rows.append([name, *rates, round(outcome.tokens_in), round(outcome.tokens_out)])
    headers = ["a request", *OUTCOME_FILLS.values(), "tokens sent", "tokens written"]
    return Section("Outcomes", [Bars(shares(""), bars, OUTCOME_FILLS), Table(headers, rows)])


def _cost(found: Estimate) -> Section:
    bars = []
    rows: Rows = []
    for name, o in found.outcomes.items():
        parts = dict(zip(COST_FILLS, (o.fees, o.people, o.mistakes), strict=True))
        bars.append(Bar(name, parts, dollars(o.cost)))
        figures = (*parts.values(), o.cost, o.cached_fees, found.monthly[name]["cost"])
        rows.append([name, *map(_amount, figures)])
    month = f"all-in for {found.inputs.volume:,.0f} requests"
    headers = ["a request", *COST_FILLS.values(), "all-in", "fees with caching", month]
    axis = amounts("", max(outcome.cost for outcome in found.outcomes.values()))
    return Section("All-in cost", [Bars(axis, bars, COST_FILLS), Table(headers, rows)])


def _routes(routed: Routed) -> Section:
    rows: Rows = [
        [
            r.name,
            r.kind,
            Cell(f"{r.share:.0%}", r.share),
            *map(_amount, (r.outcome.fees, r.ceiling, r.outcome.cost)),
        ]
        for r in routed.routes
    ]
    headers = ["route", "kind", "share", "fees", "fees at the cap", "all-in"]
    return Section("Routes", [Table(headers, rows)])


def _off_path(found: Estimate) -> Lines:
    a = found.inputs
    worlds = [replace(a, off_path=n / POINTS) for n in range(POINTS + 1)]
    lines = [
        Line(design.__name__, [(world.off_path, design(world).cost) for world in worlds], style)
        for style, design in enumerate((cost_model.workflow, cost_model.agent))
    ]
    lines.append(Line(BASELINE, [(0, a.escalated_cost), (1, a.escalated_cost)]))
    crossover = found.crossover
    return Lines(
        "Cost against off-path share",
        shares("requests that fit no planned path"),
        amounts("all-in a request", max(cost for line in lines for _, cost in line.points)),
        lines,
        [] if crossover is None else [Mark(f"crossover {crossover:.1%}", crossover)],
    )


def _inputs(found: Estimate) -> Section:
    flips = {row.name: row.flips_at for row in found.sensitivity}
    rows: Rows = [
        [
            name,
            MEANINGS[name],
            "default" if name in found.assumed else "given",
            getattr(found.inputs, name),
            Cell("never") if flips.get(name) is None else flips[name],
        ]
        for name in dict.fromkeys([*flips, *MEANINGS])
    ]
    return Section(
        "Inputs",
        [Table(["input", "meaning", "from", "value", "flips the decision at"], rows)],
        "Those nearest to flipping the decision come first, so measure them first.",
    )
