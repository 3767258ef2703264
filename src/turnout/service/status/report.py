"""`status`: the runs of a period by design and code version, held against a baseline."""

from __future__ import annotations

import re
import time
from dataclasses import replace
from datetime import datetime
from functools import partial
from os import PathLike

from turnout.economics.costs import Costs
from turnout.errors import TurnoutError
from turnout.journal import experiments
from turnout.journal.database import Transaction
from turnout.journal.labels import Labels, valid
from turnout.journal.outcomes import DAY
from turnout.journal.records import Json
from turnout.journal.store import Journal, JournalLike, open_journal
from turnout.service.prices import costs_of, latest_study
from turnout.service.status import baseline as baselines
from turnout.service.status import drift, tally
from turnout.service.status.baseline import Baseline
from turnout.service.status.tally import Period, RunTally, Selection
from turnout.traces.compile.service import fallbacks

_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": DAY, "week": 7 * DAY, "year": 365 * DAY}


async def status(
    since: str = "7d",
    *,
    baseline: str | PathLike[str] | None = None,
    labels: Labels | None = None,
    tenant: str | None = None,
    escalated: float | None = None,
    wrong: float | None = None,
    journal: JournalLike = None,
) -> Json:
    """How the designs in service are doing, as `turnout status --json` prints it.

    Args:
        since: A length of time such as "24h" or "7d", a date such as "2027-01-31", or "all".
        baseline: A file that holds an earlier status, or a study's report.
        escalated: Dollars for a request that a person handles. By default the latest study's.
        wrong: Dollars for a wrong reply. By default the latest study's.
    """
    store, now = open_journal(journal, create=False), time.time()
    selection = Selection(_start(since, now), tenant, valid(labels))
    before = baselines.read(baseline) if baseline else None
    if before and before.whose not in (None, (tenant, selection.labels)):
        raise TurnoutError(f"{baseline} was saved with another --label or --tenant. Give the same.")
    study = (before and before.study) or await latest_study(store)
    given = {n: p for n, p in (("escalated", escalated), ("wrong", wrong)) if p is not None}
    prices, is_whole = costs_of(study, **given), not (labels or tenant)

    found = await store.read(lambda tx: _count(tx, selection, prices, study, before, now))
    for compiled in await fallbacks(store) if is_whole else ():
        if compiled.design in found["designs"]:
            found["designs"][compiled.design]["compiled"] = compiled.to_json()
    return {
        "format": baselines.FORMAT,
        "since": selection.since,
        "until": now,
        "tenant": tenant,
        "labels": selection.labels,
        "costs": vars(prices) | {"study": study and study["name"]},
        **found,
        "experiments": await _experiments(store, selection.since, prices) if is_whole else [],
    }


async def _experiments(journal: Journal, since: float, costs: Costs) -> list[Json]:
    """Those that had a run in the period, each with the verdict on all of its runs."""
    found = []
    for id, title, latest in await journal.read(experiments.listed):
        if latest >= since:
            from turnout.service.experiments import load  # it imports the runtime, which is slow

            experiment = await journal.read(partial(load, id=id, title=title, costs=costs))
            found.append(experiment.to_json())
    return found


def _start(since: str, now: float) -> float:
    text = since.strip().lower()
    if text == "all":
        return 0.0
    if length := re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([a-z]+?)s?", text):
        for unit, seconds in _UNITS.items():
            if unit.startswith(length[2]):
                return max(now - float(length[1]) * seconds, 0.0)
    try:
        start = datetime.fromisoformat(since.strip()).timestamp()
    except (ValueError, OverflowError):
        raise TurnoutError(
            f"Cannot read the period {since!r:.40}. Write 30m, 24h, 7d, 4w, 2027-01-31 or all."
        ) from None
    if start > now:
        raise TurnoutError(f"The period begins in the future, at {since}. Give an earlier date.")
    return max(start, 0.0)


def _count(
    tx: Transaction,
    selection: Selection,
    costs: Costs,
    study: Json | None,
    before: Baseline | None,
    now: float,
) -> Json:
    period, oldest = tally.count(tx, selection), tally.oldest_waiting(tx, selection)
    names = baselines.design_names(tx, study) if study else {}
    rows = {name: row for row, name in reversed(names.items())}
    tallies = {name: RunTally() for name, _ in oldest} | period.whole.by("design")
    steps = {start: period.steps[start].by("design") for start in sorted(period.steps)}
    first_seen: dict[tuple[str, str], int] = {}  # each version's first step
    for start in reversed(steps):
        first_seen |= {outcome[:2]: start for outcome in period.steps[start]}

    def summary(own: RunTally, waiting: list[float]) -> Json:
        age = max(now - min(waiting), 0.0) if waiting else None
        facts = {"causes": own.causes(), "cost": own.cost(costs), "oldest_waiting_seconds": age}
        return own.counts() | facts

    designs: Json = {}
    for name, own in sorted(tallies.items(), key=lambda pair: -pair[1].counts()["runs"]):
        waiting = {version: at for (design, version), at in oldest.items() if design == name}
        versions, measures = own.by("version"), drift.measures(own)
        newest = sorted(versions, key=lambda version: -first_seen.get((name, version), now))
        crossing = None
        if study and name in rows:
            crossing = baselines.crossing(study, rows[name], measures["off_path"])
        designs[name] = summary(own, [*waiting.values()]) | {
            "versions": {
                v or "unknown": summary(versions[v], [waiting[v]] if v in waiting else [])
                for v in newest
            },
            "trend": [_point(at, each[name]) for at, each in steps.items() if name in each],
            "measures": {measure: share._asdict() for measure, share in measures.items()},
            "crossover": crossing,
            "compiled": None,
        }
    found: Json = {"step": period.step, "designs": designs, "drifted": False, "baseline": None}
    if before:
        if before.study:
            before = replace(before, designs={n: before.designs[row] for n, row in rows.items()})
        found["baseline"] = _against(tx, period, before)
        found["drifted"] = any(change["rose"] for change in found["baseline"]["changes"])
    return found


def _point(start: int, own: RunTally) -> Json:
    return {"start": start, **own.counts(), "fees": sum(alike.fees for alike in own.values())}


def _against(tx: Transaction, period: Period, before: Baseline) -> Json:
    """Test the runs that have come since the baseline was saved."""
    served = period.whole.by("design").keys()
    if served and served.isdisjoint(before.designs):
        raise TurnoutError(
            f"The baseline has none of these designs (it has {', '.join(before.designs) or 'none'})"
            ". Keep the names the same, or save a new baseline."
        )
    if before.until > period.selection.since:
        period = tally.count(tx, replace(period.selection, since=before.until))
    tallies = period.whole.by("design")
    checked = [name for name in tallies if name in before.designs]
    changes = [
        change
        for name in checked
        for change in drift.changes(
            name,
            before.designs[name],
            drift.measures(tallies[name], before.designs[name]),
            drift.measures(tally.latest(tx, period, name, drift.LATEST)),
            len(checked),
        )
    ]
    return {
        "runs": sum(tallies[name].counts()["runs"] for name in checked),
        "unchecked": sorted(served - before.designs.keys()),
        "idle": [] if before.study else sorted(before.designs.keys() - tallies.keys()),
        "changes": [
            {"design": c.design, "measure": c.measure, "rose": c.rose, "text": c.text}
            | {"before": c.before._asdict(), "now": c.now._asdict()}
            for c in changes
        ],
    }
