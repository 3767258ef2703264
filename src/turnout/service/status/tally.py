"""What real runs came to over a period, counted from the journal's index of outcomes."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from turnout.economics.costs import Costs
from turnout.journal.database import Transaction
from turnout.journal.labels import Labels, matching
from turnout.journal.outcomes import DAY, Outcome, as_key, from_key
from turnout.journal.records import Json

HOUR = 3600
SAMPLED = 10_000  # runs whose fees are read one by one, for the percentiles
_HOUR_OF = {"sqlite": "CAST(started / 3600 AS INTEGER)", "postgres": "floor(started / 3600)"}
_FEW = 50_000  # runs; more are too slow to group by the hour


@dataclass(frozen=True)
class Selection:
    """The real runs that started from `since` on, of a tenant and with labels."""

    since: float
    tenant: str | None = None
    labels: Labels | None = None

    def whose(self) -> tuple[str, list[Any]]:
        return matching("runs", self.tenant, self.labels)

    def stopped(self) -> tuple[str, list[Any]]:
        """SQL and its values for those of them that are not under way."""
        whose, named = self.whose()
        sql = f"outcome IS NOT NULL AND day >= ? AND started >= ?{whose}"
        return sql, [int(self.since // DAY), self.since, *named]


@dataclass(slots=True)
class Alike:
    """The runs with one outcome. `sample` holds the fees of some of them, or of all."""

    runs: int = 0
    fees: float = 0.0
    most_fees: float = 0.0
    graded: int = 0
    wrong: int = 0
    sample: list[float] = field(default_factory=list)


class RunTally(dict[Outcome, Alike]):
    """Runs by their outcome."""

    def __missing__(self, outcome: Outcome) -> Alike:
        return self.setdefault(outcome, Alike())

    def by(self, name: str) -> dict[str, RunTally]:
        """A tally for each value of one of an outcome's fields."""
        parts: dict[str, RunTally] = defaultdict(RunTally)
        for outcome, alike in self.items():
            parts[getattr(outcome, name)][outcome] = alike
        return dict(parts)

    def counts(self) -> dict[str, int]:
        names = ("runs", "done", "handed_off", "waiting", "failed", "running", "off_path")
        counts = dict.fromkeys((*names, "graded", "wrong"), 0)
        for outcome, alike in self.items():
            counts["runs"] += alike.runs
            counts[outcome.status] += alike.runs
            counts["off_path"] += alike.runs * outcome.off_path
            counts["graded"] += alike.graded
            counts["wrong"] += alike.wrong
        return counts

    def causes(self) -> dict[str, int]:
        """Why runs were handed off or failed, the commonest cause first."""
        found: Counter[str] = Counter()
        for outcome, alike in self.items():
            if _needs_a_person(outcome):
                found[outcome.cause] += alike.runs
        return dict(found.most_common())

    def sampled_fees(self) -> list[float]:
        return [fees for outcome, alike in self.items() if outcome.priced for fees in alike.sample]

    def cost(self, costs: Costs) -> Json:
        """Dollars a request. Graded answers stand for the rest; with none, no mistake counts."""
        stopped = {o: alike for o, alike in self.items() if o.status != "running" and alike.runs}
        runs = sum(alike.runs for alike in stopped.values()) or 1
        answered = [alike for outcome, alike in stopped.items() if outcome.status == "done"]
        graded = sum(alike.graded for alike in answered)
        wrong_rate = sum(alike.wrong for alike in answered) / graded if graded else 0.0
        fees = people = mistakes = worst = 0.0
        weighted: list[tuple[float, float]] = []
        for outcome, alike in stopped.items():
            person = costs.escalated * _needs_a_person(outcome) + costs.approval * outcome.approvals
            wrong = wrong_rate * (outcome.status == "done")
            fees += alike.fees
            people += alike.runs * person
            mistakes += alike.runs * wrong * costs.wrong
            worst = max(worst, alike.most_fees + person + costs.wrong * (wrong > 0))
            sample = Counter(alike.sample or [alike.fees / alike.runs])
            for extra, chance in ((person, 1 - wrong), (person + costs.wrong, wrong)):
                weight = chance * alike.runs / sample.total()
                weighted += [(fee + extra, n * weight) for fee, n in sample.items() if chance]
        weighted.sort()
        return {
            "all_in": (fees + people + mistakes) / runs,
            "fees": fees / runs,
            "people": people / runs,
            "mistakes": mistakes / runs if graded else None,
            **{name: _percentile(weighted, runs * q) for name, q in _PERCENTILES.items()},
            "worst": worst,
            "most_fees": max((alike.most_fees for alike in stopped.values()), default=0.0),
            "unpriced": sum(alike.runs for outcome, alike in stopped.items() if not outcome.priced),
        }


_PERCENTILES = {"median": 0.5, "p95": 0.95, "p99": 0.99}


def _percentile(ranked: Iterable[tuple[float, float]], weight: float) -> float:
    for value, own in ranked:
        if (weight := weight - own) <= 1e-6:
            return value
    return 0.0


def _needs_a_person(outcome: Outcome) -> bool:
    return outcome.status in ("handed_off", "failed")


@dataclass
class Period:
    """The runs of a selection: in all, and by the start of each step of `step` seconds."""

    selection: Selection
    step: int = DAY
    whole: RunTally = field(default_factory=RunTally)
    steps: dict[int, RunTally] = field(default_factory=lambda: defaultdict(RunTally))


def count(tx: Transaction, selection: Selection) -> Period:
    where, values = selection.stopped()
    totals = "count(*), sum(fees), max(fees)"
    grouped = f"SELECT {{0}}, outcome, {totals} FROM runs WHERE {where} GROUP BY 1, 2"
    period, step, rows = Period(selection), "day", tx.rows(grouped.format("day"), values)
    total = sum(row[2] for row in rows)
    if total < _FEW and len({row[0] for row in rows}) <= 3:
        step = _HOUR_OF[tx.dialect]
        period.step, rows = HOUR, tx.rows(grouped.format(step), values)

    def places(number: float, key: str) -> tuple[Alike, Alike]:
        outcome = from_key(key)
        return period.whole[outcome], period.steps[int(number) * period.step][outcome]

    for number, key, runs, fees, most in rows:
        for alike in places(number, key):
            alike.runs, alike.fees = alike.runs + runs, alike.fees + fees
            alike.most_fees = max(alike.most_fees, most)
    graded = (
        f"SELECT {step}, outcome, count(*), sum(1 - correct) FROM grades CROSS JOIN runs "
        f"WHERE stands = 1 AND run > 0 AND runs.n = run AND {where} GROUP BY 1, 2"
    )
    for number, key, runs, wrong in tx.rows(graded, values):
        for alike in places(number, key):
            alike.graded, alike.wrong = alike.graded + runs, alike.wrong + wrong
    # The multiplier spreads run numbers evenly, so the sample follows no pattern in the traffic.
    sample = f"SELECT outcome, fees FROM runs WHERE ((n * 40503) & 65535) < ? AND {where}"
    for key, fees in tx.rows(sample, [65536 * SAMPLED // max(total, SAMPLED) + 1, *values]):
        period.whole[from_key(key)].sample.append(fees)
    whose, named = selection.whose()
    running = (
        "SELECT name, version, count(*) FROM runs WHERE status = 'running' AND space || '' = '' "
        f"AND started >= ?{whose} GROUP BY 1, 2"
    )
    for name, version, runs in tx.rows(running, [selection.since, *named]):
        period.whole[Outcome(name, version, "running")].runs += runs
    return period


def latest(tx: Transaction, period: Period, design: str, most: int) -> RunTally:
    """A design's latest runs in a period. Only their numbers by outcome are filled in."""
    keys, since, found = set[str](), period.selection.since, 0
    for start in sorted(period.steps, reverse=True):
        own = period.steps[start].by("design").get(design, RunTally())
        keys |= {as_key(outcome) for outcome in own}
        if (found := found + own.counts()["runs"]) >= most:
            since = max(since, start)
            break
    where, values = Selection(since, period.selection.tenant, period.selection.labels).stopped()
    among = ", ".join("?" * len(keys)) or "''"
    sql = f"SELECT outcome FROM runs WHERE {where} AND outcome IN ({among}) ORDER BY started DESC"
    tally = RunTally()
    for (key,) in tx.rows(f"{sql} LIMIT ?", [*values, *keys, most]):
        tally[from_key(key)].runs += 1
    return tally


def oldest_waiting(tx: Transaction, selection: Selection) -> dict[tuple[str, str], float]:
    """By design and version, when the oldest open item was made, however long before the period."""
    whose, named = selection.whose()
    sql = (
        "SELECT name, version, min(created) FROM items CROSS JOIN runs "
        f"WHERE decision IS NULL AND runs.n = run AND space || '' = ''{whose} GROUP BY 1, 2"
    )
    return {(name, version): created for name, version, created in tx.rows(sql, named)}
