"""Timeouts of every spelling, around code that writes or waits for a person."""

import asyncio
import gc
import time
from contextlib import asynccontextmanager, suppress

import anyio
import pytest

from turnout import Limits, ToolError, approve, flow, inbox, step, tool

pytestmark = pytest.mark.usefixtures("nothing_remembered")
SECONDS = 0.3


async def by_asyncio(work):
    async with asyncio.timeout(SECONDS):
        return await work()


async def by_wait_for(work):
    return await asyncio.wait_for(work(), SECONDS)


async def by_anyio(work):
    with anyio.fail_after(SECONDS):
        return await work()


@asynccontextmanager
async def deadline():
    async with asyncio.timeout(SECONDS):
        yield


async def by_a_helper(work):
    async with deadline():
        return await work()


TIMEOUTS = [by_asyncio, by_wait_for, by_anyio, by_a_helper]
every_timeout = pytest.mark.parametrize("timed", TIMEOUTS)


@pytest.fixture
def made():
    return []


@pytest.fixture
def book(made):
    @tool.write(approve=False)
    async def book(what: str) -> None:
        made.append(what)

    return book


@pytest.fixture
def refund(made):
    @tool.write
    async def refund() -> None:
        made.append("refund")

    return refund


@tool.read
async def look(seconds: float) -> None:
    await asyncio.sleep(seconds)


@every_timeout
@pytest.mark.parametrize(
    ("pauses", "status", "writes"),
    [([60, 0], "done", ["debit", "credit"]), ([60], "handed_off", ["debit"])],
)
async def test_a_timeout_in_a_sleep_between_two_writes(timed, pauses, status, writes, book, made):
    async def transfer(pause):
        await book("debit")
        await asyncio.sleep(pause)
        await book("credit")

    @flow
    async def design(_):
        for pause in pauses:
            with suppress(TimeoutError):
                return await timed(lambda pause=pause: transfer(pause))

    assert ((await design.run("")).status, made) == (status, writes)


@every_timeout
async def test_a_write_that_comes_again_after_a_timeout_beside_it_asks_a_person(timed, book, made):
    @flow
    async def design(_):
        for _ in range(2):
            await book("submit")
            with suppress(TimeoutError):
                await timed(asyncio.Event().wait)

    [item] = (await design.run("")).waiting
    assert "may be a retry" in item.reason and made == ["submit"]


async def test_a_write_between_waits_that_cancel_nothing_is_made_each_time(book, made):
    @flow
    async def design(_):
        never = asyncio.get_running_loop().create_future()
        for _ in range(2):
            await book("still working")
            await asyncio.wait([never], timeout=0.01)

    assert ((await design.run("")).status, made) == ("done", ["still working"] * 2)


async def by_anyios_task_group(work):
    with anyio.fail_after(SECONDS):
        async with anyio.create_task_group() as group:
            group.start_soon(work)


@pytest.mark.parametrize("timed", [*TIMEOUTS, by_anyios_task_group])
async def test_a_slower_branch_does_not_make_an_approval_time_out(timed, book, refund, made):
    async def refund_or_voucher():
        try:
            await timed(refund)
        except TimeoutError:
            await book("voucher")

    @flow
    async def design(_):
        await asyncio.gather(refund_or_voucher(), look(2 * SECONDS))

    [item] = (await design.run("")).waiting
    await approve(item.id, proceed=False)
    assert ((await design.resume(item.run)).status, made) == ("done", ["refund"])


async def test_a_clean_up_that_parking_cuts_off_logs_no_traceback(book, refund, made, caplog):
    async def job():
        try:
            await refund()
        finally:
            await book("clean up")

    @flow
    async def design(_):
        await asyncio.wait_for(job(), 30)

    assert (await design.run("")).status == "waiting"
    await asyncio.sleep(0.05)
    gc.collect()
    assert (caplog.text, made) == ("", [])


async def test_a_timeout_beside_an_approval_still_ends(refund):
    late = []

    @flow
    async def design(_):
        async with asyncio.TaskGroup() as group:
            group.create_task(refund())
            try:
                await by_asyncio(lambda: look(60))
            except TimeoutError:
                late.append(True)

    assert ((await design.run("")).status, late) == ("waiting", [True])


async def test_an_approver_is_told_that_the_flow_gave_up_on_the_write(book, refund):
    @flow
    async def design(_):
        asking = asyncio.create_task(refund())
        await look(SECONDS)
        asking.cancel()
        await book("voucher")

    for item in (*(await design.run("")).waiting, *await inbox()):
        assert item.reason.count("the flow has stopped waiting for this call") == 1
    assert len(await inbox()) == 1


async def test_the_limit_on_seconds_ends_a_read_that_the_flow_only_watches():
    @flow(limits=Limits(seconds=SECONDS))
    async def design(_):
        await asyncio.wait([asyncio.create_task(look(25))])

    began = time.monotonic()
    assert (await design.run("")).cause == "limit" and time.monotonic() - began < 20


@pytest.mark.parametrize("raises", [False, True])
@pytest.mark.parametrize("kind", [tool.read, step])
async def test_a_flow_that_gave_up_polling_polls_again_on_resume(kind, raises, book, made):
    answers = []

    @kind
    async def is_ready() -> bool:
        answers.append(len(answers) >= 7)
        if raises and not answers[-1]:
            raise ToolError("It is down.")
        return answers[-1]

    @flow
    async def design(_):
        await book("submit")
        for _ in range(3):
            with suppress(ToolError):
                if await is_ready():
                    return await book("finish")
            await asyncio.sleep(0.01)
        raise RuntimeError("The job did not finish.")

    first = await design.run("")
    statuses = [(await design.resume(first.id)).status for _ in range(2)]
    assert (first.status, statuses) == ("failed", ["failed", "done"])
    assert (len(answers), made) == (8, ["submit", "finish"])
