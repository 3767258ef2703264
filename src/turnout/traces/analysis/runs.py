"""What is kept of each run once its text is gone: a few numbers, so that any count of runs fits."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from turnout.economics.costs import Outcome
from turnout.models.prices import ASSUMED, Price, listed_price
from turnout.traces.tokens import Size, overhead, sizes
from turnout.traces.trace import Trace

Basis = Literal["recorded", "given", "listed", "assumed"]


@dataclass(slots=True)
class MeasuredRun:
    """The numbers that are kept of one run."""

    id: str
    source: str
    set: str  # its design, or else the file or folder that it came from
    agent: tuple[str, str]  # design and model: only runs that share both are trials of each other
    case: tuple[str, str]  # suite and id; the id is empty where the recording has none
    outcome: Outcome | None
    passed: bool | None
    handed_off: bool
    path: tuple[str, ...]
    model_calls: int
    cost: float
    basis: Basis
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    overhead: int  # tokens in each call
    counted: bool  # every call's tokens were recorded
    approvals: int
    harmed: bool
    regression: bool


def measure(
    trace: Trace, path: tuple[str, ...], given: Price | None
) -> tuple[MeasuredRun, list[Size], list[float]]:
    """The run's numbers, and the size and the dollars of each of its model calls.

    Fees that were not recorded are worked out at the given price, or else at the model's own.
    """
    spoken, fixed = trace.model_turns, overhead(trace)
    found = sizes(trace, fixed)
    fees, counted, listed = [], True, True
    all_sent = all_written = cached = 0
    model = spoken[-1].model if spoken else ""  # a log's history does not name its model
    for turn, (sent, written, _) in zip(spoken, found, strict=True):
        price = given or (_listed(turn.model or model) if trace.cost is None else None)
        listed, price = listed and price is not None, price or ASSUMED
        all_sent, all_written = all_sent + sent, all_written + written
        if turn.usage and turn.usage.input_tokens:
            cached += turn.usage.cached_tokens
            fees.append(turn.usage.cost or price.cost(turn.usage))
        else:
            counted = False
            fees.append((sent * price.input + written * price.output) / 1e6)
    total = sum(fees)
    if trace.cost is not None and total:
        fees = [fee * trace.cost / total for fee in fees]
    priced: Basis = "given" if given else "listed" if listed and spoken else "assumed"
    run = MeasuredRun(
        trace.id,
        trace.source,
        trace.design or trace.group,
        _shared(trace.design, "" if trace.design else model),
        _shared(trace.task, trace.case or ""),
        trace.outcome,
        trace.passed,
        trace.handed_off,
        path,
        len(spoken),
        total if trace.cost is None else trace.cost,
        priced if trace.cost is None else "recorded",
        all_sent,
        all_written,
        cached,
        fixed,
        counted,
        trace.approvals,
        trace.harmed,
        trace.regression,
    )
    return run, found, fees


@lru_cache(maxsize=256)
def _shared(one: str, other: str) -> tuple[str, str]:
    """Runs with an equal pair share its memory."""
    return one, other


@lru_cache(maxsize=256)
def _listed(model: str) -> Price | None:
    return listed_price(model.rpartition("/")[2], None) if 0 < len(model) < 200 else None


def share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
