"""The cost model's answer as a document."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from turnout.economics import cost_model
from turnout.economics.cost_model import MEANINGS, Assumptions, chain
from turnout.economics.estimate import Estimate
from turnout.economics.routes import Routed
from turnout.economics.verdict import BASELINE
from turnout.reporting.document import (
    Beside,
    Cell,
    Document,
    Facts,
    Rows,
    Section,
    Table,
    money,
    rate,
)
from turnout.reporting.figures import Axis, Line, Lines, Mark, costs, off_path, outcomes, shares
from turnout.text import dollars, figure, sentences

POINTS = 40  # along a curve
NEAREST = 6  # inputs, in a terminal


def document(found: Estimate) -> Document:
    prices = {name: outcome.cost for name, outcome in found.outcomes.items()}
    prices[BASELINE] = found.inputs.escalated_cost
    cards = {name: Cell(dollars(cost), note="all-in a request") for name, cost in prices.items()}
    headline, *rest = sentences(found.headline)
    return Document(
        "Estimate",
        "a workflow against an agent",
        headline,
        [*rest, *found.details],
        found.caveat,
        [Facts(cards)],
        [
            _outcomes(found),
            _cost(found),
            *([_routes(found.routed)] if found.routed else []),
            Section("Where the lead changes", [Beside([_off_path(found), _chains(found.inputs)])]),
            _inputs(found),
        ],
    )


def _outcomes(found: Estimate) -> Section:
    parts = {name: (o.correct, o.escalated, o.wrong) for name, o in found.outcomes.items()}
    rows: Rows = [
        [name, *(Cell(f"{share:.1%}", share) for share in parts[name]), o.tokens_in, o.tokens_out]
        for name, o in found.outcomes.items()
    ]
    headers = ["a request", "correct", "escalated", "wrong", "tokens sent", "tokens written"]
    return Section("Outcomes", [outcomes(parts), Table(headers, rows)])


def _cost(found: Estimate) -> Section:
    each: Rows = []
    monthly: Rows = []
    for name, o in found.outcomes.items():
        each.append([name, *map(money, (o.fees, o.cached_fees, o.people, o.mistakes, o.cost))])
        monthly.append(
            [name, *(Cell(dollars(x, whole=True), x) for x in found.monthly[name].values())]
        )
    fees, month = ["model fees", "with caching"], f"a month of {found.inputs.volume:,.0f}"
    tables = [
        Table(["a request", *fees, "people", "mistakes", "all-in"], each, "Cost by its parts"),
        Table([month, *fees, "all-in"], monthly, "Cost by the month"),
    ]
    chart = costs({name: (o.fees, o.people, o.mistakes) for name, o in found.outcomes.items()})
    return Section("All-in cost", [chart, Beside(tables)])


def _routes(routed: Routed) -> Section:
    rows: Rows = [
        [r.name, r.kind, rate(r.share), *map(money, (r.outcome.fees, r.ceiling, r.outcome.cost))]
        for r in routed.routes
    ]
    ceiling = (
        f"With every agent at its cap, fees average {dollars(routed.ceiling)}; "
        f"no request costs over {dollars(routed.dearest)} in fees."
    )
    headers = ["route", "kind", "share", "fees", "fees at the cap", "all-in"]
    return Section("Routes", [Table(headers, rows), ceiling])


def _off_path(found: Estimate) -> Lines:
    worlds = [replace(found.inputs, off_path=n / POINTS) for n in range(POINTS + 1)]
    lines = [
        Line(design.__name__, [(world.off_path, design(world).cost) for world in worlds], style)
        for style, design in enumerate((cost_model.workflow, cost_model.agent))
    ]
    at = found.crossover
    marks = [] if at is None else [Mark(f"crossover {at:.1%}", at)]
    return off_path(lines, found.inputs.escalated_cost, marks)


def _chains(a: Assumptions) -> Lines:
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


def _inputs(found: Estimate) -> Section:
    def given(name: str) -> Cell:
        return Cell(f"{getattr(found.inputs, name):,.12g}", getattr(found.inputs, name))

    def moved(low: float, high: float, text: Callable[[float], str]) -> Cell:
        return Cell(f"{text(low)} to {text(high)}", low, more={"to": high})

    nearest: Rows = [
        [
            r.name,
            given(r.name),
            Cell("never") if r.flips_at is None else r.flips_at,
            moved(r.low, r.high, figure),
            moved(r.gap_at_low, r.gap_at_high, dollars),
        ]
        for r in found.sensitivity
    ]
    every: Rows = [
        [name, given(name), "default" if name in found.assumed else "given", meaning]
        for name, meaning in MEANINGS.items()
    ]
    headers = ["input", "value", "flips at", "moved from", "the gap goes"]
    advice = (
        "Measure first those nearest to flipping the decision. "
        "A gap is the agent's all-in cost less the workflow's."
    )
    first = Table(headers, nearest, "Nearest to flipping the decision", NEAREST)
    headers = ["input", "value", "from", "meaning"]
    rest = Table(headers, every, "Every input", detail=True, folded=True)
    return Section("Inputs", [advice, first, rest])
