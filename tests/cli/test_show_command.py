import asyncio
import json
from contextlib import suppress
from typing import TypedDict

import pytest

import turnout as library
from turnout import Agent, flow, hand_off, step, tool
from turnout.cli import show
from turnout.journal import events
from turnout.runtime.engine.scope import current
from turnout.testing import ScriptedModel, call


@tool.read
def count(boxes: int) -> int:
    """Count boxes."""
    return boxes


@flow
async def desk(text: str) -> str:
    if "lawyer" in text:
        hand_off("It is a legal matter.")
    model = ScriptedModel([call("count", boxes="many"), "Three boxes."])
    return await Agent("Count.", tools=[count], model=model)(text)


async def test_show_has_later_messages_decisions_and_invalid_arguments(turnout):
    await desk.run("How many?", id="r", labels={"customer": "c-17"})
    await desk.send("r", "My lawyer will call")
    [item] = await library.inbox()
    await library.close(item.id, "Rang them back", by="dana")
    shown = turnout("show", "r").stdout
    for said in ("customer=c-17", "Reply: Three boxes.", ": My lawyer will call", '"many"})'):
        assert said in shown
    for said in ("Closed by dana, 20", "Note: Rang them back", "Nothing more waits"):
        assert said in shown
    data = json.loads(turnout("show", "r", "--json").stdout)
    assert [message["input"] for message in data["conversation"]][1:] == ["My lawyer will call"]
    [invalid] = [step["invalid_arguments"] for step in data["steps"] if step["kind"] == "tool"]
    assert json.loads(invalid) == {"boxes": "many"}


async def test_show_tells_of_a_cancelled_read_a_retried_write_and_a_call_tried_on_resume(turnout):
    is_up = False

    @tool.read
    async def look(order: str) -> None:
        await asyncio.sleep(30)

    @tool.write(approve=False)
    def charge(order: str) -> None: ...

    @step
    async def buy() -> None:
        await charge("A-1")
        raise ConnectionError

    @step
    async def fetch() -> str:
        if not is_up:
            raise ConnectionError("down")
        return "fetched"

    @flow
    async def design(_):
        with suppress(TimeoutError):
            await asyncio.wait_for(look("A-1"), 0.05)
        for _ in range(2):
            with suppress(ConnectionError):
                await buy()
        return await fetch()

    assert (await design.run("", id="r")).status == "failed"
    assert "add --failed" in turnout("resume", "--check").stdout
    is_up = True
    assert (await design.resume("r")).output == "fetched"
    shown = " ".join(turnout("show", "r").stdout.split())
    assert 'look(order="A-1") failed: cancelled' in shown
    assert shown.count("This was not made again.") == 1
    assert "it failed: ConnectionError: down -> fetched" in shown


async def test_a_new_kind_of_event_is_shown_by_its_declaration_alone(monkeypatch, capsys):
    monkeypatch.setitem(events.SHOWN, "remark", None)  # so that the kind ends with this test

    @events.kind("remark", shown=lambda data: f"remarked {data['text']}")
    class Remarked(TypedDict):
        text: str

    @flow
    async def remarking(text: str) -> str:
        current().add(Remarked, text="on a call")
        current().run.mark(Remarked, text="on the run")
        return text

    await remarking.run("Hello", id="r")
    await show.command("r")
    steps = capsys.readouterr().out.partition("flow remarking\n")[2]
    assert " ".join(steps.split()) == "remarked on a call remarked on the run Hello"


async def test_show_opens_a_shadows_run_by_its_candidates_name(capsys):
    @tool.write
    def pay(amount: int) -> None:
        pytest.fail("A shadow makes no write.")

    @flow
    async def generous(text: str) -> str:
        await pay(40)
        return "Paid."

    design = library.shadow(desk, generous)
    await design.run("How many?", id="r")
    await design.finished()
    await show.command("r")
    assert "add --shadow generous" in capsys.readouterr().out
    await show.command("r", shadow="generous")
    shown = capsys.readouterr().out
    assert all(said in shown for said in ("Run r of generous", "pay(amount=40)", "Paid."))
    assert "Wrote" not in shown
    with pytest.raises(library.TurnoutError, match="It has: generous"):
        await show.command("r", shadow="other")
