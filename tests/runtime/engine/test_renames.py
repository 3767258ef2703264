"""A waiting run survives a deploy that rewords a prompt or renames a function."""

import asyncio
import subprocess
import sys
import uuid
from itertools import count

import pytest

from turnout import Agent, approve, ask, flow, hand_off, step, tool
from turnout.testing import ScriptedModel, call


class Deploy:
    """Runs one version of a flow until it waits, and approves under another."""

    def __init__(self):
        self.sent, self.new, numbers = [], False, count()
        self.model = ScriptedModel(lambda request: f"answer {next(numbers)}")

        @tool.write
        def send(text: str) -> None:
            self.sent.append(text)

        self.send = send

    def pick(self, old, new):
        return new if self.new else old

    async def across(self, body):
        @flow
        async def design(email):
            return await body(email)

        result = await design.run("My parcel is late.", model=self.model)
        asked, self.new = [item.arguments["text"] for item in result.waiting], True
        while result.waiting:
            result = await approve(result.waiting[0].id)
        return result, asked


@pytest.mark.parametrize("whole_prompt", [False, True])
async def test_reworded_asks_keep_the_answers_that_were_approved(whole_prompt):
    deploy = Deploy()

    async def body(email):
        prompts = deploy.pick(["Label it.", "Draft a reply."], ["Sort it!", "Write back kindly."])
        calls = [
            ask(f"{p} {email}") if whole_prompt else ask(p, {"z": email, "a": 1}) for p in prompts
        ]
        await deploy.send(" / ".join(await asyncio.gather(*calls)))

    result, asked = await deploy.across(body)
    assert (result.status, deploy.sent, len(deploy.model.requests)) == ("done", asked, 2)


async def test_a_reworded_agent_goes_on_from_its_waiting_write():
    deploy = Deploy()
    deploy.model = ScriptedModel([call("send", text="Sorry."), "Sent."])
    result, _ = await deploy.across(
        lambda email: Agent(deploy.pick("Help.", "Be of use."), tools=[deploy.send])(email)
    )
    assert (result.output, deploy.sent) == ("Sent.", ["Sorry."])


@pytest.mark.parametrize("wrap", [step, flow])
async def test_a_renamed_step_or_flow_keeps_its_values_and_writes(wrap):
    deploy, logged = Deploy(), []
    log = tool.write(lambda: logged.append(1), approve=False, name="log")

    async def logs():
        await log()

    async def body(email):
        await wrap(name=deploy.pick("logs", "notes"))(logs)()
        reference = await step(lambda: uuid.uuid4().hex, name=deploy.pick("ref", "reference"))()

        async def replies():
            await deploy.send(f"Your reference is {reference}.")

        await wrap(name=deploy.pick("replies", "answers"))(replies)()

    result, asked = await deploy.across(body)
    assert (result.status, deploy.sent, logged) == ("done", asked, [1])


@pytest.mark.parametrize("guard", [False, True])
async def test_a_new_ask_on_the_same_input_is_not_taken_for_the_old_one(guard):
    deploy = Deploy()

    async def body(email):
        added = deploy.new and await ask("Is this spam?", email)
        if guard and added == "answer 0":
            hand_off("It is spam.")
        await deploy.send(await ask("Draft a reply.", email))
        return added

    result, _ = await deploy.across(body)
    assert (result.output, deploy.sent) == ("answer 1", ["answer 0"])


async def test_a_step_that_replaces_another_does_not_get_its_value():
    deploy = Deploy()

    async def body(email):
        old, new = step(lambda: "a summary", name="sum"), step(lambda: "English", name="language")
        value = await deploy.pick(old, new)()
        await deploy.send("Sorry.")
        return value

    assert (await deploy.across(body))[0].output == "English"


async def test_a_write_that_replaces_another_still_goes_to_a_person():
    deploy = Deploy()
    result, _ = await deploy.across(lambda email: deploy.send(deploy.pick("Sorry.", "No.")))
    assert (result.cause, deploy.sent) == ("departed", [])


async def test_rewording_the_prompt_that_made_a_run_fail_asks_again():
    prompt = ["How many?"]

    @flow
    async def design(email):
        return int(await ask(prompt[0], email))

    assert (await design.run("x", id="t", model=ScriptedModel(["two", "2"]))).status == "failed"
    prompt[0] = "How many? Use digits."
    assert (await design.resume("t")).output == 2


PAYROLL = """
import asyncio, uuid
from decimal import Decimal
from turnout import ask, flow, step, tool
from turnout.testing import ScriptedModel

model = ScriptedModel(lambda request: uuid.uuid4().hex)

@step
def reference() -> str:
    return uuid.uuid4().hex

@tool.write(approve=lambda amount: amount > 50)  # a total would depend on who comes first
def pay(who: str, amount: Decimal, memo: str) -> None:
    with open("ledger", "a") as ledger:
        print(who, memo, file=ledger)

@flow
async def payroll(_: str) -> str:
    async def pay_one(who, amount):
        memo = await ask("Write a memo.", who, model=model)
        await pay(who, Decimal(amount), memo + await reference())

    await asyncio.gather(pay_one("ana", "10.00"), pay_one("bo", "400"))
    return "all paid"

if __name__ == "__main__":
    [item] = payroll.run_sync("").waiting
    print(item.id, item.arguments["memo"])
"""


def test_another_process_continues_branches_whose_function_and_prompt_changed(tmp_path, turnout):
    (script := tmp_path / "payroll.py").write_text(PAYROLL)
    item, memo = subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True).split()
    script.write_text(PAYROLL.replace("pay_one", "pay_person").replace("a memo", "a short note"))
    assert "all paid" in turnout("approve", item).stdout
    ana, bo = (tmp_path / "ledger").read_text().splitlines()
    assert ana.startswith("ana") and bo == f"bo {memo}"
