"""Asked about a call that may be a retry, a person can let the first write stand."""

import asyncio
from contextlib import suppress

import pytest

import turnout
from turnout import Above, Agent, TurnoutError, flow, step, tool
from turnout.testing import ScriptedModel, call

pytestmark = pytest.mark.usefixtures("nothing_remembered")


class Till:
    """A step that pays and then fails on its first tries, and an audit log."""

    def __init__(self, failures=1):
        self.paid, self.failures = [], failures

        @tool.write(approve=Above(amount=100))
        async def pay(order: str, amount: int = 40) -> str:
            self.paid.append(order)
            return f"receipt {len(self.paid)}"

        @tool.write(approve=False)
        async def audit(text: str) -> None:
            pass

        @step
        async def charge(order: str, attempt: int = 0) -> str:
            receipt = await pay(order)
            self.failures -= 1
            if self.failures >= 0:
                raise ConnectionError(order)
            return receipt

        self.pay, self.audit, self.charge = pay, audit, charge


async def answer(design, *answers):
    """Answer one question after another, each time resuming from the journal."""
    result = await design.run("A")
    for given in answers:
        [item] = result.waiting
        assert item.may_be_a_retry and f"turnout settle {item.id} --happened" in item.next
        if given == "done":
            await turnout.settle(item.id, happened=True, proceed=False)
        else:
            await turnout.approve(item.id, proceed=False)
        result = await design.resume(result.id)
    return result


def audited(till):
    @flow
    async def design(order):
        for attempt in range(5):
            try:
                return await till.charge(order)
            except ConnectionError:
                await till.audit(f"Try {attempt} failed.")

    return design


@pytest.mark.parametrize(
    ("answers", "payments"),
    [
        (["done"], 1),
        (["again"], 2),
        (["done", "done", "done"], 1),
        (["done", "again"], 2),
        (["again", "done"], 2),
    ],
)
async def test_the_call_gets_the_result_of_the_last_write_that_was_made(store, answers, payments):
    till = Till(failures=len(answers))
    result = await answer(audited(till), *answers)
    assert (result.status, result.output) == ("done", f"receipt {payments}")
    assert till.paid == ["A"] * payments


async def test_a_step_that_is_tried_with_another_input():
    till = Till()

    @flow
    async def design(order):
        for attempt in range(2):
            with suppress(ConnectionError):
                return await till.charge(order, attempt)

    result = await answer(design, "done")
    assert (result.status, result.output, till.paid) == ("done", "receipt 1", ["A"])


async def test_a_later_retry_does_not_make_the_write_either():
    till = Till(failures=2)

    @flow
    async def design(order):
        for attempt in (0, 1, 1):
            with suppress(ConnectionError):
                return await till.charge(order, attempt)

    result = await answer(design, "done")
    assert (result.status, result.output, till.paid) == ("done", "receipt 1", ["A"])


async def test_nor_does_the_retry_of_a_call_that_stopped_waiting_for_the_answer():
    till = Till()

    @tool.read
    async def look_around() -> None:
        await asyncio.sleep(0.05)

    @flow
    async def design(order):
        with suppress(ConnectionError):
            await till.charge(order)
        waiting = asyncio.create_task(till.pay(order))
        await look_around()
        waiting.cancel()
        with suppress(asyncio.CancelledError):
            await waiting
        return await till.pay(order)

    result = await answer(design, "done")
    assert (result.status, result.output, till.paid) == ("done", "receipt 1", ["A"])


async def test_a_write_that_was_not_repeated_does_not_count_towards_a_total():
    till = Till()

    @flow
    async def design(order):
        await audited(till)(order)
        return await till.pay("B", 60)

    result = await answer(design, "done")
    assert (result.status, till.paid) == ("done", ["A", "B"])


async def test_a_model_is_told_that_it_was_not_repeated():
    till = Till()

    def script(request):
        last = request.messages[-1]
        return last.text if last.role == "tool" else call("pay", order="A")

    @flow
    async def design(order):
        with suppress(ConnectionError):
            await till.charge(order)
        return await Agent("Pay.", tools=[till.pay], model=ScriptedModel(script))(order)

    result = await answer(design, "done")
    assert "was not repeated" in result.output and "receipt 1" in result.output
    assert till.paid == ["A"]


@pytest.mark.parametrize("wrong", [{"happened": False}, {"happened": True, "result": "mine"}])
async def test_the_first_write_cannot_be_denied_or_given_another_result(wrong):
    [item] = (await audited(Till()).run("A")).waiting
    with pytest.raises(TurnoutError, match="`approve` to make it again"):
        await turnout.settle(item.id, **wrong)
    assert [each.id for each in await turnout.inbox()] == [item.id]


async def test_a_write_that_was_never_made_cannot_be_called_done():
    till = Till()

    @flow
    async def design(order):
        return await till.pay(order, 500)

    [item] = (await design.run("A")).waiting
    assert not item.may_be_a_retry
    with pytest.raises(TurnoutError, match="use `approve` or `reject`"):
        await turnout.settle(item.id, happened=True)
