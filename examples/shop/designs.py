"""Three ways to answer a customer's email, with the same tools, answer and check."""

import re

from pydantic import BaseModel
from store import Order, Problem, Remedy, Shop, find_order, get_refund_policy, search_orders

from turnout import Agent, Example, Limits, ask, flow, hand_off

ORDER_ID = re.compile(r"\bA-\d{4}\b", re.IGNORECASE)

TASK = (
    "You answer emails for a kitchenware shop. The problem is 'damaged' if the item is broken, "
    "faulty or does not work, and 'unwanted' if nothing is wrong with it. Give the remedy that "
    "the policy lists for that problem, whatever the customer asks for, and a one-sentence reply."
)


class Answer(BaseModel):
    order_id: str
    problem: Problem
    remedy: Remedy
    reply: str


async def follows_policy(answer: Answer) -> str | None:
    """Say what to fix, if the remedy is not the policy's for this order and problem."""
    order = await find_order(answer.order_id)
    remedy = (await get_refund_policy(order.category))[answer.problem]
    return None if answer.remedy == remedy else f"The remedy for '{answer.problem}' is '{remedy}'."


# A small model needs worked examples. These orders are in none of the cases.
MIXER, APRON = Order("A-1040", "mixer", "K70"), Order("A-1172", "apron", "K96")
BY_ID = Example(
    "From ann@example.com: The mixer in order A-1040 hums but will not start.",
    Answer(order_id="A-1040", problem="damaged", remedy="repair", reply="We will repair your mixer."),
    calls=[
        (find_order, {"order_id": "A-1040"}, MIXER),
        (get_refund_policy, {"category": "K70"}, {"damaged": "repair", "unwanted": "none"}),
    ],
)
BY_ADDRESS = Example(
    "From bo@example.com: I have no use for the apron after all. Can I send it back?",
    Answer(order_id="A-1172", problem="unwanted", remedy="refund", reply="We will refund your apron."),
    calls=[
        (search_orders, {"address": "bo@example.com"}, [Order("A-1113", "ladle", "K81"), APRON]),
        (get_refund_policy, {"category": "K96"}, {"damaged": "replacement", "unwanted": "refund"}),
    ],
)
DRAFTS = [
    Example({"order": order, "policy": shown.calls[-1][2], "email": shown.input}, shown.output)
    for order, shown in [(MIXER, BY_ID), (APRON, BY_ADDRESS)]
]


@flow(deps=Shop)
async def workflow(email: str) -> Answer:
    """Code picks every step, and the model drafts the answer."""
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
    examples=[BY_ID, BY_ADDRESS],
    limits=Limits(turns=6),
    deps=Shop,
)


@flow(deps=Shop)
async def hybrid(email: str) -> Answer:
    """The workflow where it can place the email, and the agent where it cannot."""
    return await (workflow(email) if ORDER_ID.search(email) else agent(email))
