"""What an application needs in order to show approvals and stream conversations itself."""

import asyncio
import json
import pickle
import time

import pytest

import turnout
from turnout import Agent, AlreadyDecided, Context, fallback, flow, hand_off, tool
from turnout.testing import ScriptedModel, call

pytestmark = pytest.mark.usefixtures("nothing_remembered")


@tool.read
def look_up(invoice: str) -> dict:
    return {"invoice": invoice, "paid": 400}


@tool.write(approve=False)
def note(text: str) -> str:
    return "noted"


@tool.write
def refund(invoice: str, amount: int) -> str:
    """Refund an invoice."""
    return "refunded"


@flow
async def desk(text: str, ctx: Context) -> str:
    if text.startswith("INV"):
        found = await look_up(text)
        await note("checked")
        return await refund(text, found["paid"])
    if text == "odd":
        hand_off("It fits no path.", off_path=True, findings={"tried": 2})
    return f"answer {len(ctx.history) + 1}"


async def test_an_item_carries_all_that_an_approver_needs_as_json(store):
    told = []
    await desk.run("hello", id="c")
    result = await desk.send("c", "INV-1", id="m2", on_person=told.append)
    await desk.send("c", "never mind", id="m3")
    [item] = json.loads(json.dumps([item.to_json() for item in await turnout.inbox()]))
    assert item["request"] == "INV-1"
    assert [(m["id"], m["input"], m.get("output")) for m in item["conversation"]] == [
        ("c", "hello", "answer 1"),
        ("m2", "INV-1", None),
        ("m3", "never mind", None),
    ]
    assert [(s["name"], s["output"]["paid"]) for s in item["steps"]] == [("look_up", 400)]
    assert [(w["tool"], w["result"]) for w in item["writes"]] == [("note", "noted")]
    assert (told[0].request, told[0].steps) == ("INV-1", item["steps"])
    for [held] in (result.waiting, (await desk.look_up("c")).waiting):
        assert (held.request, held.writes, held.steps) == ("INV-1", item["writes"], [])


async def test_each_hand_off_has_its_own_message_and_the_findings(store):
    await desk.run("odd", id="c")
    await desk.send("c", "Anyone?")
    found = [(item.request, item.findings) for item in await turnout.inbox()]
    assert found == [("odd", {"tried": 2}), ("Anyone?", {"tried": 2})]


async def test_an_agents_approval_shows_what_the_workflow_before_it_found():
    model = ScriptedModel(lambda _: call("refund", invoice="A", amount=1))
    await fallback(desk, Agent("Help.", tools=[refund], model=model)).run("odd")
    assert [(item.kind, item.findings) for item in await turnout.inbox()] == [
        ("approval", {"tried": 2})
    ]


async def test_a_second_click_says_who_came_first_and_changes_nothing(store):
    [item] = (await desk.run("INV-1", id="c")).waiting
    assert (await turnout.approve(item.id, by="ana", proceed=False)).status == "waiting"
    with pytest.raises(AlreadyDecided, match="approved, by ana") as second:
        await turnout.reject(item.id, by="ben")
    assert pickle.loads(pickle.dumps(second.value)).item.decision["by"] == "ana"
    assert (await desk.resume("c")).output == "refunded"


async def test_of_two_decisions_by_one_person_in_one_tick_of_the_clock_one_wins(store, monkeypatch):
    [item] = (await desk.run("INV-1", id="c")).waiting
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now)
    clicks = (turnout.approve(item.id, by="ana", proceed=False) for _ in range(2))
    answers = await asyncio.gather(*clicks, return_exceptions=True)
    assert {type(answer) for answer in answers} == {turnout.Result, AlreadyDecided}


async def test_a_stream_continues_a_conversation(store):
    agent = Agent("Chat.", model=ScriptedModel(lambda r: f"{len(r.messages)} so far"), name="chat")
    await agent.run("one", id="c")
    for expected in ("3 so far", ""):  # the second is a redelivery
        stream = agent.stream("two", run="c", id="m2")
        assert "".join([event.text async for event in stream if event.kind == "text"]) == expected
        assert stream.result.output == "3 so far"


async def test_a_stream_that_keeps_going_finishes_without_its_reader():
    gone = asyncio.Event()

    @flow
    async def slow(text: str) -> str:
        await look_up(text)
        await gone.wait()
        return await note(text)

    events = aiter(slow.stream("hi", id="c", keep_going=True))
    await anext(events)
    await events.aclose()
    gone.set()
    result = await slow.resume("c")
    assert result.output == "noted" and "resume" not in [event.kind for event in result.events]
