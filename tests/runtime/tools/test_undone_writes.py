"""A retry is never skipped in silence when a write since the first try may have undone it."""

import asyncio
from contextlib import asynccontextmanager, suppress

import anyio
import pytest
import tenacity

from turnout import Agent, ToolError, approve, fallback, flow, hand_off, step, tool
from turnout.testing import ScriptedModel, call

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
    design = design if hasattr(design, "run") else flow(design)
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


async def in_turn(jobs):
    return [await job() for job in jobs]


async def together(jobs):
    return await asyncio.gather(*(job() for job in jobs))


async def two_at_a_time(jobs):
    room = asyncio.Semaphore(2)

    async def limited(job):
        async with room:
            return await job()

    return await asyncio.gather(*map(limited, jobs))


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
        async def job():
            while not (is_done := await worked(book, seat)) and at_once:
                pass
            return is_done

        return job

    async def design(_):
        left = list("BCDEF")
        while left:
            done = await each([booking(seat) for seat in left])
            left = [seat for seat, is_done in zip(left, done, strict=True) if not is_done]

    result, asked = await run(design)
    assert (result.status, asked) == ("done", [])
    assert sorted(seats.made) == [f"{did} {seat}" for did in ("book", "hold") for seat in "BCDEF"]


async def test_another_branchs_write_before_the_failure_does_not_hold_up_a_retry():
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


async def with_finally(seats, work):
    await seats.write("hold", "A")
    try:
        return await work()
    finally:
        await seats.write(
            "release",
            "A",
        )


async def with_a_manager(seats, work):
    class Held:
        async def __aenter__(self):
            await seats.write("hold", "A")

        async def __aexit__(self, *_):
            await seats.write("release", "A")

    async with Held():
        return await work()


@pytest.mark.parametrize("holding", [with_finally, with_a_manager])
async def test_a_clean_up_counts_even_if_the_try_fails_only_after_it(holding):
    seats = Seats(failures=1)

    async def book():
        if is_free := await seats.is_free("A", False):
            await seats.write("book", "A")
        return is_free

    async def body(_):
        if not await holding(seats, book):
            raise ConnectionError

    async def design(_):
        while not await worked(in_a_step, body):
            pass

    result, _ = await run(design)
    assert (result.status, seats.made) == ("done", ["hold", "release", "hold", "book", "release"])


async def test_a_person_is_asked_before_a_write_that_rests_on_a_skipped_retry():
    seats = Seats(failures=1)

    async def body(_):
        await seats.write("hold", "A")
        if not await seats.is_free("A", False):
            await seats.write("release", "A")
            raise ConnectionError
        await seats.write("book", "A")

    @flow
    async def design(_):
        while not await worked(in_a_step, body):
            pass

    [item] = (await design.run("")).waiting
    assert (item.arguments["action"], seats.made) == ("book", ["hold", "release"])
    assert 'write(action="hold", seat="A") was asked for again and was not made' in item.reason


@pytest.mark.parametrize("by_a_worker", [False, True])
async def test_an_undo_in_the_background_counts(by_a_worker):
    seats = Seats(failures=1)

    @step
    async def book():
        await seats.write("hold", "A")
        await seats.check(False)

    async def design(_):
        has_failed, tasks = asyncio.Event(), []

        @step
        async def janitor():
            await has_failed.wait()
            await seats.write("release", "A")

        tasks += [asyncio.create_task(janitor())] if by_a_worker else []
        try:
            await book()
        except ConnectionError:
            has_failed.set()
            if by_a_worker:
                await tasks[0]
            else:
                tasks.append(asyncio.create_task(seats.write("release", "A")))
        await book()
        await tasks[0]

    result, asked = await run(design)
    assert (result.status, len(asked), seats.made) == ("done", 1, ["hold", "release", "hold"])


@pytest.mark.parametrize("by_the_agent", [False, True])
async def test_a_hybrids_agent_does_not_get_the_result_of_a_write_that_was_undone(by_the_agent):
    seats = Seats(failures=0)

    @flow
    async def workflow(_):
        await seats.write("hold", "A")
        if not by_the_agent:
            await seats.write("release", "A")
        hand_off("It fits no path.", off_path=True)

    actions = ["release", "hold"] if by_the_agent else ["hold"]
    model = ScriptedModel([*(call("write", action=each, seat="A") for each in actions), "Held."])
    result, asked = await run(fallback(workflow, Agent("Help.", tools=[seats.write], model=model)))
    assert (result.status, len(asked), seats.made) == ("done", 1, ["hold", "release", "hold"])


async def test_a_retried_hybrid_makes_its_write_once():
    seats = Seats(failures=1)

    @flow
    async def workflow(_):
        await seats.write("hold", "A")
        hand_off("It fits no path.", off_path=True)

    def answer(request):
        return "Held." if request.messages[-1].role == "tool" else call("write", **arguments)

    arguments = {"action": "hold", "seat": "A"}
    hybrid = fallback(workflow, Agent("Help.", tools=[seats.write], model=ScriptedModel(answer)))

    async def body(_):
        await hybrid("A")
        await seats.check(False)

    async def design(_):
        while not await worked(in_a_step, body):
            pass

    result, asked = await run(design)
    assert (result.status, asked, seats.made) == ("done", [], ["hold"])


@pytest.mark.parametrize("kind", [step, flow])
async def test_a_decorator_that_retries_can_go_above_a_step_or_a_flow(kind):
    seats = Seats(failures=1)

    @tenacity.retry(stop=tenacity.stop_after_attempt(3))
    @kind
    async def book(seat: str):
        await seats.write("hold", seat)
        await seats.check(False)
        await seats.write("book", seat)

    async def design(_):
        await book("A")

    result, asked = await run(design)
    assert (result.status, asked, seats.made) == ("done", [], ["hold", "book"])


@every_try
async def test_a_try_that_undoes_its_write_as_it_fails_ends_done_once_the_retry_is_approved(
    attempt,
):
    seats = Seats(failures=1)

    async def body(is_slow):
        await seats.write("hold", "A")
        try:
            await seats.check(is_slow)
        except BaseException:
            with anyio.CancelScope(shield=True):
                await seats.write("release", "A")
            raise

    async def design(_):
        while not await worked(attempt, body):
            pass

    result, asked = await run(design)
    assert (result.status, len(asked), seats.made) == ("done", 1, ["hold", "release", "hold"])


@pytest.mark.parametrize("at_once", [False, True])
async def test_a_write_that_failed_is_put_in_doubt_only_by_one_that_came_after_it(at_once):
    seats, cards = Seats(failures=0), []

    @tool.write(approve=False)
    async def charge() -> None:
        cards.append("tried")
        if len(cards) == 1:
            raise ToolError("It was declined.")

    async def body(_):
        await seats.write("hold", "A")
        if at_once:
            ends = await asyncio.gather(charge(), seats.write("mail", "A"), return_exceptions=True)
        elif (ends := await asyncio.gather(charge(), return_exceptions=True))[0]:
            await seats.write("release", "A")
        if ends[0]:
            raise ConnectionError

    @flow
    async def design(_):
        while not await worked(in_a_step, body):
            pass

    result = await design.run("")
    assert (result.status, len(cards)) == (("done", 2) if at_once else ("waiting", 1))
