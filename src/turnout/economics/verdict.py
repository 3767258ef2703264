"""Which design is cheapest all-in, whether the cases show it, and the words that say so."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from turnout.economics.costs import LARGEST, Costs, Scored, case_means
from turnout.economics.intervals import Interval, share
from turnout.economics.paired import Designs, Sample, Traffic, priced
from turnout.text import counted, dollars

BASELINE = "send everything to a person"
MOST_UNSCORED = 0.1
THIN = 30
MOST_CASES = 100_000


@dataclass(frozen=True)
class Margin:
    """What the leader saves on each request against one rival, paired by case."""

    rival: str
    saving: Interval
    cases: int
    settled: bool


@dataclass(frozen=True)
class Verdict:
    """`winner` is a design shown to beat every other and the baseline; `leader` only leads."""

    headline: str
    details: list[str] = field(default_factory=list)
    winner: str | None = None
    leader: str | None = None
    settled: bool = False
    withheld: bool = False
    margins: list[Margin] = field(default_factory=list)
    more_cases: int | None = None
    cases: int = 0
    alpha: float = 0.05

    @property
    def text(self) -> str:
        return " ".join([self.headline, *self.details])

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "text": self.text}


@dataclass(frozen=True)
class Flip:
    """Past this price of a wrong reply, `leader` is the cheapest."""

    wrong: float
    leader: str
    text: str


def all_in(trials: Sequence[Scored], costs: Costs, traffic: Traffic | None = None) -> Interval:
    """A design's all-in dollars a request."""
    if not trials:
        return Interval(0.0, 0.0, costs.worst(trials))
    return priced(trials, costs).interval(traffic=traffic)


def verdict(
    designs: Designs,
    costs: Costs,
    *,
    alpha: float = 0.05,
    unscored: Mapping[str, int] | None = None,
    traffic: Traffic | None = None,
) -> Verdict:
    """Name a winner only if its paired interval against every other row lies above zero.

    Having to beat every rival is what keeps false winners under `alpha` with many designs.
    """
    rows = _rows(designs, costs)
    cases = len(rows[BASELINE].values)
    if reason := _unfit(designs, rows, unscored or {}):
        return Verdict(f"No verdict: {reason}", withheld=True, cases=cases, alpha=alpha)
    leader, *rivals = _ranked(rows, traffic)
    gaps = {rival: rows[rival] - rows[leader] for rival in rivals}
    savings = {rival: gap.interval(alpha, traffic) for rival, gap in gaps.items()}
    unbeaten = [rival for rival in rivals if savings[rival].low <= 0]
    # Short of a winner, the leader and the rival were both picked from the data: any pair could
    # have come up, so each gets its share of alpha.
    strict = alpha / max(math.comb(len(designs), 2), 1)
    beaten = [r for r in rivals if not unbeaten or gaps[r].interval(strict, traffic).low > 0]
    margins = [Margin(r, savings[r], len(gaps[r].values), r in beaten) for r in rivals]
    lead = _lead(margins[0], alpha)
    found = Verdict("", [], None, leader, not unbeaten, margins=margins, cases=cases, alpha=alpha)

    if not unbeaten and leader == BASELINE:
        headline = f"No design is recommended: {_named(leader)} is cheaper {lead}."
        return replace(found, headline=headline)
    if not unbeaten:
        others = [f"It also beats {_listed(rivals[1:])}."] if rivals[1:] else []
        headline = f"{leader} is the cheapest all-in. It is cheaper {lead}."
        return replace(found, winner=leader, headline=headline, details=others)

    if margins[0].saving.value > 1e-9:
        headline = f"Too close to call. So far {_named(leader)} leads: cheaper {lead}."
    else:
        headline = f"Too close to call. {leader} and {_named(rivals[0])} are level so far."
    details = ["No design has beaten a person yet, so none is recommended."] * (leader == BASELINE)
    facts = [f"{_named(leader)} is cheaper than {_listed(beaten)}"] if beaten else []
    contenders = [name for name in (leader, *rivals) if name != BASELINE][:2]
    if len(contenders) == 2:
        facts += _differences({name: designs[name] for name in contenders}, strict, traffic)
    details.append(f"Settled: {'; '.join(facts)}." if facts else "Nothing is settled yet.")
    more = more_cases([gaps[rival] for rival in unbeaten], cases, alpha, traffic)
    if more is None:
        details.append("The gap is too small for more cases to be likely to settle it.")
    else:
        details.append(f"If the gap holds, about {counted(more, 'more case')} would settle it.")
    if cases < THIN:
        details.append(
            f"The data is too thin for a failure rate: a design that made no mistake in "
            f"{counted(cases, 'case')} could still be wrong on {share(0, cases).high:.0%}."
        )
    return replace(found, headline=headline, details=details, more_cases=more)


def wrong_cost_flips(designs: Designs, costs: Costs, traffic: Traffic | None = None) -> list[Flip]:
    """The nearest prices of a wrong reply, below and above the given one, that change the lead."""
    designs = {name: trials for name, trials in designs.items() if trials}
    if not designs:
        return []
    rows, free, unit = (
        _rows(designs, replace(costs, wrong=price)) for price in (costs.wrong, 0.0, 1.0)
    )
    leader, *rivals = _ranked(rows, traffic)
    slope = {name: unit[name].mean(traffic) - free[name].mean(traffic) for name in rows}
    below, above = [], []
    for rival in rivals:
        steeper = slope[leader] - slope[rival]
        if abs(steeper) > 1e-9:
            price = (free[rival].mean(traffic) - free[leader].mean(traffic)) / steeper
            if steeper > 0 and price <= LARGEST:
                above.append((price, rival))
            elif steeper < 0 and price > 1e-9:
                below.append((price, rival))
    nearest = [("less", *max(below))] if below else []
    nearest += [("more", *min(above))] if above else []
    words = "If a wrong reply cost {} than {}, {} would lead."
    return [
        Flip(price, rival, words.format(side, dollars(price), _named(rival)))
        for side, price, rival in nearest
    ]


def _rows(designs: Designs, costs: Costs) -> dict[str, Sample]:
    rows = {name: priced(trials, costs) for name, trials in designs.items()}
    everything = {case: costs.escalated for row in rows.values() for case in row.values}
    return {**rows, BASELINE: Sample(everything, costs.escalated, costs.escalated)}


def _ranked(rows: Mapping[str, Sample], traffic: Traffic | None) -> list[str]:
    """Cheapest first. A design that only ties with a person has not beaten one."""
    return sorted(rows, key=lambda name: (round(rows[name].mean(traffic), 9), name != BASELINE))


def _unfit(designs: Designs, rows: Mapping[str, Sample], unscored: Mapping[str, int]) -> str:
    for name, trials in designs.items():
        lost = unscored.get(name, 0)
        if lost > MOST_UNSCORED * (lost + len(trials)):
            return (
                f"{lost} of {lost + len(trials)} trials of {name} are unscored, and the limit is "
                f"{MOST_UNSCORED:.0%}. Mend the provider or the grader, and run the study again."
            )
        if not trials:
            return f"{name} has no scored trial."
    if not designs or not set.intersection(*(set(row.values) for row in rows.values())):
        return "no case was scored for every design."
    return ""


def _differences(pair: Designs, alpha: float, traffic: Traffic | None) -> list[str]:
    """What is known to differ between two designs, though their totals are not."""
    most = max(trial.fees or 0.0 for trials in pair.values() for trial in trials)
    priced_all = all(trial.fees is not None for trials in pair.values() for trial in trials)
    measures: list[tuple[str, Any, float]] = [
        ("{} is wrong less often than {}", lambda trial: trial.outcome == "wrong", 1),
        ("{} hands off less often than {}", lambda trial: trial.outcome == "escalated", 1),
    ]
    if priced_all:
        measures.append(("{} has lower model fees than {}", lambda trial: trial.fees, most))
    facts = []
    for words, measure, ceiling in measures:
        first, second = (
            Sample(case_means((trial.case, measure(trial)) for trial in trials), 0, ceiling)
            for trials in pair.values()
        )
        gap = (second - first).interval(alpha / len(measures), traffic)
        if gap.low > 0 or gap.high < 0:
            facts.append(words.format(*(pair if gap.low > 0 else reversed(list(pair)))))
    return facts


def more_cases(
    gaps: Sequence[Sample], cases: int, alpha: float, traffic: Traffic | None
) -> int | None:
    """How many more cases like these would put every open interval above zero."""

    def settles(total: float) -> bool:
        return all(gap.interval(alpha, traffic, total / cases).low > 0 for gap in gaps)

    few, enough = float(cases), float(cases + MOST_CASES)
    if not settles(enough):
        return None
    while enough / few > 1.02:
        middle = math.sqrt(few * enough)
        few, enough = (few, middle) if settles(middle) else (middle, enough)
    return int(float(f"{math.ceil(enough - cases):.2g}"))


def _lead(margin: Margin, alpha: float) -> str:
    saving = margin.saving
    return (
        f"than {_named(margin.rival)} by {dollars(saving.value)} a request "
        f"({round(100 - 100 * alpha, 1):g}% interval {dollars(saving.low)} to "
        f"{dollars(saving.high)}, paired over {counted(margin.cases, 'case')})"
    )


def _named(name: str) -> str:
    return "sending everything to a person" if name == BASELINE else name


def _listed(names: Sequence[str]) -> str:
    *most, last = map(_named, sorted(names, key=lambda name: name == BASELINE))
    return f"{', '.join(most)} and {last}" if most else last
