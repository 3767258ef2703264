"""A burst of decisions or messages skips the replays, and ends just as if it had not."""

import asyncio
import contextvars
import gc
import random
import weakref

import pytest

import turnout
from turnout import Context, Rejected, flow, tool
from turnout.runtime.runs import suspended

paid, passes, frozen = [], [], set()
caller = contextvars.ContextVar("caller", default="")


@pytest.fixture(autouse=True)
def keep_even_short_runs(monkeypatch):
    monkeypatch.setattr(suspended, "LEAST_EVENTS", 0)
    monkeypatch.setattr(suspended, "SECONDS", 600)
    for each in (paid, passes, frozen):
        each.clear()


@tool.write(check=lambda employee: employee not in frozen)
async def pay(employee: int) -> str:
    paid.append(employee)
    return f"paid {employee}{caller.get()}"


async def try_to_pay(employee):
    try:
        return await pay(employee)
    except (Rejected, turnout.ToolError) as error:
        return type(error).__name__


@flow
async def payroll(count: int) -> list[str]:
    passes.append(count)
    return await asyncio.gather(*map(try_to_pay, range(count)))


async def decide_at_random(seed):
    chance, story = random.Random(seed), []
    result = await payroll.run(6)
    while result.waiting:
        item = chance.choice(sorted(result.waiting, key=lambda item: item.arguments["employee"]))
        employee, move = item.arguments["employee"], chance.randrange(5)
        if move == 0:
            frozen.add(employee)  # the check must run again after the approval
        if move == 1:
            result = await turnout.reject(item.id)
        elif move == 2:
            result = await turnout.approve(item.id, edit={"employee": employee + 100})
        else:
            result = await turnout.approve(item.id)
        story.append((result.status, len(result.waiting), len(result.writes), result.output))
    frozen.clear()
    return story


@pytest.mark.parametrize("seed", range(3))
async def test_decisions_come_to_the_same_with_and_without_replays(store, seed, monkeypatch):
    kept, made, count = await decide_at_random(seed), paid[:], len(passes)
    monkeypatch.setattr(suspended, "LEAST_EVENTS", 10**6)
    assert await decide_at_random(seed) == kept and paid == made * 2
    assert len(passes) - count == count + 5  # each decision but the first is now a replay


async def test_a_run_that_another_process_has_moved_is_replayed(store, monkeypatch):
    first, second, third = (await payroll.run(3)).waiting
    await turnout.approve(first.id)
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(suspended, "_kept", {})
        elsewhere.setattr(suspended, "LEAST_EVENTS", 10**6)
        await turnout.approve(second.id)
    assert (await turnout.approve(third.id)).status == "done"
    assert sorted(paid) == [0, 1, 2] and len(passes) == 4


async def test_a_write_sees_the_context_variables_of_whoever_approved_it():
    for item in (await payroll.run(3)).waiting:
        caller.set(f" for {item.arguments['employee']}")
        result = await turnout.approve(item.id)
    assert result.output == [f"paid {n} for {n}" for n in range(3)]


async def test_a_flows_own_timeout_never_runs_while_a_person_thinks():
    @flow
    async def hasty(count: int) -> None:
        passes.append(count)
        async with asyncio.timeout(600):
            for employee in range(count):
                await pay(employee)

    result = await hasty.run(3)
    while result.waiting:
        result = await turnout.approve(result.waiting[0].id)
    assert result.status == "done" and len(passes) == 4


async def test_a_kept_run_is_let_go_when_no_decision_comes(monkeypatch):
    monkeypatch.setattr(suspended, "SECONDS", 0.01)
    lock = asyncio.Lock()

    @flow
    async def locked(count: int) -> None:
        async with lock:
            for employee in range(count):
                await pay(employee)

    [second] = (await turnout.approve((await locked.run(2)).waiting[0].id)).waiting
    async with asyncio.timeout(60), lock:
        assert paid == [0]
    assert (await turnout.approve(second.id)).status == "done"


def test_a_shutdown_leaves_a_kept_run_waiting(caplog):
    async def approve_one():
        await turnout.approve((await turnout.inbox())[0].id)

    id = payroll.run_sync(3).id
    for _ in range(3):
        asyncio.run(approve_one())
    gc.collect()
    assert asyncio.run(payroll.look_up(id)).status == "done" and not caplog.text


class Connection:
    pass


@flow
async def basket(item: str, ctx: Context) -> list[str]:
    return [*(ctx.history[-1].output if ctx.history else ()), item]


async def test_a_kept_conversation_holds_neither_its_deps_nor_its_callers_copy_of_an_answer(store):
    result = await basket.run("a", id="c", deps=Connection())
    for item in "bcd":
        result.output.clear()
        result = await basket.send("c", item, deps=Connection())
    alive, output, replies = weakref.ref(result.deps), result.output, result.replies
    del result
    gc.collect()
    assert output == [*"abcd"] and replies == (await basket.look_up("c")).replies
    assert alive() is None
