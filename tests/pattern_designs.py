"""Each pattern, for tests that kill real processes. Model calls and writes are logged to files,
and the process dies in the model call whose number is in the file `die`."""

import asyncio
import os
import signal
from pathlib import Path

from turnout import Agent, ask, fallback, flow, hand_off, route, tool, vote
from turnout.testing import ScriptedModel, call


def log(file, line):
    with open(file, "a") as lines:
        lines.write(f"{line}\n")
    return len(Path(file).read_text().splitlines())


one_at_a_time = asyncio.Lock()


async def script(request):
    async with one_at_a_time:
        number = log("calls", repr(request.system))
        if Path("die").exists() and int(Path("die").read_text()) == number:
            await asyncio.sleep(0.5)  # for the other branches' results to reach the disk
            os.kill(os.getpid(), signal.SIGKILL)
    return answer(request.system, request.messages)


def answer(job, messages):
    first, last = messages[0].text, messages[-1].text
    results = [message.text for message in messages if message.role == "tool"]
    if job.startswith("List every"):
        return {"matters": ["billing", "account"]}
    if job == "Plan.":
        return {"value": ["a", "b", "c"]}
    if job == "Vote.":
        return "no" if log("ballots", "cast") == 1 else "yes"
    if job == "Draft.":
        return f"draft {len(messages) // 2}"
    if job == "Judge.":
        return "good" if last == "draft 2" else "more"
    if job == "Lead." and not results:
        return [call("left", task="a"), call("right", task="b")]
    if job == "Spawn." and len(results) < 3:
        return call("start_helper", task="abc"[len(results)])
    if (job == "Pay." or job.startswith("You are a helper")) and not results:
        return call("pay", to=first)
    return " ".join(results) or f"{job}({last})"


model = ScriptedModel(script)


@tool.write(approve=lambda to: Path("gated").exists())
def pay(to: str) -> str:
    log("ledger", to)
    return f"paid {to}"


def say(job, text, **options):
    return ask(job, text, model=model, **options)


@flow
async def chain(text: str) -> str:
    outline = await say("Outline.", text, check=lambda outline: text in outline)
    await pay(outline)
    return await say("Write.", outline)


async def billing(text):
    """Charges."""
    return await pay(await say("Bill.", text))


async def account(text):
    """Accounts."""
    return await say("Change.", text)


@flow
async def routing(text: str) -> str:
    return await route(text, [billing, account], combine=" ".join, model=model)


@flow
async def sections(text: str) -> list[str]:
    return await asyncio.gather(*(say(part, text) for part in ("Tone.", "Facts.", "Law.")))


@flow
async def voting(text: str) -> str:
    return await vote([say("Vote.", text) for _ in range(3)])


@flow
async def workers(text: str) -> str:
    pieces = await say("Plan.", text, output=list[str])
    return " ".join(await asyncio.gather(*(billing(piece) for piece in pieces)))


async def judged(draft):
    verdict = await say("Judge.", draft)
    return None if verdict == "good" else verdict


@flow
async def optimizer(text: str) -> str:
    return await say("Draft.", text, check=judged)


@flow
async def half(text: str) -> str:
    await pay(text)
    hand_off(await say("Why?", text), off_path=True)


payer = Agent("Pay.", tools=[pay], model=model, name="payer")
either = fallback(half, payer)
twins = [payer.as_tool("Pay someone.", name=name) for name in ("left", "right")]
lead = Agent("Lead.", tools=twins, model=model)
spawner = Agent("Spawn.", tools=[pay], helpers=2, model=model)
