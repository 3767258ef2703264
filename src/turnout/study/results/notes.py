"""A report's first line and its notes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from turnout.economics.intervals import share
from turnout.economics.verdict import THIN
from turnout.study.results.evidence import Evidence
from turnout.study.results.findings import Source
from turnout.study.results.report import Report
from turnout.study.trials.trial import Trial
from turnout.text import counted, dollars, one_line


def provenance(evidence: Evidence) -> tuple[Source, list[str], str]:
    """Whether the replies were live, which models gave them, and the line that says so."""
    models = list(dict.fromkeys(name for trial in evidence.trials for name in trial.spoke))
    scripted = [name for name in models if name.startswith("scripted:")]
    recording, names = evidence.recording, ", ".join(models)
    if not models:
        if any(trial.usage.model_calls for trial in evidence.trials):
            return "live", [], "Live: the designs called models of their own, outside Turnout."
        if _outside(evidence):
            return "none", [], "No model call was reported, though an outside design may make some."
        if any(trial.judge is not None for trial in evidence.trials):
            return "none", [], "No design called a model. Only the judge did."
        return "none", [], "No model was called."
    if scripted == models:
        return "scripted", models, f"Scripted: {names}. A script gave the replies, no real model."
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
        if cached := sum(trial.usage.cached_tokens for trial in report.trials):
            sent = sum(trial.usage.input_tokens for trial in report.trials)
            yield (
                f"The model that ran had {cached / sent:.0%} of the tokens sent in its cache, and "
                "those get the rate for cached tokens. Fees would be higher with less caching."
            )
    if report.traffic:
        yield report.traffic["text"]
    if costs.assumed:
        yield f"{costs.assumption} Give your own with Costs(escalated=, wrong=)."
    if evidence.study.harm and costs.harm is None:
        yield "Assumed: a wrong action costs as much as a wrong reply. Give Costs(harm=)."
    if unpriced := [n for n, r in rows.items() if r.cost.model is None and r.trials > r.unscored]:
        yield f"Unknown fees are left out of all-in cost, for {', '.join(unpriced)}."
    yield from _blanks(report, evidence)
    sizes = Counter(g for case in report.by_case if (g := evidence.groups.get(case.id)))
    if shared := [size for size in sizes.values() if size > 1]:  # a group's others may not have run
        yield (
            f"{counted(sum(shared), 'case')} share a group or an input, so they count as "
            f"{len(shared):,} in every interval."
        )
    yield from _thin(report, evidence)
    if any(trial.judge and any(trial.judge) for trial in report.trials):
        yield (
            "The verdict and the intervals of cost allow for the judge's measured errors. The "
            "other figures take its rulings as true."
        )
    unscored = "went unscored, and count against any proof"
    if not report.verdict.withheld:
        unscored += ". The chances take them as half wrong, and all-in cost leaves them out"
    for name, row in rows.items():
        own = [trial for trial in report.trials if trial.row == name]
        spoke = sorted({model for trial in own for model in trial.spoke})
        if row.model and spoke and not any(model in row.model for model in spoke):
            yield f"{name} names its own model, so it ran on {', '.join(spoke)}, not {row.model}."
        yield from fault_notes(name, own, unscored)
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
    yield from dict.fromkeys(note for trial in report.trials for note in trial.notes)


def fault_notes(name: str, trials: Sequence[Trial], unscored: str) -> Iterator[str]:
    """A row's trials that crashed, and those with no score, of which `unscored` is said."""
    crashed, lost = [t for t in trials if t.crashed], [t for t in trials if t.outcome == "unscored"]
    for what, hit in (("crashed, and count as escalated", crashed), (unscored, lost)):
        if hit:
            first = f"The first is {hit[0].run}: {one_line(hit[0].reason, 160)}"
            yield f"{name}: {len(hit):,} of {len(trials):,} trials {what}. {first}"


def _thin(report: Report, evidence: Evidence) -> Iterator[str]:
    """The figures that rest on fewer cases than a reader would think."""
    sample = [case for case in report.by_case if not case.regression]
    units = len({evidence.groups.get(case.id) or (case.id,) for case in sample})
    ship = report.designs.get(report.verdict.leader or "")
    if ship and not ship.wrong and not report.verdict.within_margin and units < THIN:
        yield (
            f"A design that made no mistake in {counted(units, 'independent case')} could still "
            f"be wrong on {share(0, units).high:.0%}."
        )
    ran = [max(cell.trials for cell in case.designs.values()) for case in sample]
    if (repeated := ran.count(most := max(ran, default=0))) < len(ran):
        yield (
            f"pass^{most} rests on the {counted(repeated, 'case')} that ran {most} times. A rate "
            "or a cost counts each case once, so a rate can differ from its count of trials."
        )


def _blanks(report: Report, evidence: Evidence) -> Iterator[str]:
    """A footer, or a row that nobody filled in, reads as a case that every design gets wrong."""
    cases = evidence.cases
    blank = [
        case.id
        for case in report.by_case
        if cases[case.id].expected is None and not cases[case.id].needs_person
        if any(cell.wrong for cell in case.designs.values())
        if not any(cell.passed for cell in case.designs.values())
    ]
    if blank and any(case.expected is not None for case in cases.values()):
        yield (
            f"Nothing is expected of {counted(len(blank), 'case')} on which every answer was "
            f'graded wrong. The first is "{blank[0]}": fill it in, or delete it if it is no case.'
        )
