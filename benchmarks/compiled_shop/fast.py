"""Written by `turnout compile`. Review it, then commit it.

Learned from 30 runs of 30 cases. Estimated on held-out cases:
36% fewer model calls, and 9% less cost with caching.
"""

from typing import TypeVar

from turnout import Agent
from turnout.runtime.compiled import Route, with_paths
from turnout.runtime.flow import Flow
from turnout.runtime.read_ahead import Rule
from turnout.runtime.sources import EACH, EMAIL, Field, Match

T = TypeVar("T")

RULES = [
    # Saves 9.2% of model calls.
    Rule(
        "get_refund_policy",
        {"category": Field(EACH, "category")},
        after="search_orders",
    ),
    # Saves 8.5% of model calls.
    Rule("search_orders", {"address": EMAIL}),
]


async def find_order_then_get_refund_policy(route: Route) -> None:
    """The agent took this path in 8 cases."""
    order_id = route.one(Match(r"A-\d{4}"), route.request)
    order = await route.read("find_order", {"order_id": order_id})
    category = route.one(Field("category"), order)
    await route.read("get_refund_policy", {"category": category})


def compiled(agent: Agent[T]) -> Flow[T]:
    """Try each path in turn. A request that fits none goes to the agent."""
    return with_paths(
        agent.replace(read_ahead=RULES),
        find_order_then_get_refund_policy,
        falls_back=0.53,
    )


# Once edited, this file is never replaced by `turnout compile`. Checksum: 0a133645
