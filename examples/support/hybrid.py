"""A workflow with one agentic step: a read-only investigator for disputes."""

import prompts as p
from billing import Billing
from tools import READS, get_payments, list_invoices, refund, report_bug, set_vat_number

from turnout import Agent, Context, Limits, ask, flow, hand_off, route

investigate = Agent(
    p.INVESTIGATE, output=p.Findings, check=p.is_theirs, examples=p.INVESTIGATED,
    tools=READS, read_only=True, limits=Limits(turns=6), name="investigate",
)  # fmt: skip


async def settle(invoice: str, amount: int) -> str:
    return await refund(invoice, amount) if amount else f"Nothing is owed to you on {invoice}."


async def billing(email: str) -> str:
    """A double charge, or a question about what was charged."""
    told = {"invoices": await list_invoices(), "email": email}
    pick = await ask(p.PICK, told, output=p.Pick, check=p.is_theirs, name="pick")
    return await settle(pick.invoice_id, (await get_payments(pick.invoice_id)).overpaid)


async def dispute(email: str) -> str:
    """Wants money back for something that was cancelled, never arrived or is not wanted."""
    findings = await investigate(email)
    return await settle(findings.invoice_id, findings.refund)


async def account(email: str) -> str:
    """A new or wrong VAT number."""
    vat = await ask(p.VAT, email, output=p.Vat, check=p.is_in_the_email, name="extract")
    return await set_vat_number(vat.number or hand_off("No VAT number is given.", off_path=True))


async def bug(email: str) -> str:
    """The software crashes or misbehaves."""
    return await report_bug(email)


async def legal(email: str) -> str:
    """Mentions a lawyer or a court."""
    hand_off("The email mentions legal action.")


async def answer(email: str, branches: list) -> str:
    told = {"email": email, "facts": await route(email, branches, examples=p.SORTED)}
    return await ask(p.DRAFT, told, check=p.names_the_invoice, examples=p.DRAFTED, name="draft")


@flow(deps=Billing.connect)
async def hybrid(email: str, ctx: Context[Billing]) -> str:
    ctx.deps.sign_in(email)
    return await answer(email, [billing, dispute, account, bug, legal])
