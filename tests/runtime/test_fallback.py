import asyncio
from dataclasses import dataclass

import pytest

from turnout import (
    Agent,
    Context,
    Limits,
    SetupError,
    ToolError,
    approve,
    ask,
    fallback,
    flow,
    hand_off,
    tool,
)
from turnout.testing import ScriptedModel, call


@tool.read
def find(order: str) -> str:
    if order == "down":
        raise ToolError("The database is down.")
    return f"{order} is a kettle"


@tool.write(approve=lambda amount: amount > 50)
def refund(amount: int, ctx: Context[list]) -> str:
    ctx.deps.append(amount)
    return f"receipt {len(ctx.deps)}"


@flow(deps=list)
async def workflow(request: str) -> str:
    match request.split():
        case ["known"]:
            return "by code"
        case ["lawyer"]:
            hand_off("A lawyer.", findings="call them")
        case ["down"]:
            await find("down")
        case ["ask"]:
            await ask("Think.", request)
        case ["refund", amount]:
            await find("A1")
            await refund(int(amount))
            hand_off("There is more.", off_path=True, findings={"left": "the VAT number"})
    hand_off("No idea.", off_path=True)


agent = Agent("Help.", tools=[find, refund])
either = fallback(workflow, agent)


async def test_a_request_on_the_path_never_reaches_the_agent():
    assert (await either.run("known", model=ScriptedModel([]))).output == "by code"


async def test_with_no_work_done_the_agent_gets_just_the_request():
    model = ScriptedModel(["by the agent"])
    result = await either.run("odd", model=model)
    assert (result.status, result.output) == ("done", "by the agent")
    assert [message.text for message in model.requests[0].messages] == ["odd"]


@pytest.mark.parametrize(("text", "cause"), [("lawyer", "hand_off"), ("down", "tool_failure")])
async def test_any_other_hand_off_goes_to_a_person(text, cause):
    result = await either.run(text, model=ScriptedModel([]))
    assert (result.status, result.cause, result.off_path) == ("handed_off", cause, False)
    assert result.findings == ("call them" if text == "lawyer" else None)


async def test_the_agent_is_shown_the_work_so_far_and_cannot_repeat_a_write():
    model = ScriptedModel([call("refund", amount=40), call("refund", amount=5), "done"])
    result = await either.run("refund 40", model=model)
    note = model.requests[0].messages[1].text
    assert 'find({"order":"A1"}) -> A1 is a kettle\nrefund({"amount":40}) -> receipt 1' in note
    assert "the VAT number" in note
    assert "not repeated" in (told := model.requests[1].messages[-1].text) and "receipt 1" in told
    assert (result.output, result.deps) == ("done", [40, 5])


async def test_no_write_is_repeated_across_pauses_for_approval():
    model, paid = ScriptedModel([call("refund", amount=n) for n in (70, 400)] + ["done"]), []
    result = await either.run("refund 400", model=model, deps=paid)
    for _ in range(2):
        result = await approve(result.waiting[0].id)
    assert (result.output, paid) == ("done", [400, 70])


async def test_a_write_that_waits_while_another_branch_goes_off_path_is_made_at_most_once():
    async def give_up():
        await find("A1")
        hand_off("No idea.", off_path=True)

    @flow
    async def both(request: str) -> None:
        await asyncio.gather(refund(400), give_up())

    model, paid = ScriptedModel([call("refund", amount=400), "done"]), []
    result = await fallback(both, agent).run("x", model=model, deps=paid)
    for _ in range(2):
        result = await approve(result.waiting[0].id) if result.waiting else result
    assert (result.output, paid) == ("done", [400])


async def test_the_runs_limit_covers_both_halves():
    model = ScriptedModel(["hm", call("find", order="A1"), "done"])
    result = await either.run("ask", model=model, limits=Limits(turns=2))
    assert (result.cause, len(model.requests)) == ("limit", 2)


async def test_the_agent_knows_what_the_workflow_said_earlier_in_a_conversation():
    model = ScriptedModel(["by the agent"])
    first = await either.run("known", model=model)
    assert (await either.send(first.id, "odd")).output == "by the agent"
    assert [message.text for message in model.requests[0].messages] == ["known", "by code", "odd"]


@dataclass
class Ticket:
    text: str


async def test_it_takes_the_workflows_input_type_and_the_agents_check_gets_it():
    @flow
    async def typed(ticket: Ticket) -> str:
        await find(ticket.text)
        hand_off("No.", off_path=True)

    echo = Agent("Echo.", check=lambda answer, ticket: answer == ticket.text)
    result = await fallback(typed, echo).run('{"text": "A1"}', model=ScriptedModel(["x", "A1"]))
    assert result.output == "A1"


async def test_a_crash_in_the_workflow_is_not_hidden_by_the_agent():
    result = await either.run("refund many", model=ScriptedModel([]))
    assert (result.status, result.cause) == ("failed", "crash")


def test_arguments_in_the_wrong_order_are_refused():
    with pytest.raises(SetupError, match="a flow and then an Agent"):
        fallback(agent, workflow)
