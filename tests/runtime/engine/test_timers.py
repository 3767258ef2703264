"""A flow's sleeps and timeouts end at the same point on resume, on the real clock."""

import asyncio
import random
import time
from contextlib import suppress

import pytest

from turnout import Limits, approve, flow, step, tool

pytestmark = pytest.mark.usefixtures("store")


@tool.write
def confirm() -> None:
    """Parks the run, so that approving it replays all that came before."""


@step
async def takes(seconds: float) -> float:
    await asyncio.sleep(seconds)
    return seconds


async def late_by_wait(task):
    return bool((await asyncio.wait([task], timeout=0.02))[1])


async def late_by_shield(task):
    with suppress(TimeoutError):
        return not await asyncio.wait_for(asyncio.shield(task), 0.02)
    return True


async def late_by_event(task):
    done = asyncio.Event()
    task.add_done_callback(lambda _: done.set())
    with suppress(TimeoutError):
        return not await asyncio.wait_for(done.wait(), 0.02)
    return True


async def late_by_callback(task):
    seen = []
    asyncio.get_running_loop().call_later(0.02, lambda: seen.append(task.done()))
    await task
    return seen == [False]


@pytest.mark.parametrize("is_late", [late_by_wait, late_by_shield, late_by_event, late_by_callback])
async def test_a_timeout_that_cancelled_nothing_still_leads_to_its_write_on_resume(is_late):
    sent = []

    @tool.write(approve=False)
    def apologise() -> None:
        sent.append("Sorry for the wait.")

    @flow
    async def design(_):
        task = asyncio.create_task(takes(0.2))
        late = await is_late(task)
        await task
        await confirm()
        if late:
            await apologise()

    [item] = (await design.run("")).waiting
    assert (await approve(item.id)).status == "done"
    assert sent == ["Sorry for the wait."]


async def test_a_sleep_that_has_ended_is_not_slept_again():
    ticks = []

    @flow
    async def design(_):
        order = []
        for _ in range(3):
            sleeping = asyncio.create_task(asyncio.sleep(0.2))
            for _ in range(200):  # turns of the loop, which take far less time than the sleep
                await asyncio.sleep(0)
            order.append(sleeping.done())
            await sleeping
        ticks.append(order)
        await confirm()

    [item] = (await design.run("")).waiting
    assert (await approve(item.id)).status == "done"
    assert ticks == [[False] * 3, [True] * 3]


async def test_code_that_reads_the_clock_sleeps_again_but_not_against_its_limit():
    slept = []

    @flow(limits=Limits(seconds=1.5))
    async def design(_):
        began = time.monotonic()
        await asyncio.sleep(0.6)
        slept.append(time.monotonic() - began)
        for _ in range(3):
            await confirm()

    result = await design.run("")
    while result.waiting:
        result = await approve(result.waiting[0].id)
    assert result.status == "done", result.reason
    assert len(slept) == 4 and min(slept) > 0.55


async def test_sleeps_of_a_random_length_keep_their_place():
    seen = []

    @flow
    async def design(_):
        task = asyncio.create_task(takes(0.4))
        await asyncio.sleep(random.uniform(0.02, 0.1))
        seen.append(task.done())
        await task
        await confirm()

    [item] = (await design.run("")).waiting
    assert (await approve(item.id)).status == "done"
    assert seen == [False, False]


async def test_branches_that_look_alike_keep_their_sleeps_when_they_start_in_another_order():
    passes = []

    def waking(seconds):
        async def wake():
            await asyncio.sleep(seconds)
            passes[-1].append(seconds)

        return wake()

    @flow
    async def design(_):
        lengths = [0.3, 0.15, 0.02] if passes else [0.02, 0.15, 0.3]
        passes.append([])
        await asyncio.gather(*map(waking, lengths))
        await confirm()

    [item] = (await design.run("")).waiting
    assert (await approve(item.id)).status == "done"
    assert passes == [[0.02, 0.15, 0.3]] * 2


async def test_branches_that_look_alike_each_get_their_own_sleep_back():
    passes = []

    async def staggered(item, order):
        await asyncio.sleep(random.uniform(0, 0.2))
        order.append(item["number"])
        await takes(item["number"] / 10**6)

    @flow
    async def design(_):
        passes.append(order := [])
        await asyncio.gather(*(staggered({"number": n}, order) for n in range(8)))
        await confirm()

    [item] = (await design.run("")).waiting
    assert (await approve(item.id)).status == "done"
    assert len(passes) == 2 and passes[0] == passes[1]


async def pause():
    await asyncio.sleep(0.05)


async def pause_by_the_clock():
    await asyncio.sleep(0.05 + 0 * time.time())


@pytest.mark.parametrize("cleans_up", [False, True])
@pytest.mark.parametrize("wait", [pause, pause_by_the_clock])
async def test_polling_that_failed_the_run_goes_on_with_a_whole_new_deadline(wait, cleans_up):
    looks, enough, made = [], float("inf"), []

    @tool.read
    async def is_ready() -> bool:
        looks.append(1)
        return len(looks) >= enough

    @tool.write
    def ship(part: int) -> None:
        made.append(part)

    @flow
    async def design(_):
        try:
            async with asyncio.timeout(0.8):
                while not await is_ready():
                    await wait()
        finally:
            if cleans_up:
                await takes(0)
        await ship(1)
        await ship(2)

    result = await design.run("")
    assert result.status == "failed"
    enough = len(looks) + 4
    result = await design.resume(result.id)
    while result.waiting:
        result = await approve(result.waiting[0].id)
    assert (result.status, made, len(looks)) == ("done", [1, 2], enough)


async def test_a_run_that_gave_up_on_a_late_call_gets_another_try():
    seconds = [60, 0]

    @step
    async def fetch() -> None:
        await asyncio.sleep(seconds.pop(0))

    @flow
    async def design(_):
        _, late = await asyncio.wait([asyncio.create_task(fetch())], timeout=0.5)
        if late:
            raise RuntimeError("It is too slow.")

    failed = await design.run("")
    assert failed.status == "failed"
    assert (await design.resume(failed.id)).status == "done"


async def test_a_run_goes_on_after_its_sleep_has_been_edited():
    async def before():
        await asyncio.sleep(0.03)

    async def after():
        await asyncio.sleep(0.04)

    wait, looks = before, []

    @tool.read
    def look(number: int) -> None:
        looks.append(number)

    @flow
    async def design(_):
        for number in range(5):
            await wait()
            await look(number)
        await confirm()

    [item] = (await design.run("")).waiting
    wait = after
    assert (await approve(item.id)).status == "done"
    assert looks == [0, 1, 2, 3, 4]
