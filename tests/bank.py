"""Designs that move money, for tests that need real processes. Effects go to a file in the
working folder, and files beside it tell a tool where to die or to wait."""

import asyncio
import os
import signal
import time
from decimal import Decimal
from pathlib import Path

from turnout import Above, Agent, Context, Limits, flow, step, tool
from turnout.testing import ScriptedModel, call


def effect(line):
    with open("ledger", "a") as ledger:
        ledger.write(f"{line}\n")


def fault(place):
    if Path(f"die-{place}").exists():
        Path(f"die-{place}").unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    if Path(f"hold-{place}").exists():
        Path(f"at-{place}").touch()
        while Path(f"hold-{place}").exists():
            time.sleep(0.01)


@tool.write(approve=Above(amount=int(os.environ.get("LIMIT", 50))), once_per="invoice")
def refund(invoice: str, amount: Decimal) -> str:
    """Refund one invoice."""
    fault("before")
    effect(f"{invoice} {amount}")
    fault("after")
    return f"receipt for {invoice} {amount}"


@tool.write(approve=False)
def email(text: str) -> None:
    effect(text)


@tool.write(approve=False, idempotent=True)
def put(value: str, ctx: Context) -> str:
    effect(ctx.idempotency_key)
    fault("after")
    return value


def find_charge(invoice):
    return "found" if Path("ledger").exists() and invoice in Path("ledger").read_text() else None


@tool.write(approve=False, reconcile=find_charge, seconds=1)
def charge(invoice: str) -> str:
    fault("before")
    effect(invoice)
    fault("after")
    return "charged"


@step
def think() -> None:
    fault("step")


@flow
async def pay(request: str) -> str:
    receipt = await refund(*request.split())
    await think()
    return receipt


@flow
async def email_then_two(text: str) -> list[str]:
    await email(text)
    return [await refund("A", 400), await refund("B", 400)]


@flow
async def save(value: str) -> str:
    return await put(value)


@flow
async def bill(invoice: str) -> str:
    return await charge(invoice)


@flow
async def careless(text: str) -> None:
    await email(f"{text} {os.getpid()}")
    await think()


@flow
async def long(text: str) -> int:
    for n in range(300):
        await put(f"{n} {text * 500}")
        await asyncio.sleep(0)
    return n


def script(request):
    last = request.messages[-1]
    if last.role == "tool":
        return last.text
    if last.text.startswith("refund"):
        return call("refund", invoice="A", amount=400)
    return " | ".join(m.text for m in request.messages if m.role == "user")


clerk = Agent(
    "Help.", tools=[refund], model=ScriptedModel(script), limits=Limits(turns=4), name="clerk"
)
