"""What runs leave for Python's garbage collector."""

import asyncio
import gc
import weakref

import pytest

from turnout import Agent, Limits, flow, tool
from turnout.runtime.engine.scope import current
from turnout.testing import ScriptedModel, call


@pytest.fixture
def collector():
    thresholds = gc.get_threshold()
    yield
    gc.set_threshold(*thresholds)
    gc.enable()


async def test_a_finished_run_is_freed_without_the_collector(collector):
    held = []

    @tool.read
    async def look() -> str:
        held.extend(map(weakref.ref, (current().run, current().run.replay)))
        return "seen"

    model = ScriptedModel([call("look"), "Done."])
    agent = Agent("Look.", tools=[look], model=model, limits=Limits(turns=5))
    gc.disable()
    assert (await agent.run("Go.")).output == "Done."
    await asyncio.sleep(0)
    assert [each() for each in held] == [None, None]


@pytest.mark.parametrize(("runs", "before", "during"), [(6, 10, 101), (3, 10, 10), (6, 25, 25)])
async def test_a_crowd_of_runs_spaces_out_full_collections_unless_the_program_has_set_them(
    collector, monkeypatch, runs, before, during
):
    monkeypatch.setattr("turnout.runtime.runs.collector.CROWD", 6)
    monkeypatch.setattr("turnout.journal.lease.heart.leases", set())
    gc.set_threshold(900, 12, before)
    if gc.get_threshold() != (900, 12, before):
        pytest.skip("this Python collects incrementally, and has no such threshold")
    together = asyncio.Barrier(runs)

    @flow
    async def wait(text):
        await together.wait()
        seen = list(gc.get_threshold())
        await together.wait()
        return seen

    results = await asyncio.gather(*(wait.run("") for _ in range(runs)))
    assert [result.output for result in results] == [[900, 12, during]] * runs
    assert gc.get_threshold() == (900, 12, before)
