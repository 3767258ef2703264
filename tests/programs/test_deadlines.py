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


CALLS = [work, look, failing, asking, delegating]


async def sleeping(_, seconds):
    await asyncio.sleep(seconds)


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


class Generated:
    """A flow's body, and the label of each part that ended in time or timed out."""

    def __init__(self, seed):
        self._chance, self._labels, self.seen = random.Random(seed), count(), []
        self.body, _ = self._block(3, [*CALLS, sleeping])

    def _block(self, depth, kinds):
        parts = [self._part(depth, kinds) for _ in range(self._chance.randint(1, 3))]

        async def block():
            for part, _ in parts:
                await part()

        return block, sum(seconds for _, seconds in parts)

    def _part(self, depth, kinds):
        """What to await, and about how long that takes."""
        chance, label = self._chance, next(self._labels)
        shape = chance.choices(["call", "timed", "together"], [3, 4, 1])[0] if depth else "call"
        if shape == "call":
            run = partial(chance.choice(kinds), label, seconds := chance.uniform(0.5, 10))
        elif shape == "timed":
            body, seconds = self._block(depth - 1, kinds)
            way = chance.choice([by_timeout, by_timeout, by_wait_for, by_wait])
            run = partial(way, body, limit := seconds * chance.uniform(0.3, 1.5))
            seconds = min(seconds, limit)
        else:  # a plain sleep in a branch is a documented limit
            (left, one), (right, other) = (self._block(depth - 1, CALLS) for _ in range(2))
            run, seconds = lambda: asyncio.gather(left(), right()), max(one, other)

        async def part():
            try:
                await run()
                self.seen.append((label, "in time"))
            except TimeoutError:
                self.seen.append((label, "timed out"))

        return part, seconds


def passes(seed, db):
    """What the flow saw in each of three processes, and the seconds that each took."""
    seen, took, generated = [], [], Generated(seed)

    @flow
    async def design(_):
        generated.seen.clear()
        await generated.body()
        seen.append(sorted(generated.seen))
        await confirm(1)
        await confirm(2)

    async def go_on(journal):
        for item in await turnout.inbox(journal, tenant=str(seed)):
            await turnout.approve(item.id, journal=journal, proceed=False)
        return await design.run("", id="run", tenant=str(seed), journal=journal)

    for _ in range(3):
        process, began = Process(World(frozenset()), db, None), clock.now
        result = process.run(go_on(process.journal))
        took.append(clock.now - began)
    assert result.status == "done", f"seed {seed}: {result.reason}"
    return seen, took


@pytest.fixture
def db(monkeypatch, tmp_path):
    install(monkeypatch, str(tmp_path))
    return open_journal().db


def test_each_resume_times_out_where_the_first_pass_did_and_takes_no_longer(db):
    for seed in range(150):
        (first, *resumes), (took, *again) = passes(seed, db)
        assert resumes == [first, first], f"seed {seed}"
        assert max(again) < took + 0.1, f"seed {seed}"
