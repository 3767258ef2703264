"""The billing page's "I was charged twice" button. It needs no model, and passes the same gate."""

import tools
from billing import Billing

from turnout import Context, flow, hand_off


@flow(deps=Billing.connect)
async def charged_twice(invoice: str, ctx: Context[Billing]) -> str:
    owner = ctx.deps.rows("SELECT address FROM invoices WHERE id = ?", invoice)
    ctx.deps.customer = owner[0][0] if owner else hand_off(f"There is no invoice {invoice}.")
    if extra := (await tools.get_payments(invoice)).overpaid:
        return f"You were charged twice, and we are sorry. {await tools.refund(invoice, extra)}"
    return f"Nothing is owed to you on {invoice}."
