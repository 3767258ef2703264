"""Asked about a call that may be a retry, a person can let the first write stand."""

import asyncio
from contextlib import suppress

import pytest

import turnout
from turnout import Above, Agent, TurnoutError, flow, step, tool
from turnout.cli import main
from turnout.runtime.engine.threads import run_sync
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


async def all_done(design):
    result = await design.run("A")
    while result.status == "waiting":
        await turnout.settle(result.waiting[0].id, happened=True, proceed=False)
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


@pytest.mark.parametrize("together", [False, True])
async def test_each_of_two_identical_writes_in_a_step_gets_its_own_result(together):
    till = Till()

    @step
    async def pay_twice(order):
        if together:
            receipts = await asyncio.gather(till.pay(order), till.pay(order))
        else:
            receipts = [await till.pay(order), await till.pay(order)]
        if till.failures:
            till.failures = 0
            raise ConnectionError(order)
        return sorted(receipts)

    @flow
    async def design(order):
        try:
            return await pay_twice(order)
        except ConnectionError:
            await till.audit("It failed.")
            return await pay_twice(order)

    result = await all_done(design)
    assert (result.output, till.paid) == (["receipt 1", "receipt 2"], ["A", "A"])


@pytest.mark.parametrize("with_another_input", [False, True])
async def test_items_that_make_the_same_write_each_get_their_own_result(with_another_input):
    till, first = Till(), {}

    @step
    async def take_fee(item, attempt):
        receipt = await till.pay("fee", 1)
        if item not in first:
            first[item] = receipt
            raise ConnectionError(item)
        return receipt

    async def handle(item):
        try:
            return await take_fee(item, 0)
        except ConnectionError:
            await everyone_failed.wait()
            await till.audit(f"{item} failed.")
            return await take_fee(item, int(with_another_input))

    @flow
    async def design(_):
        nonlocal everyone_failed
        everyone_failed = asyncio.Barrier(3)
        return await asyncio.gather(*map(handle, "XYZ"))

    everyone_failed = None
    result = await all_done(design)
    assert (result.output, len(till.paid)) == ([first[item] for item in "XYZ"], 3)


async def test_it_is_not_offered_if_the_call_could_repeat_either_of_two_writes():
    till = Till()

    @tool.read
    async def confirm() -> None:
        raise ConnectionError

    @flow
    async def design(order):
        for _ in range(2):
            with suppress(turnout.ToolError):
                await till.pay(order, 1)
                await till.pay(order, 1)
                await confirm()

    [item] = (await design.run("A")).waiting
    assert "may be a retry" in item.reason and not item.to_json()["may_be_a_retry"]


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


def test_the_command_shows_the_first_call_and_takes_the_answer(capsys):
    till = Till()
    design = audited(till)
    [item] = design.run_sync("A").waiting
    assert main(["inbox"]) == 0
    assert 'The first call: pay(order="A", amount=40) -> receipt 1' in capsys.readouterr().out
    assert main(["settle", item.id, "--happened"]) == 0
    assert (run_sync(design.resume(item.run)).output, till.paid) == ("receipt 1", ["A"])
