"""Code that has made a write, failed, and is tried again does not repeat that write unseen."""

import asyncio
from contextlib import suppress
from functools import partial

import pytest

from turnout import Agent, Rejected, ToolError, approve, flow, reject, step, tool
from turnout.testing import ScriptedModel, call

pytestmark = pytest.mark.usefixtures("nothing_remembered")


class Shop:
    """`ship` fails or hangs the first time."""

    def __init__(self, hangs=False):
        self.made, self.tries, self.timeout = [], 0, None

        @tool.write(approve=False)
        async def write(what: str) -> str:
            self.made.append(what)
            return f"{what} {len(self.made)}"

        @tool.write
        async def sign() -> None: ...

        @tool.read
        async def ship() -> None:
            self.tries += 1
            if self.tries == 1 and hangs:
                self.timeout.reschedule(0)
                await asyncio.Event().wait()
            elif self.tries == 1:
                raise ToolError("The courier is down.")

        async def order():
            receipt = await write("charge")
            await ship()
            return receipt

        self.write, self.sign, self.ship, self.order = write, sign, ship, order

    async def pause(self):
        """Park the run. Reject the item, since a write between two tries could be an undo."""
        with suppress(Rejected):
            await self.sign()


@pytest.mark.parametrize("resumed", [False, True])
@pytest.mark.parametrize("kind", [step, flow])
async def test_a_step_that_wrote_and_then_raised_gets_that_result_when_retried(kind, resumed):
    order = kind((shop := Shop()).order)

    @flow
    async def design(_):
        with suppress(ToolError):
            return await order()
        if resumed:
            await shop.pause()
        return await order()

    result = await design.run("")
    for item in result.waiting:
        await reject(item.id, "No.", proceed=False)
    assert ((await design.resume(result.id)).output, shop.made) == ("charge 1", ["charge"])


async def test_a_timeout_later_in_a_plain_function_does_not_repeat_its_write():
    shop = Shop(hangs=True)

    @flow
    async def design(_):
        for _ in range(2):
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as shop.timeout:
                    return await shop.order()

    assert ((await design.run("")).output, shop.made) == ("charge 1", ["charge"])


@pytest.mark.parametrize("waits_for", [False, True])
@pytest.mark.parametrize(("items", "status"), [("aa", "done"), ("ab", "handed_off")])
async def test_the_next_items_write_is_not_dropped_in_silence_as_a_retry(items, status, waits_for):
    shop, cut = Shop(), []

    @tool.read
    async def look(item: str) -> None:
        if len(cut) == 1:
            cut[0]()
            await asyncio.Event().wait()

    async def handle(item):
        await shop.write("log")
        await look(item)

    @flow
    async def design(_):
        for item in items:
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as timeout:
                    cut.append(partial(timeout.reschedule, 0))
                    await (asyncio.wait_for(handle(item), 60) if waits_for else handle(item))

    assert ((await design.run("")).status, shop.made) == (status, ["log"])


@pytest.mark.parametrize("where", ["inside a flow", "at a write", "before a resume"])
@pytest.mark.parametrize(("items", "status"), [("aa", "done"), ("ab", "handed_off")])
async def test_the_next_item_is_told_from_a_retry_wherever_the_timeout_came(items, status, where):
    shop, timeouts = Shop(), []

    async def slow(item: str) -> None:
        if len(timeouts) == 1:
            timeouts[0].reschedule(0)
            await asyncio.sleep(0.05)

    then = tool.write(slow, approve=False) if where == "at a write" else tool.read(slow)

    async def handle_all():
        timeouts.clear()
        for item in items:
            replayed = shop.made and not timeouts  # then `slow` is not called, to set it off
            with suppress(TimeoutError):
                async with asyncio.timeout(0.01 if replayed else None) as timeout:
                    timeouts.append(timeout)
                    await shop.write("log")
                    await then(item)

    @flow
    async def design(_):
        await (flow(handle_all) if where == "inside a flow" else handle_all)()
        if where == "before a resume":
            await shop.sign()

    result = await design.run("")
    for item in result.waiting:
        await approve(item.id, proceed=False)
        result = await design.resume(result.id)
    assert (result.status, shop.made) == (status, ["log"])


async def test_a_plain_function_that_is_called_again_after_a_failure_asks_a_person():
    shop = Shop()

    @flow
    async def design(_):
        with suppress(ToolError):
            await shop.order()
        await shop.order()

    [item] = (await design.run("")).waiting
    assert "may be a retry" in item.reason and shop.made == ["charge"]


async def test_a_write_that_a_handler_may_have_undone_is_not_taken_as_made():
    order = step((shop := Shop()).order)

    @flow
    async def design(_):
        try:
            await order()
        except ToolError:
            await shop.write("refund")
        await order()

    [item] = (result := await design.run("")).waiting
    assert "may have undone it" in item.reason
    await approve(item.id, proceed=False)
    await design.resume(result.id)
    assert shop.made == ["charge", "refund", "charge"]


async def test_a_write_that_the_flow_simply_asks_for_twice_is_made_twice():
    shop = Shop()

    @flow
    async def design(_):
        with suppress(ToolError):
            await shop.ship()
        await shop.order()
        await shop.order()

    assert (await design.run("")).status == "done" and shop.made == ["charge", "charge"]


async def test_an_agent_that_had_finished_when_the_timeout_came_does_not_repeat_its_writes():
    agent = Agent("Sell.", tools=[(shop := Shop(hangs=True)).write])

    @flow
    async def design(_):
        for _ in range(2):
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as shop.timeout:
                    await agent("A lamp.")
                    return await shop.ship()

    turns = [[call("write", what="charge"), call("write", what="email")], "Sold."]
    result = await design.run("", model=ScriptedModel(turns * 2))
    assert (result.status, shop.made) == ("done", ["charge", "email"])


async def test_a_retried_step_that_words_its_write_differently_asks_a_person():
    shop = Shop()

    @step
    async def order(item: str) -> None:
        await shop.write(f"email on {item}, draft {shop.tries}")
        await shop.ship()

    @flow
    async def design(_):
        with suppress(ToolError):
            await order("lamp")
        await order("desk")  # which is another order
        shop.tries = 0
        with suppress(ToolError):
            await order("chair")
        await order("chair")

    [item] = (await design.run("")).waiting
    assert "with other arguments" in item.reason and len(shop.made) == 3


async def test_a_retried_step_may_ask_again_for_a_write_that_was_refused():
    shop = Shop()

    @tool.write(approve=False)
    async def charge(card: str) -> None:
        if card == "expired":
            raise ToolError("Declined.")
        shop.made.append(card)

    @step
    async def order() -> None:
        with suppress(ToolError):
            await charge("expired")
        await charge("valid")
        await shop.ship()

    @flow
    async def design(_):
        with suppress(ToolError):
            await order()
        await order()

    assert ((await design.run("")).status, shop.made) == ("done", ["valid"])


async def test_a_handler_in_another_branch_does_not_put_a_retry_in_doubt():
    order, failed, noted = step((shop := Shop()).order), asyncio.Event(), asyncio.Event()

    async def retrying():
        with suppress(ToolError):
            await order()
        failed.set()
        await noted.wait()
        await order()

    async def other():
        await failed.wait()
        try:
            raise KeyError
        except KeyError:
            await shop.write("note")
        noted.set()

    @flow
    async def design(_):
        await asyncio.gather(retrying(), other())

    assert ((await design.run("")).status, shop.made) == ("done", ["charge", "note"])


@pytest.mark.parametrize("kind", [step, flow])
async def test_the_next_input_does_not_take_the_write_of_one_that_failed(kind):
    shop = Shop()

    @kind
    async def order(item: str) -> None:
        await shop.order()

    @flow
    async def design(_):
        for item in ("lamp", "desk", "chair"):
            with suppress(ToolError):
                await order(item)

    [item] = (result := await design.run("")).waiting
    assert "for another input" in item.reason and shop.made == ["charge"]
    await approve(item.id, proceed=False)
    assert (await design.resume(result.id)).status == "done" and shop.made == ["charge"] * 3


@pytest.mark.parametrize("happens", [True, False])
async def test_the_next_input_waits_to_see_how_a_write_that_timed_out_ends(happens):
    made, timeouts, gave_up = [], [], asyncio.Event()

    @tool.write(approve=False)
    async def count() -> None:
        if not gave_up.is_set():
            timeouts[0].reschedule(0)
            await gave_up.wait()
            if not happens:
                raise ToolError("Busy.")
        made.append(1)

    @step
    async def order(item: str) -> None:
        await count()

    @flow
    async def design(_):
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as timeout:
                timeouts.append(timeout)
                await order("lamp")
        gave_up.set()
        await order("desk")

    result = await design.run("")
    assert (result.status, made) == ("waiting" if happens else "done", [1])


async def test_a_retry_that_timed_out_waiting_for_the_first_call_times_out_again_on_resume():
    shop, may_end, paid = Shop(), asyncio.Event(), []

    @tool.write(approve=False)
    async def pay() -> None:
        paid.append(1)
        await may_end.wait()

    @flow
    async def design(_):
        late = 0
        for _ in range(2):
            try:
                await asyncio.wait_for(pay(), 0.05)
            except TimeoutError:
                late += 1
        may_end.set()
        await pay()
        await shop.sign()
        return late

    [item] = (result := await design.run("")).waiting
    await approve(item.id, proceed=False)
    assert ((await design.resume(result.id)).output, paid) == (2, [1])


async def test_a_retry_that_is_cancelled_as_it_ends_does_not_swallow_a_later_write():
    shop = Shop(hangs=True)

    def cut_the_first_retry(event):
        if event.data.get("retried") and not cut:
            cut.append(shop.timeout.reschedule(0))  # while its result is being committed

    @flow
    async def design(_):
        for _ in range(3):
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as shop.timeout:
                    first = await shop.order()
        return [first, await shop.order()]

    cut = []
    result = await design.run("", listen=cut_the_first_retry)
    assert (result.output, shop.made) == (["charge 1", "charge 2"], ["charge"] * 2)


async def charge_then_hang(charge):
    with suppress(TimeoutError):
        async with asyncio.timeout(None) as timeout:
            await charge()
            timeout.reschedule(0)
            await asyncio.Event().wait()


@pytest.mark.parametrize("in_a_step", [False, True])
async def test_a_retry_that_timed_out_too_is_known_as_one_after_a_resume(in_a_step):
    shop = Shop()

    async def charge():
        return await shop.write("charge")

    charge = step(charge) if in_a_step else charge

    @flow
    async def design(_):
        await charge_then_hang(charge)
        await charge_then_hang(charge)
        await shop.pause()
        return await charge()

    [item] = (await design.run("")).waiting
    await reject(item.id, "No.", proceed=False)
    assert ((await design.resume(item.run)).output, shop.made) == ("charge 1", ["charge"])


@pytest.mark.parametrize("resumed", [False, True])
@pytest.mark.parametrize("tries", [2, 3])
async def test_code_that_is_cut_short_after_its_write_on_every_try_reaches_a_person(tries, resumed):
    shop = Shop()

    @flow
    async def design(_):
        for _ in range(tries):
            await charge_then_hang(partial(shop.write, "charge"))
        if resumed:
            await shop.sign()

    result = await design.run("")
    for item in result.waiting:
        await approve(item.id, proceed=False)
        result = await design.resume(result.id)
    assert (result.status, result.cause, shop.made) == ("handed_off", "unfinished", ["charge"])
