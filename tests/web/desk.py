"""A refund desk for the pages to show. Refunds go to a file in the working folder."""

import asyncio
import os
import signal
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Literal

from turnout import (
    Above,
    Agent,
    Case,
    Context,
    Price,
    Study,
    ToolError,
    ask,
    flow,
    hand_off,
    step,
    tool,
)
from turnout.testing import ScriptedModel, call

MARKUP = '</script></textarea><img id=x src=x onerror="window.ran=1"><script>window.ran=1</script>'


@tool.read
def list_charges(invoice: str) -> list[dict]:
    """List the charges on an invoice."""
    return [{"invoice": invoice, "amount": 400, "day": day} for day in ("2 May", "3 May")]


@tool.write(approve=Above(amount=50))
async def refund(invoice: str, amount: Decimal) -> str:
    """Refund one invoice."""
    await asyncio.sleep(0.05)  # long enough for a second click to arrive meanwhile
    with open("ledger", "a") as ledger:
        ledger.write(f"{invoice} {amount}\n")
    if Path("die").exists():
        Path("die").unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    return f"receipt for {invoice}"


@flow
async def dispute(email: str) -> str:
    if "lawyer" in email:
        hand_off("The customer mentions a lawyer.", findings={"topic": "legal"})
    invoice = email.split()[-1]
    charges = await list_charges(invoice)
    return await refund(invoice, charges[-1]["amount"])


@tool.write(approve=False)
def log_failure(text: str) -> None:
    """Keep a note for the auditors."""


@step
async def refund_and_confirm(invoice: str) -> str:
    receipt = await refund(invoice, Decimal(20))
    if not (asked := Path(f"asked about {invoice}")).exists():
        asked.touch()
        raise ConnectionError("The bank did not confirm.")
    return receipt


@flow
async def audited(invoice: str) -> str:
    try:
        return await refund_and_confirm(invoice)
    except ConnectionError as error:
        await log_failure(str(error))
        return await refund_and_confirm(invoice)


@tool.read
def echo(text: str) -> str:
    """Say it again."""
    return f"result {MARKUP}"


@tool.read
def fail(text: str) -> str:
    """Never works."""
    raise ToolError(f"error {MARKUP}")


@tool.write
def post(text: str) -> None:
    """Publish a text."""
    Path("posted").write_text(text)


def script(request):
    if request.tools and request.messages[-1].role != "tool":
        return [call("echo", text=MARKUP), call("fail", text=MARKUP)]
    return f"reply {MARKUP}"


model = ScriptedModel(script, price=Price(input=2, output=10))
parrot = Agent(f"instructions {MARKUP}", tools=[echo, fail], model=model, name="parrot")


@flow
async def relay(text: str) -> str:
    return await ask("Repeat it.", await echo(text), model=model)


@flow
async def publish(text: str) -> None:
    await parrot(text)
    await post(text)


marked = Study(
    name=f"study {MARKUP}",
    designs={f"=1+1 {MARKUP}": relay, "parrot": parrot},
    cases=[Case(id=f"id {MARKUP}", input=f"input {MARKUP}", expected=MARKUP, tags=[MARKUP])],
    repeats=2,
)


@dataclass
class Receipt:
    number: str
    cents: int
    instant: bool


def at_most_400(amount: Decimal, ctx: Context[dict]) -> str | None:
    """It needs what the flow has put in its deps."""
    return None if 0 < amount <= ctx.deps["paid"] else f"Only {ctx.deps['paid']} was paid."


@tool.write(once_per="invoice", check=at_most_400)
async def pay_back(invoice: str, amount: Decimal) -> Receipt:
    """Refund one invoice."""
    await refund.fn(invoice, amount)
    return Receipt(f"R-{invoice}", int(amount * 100), instant=True)


@flow(deps=dict)
async def checked(email: str, ctx: Context[dict]) -> str:
    ctx.deps["paid"] = 400
    receipt = await pay_back(email.split()[-1], Decimal(400))
    if "reply" in email:
        await ask("Draft the reply.", email, model="anthropic:claude-sonnet-5-6")
    return f"{receipt.number!r}, {receipt.cents} cents, instant {receipt.instant}"


@flow
async def fragile(text: str) -> str:
    if not Path("mended").exists():
        raise LookupError("the carrier's Zürich depot is closed")
    return "shipped"


@dataclass
class Address:
    street: str
    zip: str


@tool.write
def ship(
    to: Address,
    speed: Literal["slow", "fast"],
    signed: bool,
    tags: list[str],
    note: str | None,
    boxes: int,
) -> list:
    """Send a parcel."""
    return [to.zip, speed, signed, tags, note, boxes]


@flow
async def shipping(text: str) -> list:
    return await ship(Address("1 Mill Lane", "04109"), "slow", False, [], None, 1)


@dataclass
class Booked:
    total: Decimal
    day: date


@tool.write
def book(account: str, day: date, parts: list[Decimal], tip: Decimal | None) -> Booked:
    """Book a payment in parts. The bank never answers."""
    Path("ledger").write_text(f"{account!r} {day} {' '.join(map(str, parts))} {tip}")
    raise TimeoutError


@flow
async def booking(text: str) -> str:
    booked = await book(" 007 ", date(2027, 1, 2), [Decimal("1.10")], None)
    return f"{booked.total} on {booked.day}"
