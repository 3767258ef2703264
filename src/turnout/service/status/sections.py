"""A status as a document, for the terminal and the page."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime

from turnout.economics.intervals import share
from turnout.journal.outcomes import DAY
from turnout.journal.records import Json
from turnout.reporting.document import (
    Beside,
    Block,
    Cell,
    Document,
    Notes,
    Rows,
    Section,
    Table,
    money,
    rate,
)
from turnout.reporting.figures import Axis, Line, Lines, amounts
from turnout.text import counted, dollars, percent, when

MOST_VERSIONS = 20  # of one design
MOST_LINES = 6


def document(status: Json) -> Document:
    designs, (headline, *details) = status["designs"], _findings(status)
    chosen = [f"{name}={value}" for name, value in status["labels"].items()]
    chosen += [f"tenant {status['tenant']}"] if status["tenant"] else []
    period = f"runs since {when(status['since'])}" if status["since"] else "all runs"
    title = ", ".join([period, *chosen])
    if not designs:
        return Document("Status", title, headline, details)
    sections = [
        Section("Cost a request", [_costs(designs), Notes([*_cost_notes(status)])], _COST),
        Section("Why runs went to a person", [_causes(designs)]),
        Section("Trends", [*_trends(status)]),
        Section("Code versions", [_versions(designs)], "The newest of each design comes first."),
        *map(_experiment, status["experiments"]),
    ]
    shown = [s for s in sections if s.blocks and getattr(s.blocks[0], "rows", True)]
    summary: list[Block] = [*details, _outcomes(designs)]
    return Document("Status", title, headline, summary=summary, sections=shown)


def _findings(status: Json) -> Iterator[str]:
    """The headline, and then each thing that calls for a decision."""
    designs, baseline = status["designs"], status["baseline"]
    total = {key: sum(each[key] for each in designs.values()) for key in ("runs", "done")}
    changes = baseline["changes"] if baseline else []
    if status["drifted"]:
        drifted = dict.fromkeys(change["design"] for change in changes if change["rose"])
        yield f"Drift in {', '.join(drifted)}."
    elif baseline and baseline["runs"]:
        yield f"No drift beyond chance in {counted(baseline['runs'], 'run')} since the baseline."
    elif baseline:
        yield "No run has come since the baseline, so nothing could be checked."
    elif total["runs"]:
        done = percent(total["done"] / total["runs"])
        yield f"{done}% of {counted(total['runs'], 'run')} ended with an answer."
    else:
        yield "No run started in this period."
    yield from (change["text"] for change in changes)
    if baseline and baseline["unchecked"]:
        yield f"Not in the baseline, and so not checked: {', '.join(baseline['unchecked'])}."
    if baseline and baseline["runs"] and baseline["idle"]:
        yield f"In the baseline, but with no run since: {', '.join(baseline['idle'])}."
    for name, design in designs.items():
        if design["crossover"]:
            yield f"{name}: {design['crossover']['text']}"
        if compiled := design["compiled"]:
            state = "are stale, so compile them again" if compiled["stale"] else "are not stale"
            yield (
                f"{name}: its compiled paths {state}. Of its last {compiled['requests']} requests, "
                f"{percent(compiled['rate']['value'])}% fell back to the agent, against "
                f"{percent(compiled['expected'])}% when it was compiled."
            )


def _part(count: int, of: int) -> Cell:
    return Cell(f"{count:,}", count, f"{percent(count / of)}%" if count else "")


def _wrong(counts: Json) -> Cell:
    if not counts["graded"]:
        return Cell("-")
    wrong, graded = counts["wrong"], counts["graded"]
    interval = rate(share(wrong, graded))
    return replace(interval, text=f"{wrong:,}/{graded:,}", note=f"{interval.note}%")


def _age(seconds: float | None) -> Cell:
    if seconds is None:
        return Cell("-")
    for size, unit in ((DAY, "d"), (3600, "h")):
        if seconds >= 2 * size:
            return Cell(f"{seconds // size:.0f} {unit}", seconds)
    return Cell(f"{seconds // 60:.0f} min", seconds)


def _outcomes(rows: Mapping[str, Json]) -> Table:
    parts = ["done", "handed_off", "waiting", "failed", "running", "off_path"]
    if not any(row["running"] for row in rows.values()):
        parts.remove("running")
    words = [part.replace("off_", "off-").replace("_", " ") for part in parts]
    lines: Rows = [
        [
            name,
            row["runs"],
            *(_part(row[part], row["runs"]) for part in parts),
            _wrong(row),
            _age(row["oldest_waiting_seconds"]),
        ]
        for name, row in rows.items()
    ]
    return Table(["design", "runs", *words, "wrong/graded", "oldest item"], lines, "Outcomes")


_COST = (
    "All-in is model fees, people's time and mistakes. One request in twenty costs more than the "
    "95th percentile, and one in a hundred more than the 99th."
)


def _costs(designs: Json) -> Table:
    keys = ("all_in", "fees", "people", "mistakes", "p95", "p99", "worst", "most_fees")
    headers = ["all-in", "fees", "people", "mistakes", "95th", "99th", "worst", "highest fees"]
    rows: Rows = [
        [name, *(Cell("-") if (x := design["cost"][key]) is None else money(x) for key in keys)]
        for name, design in designs.items()
        if design["runs"] > design["running"]
    ]
    return Table(["design", *headers], rows)


def _cost_notes(status: Json) -> Iterator[str]:
    costs, designs = status["costs"], status["designs"].values()
    source = " Set your own with --escalated and --wrong." if costs["assumed"] else ""
    source = f' These are the prices of the study "{costs["study"]}".' if costs["study"] else source
    yield (
        f"A hand-off or a failed run is priced at {dollars(costs['escalated'])}, and a wrong reply "
        f"at {dollars(costs['wrong'])}.{source}"
    )
    if any(design["cost"]["mistakes"] is None for design in designs):
        yield "Where no answer is graded, all-in leaves mistakes out. `turnout grade` adds grades."
    if any(design["graded"] for design in designs):
        yield "Graded answers stand for the rest, so grading only complaints overstates mistakes."
    if unpriced := sum(design["cost"]["unpriced"] for design in designs):
        yield f"The fees of {counted(unpriced, 'run')} are left out, since a price is unknown."


def _causes(designs: Json) -> Table:
    rows: Rows = [
        [name, cause.replace("_", " "), _part(count, design["runs"])]
        for name, design in designs.items()
        for cause, count in design["causes"].items()
    ]
    return Table(["design", "cause", "runs"], rows, most=10)


def _versions(designs: Json) -> Table:
    rows: Rows = [
        [name, version, row["runs"]]
        + [_part(row[part], row["runs"]) for part in ("handed_off", "failed", "off_path")]
        + [_wrong(row), money(row["cost"]["all_in"]), money(row["cost"]["p95"])]
        for name, design in designs.items()
        for version, row in list(design["versions"].items())[:MOST_VERSIONS]
    ]
    headers = ["runs", "handed off", "failed", "off-path", "wrong/graded", "all-in", "95th"]
    return Table(["design", "version", *headers], rows, most=10)


def _trends(status: Json) -> Iterator[Block]:
    step, designs = status["step"], status["designs"]
    trends = {name: design["trend"] for name, design in designs.items() if design["trend"]}
    starts = sorted({point["start"] for trend in trends.values() for point in trend})
    if len(starts) < 2:
        return
    unit, form = ("day", "%b %d") if step == DAY else ("hour", "%H:%M")

    def label(place: float) -> str:
        return datetime.fromtimestamp(starts[0] + place * step, UTC).strftime(form)

    across = Axis(f"{unit} (UTC)", (starts[-1] - starts[0]) / step, label, whole=True)

    def chart(title: str, measure: str, axis: Axis) -> Lines:
        of = _VALUES[measure]
        lines = [
            Line(name, [((point["start"] - starts[0]) / step, of(point)) for point in trend], style)
            for style, (name, trend) in enumerate(list(trends.items())[:MOST_LINES])
        ]
        high = max(axis.high, *(y for line in lines for _, y in line.points))
        return Lines(title, across, replace(axis, high=high), lines)

    shares = Axis("share of runs", 0.05, "{:.0%}".format)
    volume = chart("Volume", "runs", Axis(f"runs each {unit}", 0, whole=True))
    fees = chart("Model fees", "fees", amounts("for a thousand requests", 0))
    yield Beside([volume, chart("Off-path", "off-path", shares)])
    yield Beside([chart("Handed off or failed", "to a person", shares), fees])
    rows: Rows = [
        [name, *(_spark([of(point) for point in trend]) for of in _VALUES.values())]
        for name, trend in trends.items()
    ]
    yield Table(["design", *_VALUES], rows, f"In brief, by the {unit}", folded=True)


_VALUES: dict[str, Callable[[Json], float]] = {
    "runs": lambda point: point["runs"],
    "off-path": lambda point: point["off_path"] / point["runs"],
    "to a person": lambda point: (point["handed_off"] + point["failed"]) / point["runs"],
    "fees": lambda point: 1000 * point["fees"] / point["runs"],
}


def _spark(values: list[float], width: int = 14) -> str:
    """Bars from zero to the highest value, the oldest first."""
    size = math.ceil(len(values) / width)
    means = [sum(part := values[n : n + size]) / len(part) for n in range(0, len(values), size)]
    return "".join("▁▂▃▄▅▆▇█"[round(7 * value / (max(means) or 1))] for value in means)


def _experiment(found: Json) -> Section:
    verdict, blocks = found["verdict"], list[Block]()
    if found["kind"] == "shadow":
        matches = ("same", "different", "unanswered", "skipped")
        counts = ", ".join(f"{found[match]:,} {match}" for match in matches if found[match])
        blocks.append(f"{counted(found['sampled'], 'run')}: {counts}.")
    blocks.append(verdict["text"])
    rows: Rows = [
        [
            name,
            row["runs"],
            _part(row["handed_off"], row["runs"]),
            _wrong(row),
            money(row["fees"]),
            rate(verdict["chance_best"][name]) if name in verdict["chance_best"] else Cell("-"),
        ]
        for name, row in found["designs"].items()
    ]
    headers = ["design", "runs", "handed off", "wrong/graded", "fees", "chance cheapest"]
    blocks += [Table(headers, rows)] if rows else []
    notes = [f"{counted(count, 'run')}: {why}" for why, count in found["reasons"].items()]
    if found["sampled"] < found["runs"]:
        notes.append(f"This rests on a random {found['sampled']:,} of its {found['runs']:,} runs.")
    if found["until"]:
        notes.append(f"Runs that ended after {when(found['until'])} count once more are graded.")
    blocks.append(Notes(notes))
    if found["to_grade"]:
        command = f"turnout grade --review {found['id']}"
        blocks.append(f"Grade the runs that were drawn with `{command}`.")
    return Section(f"{found['kind'].capitalize()}: {found['title']}", blocks)
