"""The sentences of a report, other than its verdict."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from turnout.economics.costs import counted, dollars
from turnout.study.report import Property, Report
from turnout.study.trial import Trial

if TYPE_CHECKING:
    from turnout.study.summary import Evidence

Source = Literal["live", "recorded", "scripted", "none"]
FEW = 10  # fewer events than this point nowhere


def provenance(evidence: Evidence) -> tuple[Source, list[str], str]:
    """Whether the replies were live, which models gave them, and the line that says so."""
    models = list(dict.fromkeys(name for trial in evidence.trials for name in trial.spoke))
    scripted = [name for name in models if name.startswith("scripted:")]
    recording, names = evidence.recording, ", ".join(models)
    if not models:
        if any(trial.usage.model_calls for trial in evidence.trials) or _outside(evidence):
            return "live", [], "Live: the designs called models of their own, outside Turnout."
        return "none", [], "No model was called."
    if scripted == models:
        return "scripted", models, f"Scripted: {names} follows a script, and is no real model."
    mixed = f" {', '.join(scripted)} follows a script." if scripted else ""
    if recording and recording.replaying:
        return "recorded", models, f"Recorded: {names}, replayed from {recording.path.name}.{mixed}"
    if recording and recording.reused:
        calls = counted(recording.reused, "call")
        line = f"Recorded in part: {names}, with {calls} answered from {recording.path.name}."
        return "recorded", models, line + mixed
    return "live", models, f"Live: {names}.{mixed}"


def _outside(evidence: Evidence) -> dict[str, str]:
    kinds = {e.design_name: getattr(e.design, "outside", "") for e in evidence.entries}
    return {name: kind for name, kind in kinds.items() if kind}


def notes(report: Report, evidence: Evidence) -> Iterator[str]:
    """What a reader must know before trusting the figures."""
    costs, rows = evidence.study.costs, report.designs
    if report.priced_as:
        yield (
            f"Fees are these tokens at the rates of {report.priced_as}. That model did not run: "
            "its answers and its token counts would differ."
        )
    if report.traffic:
        yield report.traffic["text"]
    if costs.assumed:
        words = {"escalated": "a hand-off", "wrong": "a wrong reply"}
        prices = " and ".join(f"${getattr(costs, n):g} for {words[n]}" for n in costs.assumed)
        yield f"Assumed, not measured: {prices}. Give your own with Costs(escalated=, wrong=)."
    if unpriced := [n for n, r in rows.items() if r.cost.model is None and r.trials > r.unscored]:
        yield f"Unknown fees are left out of all-in cost, for {', '.join(unpriced)}."
    for name in rows:
        own = [trial for trial in report.trials if trial.row == name]
        yield from _faults(name, "crashed, and count as escalated", own, "crashed")
        yield from _faults(name, "went unscored", own, "unscored")
        if (waited := sum(t.status == "waiting" for t in own)) and not evidence.study.approver:
            yield (
                f"{name}: {waited} of {len(own)} trials waited for an approval, and count as "
                "escalated. Study(approver=) stands in for the person."
            )
    for name, kind in _outside(evidence).items():
        live = " Its model calls are not recorded." if evidence.recording else ""
        yield f"{name} is an outside design ({kind}): Turnout's gates do not cover its tools.{live}"
    if aside := sum(trial.aside_cost for trial in report.trials):
        yield f"Judging and simulating cost {dollars(aside)} in all, which is in no design's cost."
    if callable(note := getattr(evidence.study.grade, "note", None)) and (text := note()):
        yield text


def _faults(name: str, what: str, trials: list[Trial], kind: str) -> Iterator[str]:
    if hit := [t for t in trials if (t.crashed if kind == "crashed" else t.outcome == kind)]:
        reason = " ".join(hit[0].reason.split())[:160]
        yield f"{name}: {len(hit)} of {len(trials)} trials {what}. First {hit[0].run}: {reason}"


def properties(report: Report, rows: dict[str, list[Trial]]) -> list[Property]:
    """The four things that decide who should steer, and what this study shows of each."""
    if report.verdict.withheld:
        return []
    return [_variety(report), _feedback(report), _price(report), _volume(report, rows)]


def _variety(report: Report) -> Property:
    if not (report.paths and report.crossover):
        return Property("variety", "not measured: it takes two designs, and off_path cases", "")
    off = report.paths["off"]
    evidence = f"{off.cases} of {report.cases} cases are off-path"
    cheapest = _least({name: tally.all_in for name, tally in off.designs.items()})
    return Property("variety", evidence, cheapest)


def _feedback(report: Report) -> Property:
    seen = {n: row.recovery for n, row in report.designs.items() if row.recovery["signalled"]}
    if not seen:
        return Property("feedback", "no tool error or failed check came up to recover from", "")
    shares = ", ".join(f"{n} {r['recovered']}/{r['signalled']}" for n, r in seen.items())
    enough = {n: -r["recovered"] / r["signalled"] for n, r in seen.items() if r["signalled"] >= FEW}
    evidence = f"recovered after a tool error or failed check: {shares} (silent errors not counted)"
    return Property("feedback", evidence, _least(enough) if len(enough) > 1 else "")


def _price(report: Report) -> Property:
    mistakes = {name: row.cost.mistakes for name, row in report.designs.items()}
    low, high = min(mistakes.values()), max(mistakes.values())
    if not high:
        return Property("price of an error", "no design was wrong on these cases", "")
    span = dollars(low) if low == high else f"{dollars(low)} to {dollars(high)}"
    return Property("price of an error", f"mistakes cost {span} a request", _least(mistakes))


def _volume(report: Report, rows: dict[str, list[Trial]]) -> Property:
    """The design that calls the model most has the most to gain from being turned into code."""
    name = max(report.designs, key=lambda name: report.designs[name].model_calls)
    routes = Counter(
        trial.route for trial in rows[name] if trial.outcome == "correct" and trial.route
    )
    if routes.total() < FEW:
        return Property(
            "volume", f"too few correct trials of {name} call tools to show a route", ""
        )
    share = routes.most_common(1)[0][1] / routes.total()
    evidence = f"{share:.0%} of {name}'s correct trials that call tools take one route"
    return Property("volume", evidence, "code for that route" if share > 0.5 else "")


def _least(values: dict[str, float | None] | dict[str, float]) -> str:
    """The names with the lowest value, or "" if nothing tells them apart."""
    known = {name: round(value, 9) for name, value in values.items() if value is not None}
    least = [name for name, value in known.items() if value == min(known.values())]
    return " or ".join(least) if len(least) < len(known) else ""
