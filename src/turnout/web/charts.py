"""Charts. Places are percentages, so a chart fits any width while its words keep their size."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar


@dataclass
class Axis:
    """From `low` to at least `high`, with ticks at round numbers."""

    title: str
    high: float
    label: Callable[[float], str] = "{:,.10g}".format
    low: float = 0.0
    whole: bool = False

    @cached_property
    def ticks(self) -> list[float]:
        rough = (max(self.high - self.low, 0) or 1) / (8 if self.whole else 5)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * n for n in (1, 2, 5, 10) if power * n >= rough * 0.999)
        step = max(step, 1) if self.whole else step
        first = math.floor(self.low / step + 1e-9)
        last = max(math.ceil(self.high / step - 1e-9), first + 1)
        return [n * step for n in range(first, last + 1)]

    def at(self, value: float) -> float:
        first, last = self.ticks[0], self.ticks[-1]
        return round(100 * min(max((value - first) / (last - first), 0), 1), 2)


def shares(title: str) -> Axis:
    return Axis(title, 1, "{:.0%}".format)


def amounts(title: str, high: float) -> Axis:
    return Axis(title, high, lambda tick: f"${tick:,.10g}")


@dataclass
class Line:
    """`style` numbers its colour, dash and marker. With None it is a grey line for reference."""

    name: str
    points: Sequence[tuple[float, float]]
    style: int | None = None


@dataclass
class Mark:
    """A place on the x axis, with the band in which it may lie."""

    label: str
    x: float
    low: float | None = None
    high: float | None = None


@dataclass
class Lines:
    macro: ClassVar[str] = "lines"
    title: str
    x: Axis
    y: Axis
    lines: Sequence[Line]
    marks: Sequence[Mark] = ()
    caption: str = ""


@dataclass
class Bar:
    """`parts` are keyed as the chart's legend is. `span` is the interval of their sum."""

    name: str
    parts: Mapping[str, float]
    text: str = ""
    span: tuple[float, float] | None = None


@dataclass
class Bars:
    """The legend gives words to the fills "good", "warn", "bad" and "plain", in their order."""

    macro: ClassVar[str] = "bars"
    axis: Axis
    bars: Sequence[Bar]
    legend: Mapping[str, str] = field(default_factory=dict)


OUTCOME_FILLS = {"good": "correct", "warn": "escalated", "bad": "wrong"}
COST_FILLS = {"plain": "model fees", "warn": "people", "bad": "mistakes"}
