"""A task that began while the flow waited for a call also begins when that call is replayed."""

import asyncio
from contextlib import suppress

import anyio
import pytest

from turnout import approve, flow, tool

pytestmark = pytest.mark.usefixtures("nothing_remembered")


@tool.read
async def look() -> None:
    await asyncio.sleep(0.02)


async def in_a_task(work):
    await cancel_after_a_look(asyncio.create_task(work()))


async def in_a_gather(work):
    await cancel_after_a_look(asyncio.gather(work()))


async def in_a_task_with_a_timeout(work):
    await in_a_task(lambda: asyncio.wait_for(work(), 30))


async def in_an_anyio_group(work):
    async with anyio.create_task_group() as group:
        group.start_soon(work)
        await look()
        group.cancel_scope.cancel()


async def cancel_after_a_look(future):
    await look()
    future.cancel()
    with suppress(asyncio.CancelledError):
        await future


async def approved(design):
    result = await design.run("")
    while result.status == "waiting":
        await approve(result.waiting[0].id, proceed=False)
        result = await design.resume(result.id)
    return result


@pytest.mark.parametrize("is_gated", [False, True])
@pytest.mark.parametrize(
    "start", [in_a_task, in_a_gather, in_a_task_with_a_timeout, in_an_anyio_group]
)
async def test_a_write_that_the_flow_stopped_waiting_for(start, is_gated):
    made = []

    @tool.write(approve=is_gated)
    async def reserve() -> None:
        await asyncio.sleep(0.1)
        made.append("reserve")

    @tool.write
    async def reply() -> None:
        made.append("reply")

    @flow
    async def design(_):
        await look()
        await start(reserve)
        await reply()

    result = await approved(design)
    assert (result.status, sorted(made)) == ("done", ["reply", "reserve"]), result.reason


async def test_a_task_that_makes_no_call():
    @tool.write
    async def reply(text: str) -> str:
        return text

    @flow
    async def design(_):
        async def prepare():
            return "ready"

        await look()
        task = asyncio.create_task(prepare())
        await look()
        return await reply(task.result() if task.done() else "not ready")

    assert (await approved(design)).output == "ready"
