"""The off-path share at which the cheapest design changes, as measured."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from functools import cache
from itertools import pairwise

from turnout.economics.intervals import Interval, weighted_sum
from turnout.economics.paired import Traffic
from turnout.economics.standing import BASELINE, Standing

STEPS = 1000


@dataclass(frozen=True)
class LeadChange:
    """An off-path share at which the cheapest design changes.

    `below` is cheaper under `share`, and `above` over it.
    """

    below: str
    above: str
    share: float
    low: float
    high: float


@dataclass(frozen=True)
class Crossover:
    """Each design's all-in cost on and off the paths, and the first change of lead.

    A change counts only where the data shows it: one design is cheaper on the paths, and the other
    off them. Otherwise `share` is None, and `low` to `high` spans the shares at which the design
    that leads on the paths may tie with another; they are None if there are none. With three or
    more designs the lead can change again, and `changes` lists every change. `text` is empty if
    nothing is shown.
    """

    on: dict[str, Interval]
    off: dict[str, Interval]
    below: str
    above: str
    share: float | None
    low: float | None
    high: float | None
    changes: list[LeadChange]
    text: str


def crossover(standing: Standing, off_path: Collection[str]) -> Crossover | None:
    """None unless two designs have cases in common both on and off the paths."""
    all_on, all_off = Traffic(off_path, 0), Traffic(off_path, 1)
    rows = {name: row for name, row in standing.rows.items() if name != BASELINE}
    if len(rows) < 2:
        return None
    shared = set.intersection(*(set(row.values) for row in rows.values()))
    if shared.isdisjoint(off_path) or shared.issubset(off_path):
        return None
    # On the same cases throughout, so that the lines cross where the paired difference is zero.
    rows = {name: row.only(shared) for name, row in rows.items()}
    on = {name: row.interval(traffic=all_on) for name, row in rows.items()}
    off = {name: row.interval(traffic=all_off) for name, row in rows.items()}

    @cache
    def savings(first: str, second: str) -> tuple[Interval, Interval]:
        """What the first saves against the second, on the paths and off them."""
        gap = rows[second] - rows[first]
        return gap.interval(traffic=all_on), gap.interval(traffic=all_off)

    def ties(first: str, second: str) -> list[float]:
        """The shares at which the paired interval holds zero, as in Fieller's method."""
        start, end = savings(first, second)
        shares = (step / STEPS for step in range(STEPS + 1))
        mixed = {f: weighted_sum([(1 - f, start), (f, end)]) for f in shares}
        return [f for f, saving in mixed.items() if saving.low <= 0 <= saving.high]

    def change(below: str, above: str) -> LeadChange | None:
        start, end = savings(below, above)
        if standing.unchecked or not start.low > 0 > end.high:
            return None
        share = start.value / (start.value - end.value)
        tied = [share, *ties(below, above)]
        return LeadChange(below, above, share, min(tied), max(tied))

    first = min(rows, key=lambda name: (on[name].value, off[name].value))
    leaders = [first]
    while overtaken := _overtaker(leaders[-1], on, off):
        leaders.append(overtaken[-1])
    found = [change(*pair) for pair in pairwise(leaders)]
    changes = list(filter(None, found if all(found) else [change(first, leaders[-1])]))
    if changes:
        text = ", then ".join(
            f"{c.above} above {c.share:.0%} (95% interval {c.low:.0%} to {c.high:.0%})"
            for c in changes
        )
        text = f"As the off-path share grows, the cheapest design is {first}, then {text}."
        return Crossover(on, off, **asdict(changes[0]), changes=changes, text=text)

    tied = [share for rival in rows if rival != first for share in ties(first, rival)]
    low, high = min(tied, default=None), max(tied, default=None)
    shown = not (tied or standing.unchecked)
    text = f"{first} is the cheapest design at every off-path share." * shown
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
