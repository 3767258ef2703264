"""The price of a design that routes each request to a workflow, an agent or a person."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields

from turnout.economics.cost_model import Assumptions, Expectation, agent, calls, person, workflow
from turnout.economics.costs import number
from turnout.errors import TurnoutError

DESIGNS = {"workflow": workflow, "agent": agent, "person": person}
DEFAULT_CAP = 12


@dataclass(frozen=True)
class Route:
    """A share of traffic and what handles it.

    Args:
        kind: "workflow", "agent" or "person".
        cap: An agent's turn limit. By default 12, or `agent_turns` if that is more.
        inputs: The assumptions that differ on this route. It shares all the others.
    """

    name: str
    share: float
    kind: str = "workflow"
    cap: int | None = None
    inputs: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class PricedRoute:
    """One route with its cost. `ceiling` is the fees of a request that runs to the route's cap."""

    name: str
    share: float
    kind: str
    outcome: Expectation
    ceiling: float


@dataclass(frozen=True)
class Routed:
    """The cost of a routed design.

    `ceiling` is the mean fees if every agent ran to its cap; `dearest`, one request's most.
    """

    routes: list[PricedRoute]
    outcome: Expectation
    ceiling: float
    dearest: float


def routed(routes: Sequence[Route], assumptions: Assumptions) -> Routed:
    priced = []
    for route in routes:
        try:
            priced.append(_price(route, assumptions))
        except TurnoutError as error:
            raise TurnoutError(f'Route "{route.name}": {error}') from None
    total = sum(route.share for route in priced)
    if abs(total - 1) > 0.0101:  # lets three shares of 33% pass
        raise TurnoutError(
            f"The routes' shares add up to {total:.1%}, not 100%. Change them, or add a route of "
            "kind person for the rest."
        )
    mean = {
        part.name: sum(route.share * getattr(route.outcome, part.name) for route in priced) / total
        for part in fields(Expectation)
    }
    ceiling = sum(route.share * route.ceiling for route in priced) / total
    return Routed(priced, Expectation(**mean), ceiling, max(r.ceiling for r in priced if r.share))


def _price(route: Route, assumptions: Assumptions) -> PricedRoute:
    if route.kind not in DESIGNS:
        raise TurnoutError(f'kind must be workflow, agent or person, not "{route.kind}".')
    if route.cap is not None and route.kind != "agent":
        raise TurnoutError("only a route of kind agent has a cap.")
    a = assumptions.changed(route.inputs)
    cap = max(DEFAULT_CAP, a.agent_turns) if route.cap is None else calls("cap", route.cap)
    if cap < a.agent_turns:
        raise TurnoutError(
            f"agent_turns ({a.agent_turns}) is over the cap ({cap}). Give the route its own "
            "agent_turns, or a higher cap."
        )
    design = DESIGNS[route.kind]
    ceiling = design(a.changed({"agent_turns": cap})).fees
    return PricedRoute(route.name, number("share", route.share, 1), route.kind, design(a), ceiling)
