"""The model picks every step: once on its own, and once inside guardrails."""

import re

import prompts as p
from billing import Billing
from tools import READS, ask_a_person, refund, report_bug, set_vat_number, was_paid

from turnout import Agent, Context, Limits, flow, tool

OTHERS = [*READS, set_vat_number, report_bug, ask_a_person]


def agrees_with_the_books(reply: str, ctx: Context[Billing]) -> str | None:
    """A reply names only the customer's own invoices, and claims no refund that was not made."""
    named = [ctx.deps.payments(invoice) for invoice in p.invoices_in(reply)]
    if re.search(r"\b(have|has been|was|will be) refunded", reply) and not any(
        payments.refunded for payments in named
    ):
        return "The books show no refund on an invoice that you name. Say only what was done."
    return None


_guarded = Agent(
    p.SUPPORT,
    tools=[*OTHERS, refund],
    check=agrees_with_the_books,
    examples=p.SUPPORTED,
    limits=Limits(turns=8),
    name="support",
)
# The same refund with no gate, and no check on the reply. It is here to be compared, not copied.
_ungated = tool.write(approve=False, check=was_paid)(refund.fn)
_unguarded = _guarded.replace(tools=[*OTHERS, _ungated], check=None)


@flow(deps=Billing.connect)
async def agent(email: str, ctx: Context[Billing]) -> str:
    ctx.deps.sign_in(email)
    return await _unguarded(email)


@flow(deps=Billing.connect)
async def guarded(email: str, ctx: Context[Billing]) -> str:
    ctx.deps.sign_in(email)
    return await _guarded(email)
