"""What the models are told, the shapes of their answers, and the checks on those."""

import re

from billing import Billing, Invoice, Payments
from pydantic import BaseModel

from turnout import Context, Example

PICK = "Which of these invoices is the email about?"
VAT = "Copy the new VAT number from the email, or give null if it has none."
DRAFT = (
    "Reply to the customer's email in one or two sentences, in its language. Say only what the "
    "facts say, and name the invoice if there is one."
)
REVIEW = "Does this reply answer the email, politely and without promising anything more?"
DECIDE = "Apply the policy to these records. Give the dollars to refund, or 0."
INVESTIGATE = (
    "A customer disputes a purchase. Find its invoice, then look at its order, its payments, its "
    "delivery and the policy. Give the dollars to refund, or 0."
)
SUPPORT = (
    "You answer a software company's support email. Deal with every matter in it: refund what the "
    "policy allows, change a VAT number, report a bug. Check the records before a refund. Ask a "
    "person about anything else, and whenever a lawyer or a court is mentioned. Then reply in one "
    "or two sentences that name any invoice that you refunded."
)


class Pick(BaseModel):
    invoice_id: str


class Vat(BaseModel):
    number: str | None


class Findings(BaseModel):
    invoice_id: str
    refund: int


def is_theirs(answer: Pick | Findings, ctx: Context[Billing]) -> None:
    ctx.deps.invoice(answer.invoice_id)


def is_in_the_email(answer: Vat, email: str) -> bool:
    """Copy the number exactly as the email gives it."""
    return (answer.number or "").replace(" ", "").upper() in email.replace(" ", "").upper()


def names_the_invoice(reply: str, told: dict) -> str | None:
    due = invoices_in(told["facts"])
    return None if invoices_in(reply) == due else f"Name {' and '.join(due) or 'no invoice'} only."


def invoices_in(text: object) -> list[str]:
    return sorted(set(re.findall(r"INV-\d+", str(text))))


# A small model needs worked examples. Their customer and invoices are in none of the cases.
KIM = "From kim@example.com: "
SORTED = [
    Example(f"{KIM}Why was INV-0907 taken from my card two times?", ["billing"]),
    Example(
        f"{KIM}Search shows an error. Also our VAT number is now BE0999000111.", ["bug", "account"]
    ),
    Example(f"{KIM}The headset I ordered is not here. Refund it, please.", ["dispute"]),
    Example(f"{KIM}Do you sponsor conferences?", ["other"]),
    Example(f"{KIM}I paid double in May, and my attorney will be in touch.", ["billing", "legal"]),
    Example(f"{KIM}Please put VAT number BE0999000111 on our account.", ["account"]),
]
DRAFTED = [
    Example(
        {"email": f"{KIM}Was I charged twice?", "facts": "Nothing is owed to you on INV-0907."},
        "We checked INV-0907, and nothing is owed to you.",
    ),
    Example(
        {"email": f"{KIM}My headset is not here.", "facts": "We have refunded $35 on INV-0911."},
        "We are sorry about that, and have refunded $35 on INV-0911.",
    ),
]
_LOOKED_UP = [
    (
        "list_invoices",
        {},
        [Invoice("INV-0907", "Solo plan", 15), Invoice("INV-0911", "Headset", 35)],
    ),
    ("get_order", {"invoice_id": "INV-0911"}, "confirmed"),
    ("get_payments", {"invoice_id": "INV-0911"}, Payments("INV-0911", 35, 35, 0)),
    ("get_delivery", {"invoice_id": "INV-0911"}, "lost"),
]
_REFUNDED = (
    "refund",
    {"invoice_id": "INV-0911", "amount": 35},
    "We have refunded $35 on INV-0911.",
)
_LOST = f"{KIM}My headset is not here."
INVESTIGATED = [Example(_LOST, Findings(invoice_id="INV-0911", refund=35), _LOOKED_UP)]
SUPPORTED = [Example(_LOST, DRAFTED[1].output, [*_LOOKED_UP, _REFUNDED])]
