"""Timeouts and races end the same way on resume, and a cancelled model call is not free."""

import asyncio
from contextlib import suppress

import pytest

from turnout import Agent, Limits, Price, approve, ask, flow, step, tool
from turnout.testing import ScriptedModel, reply


@tool.write
def confirm() -> None:
    """Parks the run, so that approving it replays all that came before."""


class SlowOnce:
    """Never answers until the run has parked, and answers at once after that."""

    def __init__(self):
        self.parked, self.began = False, asyncio.Event()

    async def answer(self, _=None):
        self.began.set()
        await asyncio.sleep(0 if self.parked else 60)
        return "slow"

    def call(self, kind):
        async def slow() -> str:
            return await self.answer()

        if kind == "ask":
            return lambda: ask("Go.", model=ScriptedModel(self.answer))
        return {"step": step, "read": tool.read}[kind](slow)


@step
async def quick() -> str:
    return "quick"


async def by_wait_for(slow):
    with suppress(TimeoutError):
        return await asyncio.wait_for(slow(), 0.05)


async def by_timeout(slow):
    with suppress(TimeoutError):
        async with asyncio.timeout(0.05):
            await quick()
            return await slow()


async def by_race(slow):
    tasks = [asyncio.create_task(slow()), asyncio.create_task(quick())]
    done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    return sorted(task.result() for task in done)


async def both_passes(body, between=lambda: None, **options):
    seen = []

    @flow(**options)
    async def design(_):
        seen.append(await body())
        await confirm()

    [item] = (await design.run("")).waiting
    between()
    result = await approve(item.id)
    assert result.status == "done", result.reason
    return seen


@pytest.mark.parametrize("kind", ["step", "read", "ask"])
@pytest.mark.parametrize("way", [by_wait_for, by_timeout, by_race])
async def test_a_call_that_was_too_slow_is_too_slow_again_on_resume(way, kind):
    service = SlowOnce()
    slow = service.call(kind)
    first, second = await both_passes(lambda: way(slow), lambda: setattr(service, "parked", True))
    assert first == second and first in (None, ["quick"])


async def test_two_calls_that_end_at_once_have_the_same_winner_on_resume(store):
    @tool.read
    async def mirror(name: str) -> str:
        return name

    async def body():
        tasks = [asyncio.create_task(mirror(name)) for name in "ab"]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return sorted(task.result() for task in done)

    first, second = await both_passes(body)
    assert first == second


async def test_a_write_that_outlasted_its_timeout_does_so_again_and_is_made_once():
    paid, may_end = [], asyncio.Event()

    @tool.write(approve=False)
    async def pay() -> str:
        paid.append(1)
        limit.reschedule(0)
        await may_end.wait()
        return "paid"

    async def body():
        nonlocal limit
        try:
            async with asyncio.timeout(0.05 if paid else None) as limit:
                return await pay()
        except TimeoutError:
            may_end.set()
            return "pending"

    limit = None
    assert await both_passes(body) == ["pending", "pending"] and paid == [1]


async def test_polling_that_ran_out_of_time_does_not_get_another_look_on_resume():
    ready = []

    @tool.read
    async def is_ready() -> bool:
        await asyncio.sleep(0.02)
        return bool(ready)

    async def body():
        with suppress(TimeoutError):
            async with asyncio.timeout(0.15):
                while not await is_ready():
                    await asyncio.sleep(0.03)
                return "ready"

    assert await both_passes(body, lambda: ready.append(1)) == [None, None]


@step
async def takes(seconds: float) -> None:
    await asyncio.sleep(seconds)


@pytest.mark.parametrize("cut", [lambda: takes(60), lambda: asyncio.sleep(60)])
async def test_a_deadline_that_came_before_the_timeout_inside_it_does_so_again(cut, store):
    async def body():
        with suppress(TimeoutError):
            async with asyncio.timeout(0.8):
                await takes(0.5)
                with suppress(TimeoutError):
                    await asyncio.wait_for(cut(), 0.55)
                return "the inner timeout"
        return "the deadline"

    # Taking the step's time again does not count against the limit.
    assert await both_passes(body, limits=Limits(seconds=1.25)) == ["the deadline"] * 2


@pytest.mark.parametrize("in_a_call", [True, False])
async def test_a_deadline_that_ended_the_run_is_not_used_up_by_finished_calls(in_a_call):
    @flow
    async def design(_):
        try:
            async with asyncio.timeout(0.6):
                await takes(0.4)
                await (takes(0.3) if in_a_call else asyncio.sleep(0.3))
        finally:
            if in_a_call:
                await quick()

    failed = await design.run("")
    assert failed.status == "failed"
    assert (await design.resume(failed.id)).status == "done"


async def test_a_call_that_was_in_time_is_not_timed_out_while_it_waits_its_turn():
    service, passes = SlowOnce(), []
    slow, timed_out = service.call("step"), asyncio.Event()

    async def first():
        await by_wait_for(slow)
        timed_out.set()

    async def second():
        if not passes:
            await timed_out.wait()
        return await asyncio.wait_for(quick(), 0.001 if passes else 60)

    seen = await both_passes(lambda: asyncio.gather(first(), second()), lambda: passes.append(1))
    assert seen == [[None, "quick"]] * 2


async def test_a_call_is_made_after_all_if_its_timeout_has_been_taken_out():
    service = SlowOnce()
    slow = service.call("step")
    seen = await both_passes(
        lambda: slow() if service.parked else by_wait_for(slow),
        lambda: setattr(service, "parked", True),
    )
    assert seen == [None, "slow"]


async def test_a_timeout_that_ended_the_run_is_tried_again_on_resume():
    service = SlowOnce()
    slow = service.call("read")

    @flow
    async def design(_):
        return await asyncio.wait_for(slow(), 30 if service.parked else 0.05)

    assert "TimeoutError" in (await design.run("", id="t")).reason
    service.parked = True
    assert (await design.resume("t")).output == "slow"


async def test_a_call_that_a_shutdown_cancelled_is_simply_made_again():
    service = SlowOnce()
    slow = service.call("step")

    @flow
    async def design(_):
        return await slow()

    running = asyncio.create_task(design.run("", id="t"))
    await service.began.wait()
    running.cancel()
    await asyncio.wait([running])
    service.parked = True
    result = await design.resume("t")
    assert result.output == "slow" and "cancel" not in [event.kind for event in result.events]


async def test_the_wait_to_park_does_not_count_against_a_limit_on_seconds():
    @flow(limits=Limits(seconds=1.5))
    async def design(_):
        approval = asyncio.create_task(confirm())
        await step(name="behind")(lambda: approval)()

    result = await design.run("")
    assert result.status == "waiting" and result.seconds < 1.5


def priced(answer):
    return ScriptedModel(answer, price=Price(input=1_000, output=1_000), max_tokens=10)


async def test_the_loser_of_a_race_counts_in_usage_steps_and_after_a_resume(store):
    service, winner = SlowOnce(), priced(lambda request: reply("won"))

    @flow
    async def design(_):
        loser = asyncio.create_task(ask("Go.", model=priced(service.answer)))
        await service.began.wait()
        await ask("Go on.", model=winner)
        loser.cancel()
        await confirm()

    waiting = await design.run("")
    done = await approve(waiting.waiting[0].id)
    calls = [step for step in done.steps if step.kind == "model"]
    assert done.usage == waiting.usage and done.usage.model_calls == 2
    assert [step.error for step in calls] == [None, "cancelled"] and calls[1].usage["cost"] >= 0.01
    assert done.usage.cost == pytest.approx(sum(step.usage["cost"] for step in calls))


async def test_cancelled_calls_use_up_a_dollar_limit_across_resumes():
    service = SlowOnce()
    model = priced(service.answer)

    @flow(limits=Limits(dollars=0.05))
    async def design(_):
        for _ in range(10):
            await by_wait_for(lambda: ask("Go."))
            await confirm()

    result = await design.run("", model=model)
    while result.waiting:
        result = await approve(result.waiting[0].id)
    assert result.cause == "limit" and result.usage.model_calls == len(model.requests) < 5
    assert 0.03 < result.usage.cost <= 0.05


async def test_a_call_that_the_limit_on_seconds_cuts_short_is_counted():
    agent = Agent("Go.", limits=Limits(seconds=0.3))
    result = await agent.run("x", model=(model := priced(SlowOnce().answer)))
    assert result.cause == "limit" and result.usage.model_calls == len(model.requests)


async def test_a_write_that_timed_out_while_it_waited_for_approval_times_out_again_on_resume():
    paid, timeouts = [], []

    @tool.write
    async def pay() -> None:
        paid.append(1)

    def listen(event):
        if event.kind == "gate":
            asyncio.get_running_loop().call_soon(timeouts[-1].reschedule, 0)

    @flow
    async def design(_):
        try:
            async with asyncio.timeout(0.2 if timeouts else None) as timeout:
                timeouts.append(timeout)
                await pay()
        except TimeoutError:
            return "late"
        return "in time"

    [item] = (result := await design.run("", listen=listen)).waiting
    await approve(item.id, proceed=False)
    assert ((await design.resume(result.id)).output, paid) == ("late", [1])
