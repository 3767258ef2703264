"""A kitchenware shop's records, and the three tools that every design reads them with."""

from dataclasses import dataclass
from typing import Literal

from turnout import Context, ToolError, tool

Problem = Literal["damaged", "unwanted"]
Remedy = Literal["refund", "replacement", "repair", "store credit", "none"]
Policy = dict[Problem, Remedy]


@dataclass
class Order:
    item: str
    id: str
    category: str


@dataclass
class Shop:
    """What the tools see as `ctx.deps`. Yours would hold a database connection."""

    policy_service_up: bool = True


ORDERS = {
    "maya@example.com": [Order("blender", "A-2207", "K12"), Order("chef's knife", "A-2251", "K45")],
    "tom@example.com": [Order("frying pan", "A-2310", "K30"), Order("plates", "A-2342", "K58")],
    "priya@example.com": [Order("kettle", "A-2415", "K12"), Order("wine glasses", "A-2468", "K58")],
    "jonas@example.com": [
        Order("bread knife", "A-2503", "K45"),
        Order("casserole", "A-2577", "K30"),
    ],
    "lucia@example.com": [Order("teapot", "A-2620", "K58"), Order("toaster", "A-2694", "K12")],
    "omar@example.com": [Order("wok", "A-2731", "K30"), Order("scissors", "A-2786", "K45")],
}

POLICIES: dict[str, Policy] = {
    "K12": {"damaged": "replacement", "unwanted": "refund"},  # appliances
    "K30": {"damaged": "repair", "unwanted": "store credit"},  # cookware
    "K45": {"damaged": "replacement", "unwanted": "none"},  # blades
    "K58": {"damaged": "refund", "unwanted": "store credit"},  # tableware
}


@tool.read
def find_order(order_id: str) -> Order:
    """Look up an order by the id in the customer's email."""
    for orders in ORDERS.values():
        for order in orders:
            if order.id == order_id.upper():
                return order
    raise ToolError(f"There is no order {order_id}. Call search_orders with the sender's address.")


@tool.read
def search_orders(address: str) -> list[Order]:
    """List a customer's orders, by their email address."""
    return ORDERS.get(address.lower(), [])


@tool.read
def get_refund_policy(category: str, ctx: Context[Shop]) -> Policy:
    """Get the remedy for each kind of problem, by the category code on an order."""
    if not ctx.deps.policy_service_up:
        raise ToolError("The policy service timed out.")
    if category not in POLICIES:
        raise ToolError(f"There is no category {category}. Use the code on the order.")
    return POLICIES[category]
