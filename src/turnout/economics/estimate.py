"""The cost model's answer: which design is cheaper, and what would change that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from turnout.economics.cost_model import (
    KINDS,
    MOST,
    Assumptions,
    Expectation,
    agent,
    break_even_recovery,
    workflow,
)
from turnout.economics.routes import Route, Routed, routed
from turnout.text import dollars

SWING = 0.25
LEVEL = 1e-12
# These change the monthly and cached figures, never the decision.
_NOT_DECISIVE = ("volume", "price_cache_read", "price_cache_write")


@dataclass(frozen=True)
class Sensitivity:
    """One input moved down and up. A gap is the agent's all-in cost less the workflow's.

    `flips_at` is the nearest value at which the other design is cheaper, and `distance` is how far
    off that is, as a share of the input's own size.
    """

    name: str
    value: float
    low: float
    high: float
    gap_at_low: float
    gap_at_high: float
    flips_at: float | None
    distance: float | None


@dataclass(frozen=True)
class Estimate:
    """What `estimate` found.

    Attributes:
        assumed: The inputs that were left at their defaults.
        cheaper: "workflow", "agent", or None if they cost the same.
        crossover: The lowest off-path share at which the cheaper design changes.
        always: The design that is cheaper at every off-path share, if there is no crossover.
        loop_pays_above: The share of requests that the agent must save from a hand-off to earn
            its extra fees.
        sensitivity: Every input that bears on the decision, those nearest to flipping it first.
    """

    inputs: Assumptions
    assumed: list[str]
    workflow: Expectation
    agent: Expectation
    cheaper: str | None
    crossover: float | None
    always: str | None
    break_even_recovery: float
    loop_pays_above: float | None
    sensitivity: list[Sensitivity]
    routed: Routed | None

    @property
    def outcomes(self) -> dict[str, Expectation]:
        routes = {"routed": self.routed.outcome} if self.routed else {}
        return {"workflow": self.workflow, "agent": self.agent, **routes}

    @property
    def monthly(self) -> dict[str, dict[str, float]]:
        """Each design's `fees`, `cached_fees` and all-in `cost` at the assumed volume."""
        parts = ("fees", "cached_fees", "cost")
        return {
            name: {part: getattr(outcome, part) * self.inputs.volume for part in parts}
            for name, outcome in self.outcomes.items()
        }

    @property
    def headline(self) -> str:
        gap = dollars(abs(self.agent.cost - self.workflow.cost))
        lead = f"The {self.cheaper} is cheaper by {gap}" if self.cheaper else "Both cost the same"
        said = f"{lead} a request, all-in, with {self.inputs.off_path:.1%} of requests off-path."
        if self.routed:
            said += f" The routed design costs {dollars(self.routed.outcome.cost)}."
        if min(outcome.cost for outcome in self.outcomes.values()) >= self.inputs.escalated_cost:
            said += (
                f" No design beats sending everything to a person, at "
                f"{dollars(self.inputs.escalated_cost)}."
            )
        return said

    @property
    def details(self) -> list[str]:
        a, said = self.inputs, []
        if self.crossover is not None:
            first = _cheaper(replace(a, off_path=self.crossover / 2))
            second = "agent" if first == "workflow" else "workflow"
            said.append(
                f"Crossover: the {first} is cheaper up to {self.crossover:.1%} off-path, "
                f"then the {second}."
            )
        elif self.always:
            said.append(f"No crossover: the {self.always} is cheaper at every off-path share.")
        said.append(
            f"Break-even recovery: for {a.agent_turns} turns to be as reliable as "
            f"{a.workflow_steps} steps, the agent must mend {self.break_even_recovery:.1%} of its "
            f"errors (assumed: {a.recovery:.1%})."
        )
        if self.loop_pays_above:
            said.append(
                f"The loop earns its extra fees if it spares {self.loop_pays_above:.1%} of "
                "requests a hand-off."
            )
        return said

    @property
    def caveat(self) -> str:
        return (
            f"Nothing here was measured, and {len(self.assumed)} of the {len(KINDS)} inputs are "
            "defaults. `turnout compare` measures your own designs on your own cases."
        )

    def to_json(self) -> dict[str, Any]:
        words = {"headline": self.headline, "details": self.details, "caveat": self.caveat}
        return {**asdict(self), "monthly": self.monthly, **words}


def estimate(*, routes: Sequence[Route] = (), **inputs: float) -> Estimate:
    """Price a workflow against an agent. `inputs` are the fields of `Assumptions`."""
    a = Assumptions().changed(inputs)
    fixed, loop = workflow(a), agent(a)
    crossover = _flip(replace(a, off_path=0), "off_path", 1)
    extra = max(loop.fees - fixed.fees, 0.0)
    rows = [_sensitivity(a, name) for name in KINDS if name not in _NOT_DECISIVE]
    rows.sort(key=lambda r: (r.distance is None, r.distance or -abs(r.gap_at_high - r.gap_at_low)))
    return Estimate(
        inputs=a,
        assumed=[name for name in KINDS if name not in inputs],
        workflow=fixed,
        agent=loop,
        cheaper=_cheaper(a),
        crossover=crossover,
        always=_cheaper(replace(a, off_path=0.5)) if crossover is None else None,
        break_even_recovery=break_even_recovery(a),
        loop_pays_above=extra / a.escalated_cost if extra < a.escalated_cost else None,
        sensitivity=rows,
        routed=routed(routes, a) if routes else None,
    )


def _gap(a: Assumptions) -> float:
    return agent(a).cost - workflow(a).cost


def _cheaper(a: Assumptions) -> str | None:
    gap = _gap(a)
    return None if abs(gap) < LEVEL else "workflow" if gap > 0 else "agent"


def _sensitivity(a: Assumptions, name: str) -> Sensitivity:
    value, kind = getattr(a, name), KINDS[name]
    # A step success of 0.97 is known as well as its 0.03 of errors is, so that is its size.
    size = (min(value, 1 - value) or 0.1) if kind == "share" else value or 1
    swing = max(round(SWING * size), 1) if kind == "calls" else SWING * size
    least = 1 if kind == "calls" else 0
    most = 1 if kind == "share" else min(1000 * size, MOST[kind])
    low, high = max(value - swing, least), min(value + swing, most)
    flips = [at for end in (least, most) if (at := _flip(a, name, end)) is not None]
    nearest = min(flips, key=lambda at: abs(at - value), default=None)
    distance = None if nearest is None else abs(nearest - value) / size
    at_low, at_high = (_gap(a.changed({name: moved})) for moved in (low, high))
    return Sensitivity(name, value, low, high, at_low, at_high, nearest, distance)


def _flip(a: Assumptions, name: str, end: float) -> float | None:
    """The first value, from the input's own to `end`, at which the other design is cheaper."""
    start, leader = getattr(a, name), _cheaper(a)

    def value(part: float) -> float:
        exact = float(start * (1 - part) + end * part)
        return round(exact) if KINDS[name] == "calls" else min(exact, max(start, end))

    def cheaper(part: float) -> str | None:
        return _cheaper(a.changed({name: value(part)}))

    # The gap can turn back, so walk out from the start in growing steps before halving.
    near = 0.0
    for far in ((step / 40) ** 3 for step in range(1, 41)):
        found = cheaper(far)
        leader = leader or found
        if found not in (leader, None):
            for _ in range(40):
                middle = (near + far) / 2
                near, far = (near, middle) if cheaper(middle) == found else (middle, far)
            return value(far)
        near = far
    return None
