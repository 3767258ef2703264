"""From trials to a report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import asdict
from itertools import accumulate
from statistics import median

from turnout.economics.costs import Costs, by_key, case_means, mean
from turnout.economics.crossover import crossover
from turnout.economics.intervals import pass_k, rate
from turnout.economics.paired import Designs, Sample
from turnout.economics.standing import BASELINE, Standing
from turnout.economics.verdict import decide, withheld, wrong_cost_flips
from turnout.journal.records import Json
from turnout.runtime.engine.values import as_text, digest
from turnout.study.definition import Entry
from turnout.study.results import notes
from turnout.study.results.departures import failures
from turnout.study.results.evidence import Evidence
from turnout.study.results.findings import CaseResult, CaseTally, Cost, Group, Row, Tally
from turnout.study.results.properties import properties
from turnout.study.results.report import Report
from turnout.study.trials.trial import OUTCOMES, PREVIEW, Trial
from turnout.text import clip

_COUNTS = ("trials", "scored", "passed", "wrong")


def summarize(evidence: Evidence) -> Report:
    study, costs = evidence.study, evidence.costs
    place = {id: number for number, id in enumerate(evidence.cases)}
    trials = sorted(evidence.priced(), key=lambda trial: (trial.repeat, place[trial.case]))
    rows = evidence.sample(trials)
    scored = {name: evidence.scored(found) for name, found in rows.items()}
    standing = evidence.compared(scored)
    by_case = _by_case(evidence, trials)
    sample = [case for case in by_case if not case.regression]
    tagged = by_key((tag, case) for case in sample for tag in case.tags)
    off_path = evidence.off_path
    on, off = ([case for case in sample if (case.id in off_path) is side] for side in (False, True))
    past = [case for case in by_case if case.regression]
    reason = evidence.unfit(rows, scored)
    decided = withheld(reason, len(sample)) if reason else decide(standing)
    crossing = None if reason else crossover(standing, off_path)
    source, models, headline = notes.provenance(evidence)
    report = Report(
        id=evidence.id,
        name=study.title,
        headline=headline,
        source=source,
        models=models,
        cases=len(sample),
        repeats=max((trial.repeat + 1 for trial in trials), default=0),
        priced_as=evidence.priced_as,
        costs=costs.prices,
        baseline={"name": BASELINE, "all_in": costs.escalated},
        designs={
            entry.name: _row(entry, rows[entry.name], standing.rows[entry.name], evidence)
            for entry in evidence.entries
        },
        verdict=decided,
        tags={tag: _group(cases, rows) for tag, cases in tagged.items()},
        by_case=by_case,
        differing=[case.id for case in sorted(sample, key=_gap, reverse=True) if _gap(case)],
        paths={"on": _group(on, rows), "off": _group(off, rows)} if on and off else None,
        crossover=asdict(crossing) if crossing else None,
        flip=None if reason or standing.unchecked else _flip(evidence, scored),
        traffic=None if reason else _traffic(standing, len(off) / len(sample)),
        regressions=_group(past, rows) if past else None,
        properties=[],
        notes=[],
        failures=failures(rows, costs, {id for id, c in evidence.cases.items() if c.needs_person}),
        trials=trials,
    )
    if not (reason or standing.unchecked):
        report.properties = properties(report, rows, scored, evidence)
    report.notes = [*evidence.notes, *notes.notes(report, evidence)]
    return report


def _row(entry: Entry, trials: list[Trial], priced: Sample, evidence: Evidence) -> Row:
    costs, kept = evidence.costs, [trial for trial in trials if trial.outcome != "unscored"]

    def each(measure: Callable[[Trial], float]) -> float:
        return mean(case_means((trial.case, measure(trial)) for trial in kept).values())

    counts = Counter(trial.outcome for trial in trials)
    parts, interval = costs.mean(map(Trial.scored, kept)), priced.interval()
    fees = [trial.usage.cost for trial in kept if trial.usage.cost is not None]
    known = bool(kept) and len(fees) == len(kept)
    seconds = [trial.seconds for trial in kept] or [0.0]
    # Where the case needs a person there is nothing to recover, and giving up is right.
    signalled = [t for t in kept if t.errors and not evidence.cases[t.case].needs_person]
    return Row(
        entry.design_name,
        entry.model_name,
        trials=len(trials),
        **{outcome: counts[outcome] for outcome in OUTCOMES},
        crashed=sum(trial.crashed for trial in kept),
        harmed=sum(trial.harmed for trial in kept),
        approvals=sum(trial.approvals for trial in kept),
        subagents=sum(trial.subagents for trial in kept),
        rates={
            name: rate(
                ((t.case, t.outcome == name) for t in (trials if name == "unscored" else kept)),
                evidence.groups,
            )
            for name in OUTCOMES
        },
        # If only some cases were repeated, luck could otherwise make a later figure the higher.
        pass_k=list(accumulate(pass_k((trial.case, trial.passed) for trial in kept), min)),
        model_calls=each(lambda trial: trial.usage.model_calls),
        tokens_sent=each(lambda trial: trial.usage.input_tokens),
        overhead_tokens=each(lambda trial: sum(call.overhead for call in trial.calls)),
        cost=Cost(
            model=parts.fees if known else None,
            overhead=each(lambda trial: trial.overhead_cost) if known else None,
            people=parts.people,
            mistakes=parts.mistakes,
            all_in=parts.total if kept else None,
            low=min(interval.low, parts.total),
            high=max(interval.high, parts.total),
            median=median(fees) if known else None,
            worst=max(fees) if known else None,
            aside=each(lambda trial: trial.aside_cost),
        ),
        seconds={"median": median(seconds), "worst": max(seconds)},
        recovery={"signalled": len(signalled), "recovered": sum(t.passed for t in signalled)},
    )


def _by_case(evidence: Evidence, trials: list[Trial]) -> list[CaseResult]:
    costs = evidence.costs
    of_case = by_key((trial.case, (trial.row, trial)) for trial in trials)
    return [
        CaseResult(
            case.id,
            clip(as_text(case.input), PREVIEW),
            "" if case.expected is None else clip(as_text(case.expected), PREVIEW),
            list(case.tags),
            case.regression,
            {row: _cell(found, costs) for row, found in by_key(of_case[case.id]).items()},
            digest(
                *map(as_text, (case.input, case.expected, case.needs_person, case.conversation))
            ),
        )
        for case in evidence.cases.values()
        if case.id in of_case
    ]


def _cell(trials: list[Trial], costs: Costs) -> CaseTally:
    totals = [costs.parts(t.scored()).total for t in trials if t.outcome != "unscored"]
    outcomes = [trial.outcome for trial in trials]
    return CaseTally(
        trials=len(trials),
        scored=len(totals),
        passed=sum(trial.passed for trial in trials),
        wrong=outcomes.count("wrong"),
        all_in=mean(totals) if totals else None,
        runs=[trial.run for trial in trials],
        outcomes=outcomes,
        fees=[trial.usage.cost for trial in trials],
        approvals=[trial.approvals for trial in trials],
        harmed=[trial.harmed for trial in trials],
        outages=[trial.to_retry for trial in trials],
    )


def _group(cases: list[CaseResult], names: Iterable[str]) -> Group:
    designs = {}
    for name in names:
        cells = [case.designs[name] for case in cases if name in case.designs]
        counts = {n: sum(getattr(cell, n) for cell in cells) for n in _COUNTS}
        known = [cell.all_in for cell in cells if cell.all_in is not None]
        designs[name] = Tally(**counts, all_in=mean(known) if known else None)
    return Group(len(cases), designs)


def _gap(case: CaseResult) -> tuple[float, float] | tuple[()]:
    """How far apart the designs ended on a case, by passes and then by wrong replies."""
    cells = [cell for cell in case.designs.values() if cell.scored]
    passed, wrong = ([getattr(c, n) / c.scored for c in cells] or [0] for n in ("passed", "wrong"))
    gaps = (max(passed) - min(passed), max(wrong) - min(wrong))
    return gaps if any(gaps) else ()


def _flip(evidence: Evidence, scored: Designs) -> Json:
    flips = wrong_cost_flips(scored, evidence.costs, evidence.traffic)
    return {"text": " ".join(flip.text for flip in flips), "flips": [*map(asdict, flips)]}


def _traffic(standing: Standing, sampled: float) -> Json | None:
    if (traffic := standing.traffic) is None:
        return None
    costs = {n: row.interval(traffic=traffic) for n, row in standing.rows.items() if n != BASELINE}
    return {
        "share": traffic.share,
        "all_in": {name: asdict(interval) for name, interval in costs.items()},
        "text": (
            f"The verdict is reweighted to traffic that is {traffic.share:.0%} off-path; the "
            f"tables show the cases, which are {sampled:.0%} off-path."
        ),
    }
