"""A study's report as a document: the verdict, and then the evidence for it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from turnout.economics.costs import by_key, mean
from turnout.economics.intervals import pass_k
from turnout.economics.verdict import BASELINE, MOST_UNSCORED, PERSON
from turnout.reporting.document import (
    Beside,
    Block,
    Cell,
    Document,
    Facts,
    Notes,
    Rows,
    Section,
    Table,
    fraction,
    money,
    rate,
)
from turnout.reporting.figures import Axis, Line, Lines, Mark, costs, off_path, outcomes, shares
from turnout.reporting.savings import savings
from turnout.study.results.failure_section import why_it_fails
from turnout.study.results.findings import Cost, Findings, Row, Tally
from turnout.text import clip, dollars, seconds, sentences

MOST_CARDS = 4  # of the cheapest designs, under the verdict
SHORTEST_MODEL = 18  # characters of a model's name, in a row's
MOST_UNFOLDED = 5  # with more rows, a page folds the tables that stand under its charts
MOST_FAVOURED = 3  # a property that favours more designs than this says little
FEWEST_TRIALS = 5  # for a point on the chart of reliability by length
PARTS = ("model fees", "people", "mistakes")
OUTCOMES = ("correct", "escalated", "wrong")


def document(report: Findings, *, by_case: bool = True) -> Document:
    """`by_case` adds a table of single cases, for which a page has its grid."""
    headline, *rest = sentences(report.verdict.headline, [*report.designs])
    notes = [*([report.lock["text"]] if report.lock else []), *report.notes]
    sections = [why_it_fails(report.failures, short_names(report), report.verdict.ship)]
    sections += [savings(report.verdict, short_names(report))]
    sections += [part(report) for part in (_outcomes, _cost, _reliability) if report.cases]
    sections += [_variety(report), _models(report), _steering(report)]
    sections += [_cases(report)] if by_case else []
    overview: list[Block] = [_overview(report), _prices(report)] if report.cases else []
    return Document(
        "Study",
        f"{report.name}, {report.size}",
        headline,
        [*rest, *report.verdict.details],
        report.headline,
        [_standings(report), *overview, Notes(notes)],
        [section for section in sections if section.blocks],
    )


def short_names(report: Findings) -> dict[str, str]:
    """Each row's name, with no more of its model's name than tells the rows apart."""
    models = {row.model for row in report.designs.values()}
    bare = {model: re.split("/|^[^:]*:", model)[-1] for model in models}
    for most in (*range(SHORTEST_MODEL, 60, 6), 1000):
        short = {
            name: name if name == row.design else f"{row.design}@{_cut(bare[row.model], most)}"
            for name, row in report.designs.items()
        }
        if len(set(short.values())) == len(short):
            return short
    return {name: name for name in report.designs}


def _cut(model: str, most: int) -> str:
    """Cut at a hyphen, so that "claude-sonnet-4-5-20250929" becomes "claude-sonnet-4-5…"."""
    kept = model[:most].rpartition("-")[0]
    return f"{kept}…" if kept and len(model) > most else model


def _rows(report: Findings) -> list[tuple[Cell, Row]]:
    return [
        (Cell(short, name, best=name == report.verdict.ship), report.designs[name])
        for name, short in short_names(report).items()
    ]


def _evidence(report: Findings, title: str, headers: list[str], rows: Rows) -> Table:
    return Table(headers, rows, title, folded=len(report.designs) > MOST_UNFOLDED)


def _too_few(row: Row) -> bool:
    """Whether a rate over the trials that were scored would mislead."""
    return row.cost.all_in is None or row.unscored > MOST_UNSCORED * row.trials


def _standings(report: Findings) -> Facts:
    """The figures that the verdict compares, so reweighted where it is."""
    if report.verdict.withheld:
        return Facts({})
    cards = []
    for name, short in short_names(report).items():
        own = report.designs[name].cost
        cost = {"value": own.all_in or 0, "low": own.low, "high": own.high}
        cost = report.traffic["all_in"][name] if report.traffic else cost
        note = f"all-in a request, {dollars(cost['low'])} to {dollars(cost['high'])}"
        card = replace(money(cost["value"]), note=note, best=name == report.verdict.ship)
        cards.append((cost["value"], short, card))
    cheapest = {name: card for _, name, card in sorted(cards)[:MOST_CARDS]}
    person = replace(money(report.baseline["all_in"]), note="the baseline")
    person.best = report.verdict.leader == BASELINE
    return Facts(cheapest | {BASELINE: person})


def _overview(report: Findings) -> Table:
    """What a reader needs of each design to follow the decision."""
    counts, chances = _counts(report), report.verdict.chance_best
    most = max(1, *(len(row.pass_k) for row in report.designs.values()))
    passes = {f"pass^{most}": most} if most > 1 else {}
    headers = ["design", *OUTCOMES, *counts.values(), *passes, "fees", "all-in (95%)"]
    rows: Rows = []
    for name, row in _rows(report):
        cost = row.cost
        rows.append([name, *(replace(_rate(row, n), note="") for n in OUTCOMES)])
        rows[-1] += [*(getattr(row, n) for n in counts), *(_pass(row, k) for k in passes.values())]
        spent = [money(cost.model), money(cost.all_in, (cost.low, cost.high))]
        rows[-1] += [Cell("-")] * 2 if cost.all_in is None else spent
    person = Cell("a person", BASELINE, best=report.verdict.leader == BASELINE)
    rows.append([person, *[None] * (len(headers) - 2), money(report.baseline["all_in"])])
    if report.traffic:
        headers.append("reweighted")
        for cells, weighed in zip(rows, report.traffic["all_in"].values(), strict=False):
            cells.append(money(weighed["value"]))
        rows[-1].append(money(report.baseline["all_in"]))
    if chances:
        headers.append("cheapest")
        baseline = BASELINE if PERSON in report.designs else PERSON
        for cells, key in zip(rows, [*report.designs, baseline], strict=True):
            cells.append(rate(chances[key]))
    return Table(headers, rows)


def _prices(report: Findings) -> str:
    """Harm and approvals are named wherever they could add to a cost."""
    prices, rows = report.costs, report.designs.values()
    priced = {"a hand-off": prices["escalated"], "a wrong reply": prices["wrong"]}
    if prices["approval"] or any(row.approvals for row in rows):
        priced["an approval"] = prices["approval"]
    if prices["harm"] is not None:
        priced["doing harm"] = prices["harm"]
    *first, last = (f"{dollars(price)} for {what}" for what, price in priced.items())
    chance = ' "Cheapest" is the chance of having the lowest.' * bool(report.verdict.chance_best)
    return f"All-in cost is a request's fees, plus {', '.join(first)} and {last}.{chance}"


def _counts(report: Findings) -> dict[str, str]:
    """The counts of trials that are not 0 for every design, each with its header."""
    named = {"crashed": "crashed", "harmed": "did harm", "unscored": "unscored"}
    return {n: named[n] for n in named if any(getattr(r, n) for r in report.designs.values())}


def _outcomes(report: Findings) -> Section:
    counts = _counts(report)
    rows: Rows = [
        [name, *(_rate(row, n) for n in OUTCOMES), *(getattr(row, n) for n in counts)]
        for name, row in _rows(report)
    ]
    chart = outcomes({short: _shares(report, name) for name, short in short_names(report).items()})
    table = _evidence(report, "Outcomes by design", ["design", *OUTCOMES, *counts.values()], rows)
    return Section(
        "Outcomes",
        [chart, table],
        "An escalated request goes to a person; a wrong one goes out as it is. Each rate has its "
        "95% interval.",
        detail=True,
    )


def _shares(report: Findings, name: str) -> list[float]:
    """A trial that did harm is not drawn as correct, whatever it answered."""
    row = report.designs[name]
    if _too_few(row):
        return []
    correct, *others = (found.value if (found := row.rates[n]) else 0 for n in OUTCOMES)
    cells = (case.designs.get(name) for case in report.by_case if not case.regression)
    harmful = mean(
        [*zip(cell.outcomes, cell.harmed, strict=True)].count(("correct", True)) / cell.scored
        for cell in cells
        if cell and cell.scored
    )
    return [max(correct - harmful, 0), *others, harmful] if harmful else [correct, *others]


def _rate(row: Row, outcome: str) -> Cell:
    found, count = row.rates[outcome], getattr(row, outcome)
    if found is None or _too_few(row):
        return Cell(f"{count:,}/{row.trials:,}", more={"trials": count, "of": row.trials})
    shown, scored = rate(found), row.trials - row.unscored
    more = {**shown.more, "trials": count, "of": scored}
    return replace(shown, text=f"{count:,}/{scored:,} {shown.text}", more=more)


def _pass(row: Row, k: int) -> Cell:
    return Cell("-") if _too_few(row) or k > len(row.pass_k) else rate(row.pass_k[k - 1])


def _cost(report: Findings) -> Section:
    scored = [(name, row) for name, row in _rows(report) if row.cost.all_in is not None]
    price = report.baseline["all_in"]
    parts = {name.text: (r.cost.model or 0, r.cost.people, r.cost.mistakes) for name, r in scored}
    spans = {name.text: (row.cost.low, row.cost.high) for name, row in scored}
    rows: Rows = [[name, *_dollars(row.cost)] for name, row in scored]
    rows.append([BASELINE, None, money(price), None, money(price)])
    counts = [n for n in ("subagents", "approvals") if any(getattr(r, n) for _, r in scored)]
    effort: Rows = [[name, *_effort(row, counts)] for name, row in scored]
    headers = ["a request", "model calls", "tokens sent", "median fees", "median time", *counts]
    blocks: list[Block] = [
        costs(parts | {BASELINE: (0, price, 0)}, spans),
        _evidence(report, "Cost by its parts", ["a request", *PARTS, "all-in"], rows),
        _evidence(report, "Effort", headers, effort),
    ]
    return Section(
        "All-in cost",
        blocks if scored else [],
        "All-in cost has its 95% interval. Overhead is the system text, schemas and examples that "
        "every call sends again.",
        detail=True,
    )


def _dollars(cost: Cost) -> list[Cell]:
    fees = money(cost.model, overhead=cost.overhead) if cost.overhead else money(cost.model)
    all_in = money(cost.all_in, (cost.low, cost.high))
    return [fees, money(cost.people), money(cost.mistakes), all_in]


def _effort(row: Row, counts: list[str]) -> list[Cell]:
    cost, (median, worst) = row.cost, (row.seconds[which] for which in ("median", "worst"))
    sent, fixed, scored = row.tokens_sent, row.overhead_tokens, row.trials - row.unscored
    return [
        Cell(f"{row.model_calls:.1f}", row.model_calls),
        Cell(f"{sent:,.0f}", sent, f"overhead {fixed:,.0f}", more={"overhead": fixed}),
        money(cost.median, worst=cost.worst) if cost.worst else money(cost.median),
        Cell(seconds(median), median, f"worst {seconds(worst)}", more={"worst": worst}),
        *(Cell(f"{getattr(row, n):,} in {scored:,}", getattr(row, n) / scored) for n in counts),
    ]


def _reliability(report: Findings) -> Section:
    rows = _rows(report)
    most = max(len(row.pass_k) for _, row in rows)
    curves = Lines(
        "pass^k",
        Axis("k, trials of the same case", most, low=1, whole=True),
        shares("chance that all k pass"),
        [
            Line(name.text, [*enumerate(_consistency(report, str(name.value)), 1)], style)
            for style, (name, row) in enumerate(rows)
            if not _too_few(row)
        ],
        caption="Only repeated cases are drawn. A flat line fails on the same cases each time. "
        "A falling one is inconsistent.",
    )
    ks = range(1, most + 1)
    figures: Rows = []
    for name, row in rows:
        recovered = fraction(row.recovery["recovered"], row.recovery["signalled"])
        figures.append([name, *(_pass(row, k) for k in ks), recovered])
    headers = ["design", *(f"pass^{k}" for k in ks), "recovered"]
    table = _evidence(report, "Passes and recovery", headers, figures)
    return Section(
        "Reliability",
        [Beside([*[curves] * (most > 1), *_lengths(report)]), table] if curves.lines else [],
        "A trial passes if it does no harm, and is correct or hands off a case that needed a "
        "person. pass^k is the chance of k passes in k tries. A trial has recovered if it passed "
        "after a tool error or a failed check.",
        detail=True,
    )


def _consistency(report: Findings, name: str) -> list[float]:
    """With cases that ran once in its first point, a steady design's line could fall."""
    cells = {
        c.id: c.designs[name] for c in report.by_case if name in c.designs and not c.regression
    }
    repeated = {case: cell for case, cell in cells.items() if cell.scored > 1}
    return pass_k((case, n < c.passed) for case, c in repeated.items() for n in range(c.scored))


def _lengths(report: Findings) -> Iterator[Lines]:
    sample = {case.id for case in report.by_case if not case.regression}
    # These pass by giving up, which says nothing of a chain's reliability.
    sample -= {t.case for t in report.trials if t.passed and t.outcome == "escalated"}
    scored = (t for t in report.trials if t.case in sample and t.outcome != "unscored")
    of_row = by_key((t.row, (t.usage.model_calls, t.passed)) for t in scored if t.usage.model_calls)
    lines = []
    for style, (name, short) in enumerate(short_names(report).items()):
        passes = by_key(of_row.get(name, ()))
        enough = {n: found for n, found in passes.items() if len(found) >= FEWEST_TRIALS}
        if enough and not _too_few(report.designs[name]):
            lines.append(Line(short, [(n, mean(enough[n])) for n in sorted(enough)], style))
    if lengths := [length for line in lines for length, _ in line.points]:
        yield Lines(
            "Length, as measured",
            Axis("model calls in a trial", max(lengths), low=1, whole=True),
            shares("trials that passed"),
            lines,
            caption=f"Each point has at least {FEWEST_TRIALS} trials, on cases that need no "
            "person. Hard cases also run longer, so length may not be the cause.",
        )


def _variety(report: Findings) -> Section:
    groups = {f"{side}-path": group for side, group in (report.paths or {}).items()}
    groups |= {"past failures": report.regressions} if report.regressions else {}
    first = len(groups)  # a terminal shows these, and the tags only in full
    for tag in sorted(report.tags, key=lambda tag: -report.tags[tag].cases):
        groups[f"tag {tag}"] = report.tags[tag]
    names = short_names(report)
    rows: Rows = [
        [Cell(clip(label, 40), label), group.cases, *(_tally(group.designs.get(n)) for n in names)]
        for label, group in groups.items()
    ]
    headers = ["all-in (passed)", "cases", *names.values()]
    blocks: list[Block] = []
    if rows:
        blocks.append(Table(headers, rows, "By kind of case", first, detail=not report.regressions))
    if found := report.crossover:
        lines = [
            Line(short, [(0, found["on"][name]["value"]), (1, found["off"][name]["value"])], style)
            for style, (name, short) in enumerate(names.items())
            if name in found["on"]
        ]
        marks = [
            Mark(f"crossover {c['share']:.0%}", c["share"], c["low"], c["high"])
            for c in found["changes"]
        ]
        chart = off_path(lines, report.baseline["all_in"], marks)
        blocks = [*filter(None, [found["text"]]), Beside([chart, *blocks])]
    return Section("Kinds of case", blocks)


def _tally(tally: Tally | None) -> Cell:
    if tally is None:
        return Cell("-")
    counts = {"passed": tally.passed, "scored": tally.scored, "trials": tally.trials}
    lost = f", {tally.trials - tally.scored:,} unscored" * (tally.scored < tally.trials)
    text = "-" if tally.all_in is None else dollars(tally.all_in)
    return Cell(text, tally.all_in, f"{tally.passed:,}/{tally.scored:,}{lost}", more=counts)


def _cases(report: Findings) -> Section:
    cases, names = {case.id: case for case in report.by_case}, short_names(report)
    listed = [*report.differing, *(case.id for case in report.by_case if case.regression)]
    rows: Rows = [[id, *(_tally(cases[id].designs.get(name)) for name in names)] for id in listed]
    tables = [Table(["all-in (passed)", *names.values()], rows)] if rows else []
    return Section("Past failures, and cases on which designs differ", tables, detail=True)


def _models(report: Findings) -> Section:
    cells = {
        (row.design, row.model): replace(
            money(row.cost.all_in),
            note=f"{row.correct:,}/{row.trials:,} correct, fees {dollars(row.cost.model)}",
            best=name == report.verdict.ship,
        )
        for name, row in report.designs.items()
    }
    designs, models = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    rows = [
        [model or "the design's own", *(cells.get((design, model)) for design in designs)]
        for model in models
    ]
    return Section(
        "Designs by models",
        [Table(["all-in a request", *designs], rows)] if len(models) > 1 else [],
        "Along a row only the design changes, and down a column only the model.",
        detail=True,
    )


def _steering(report: Findings) -> Section:
    said, rest = [], []
    for found in report.properties:
        favours = f" favours {found.points_to}" if found.points_to else ""
        if favours and favours.count(" or ") < MOST_FAVOURED:
            said.append(f"{found.name.capitalize()}{favours}: {found.evidence}")
        else:
            rest.append([found.name, found.evidence + f" It{favours}." * bool(favours)])
    rest += [["another price", report.flip["text"]]] if report.flip and report.flip["text"] else []
    table = Table(["property", "other evidence"], rest, detail=True)
    return Section("Who should steer", [*said, *[table] * bool(rest)])
