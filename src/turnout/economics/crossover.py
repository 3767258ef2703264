"""The off-path share at which the cheapest design changes, as measured."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from turnout.economics.costs import Costs
from turnout.economics.intervals import Interval, weighted_sum
from turnout.economics.paired import Designs, Sample, Traffic, priced

STEPS = 1000


@dataclass(frozen=True)
class Change:
    """`below` is cheaper under `share`, and `above` over it."""

    below: str
    above: str
    share: float
    low: float
    high: float


@dataclass(frozen=True)
class Crossover:
    """Each design's all-in cost on and off the paths, and the first change of lead.

    `share` is None when one design leads at every share. `low` to `high` then spans the shares at
    which it may yet tie with another; they are None if there are none. With three or more designs
    the lead can change again, and `changes` lists every change.
    """

    on: dict[str, Interval]
    off: dict[str, Interval]
    below: str
    above: str
    share: float | None
    low: float | None
    high: float | None
    changes: list[Change]
    text: str

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def crossover(designs: Designs, off_path: Collection[str], costs: Costs) -> Crossover | None:
    """None unless two designs have scored cases in common both on and off the paths."""
    all_on, all_off = Traffic(off_path, 0), Traffic(off_path, 1)
    rows = {name: priced(trials, costs) for name, trials in designs.items() if trials}
    if len(rows) < 2:
        return None
    shared = set.intersection(*(set(row.values) for row in rows.values()))
    if shared.isdisjoint(off_path) or shared.issubset(off_path):
        return None
    # On the same cases throughout, so that the lines cross where the paired difference is zero.
    rows = {
        name: Sample({c: v for c, v in row.values.items() if c in shared}, row.floor, row.ceiling)
        for name, row in rows.items()
    }
    on = {name: row.interval(traffic=all_on) for name, row in rows.items()}
    off = {name: row.interval(traffic=all_off) for name, row in rows.items()}

    def ties(first: str, second: str) -> list[float]:
        """The shares at which the paired interval holds zero, as in Fieller's method."""
        gap = rows[first] - rows[second]
        start, end = gap.interval(traffic=all_on), gap.interval(traffic=all_off)
        shares = (step / STEPS for step in range(STEPS + 1))
        mixed = {f: weighted_sum([(1 - f, start), (f, end)]) for f in shares}
        return [f for f, saving in mixed.items() if saving.low <= 0 <= saving.high]

    first = leader = min(rows, key=lambda name: (on[name].value, off[name].value))
    changes = []
    while overtaken := _overtaker(leader, on, off):
        share, _, rival = overtaken
        tied = [share, *ties(leader, rival)]
        changes.append(Change(leader, rival, share, min(tied), max(tied)))
        leader = rival
    if changes:
        text = ", then ".join(
            f"{c.above} above {c.share:.0%} (95% interval {c.low:.0%} to {c.high:.0%})"
            for c in changes
        )
        text = f"As the off-path share grows, the cheapest design is {first}, then {text}."
        return Crossover(on, off, **asdict(changes[0]), changes=changes, text=text)

    tied = [share for rival in rows if rival != first for share in ties(first, rival)]
    low, high = min(tied, default=None), max(tied, default=None)
    text = f"No design is cheaper than {first} at any off-path share"
    text += f", but a crossover from {low:.0%} to {high:.0%} is not ruled out." if tied else "."
    return Crossover(on, off, first, first, None, low, high, [], text)


def _overtaker(
    leader: str, on: Mapping[str, Interval], off: Mapping[str, Interval]
) -> tuple[float, float, str] | None:
    """The first line to cross under the leader's: where, its off-path cost, and its name."""
    crossings = []
    for name in on:
        behind, ahead = on[name].value - on[leader].value, off[leader].value - off[name].value
        if ahead > 1e-9:
            crossings.append((behind / (behind + ahead), off[name].value, name))
    return min(crossings, default=None)
