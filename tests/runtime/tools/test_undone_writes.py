"""A retry is never skipped in silence when a write since the first try may have undone it."""

import asyncio
from contextlib import asynccontextmanager, suppress

import anyio
import pytest

from turnout import approve, flow, step, tool

pytestmark = pytest.mark.usefixtures("nothing_remembered")
SECONDS = 0.25
FAILURES = (TimeoutError, ConnectionError)


class Seats:
    """Writes that note what they did, and a check that fails on the first tries."""

    def __init__(self, failures):
        self.made, self.failures = [], failures

        @tool.write(approve=False)
        async def write(action: str, seat: str) -> None:
            self.made.append(action if seat == "A" else f"{action} {seat}")

        @tool.read
        async def is_free(seat: str, is_slow: bool) -> bool:
            self.failures -= 1
            if self.failures >= 0 and is_slow:
                await asyncio.sleep(30)
            return self.failures < 0

        self.write, self.is_free = write, is_free

    async def check(self, is_slow, seat="A"):
        if not await self.is_free(seat, is_slow):
            raise ConnectionError(seat)


# Ways to make one try. Each is told whether its check should hang or raise.


async def in_a_step(body):
    @step
    async def attempt():
        await body(False)

    await attempt()


async def in_a_gathered_step(body):
    [error] = await asyncio.gather(in_a_step(body), return_exceptions=True)
    if error:
        raise error


async def in_a_timeout(body):
    async with asyncio.timeout(SECONDS):
        await body(True)


async def in_wait_for(body):
    await asyncio.wait_for(body(True), SECONDS)


async def in_a_cancel_scope(body):
    with anyio.fail_after(SECONDS):
        await body(True)


async def in_a_step_that_times_out(body):
    await in_wait_for(lambda is_slow: in_a_step(lambda _: body(is_slow)))


TRIES = [in_a_step, in_a_gathered_step, in_a_timeout, in_wait_for, in_a_cancel_scope]
every_try = pytest.mark.parametrize("attempt", [*TRIES, in_a_step_that_times_out])


async def worked(attempt, body):
    with suppress(*FAILURES):
        await attempt(body)
        return True
    return False


async def run(design):
    """Approve all that is asked. Returns the result, and the reason for each question."""
    design = flow(design)
    result, asked = await design.run(""), []
    while result.status == "waiting":
        asked.append(result.waiting[0].reason)
        await approve(result.waiting[0].id, proceed=False)
        result = await design.resume(result.id)
    return result, asked


# Ways to release the seat between two tries.


async def directly(seats):
    await seats.write("release", "A")


async def by_a_step(seats):
    @step
    async def clean_up():
        await directly(seats)

    await clean_up()


async def by_a_task(seats):
    await asyncio.wait_for(directly(seats), 30)


@every_try
@pytest.mark.parametrize("release", [directly, by_a_step, by_a_task])
async def test_an_undo_between_the_tries_needs_no_except_block(attempt, release):
    seats = Seats(failures=1)

    async def body(is_slow):
        await seats.write("hold", "A")
        await seats.check(is_slow)
        await seats.write("book", "A")

    async def design(_):
        while not await worked(attempt, body):
            await release(seats)

    result, asked = await run(design)
    assert (result.status, len(asked)) == ("done", 1)
    assert 'write(action="release", seat="A") may have undone it' in asked[0]
    assert seats.made == ["hold", "release", "hold", "book"]


@every_try
@pytest.mark.parametrize("failures", [1, 2])
async def test_each_try_that_holds_also_releases(attempt, failures):
    seats = Seats(failures)

    @asynccontextmanager
    async def held():
        await seats.write("hold", "A")
        try:
            yield
        finally:
            with anyio.CancelScope(shield=True):
                await seats.write("release", "A")

    async def body(is_slow):
        async with held():
            await seats.check(is_slow)
            await seats.write("book", "A")

    async def design(_):
        while not await worked(attempt, body):
            pass

    result, _ = await run(design)
    assert result.status == "done", result.reason
    assert seats.made == ["hold", "release"] * failures + ["hold", "book", "release"]


@pytest.mark.parametrize("failures", [1, 2])
async def test_a_try_that_undoes_its_write_and_then_raises_is_handed_off(failures):
    seats = Seats(failures)

    async def body(_):
        await seats.write("hold", "A")
        if not await seats.is_free("A", False):
            await seats.write("release", "A")
            raise ConnectionError

    async def design(_):
        while not await worked(in_a_step, body):
            pass

    result, _ = await run(design)
    assert (result.status, seats.made) == ("handed_off", ["hold", "release"])
    assert 'write(action="hold", seat="A") was asked for again and was not made' in result.reason
    assert 'went on to write(action="release", seat="A")' in result.reason


async def test_a_write_that_is_still_under_way_may_be_undone_too():
    made = []

    @tool.write(approve=False)
    async def write(action: str) -> None:
        made.append(action)
        await asyncio.sleep(2 * SECONDS if made == ["hold"] else 0)

    async def design(_):
        with suppress(TimeoutError):
            return await asyncio.wait_for(write("hold"), SECONDS)
        await write("release")
        await write("hold")

    result, asked = await run(design)
    assert (result.status, len(asked), made) == ("done", 1, ["hold", "release", "hold"])


@every_try
async def test_a_retry_of_several_writes_asks_nobody(attempt):
    seats = Seats(failures=2)

    async def body(is_slow):
        await seats.write("hold", "A")
        await seats.write("charge", "A")
        await seats.check(is_slow)
        await seats.write("book", "A")

    async def design(_):
        while not await worked(attempt, body):
            pass

    result, asked = await run(design)
    assert (result.status, asked, seats.made) == ("done", [], ["hold", "charge", "book"])


async def in_turn(calls):
    return [await call() for call in calls]


async def together(calls):
    return await asyncio.gather(*(call() for call in calls))


async def two_at_a_time(calls):
    room = asyncio.Semaphore(2)

    async def limited(call):
        async with room:
            return await call()

    return await asyncio.gather(*map(limited, calls))


@pytest.mark.parametrize("each", [in_turn, together, two_at_a_time])
@pytest.mark.parametrize("at_once", [False, True])
async def test_other_items_writes_do_not_hold_up_the_retry_of_one_that_failed(each, at_once):
    seats = Seats(failures=2)

    @step
    async def book(seat: str):
        await seats.write("hold", seat)
        await seats.check(False, seat)
        await seats.write("book", seat)

    def booking(seat):
        async def call():
            while not (is_done := await worked(book, seat)) and at_once:
                pass
            return is_done

        return call

    async def design(_):
        left = list("BCDEF")
        while left:
            done = await each([booking(seat) for seat in left])
            left = [seat for seat, is_done in zip(left, done, strict=True) if not is_done]

    result, asked = await run(design)
    assert (result.status, asked) == ("done", [])
    assert sorted(seats.made) == [f"{did} {seat}" for did in ("book", "hold") for seat in "BCDEF"]


async def test_a_step_that_was_already_running_does_not_hold_up_a_retry():
    seats = Seats(failures=1)

    async def body(is_slow):
        await seats.write("hold", "A")
        await seats.check(is_slow)

    @step
    async def notify():
        await asyncio.sleep(SECONDS / 3)
        await seats.write("notify", "A")

    async def design(_):
        beside = asyncio.create_task(notify())
        while not await worked(in_a_timeout, body):
            pass
        await beside

    result, asked = await run(design)
    assert (result.status, asked, seats.made) == ("done", [], ["hold", "notify"])
