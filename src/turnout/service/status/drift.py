"""Whether a design's traffic has left its baseline by more than chance explains.

Each measure is a share of runs, and each is compared with its baseline's by Fisher's exact test
(with the mid-p value). The chance of a false alarm is divided among a year of daily checks, the
designs and the measures. So it holds however the checks overlap, and although they all use the same
baseline.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from turnout.economics.intervals import log_choices
from turnout.service.status.tally import RunTally
from turnout.text import dollars, percent

ALPHA, CHECKS = 0.05, 365
LATEST = 500  # runs that are also tested alone, since a long period dilutes a new change
FEE_SLACK = 1.1  # a run's fees are high only if they pass the baseline's figure by a tenth

# Each measure's part of ALPHA: over the whole period, and over the latest runs. The off-path share
# gets the most, since it is what decides which design should steer.
PARTS = {
    "off_path": (0.04, 0.7),
    "handed_off": (0.04, 0.04),
    "failed": (0.03, 0.03),
    "wrong": (0.06, 0.0),
    "fees": (0.03, 0.0),
    "fee_tail": (0.03, 0.0),
}
_FEE_PERCENTILES = {"fees": 0.5, "fee_tail": 0.95}
_WORDS = {
    "off_path": "off-path share",
    "handed_off": "share handed off",
    "failed": "share that failed",
    "wrong": "wrong rate among graded runs",
}


class Share(NamedTuple):
    """So many runs `of` so many. For fees, it counts the runs that cost `over` so many dollars."""

    runs: int
    of: int
    over: float | None = None

    @property
    def value(self) -> float:
        return self.runs / self.of if self.of else 0.0

    def __str__(self) -> str:
        return f"{percent(self.value)}% ({self.runs:,} of {self.of:,})"


Measures = Mapping[str, Share]


@dataclass(frozen=True)
class Movement:
    """A measure that has moved beyond chance. A rise is drift; a fall is only reported."""

    design: str
    measure: str
    before: Share
    now: Share
    latest: bool

    @property
    def rose(self) -> bool:
        return self.now.value > self.before.value

    @property
    def text(self) -> str:
        what = _WORDS.get(self.measure) or f"share with fees over {dollars(self.now.over)}"
        moved, where = "rose" if self.rose else "fell", " in its latest runs" * self.latest
        return f"{self.design}: the {what} {moved} from {self.before} to {self.now}{where}."


def measures(tally: RunTally, baseline: Measures | None = None) -> dict[str, Share]:
    """A design's shares. Its fees are held against the baseline's figures, or else its own."""
    counts, fees = tally.counts(), sorted(tally.sampled_fees())
    stopped = counts["runs"] - counts["running"]
    found = {name: Share(counts[name], stopped) for name in ("off_path", "handed_off", "failed")}
    found["wrong"] = Share(counts["wrong"], counts["graded"])
    for name, rank in _FEE_PERCENTILES.items() if fees else ():
        if baseline is None:
            over: float | None = fees[int(rank * len(fees))] * FEE_SLACK
        else:
            over = baseline[name].over if name in baseline else None
        if over is not None:
            found[name] = Share(sum(fee > over for fee in fees), len(fees), over)
    return found


def changes(
    design: str, before: Measures, whole: Measures, latest: Measures, designs: int = 1
) -> Iterator[Movement]:
    """At most one change for each measure. `designs` is how many are being checked."""
    for name, (of_whole, of_latest) in PARTS.items():
        if name not in before or name not in whole:
            continue
        tests = [(whole[name], of_whole + of_latest)]
        if of_latest and latest[name].of < whole[name].of:
            tests = [(latest[name], of_latest), (whole[name], of_whole)]
        moved = [
            Movement(design, name, before[name], now, now is not whole[name])
            for now, part in tests
            if chance(before[name], now) < ALPHA * part / CHECKS / designs
        ]
        yield from sorted(moved, key=lambda change: not change.rose)[:1]


def chance(before: Share, now: Share) -> float:
    """With no real change, the chance of a move this far in this direction."""
    if now.value < before.value:
        before, now = now, before
    marked, total = before.runs + now.runs, before.of + now.of
    if now.value == before.value or not (before.of and now.of):
        return 1.0
    term = math.exp(
        log_choices(now.of, now.runs)
        + log_choices(before.of, before.runs)
        - log_choices(total, marked)
    )
    tail = term / 2
    for k in range(now.runs, min(marked, now.of)):
        term *= (now.of - k) * (marked - k) / ((k + 1) * (before.of - marked + k + 1))
        tail += term
        if term <= tail * 1e-9:
            break
    return tail
