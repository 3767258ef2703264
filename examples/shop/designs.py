"""Three ways to answer a customer's email, with the same tools, answer and check."""

import re

from pydantic import BaseModel
from store import Order, Problem, Remedy, Shop, find_order, get_refund_policy, search_orders

from turnout import Agent, Example, Limits, ask, flow, hand_off

ORDER_ID = re.compile(r"\bA-\d{4}\b", re.IGNORECASE)

TASK = (
    "You answer emails for a kitchenware shop. The problem is 'damaged' if the item is broken, "
    "faulty or does not work, and 'unwanted' if nothing is wrong with it. Give the remedy that "
    "the policy lists for that problem, whatever the customer asks for."
)


class Answer(BaseModel):
    item: str
    order_id: str
    problem: Problem
    remedy: Remedy


async def follows_policy(answer: Answer) -> str | None:
    """Say what to fix, if the remedy is not the policy's for this order and problem."""
    order = await find_order(answer.order_id)
    remedy = (await get_refund_policy(order.category))[answer.problem]
    if answer.remedy != remedy:
        return f"The remedy for the {answer.problem} {order.item} in {order.id} is '{remedy}'."
    return None


# A small model needs worked examples. These orders are in none of the cases.
MIXER = Order("mixer", "A-1040", "K70")
APRON = Order("apron", "A-1172", "K96")
LADLE = Order("ladle", "A-1113", "K81")
EXAMPLES = [
    Example(
        "From ann@example.com: The mixer in order A-1040 hums but will not start.",
        Answer(item="mixer", order_id="A-1040", problem="damaged", remedy="repair"),
        calls=[
            (find_order, {"order_id": "A-1040"}, MIXER),
            (get_refund_policy, {"category": "K70"}, {"damaged": "repair", "unwanted": "none"}),
        ],
    ),
    Example(
        "From bo@example.com: I have no use for the apron after all. Can I send it back?",
        Answer(item="apron", order_id="A-1172", problem="unwanted", remedy="refund"),
        calls=[
            (search_orders, {"address": "bo@example.com"}, [APRON, LADLE]),
            (get_refund_policy, {"category": "K96"}, {"damaged": "repair", "unwanted": "refund"}),
        ],
    ),
    Example(
        "From cy@example.com: The ladle is fine, but I already have one. Order A-1113.",
        Answer(item="ladle", order_id="A-1113", problem="unwanted", remedy="none"),
        calls=[
            (find_order, {"order_id": "A-1113"}, LADLE),
            (get_refund_policy, {"category": "K81"}, {"damaged": "refund", "unwanted": "none"}),
        ],
    ),
]
# The same examples for the workflow, where code has already made the calls.
DRAFTS = [
    Example({"order": order, "policy": shown.calls[-1][2], "email": shown.input}, shown.output)
    for order, shown in zip([MIXER, APRON, LADLE], EXAMPLES, strict=True)
]


@flow(deps=Shop)
async def workflow(email: str) -> Answer:
    """Code picks every step, and the model fills in the answer."""
    found = ORDER_ID.search(email)
    if not found:
        hand_off("The email gives no order id.", off_path=True)
    order = await find_order(found[0])
    policy = await get_refund_policy(order.category)
    facts = {"order": order, "policy": policy, "email": email}
    return await ask(TASK, facts, output=Answer, check=follows_policy, examples=DRAFTS)


# The model picks every step.
agent = Agent(
    f"{TASK} First find the order: by its id if the email gives one, otherwise by the sender's "
    "address. Then get the policy for that order's category.",
    tools=[find_order, search_orders, get_refund_policy],
    output=Answer,
    check=follows_policy,
    examples=EXAMPLES,
    limits=Limits(turns=6),
    deps=Shop,
)


@flow(deps=Shop)
async def hybrid(email: str) -> Answer:
    """The workflow where it can place the email, and the agent where it cannot."""
    return await (workflow(email) if ORDER_ID.search(email) else agent(email))
