"""A backtest's report as a document: the verdict, the differences, and how far the log reached."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from turnout.backtest.contrast import contrast
from turnout.backtest.results import LOGGED, CandidateRow, Results
from turnout.reporting.document import (
    Block,
    Cell,
    Document,
    Notes,
    Rows,
    Section,
    Table,
    fraction,
    money,
    rate,
)
from turnout.reporting.savings import savings
from turnout.study.results.notes import fault_notes
from turnout.text import clip, counted, dollars, one_line, sentences

MOST_SHOWN = 5  # rows of a long table, in a terminal without --full
MOST_DIFFERENCES = 500  # in any form but JSON
_KINDS = {
    "writes": "other writes",
    "hand_off": "only one handed off",
    "output": "another output",
    "crash": "a crash",
    "text": "only text to compare",
}


def document(results: Results) -> Document:
    headline, *rest = sentences(results.verdict.headline, [*results.designs])
    parts = [_outcomes, _reach, _differences, _tools] if results.cases else [_tools]
    sections = [savings(results.verdict, {}), *(part(results) for part in parts)]
    return Document(
        "Backtest",
        f"{results.about['name']}, {counted(results.cases, 'conversation')}",
        headline,
        [*rest, *results.verdict.details],
        results.about["headline"],
        [*[_standings(results)] * bool(results.cases), Notes([*notes(results)])],
        [section for section in sections if section.blocks],
    )


def _candidates(results: Results) -> dict[str, CandidateRow]:
    return {name: row for name, row in results.designs.items() if name != LOGGED}


def _standings(results: Results) -> Table:
    verdict = results.verdict
    guess = results.ungraded and verdict.more_grades  # so it shows no leader and no chances
    rows: Rows = []
    for name, row in results.designs.items():
        counts = [None] * 3 if name == LOGGED else [row.same, row.different, row.unanswered]
        cost, chance = row.all_in, verdict.chance_best.get(name)
        all_in = money(cost.value, (cost.low, cost.high)) if cost else None
        if cost and not row.estimated:  # a middle figure would only be a guess
            all_in = Cell(f"{dollars(cost.low)} to {dollars(cost.high)}", cost.value)
        shown = Cell(name, name, best=name == verdict.ship and not guess)
        rows.append(
            [shown, *counts, money(row.fees), all_in, None if chance is None else rate(chance)]
        )
    headers = ["a request", "same", "different", "unanswered", "fees", "all-in", "cheapest"]
    return Table(headers[:-1], [row[:-1] for row in rows]) if guess else Table(headers, rows)


def _outcomes(results: Results) -> Section:
    rows: Rows = []
    for name, row in results.designs.items():
        counts = row.correct, row.escalated, row.wrong, row.ungraded
        rows.append([name, *counts, row.unanswered + row.unscored, row.model_calls])
    headers = ["design", "correct", "escalated", "wrong", "ungraded", "no outcome", "model calls"]
    return Section(
        "Outcomes",
        [Table(headers, rows)],
        "A trial that ended as the logged run did has that run's grade, and a hand-off needs none. "
        "Trials that were graded by a random draw stand for the others of their kind. For any that "
        "are left, the all-in interval allows for their being right and for their being wrong.",
    )


def _differences(results: Results) -> Section:
    blocks: list[Block] = []
    for name, row in _candidates(results).items():
        if kinds := [f"{n:,} with {_KINDS[kind]}" for kind, n in row.differences.items()]:
            blocks.append(f"{name}: {', '.join(kinds)}.")
    found = sorted(results.differences, key=lambda each: [*_KINDS].index(each.kind))
    several = len(results.designs) > 2
    rows: Rows = [
        [
            *[each.slot.row] * several,
            _short(each.slot.case, 16),
            _short(each.request[0], 12 if several else 24),
            *(_short(side, 28) for side in contrast(each, results.about.get("ignore", ()))),
        ]
        for each in found[:MOST_DIFFERENCES]
    ]
    headers = [*["design"] * several, "conversation", "request", LOGGED, "candidate"]
    return Section(
        "Differences",
        [*blocks, Table(headers, rows, most=MOST_SHOWN)] if rows else [],
        "Each side shows only what the other lacks. The JSON has every trial's whole ending.",
    )


def _short(text: str, width: int) -> Cell:
    return Cell(one_line(text, width), clip(text, 4_000))


def _reach(results: Results) -> Section:
    candidates = _candidates(results)
    live = ["live"] * any(row.reads["live"] for row in candidates.values())
    reads: Rows = [
        [
            name,
            fraction(row.reads["answered"], row.reads["asked"]),
            rate(row.reads["answered"] / row.reads["asked"]) if row.reads["asked"] else None,
            *(row.reads[kind] for kind in ("borrowed", *live)),
        ]
        for name, row in candidates.items()
    ]
    blocks: list[Block] = [Table(["design", "reads answered", "share", "borrowed", *live], reads)]
    several = len(candidates) > 1
    misses: Rows = [
        [*[name] * several, _short(miss["call"] or miss["tool"], 44), miss["why"], miss["trials"]]
        for name, row in candidates.items()
        for miss in row.misses
    ]
    if misses:
        misses.sort(key=lambda miss: miss[-1], reverse=True)  # type: ignore[arg-type,return-value]
        headers = [*["design"] * several, "a call that it could not answer", "why", "trials"]
        blocks.append(Table(headers, misses, "Commonest misses", MOST_SHOWN))
    return Section(
        "What the log could answer",
        blocks,
        "A borrowed read was answered from another conversation. A trial stops at its first miss, "
        "so the reads that it would have made afterwards are not counted.",
    )


def _tools(results: Results) -> Section:
    rows: Rows = [
        [name, tool["kind"], tool["basis"], tool["calls"]]
        for name, tool in results.about["tools"].items()
    ]
    table = Table(["tool", "taken for", "going by", "logged calls"], rows)
    return Section("Tools", [table] if rows else [], detail=True)


def notes(results: Results) -> Iterator[str]:
    """What a reader must know before trusting the figures."""
    if results.verdict.more_grades:
        yield f"Grade what the verdict needs with: turnout grade --review {results.id}"
    if given := Counter(found[-1].source for found in results.grades.values()):
        sources = ", ".join(f"{n:,} from a {source}" for source, n in given.most_common())
        yield f"The verdict uses {counted(given.total(), 'grade')}: {sources}."
    if any(row.all_in and not row.estimated for row in results.designs.values()):
        yield (
            "Where all-in is only a range, some trials are ungraded or unanswered. It runs from "
            "all of those being right to all being wrong."
        )
    yield from results.about["notes"]
    candidates, trials = _candidates(results), results.trials
    if any(trial.extra.get("ending", {}).get("writes") for trial in trials):
        unlogged = sum(row.unlogged_writes for row in candidates.values())
        told = f" The log holds no result for {unlogged:,}, and success was assumed."
        yield (
            "Writes were captured and not made, so it is not known that the real system would "
            f"accept them.{told if unlogged else ''}"
        )
    bases = Counter(logged["fees_basis"] for logged in results.logged.values())
    if bases["assumed"]:
        yield (
            f"The log has no cost or known model for {counted(bases['assumed'], 'conversation')}, "
            "so the logged fees are an estimate at typical rates. For the real ones, pass "
            '--logged-price, or give each conversation in the log a "cost" in dollars.'
        )
    for name, row in candidates.items():
        own = results.by_row[name]
        if row.fees is None:
            yield (
                f"{name} has no known price, so the verdict gives it the logged runs' fees. To "
                "price it, pass --price, or in Python Model(name, price=Price(input=, output=))."
            )
        if row.approvals:
            yield f"{name}: {counted(row.approvals, 'write')} would have needed an approval."
        if unchecked := next(filter(None, (t.extra.get("unchecked") for t in own)), ""):
            yield f"{name}: a check or gate crashed, and was skipped: {one_line(unchecked, 160)}"
        yield from fault_notes(name, own, "got no reply from the provider")
    talks = (each for each in results.differences if len(each.request) > 1)
    if not results.about["customer"] and any(each.kind != "crash" for each in talks):
        yield (
            "Customers said what they had said in the log, whatever a candidate asked them, which "
            "can cause a difference. --customer MODEL plays them."
        )
    if played := sum(trial.aside_cost for trial in trials):
        yield f"Playing the customers cost {dollars(played)}, which is in no design's fees."
