import asyncio
import json

import pytest

from turnout import Agent, Price, ask, fallback, flow, hand_off, tool
from turnout.study.audit import audit
from turnout.testing import ScriptedModel

DESK = """\
from turnout import Above, Agent, Context, Limits, ask, flow, step, tool

CEILING = Above(amount=50)

@tool.read
def look(key: str) -> str: ...

@tool.write(approve=CEILING, once_per="invoice")
def refund(invoice: str, amount: int) -> None: ...

@tool.write(approve=False)
def email(text: str) -> None: ...

@tool.write
def delete(key: str) -> None: ...

expert = Agent("Dig.", tools=[delete], name="expert")
clerk = Agent("Help.", tools=[look, expert.as_tool("Digs.")], name="clerk", limits=Limits(turns=6))
BRANCHES = {"refund": refund}

async def tell(text):
    await email(text)

@flow(limits=Limits(dollars=0.5))
async def desk(text: str, ctx: Context) -> str:
    kind = await ask("Label [/bold]\\x1b[2J it.", text, check=str.islower)
    await BRANCHES[kind](text, 1)
    for line in text.splitlines():
        await tell(line)
    ctx.deps.charge(text)
    return await clerk(text)
"""


def test_the_sheet_finds_each_write_its_gate_and_the_line_that_set_it(turnout, tmp_path):
    (tmp_path / "desk.py").write_text(DESK)
    sheet = json.loads(turnout("audit", "desk.py:desk", "--json").stdout)
    assert [(w["tool"], w["ceiling"], w["where"]) for w in sheet["writes"]] == [
        ("refund", "amount 50 in all, for each run", "desk.py:3"),
        ("email", "no ceiling", "desk.py:11"),
        ("delete", "nothing", "desk.py:14"),
    ]
    steps = {step["name"]: (step["by"], step["in_loop"]) for step in sheet["steps"]}
    assert steps["email"] == ("code", True) and steps["clerk"] == ("code", False)
    assert steps["expert"] == steps["delete"] == steps["look"] == ("model", False)
    limits = {(row["on"], row["limit"]): (row["value"], row["where"]) for row in sheet["limits"]}
    assert limits["agent clerk", "turns"] == (6, "desk.py:18")
    assert limits["agent expert", "turns"] == (12, "default")
    assert (sheet["worst_cost"], sheet["most_calls"]) == (0.5, 100)
    assert [call["where"] for call in sheet["unseen"]] == ["desk.py:27", "desk.py:30"]

    text = turnout("audit", "desk.py:desk", "--html", "sheet.html").stdout
    assert "[/bold]" in text and "\x1b" not in text and sheet["source"] in text
    assert "email (no ceiling)" in (tmp_path / "sheet.html").read_text()
    (tmp_path / "desk.py").write_text(DESK.replace("=50", "=5000"))
    assert sheet["source"] not in turnout("audit", "desk.py:desk").stdout


async def test_the_worst_cost_needs_a_price_and_a_context_size():
    def model(**known):
        return ScriptedModel([], max_tokens=1000, **known)

    price, agent = Price(input=2, output=10), Agent("Help.")
    known = await audit(agent, model=model(price=price, context_tokens=100_000))
    assert known.worst_cost == pytest.approx(12 * 0.21)
    for unknown in (None, model(price=price), model(context_tokens=100_000)):
        assert (await audit(agent, model=unknown)).worst_cost is None


async def test_a_journal_adds_off_path_requests_checks_and_the_tail_of_cost():
    @tool.write(approve=lambda text: text == "big")
    def pay(text: str) -> None:
        pass

    @flow
    async def workflow(text: str) -> str:
        if text == "odd":
            hand_off("no path", off_path=True)
        await pay(text)
        return await ask("Reply.", text, check=lambda answer: answer == "fine")

    hybrid = fallback(workflow, Agent("Help."))
    for text, script in (("odd", 1), ("small", 1), ("small", 2), ("big", 1)):
        model = ScriptedModel(["bad", "fine"][-script:], price=Price(input=1e6, output=0))
        await hybrid.run(text, model=model)
    sheet = await audit(hybrid)
    assert {"workflow", "pay", "agent"} <= {step["name"] for step in sheet.steps}
    recent = sheet.recent
    assert (recent.statuses, recent.off_path) == ({"done": 3, "waiting": 1}, {"done": 1})
    [check] = recent.checks.values()
    assert (check.ran, check.caught, check.after_calls) == (3, 1, 1)
    assert recent.writes == {"pay": {"asked": 1, "unattended": 2}}
    assert recent.model_calls == {"median": 1, "p95": 2, "worst": 2}
    assert 0 < recent.cost["median"] < recent.cost["p95"] == recent.cost["worst"]


async def test_a_model_inside_a_tool_and_a_call_that_cannot_be_followed_are_both_shown():
    @tool.read
    async def summarize(text: str) -> str:
        return await ask("Summarize.", text)

    @flow
    async def inside(text):
        return await summarize(text)

    @flow
    async def hidden(writes):
        await asyncio.gather(*(write() for write in writes))

    assert [step["kind"] for step in (await audit(inside)).steps] == ["flow", "read", "ask"]
    sheet = await audit(hidden)
    assert sheet.worst_cost is None and [call["what"] for call in sheet.unseen] == ["what write is"]
