"""Code picks every step: classify, extract, apply the policy, draft and review."""

import prompts as p
import tools
from billing import Billing
from hybrid import account, answer, billing, bug, legal, settle

from turnout import Context, ask, flow, hand_off, step


async def dispute(email: str) -> str:
    """Wants money back for something that was cancelled, never arrived or is not wanted."""
    if len(named := p.invoices_in(email)) != 1:
        hand_off("The dispute does not name one invoice.", off_path=True)
    [invoice] = named
    records = {
        "policy": await tools.read_policy(),
        "order": await tools.get_order(invoice),
        "payments": await tools.get_payments(invoice),
        "delivery": await tools.get_delivery(invoice),
    }
    findings = await ask(p.DECIDE, records, output=p.Findings, name="decide")
    return await settle(invoice, findings.refund)


@step(removable=True)
async def review(reply: str, email: str) -> str:
    if not await ask(p.REVIEW, {"email": email, "reply": reply}, output=bool, name="verdict"):
        hand_off("The review turned the reply down.", findings={"draft": reply})
    return reply


@flow(deps=Billing.connect)
async def workflow(email: str, ctx: Context[Billing]) -> str:
    ctx.deps.sign_in(email)
    return await review(await answer(email, [billing, dispute, account, bug, legal]), email)
