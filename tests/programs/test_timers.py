"""Generated flows of nested timeouts, slow calls and sleeps take the same path on every resume."""

import asyncio
import random
from contextlib import suppress
from functools import partial
from itertools import count

import pytest

import turnout
from programs.clock import clock
from programs.processes import Process, install
from programs.world import World
from turnout import Agent, ask, flow, step, tool
from turnout.journal.store import open_journal
from turnout.testing import ScriptedModel, call


@step
async def work(label: int, seconds: float) -> int:
    await asyncio.sleep(seconds)
    return label


@tool.read
async def look(label: int, seconds: float) -> int:
    await asyncio.sleep(seconds)
    return label


@step
async def fail(label: int, seconds: float) -> None:
    await asyncio.sleep(seconds)
    raise ConnectionError(label)


@tool.write
def confirm(number: int) -> None:
    """Parks the run, so that approving it replays all that came before."""


def model(seconds, first="done"):
    async def answer(request):
        await asyncio.sleep(seconds)
        return first if len(request.messages) == 1 else "done"

    return ScriptedModel(answer)


async def failing(label, seconds):
    with suppress(ConnectionError):
        await fail(label, seconds)


async def asking(label, seconds):
    await ask(f"Question {label}", model=model(seconds))


async def delegating(label, seconds):
    script = model(seconds / 3, call("look", label=label, seconds=seconds / 3))
    await Agent("Help.", name=f"helper_{label}", tools=[look], model=script)(f"Task {label}")


async def sleeping(_, seconds):
    await asyncio.sleep(seconds)


async def polling(label, seconds):
    for attempt in range(3):
        await look(label * 10 + attempt, seconds / 6)
        await asyncio.sleep(seconds / 6)


CALLS = [work, look, failing, asking, delegating, sleeping, polling]


async def by_timeout(body, seconds):
    async with asyncio.timeout(seconds):
        await body()


async def by_wait_for(body, seconds):
    await asyncio.wait_for(body(), seconds)


async def by_wait(body, seconds):
    task = asyncio.create_task(body())
    try:
        await asyncio.wait([task], timeout=seconds)
    finally:
        if late := task.cancel():
            await asyncio.wait([task])
    if late:
        raise TimeoutError


async def by_shared_deadline(body, seconds):
    deadline = asyncio.get_running_loop().time() + seconds
    async with asyncio.timeout_at(deadline):
        await work(-1, seconds / 4)
    async with asyncio.timeout_at(deadline):
        await body()


def letting_it_finish(is_late):
    """A timeout that cancels nothing: the flow only notes that the work was late."""

    async def way(body, seconds):
        task = asyncio.create_task(body())
        try:
            late = await is_late(task, seconds)
            await task
        finally:
            task.cancel()
        if late:
            raise TimeoutError

    return way


async def times_out(waiting):
    with suppress(TimeoutError):
        await waiting
        return False
    return True


async def late_by_wait(task, seconds):
    return bool((await asyncio.wait([task], timeout=seconds))[1])


async def late_by_shield(task, seconds):
    return await times_out(asyncio.wait_for(asyncio.shield(task), seconds))


async def late_by_queue(task, seconds):
    task.add_done_callback((queue := asyncio.Queue()).put_nowait)
    return await times_out(asyncio.wait_for(queue.get(), seconds))


async def late_by_as_completed(task, seconds):
    return await times_out(next(iter(asyncio.as_completed([task], timeout=seconds))))


async def late_by_race(task, seconds):
    alarm = asyncio.create_task(asyncio.sleep(seconds))
    try:
        await asyncio.wait([task, alarm], return_when=asyncio.FIRST_COMPLETED)
        return alarm.done()
    finally:
        alarm.cancel()


async def late_by_looking(task, seconds):
    await asyncio.sleep(seconds)
    return not task.done()


LATE = [late_by_wait, late_by_shield, late_by_queue, late_by_as_completed, late_by_race]
WAYS = [by_timeout, by_timeout, by_wait_for, by_wait, by_shared_deadline]
WAYS += map(letting_it_finish, [*LATE, late_by_looking])


async def together(*bodies):
    await asyncio.gather(*(body() for body in bodies))


async def in_any_order(*bodies):
    """The tasks start in a new order each time, as those of `as_completed` do."""

    async def numbered(number):
        await bodies[number]()

    await asyncio.gather(*map(numbered, random.sample(range(len(bodies)), len(bodies))))


class Generated:
    """A flow's body, and the label of each part that ended in time or timed out."""

    def __init__(self, seed):
        self._chance, self._labels, self.seen = random.Random(seed), count(), []
        self._digits = self._chance.choice([0, 6])  # whole seconds make many things end at once
        self.latency = self._chance.choice([None, 0, 0.002, 0.3])
        self.is_a_step = self._chance.random() < 0.2
        self.body, _ = self._block(3)

    def _block(self, depth):
        parts = [self._part(depth) for _ in range(self._chance.randint(1, 3))]

        async def block():
            for part, _ in parts:
                await part()

        return block, sum(seconds for _, seconds in parts)

    def _part(self, depth):
        """What to await, and about how long that takes."""
        chance, label = self._chance, next(self._labels)
        shape = chance.choices(["call", "timed", "together"], [3, 4, 1])[0] if depth else "call"
        if shape == "call":
            seconds = round(chance.uniform(0.6, 6), self._digits)
            run = partial(chance.choice(CALLS), label, seconds)
        elif shape == "timed":
            body, seconds = self._block(depth - 1)
            limit = round(seconds * chance.uniform(0.3, 1.5), self._digits) or 1
            run, seconds = partial(chance.choice(WAYS), body, limit), min(seconds, limit)
        else:
            (left, one), (right, other) = (self._block(depth - 1) for _ in range(2))
            run = partial(chance.choice([together, in_any_order]), left, right)
            seconds = max(one, other)

        async def part():
            self.seen.append((label, await times_out(run())))

        return part, seconds


def passes(generated, seed, db):
    """What the flow saw in each of three processes, and the seconds that each took."""
    seen, took = [], []

    async def everything():
        generated.seen.clear()
        await generated.body()
        await work(-2, 1)
        seen.append(sorted(generated.seen))
        await confirm(1)
        await confirm(2)

    @flow
    async def design(_):
        await (step(everything)() if generated.is_a_step else everything())

    async def go_on(journal):
        for item in await turnout.inbox(journal, tenant=str(seed)):
            await turnout.approve(item.id, journal=journal, proceed=False)
        return await design.run("", id="run", tenant=str(seed), journal=journal)

    random.seed(seed)
    for _ in range(3):
        process, began = Process(World(frozenset()), db, generated.latency), clock.now
        result = process.run(go_on(process.journal))
        took.append(clock.now - began)
    assert result.status == "done", f"seed {seed}: {result.reason}"
    return seen, took


@pytest.fixture
def db(monkeypatch, tmp_path):
    install(monkeypatch, str(tmp_path))
    return open_journal().db


def test_each_resume_times_out_where_the_first_pass_did_and_takes_no_longer(db):
    for seed in range(200):
        generated = Generated(seed)
        (first, *resumes), (took, *again) = passes(generated, seed, db)
        assert resumes == [first, first], f"seed {seed}"
        assert max(again) < took + 0.1 + 40 * (generated.latency or 0), f"seed {seed}"


def resumed(design, db, deploy=lambda: None):
    """Run a design up to its approval, and resume it. Returns the seconds that each pass took."""

    async def go_on(journal):
        for item in await turnout.inbox(journal):
            await turnout.approve(item.id, journal=journal, proceed=False)
        async with asyncio.timeout(600):
            return await design.run("", id="run", journal=journal)

    took = []
    for status in ("waiting", "done"):
        process, began = Process(World(frozenset()), db, None), clock.now
        assert process.run(go_on(process.journal)).status == status
        took.append(clock.now - began)
        deploy()
    return took


@pytest.mark.parametrize("is_new", [False, True])
def test_a_heartbeat_does_not_keep_changed_code_waiting_for_a_call_that_is_gone(db, is_new):
    deployed = []

    async def beat():
        while deployed or not is_new:
            await asyncio.sleep(0.1)

    @flow
    async def design(_):
        beating = asyncio.create_task(beat())
        if not deployed:
            await look(1, 0.25)
        await look(2, 0.25)
        await confirm(1)
        beating.cancel()

    assert resumed(design, db, lambda: deployed.append(True))[1] < 5


async def by_polling(turns):
    loop = asyncio.get_running_loop()
    while len(turns) >= 5 and loop.time() - turns[-5] < 0.1:
        await asyncio.sleep(0.01)
    turns.append(loop.time())


async def by_a_callback(turns):
    loop, is_free = asyncio.get_running_loop(), asyncio.Event()
    turns.append(max(loop.time(), turns[-1] + 0.02 if turns else 0))
    if turns[-1] > loop.time():
        loop.call_at(turns[-1], is_free.set)
        await is_free.wait()


@pytest.mark.parametrize("limit", [by_polling, by_a_callback])
@pytest.mark.parametrize("at_once", [1, 3, 40])
@pytest.mark.parametrize("is_shared", [False, True])
def test_a_rate_limiter_does_not_stall_a_resume(db, limit, at_once, is_shared):
    turns = []

    @flow
    async def design(_):
        room = asyncio.Semaphore(at_once)

        async def one(label):
            async with room:
                await limit(turns)
                await look(label, label % 4 / 100)

        await asyncio.gather(*map(one, range(40)))
        await confirm(1)

    # A limiter that other runs have used meanwhile makes this one wait at other points.
    first, again = resumed(
        design, db, (lambda: turns.append(turns[-1] + 0.3)) if is_shared else turns.clear
    )
    assert again < first + 0.9
