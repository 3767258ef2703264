"""While an attempt at a write may still be running, nothing repeats it."""

import asyncio
import contextlib
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from turnout import (
    Rejected,
    ToolError,
    TurnoutError,
    approve,
    flow,
    inbox,
    reject,
    resume,
    settle,
    step,
    tool,
)

pytestmark = pytest.mark.usefixtures("store")


@pytest.fixture
def provider():
    """A payment provider whose first call hangs until it is let go."""
    bank = SimpleNamespace(calls=0, paid=[], go=threading.Event(), then=None)

    def pay(invoice: str) -> str:
        bank.calls += 1
        if bank.calls == 1:
            bank.go.wait(60)
            if bank.then:
                raise bank.then
        bank.paid.append(invoice)
        return f"receipt {len(bank.paid)}"

    async def pay_async(invoice: str) -> str:
        return await asyncio.to_thread(pay, invoice)

    def design(kind="sync", **options):
        function = pay if kind == "sync" else pay_async
        bank.refund = tool.write(function, **{"approve": False, "name": "refund", **options})

        @flow
        async def desk(invoice: str) -> str:
            return await bank.refund(invoice)

        return desk

    bank.design, bank.look = design, lambda invoice: "found" if invoice in bank.paid else None
    yield bank
    bank.go.set()


async def until(happened):
    async with asyncio.timeout(30):
        while not happened():
            await asyncio.sleep(0.005)


async def until_the_attempt_ends(desk, run):
    async with asyncio.timeout(30):
        while any(write.is_running for write in (await desk.look_up(run)).writes):
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("kind", ["sync", "async"])
@pytest.mark.parametrize("remedy", ["reconcile", "idempotent"])
async def test_a_write_past_its_time_limit_is_left_to_finish(provider, kind, remedy):
    option = {"reconcile": provider.look, "idempotent": True}[remedy]
    desk = provider.design(kind, seconds=0.05, once_per="invoice", **{remedy: option})
    [item] = (await desk.run("A", id="t")).waiting
    assert (await desk.run("A", id="t")).status == "waiting"  # a redelivery
    assert (await desk.run("A", id="another ticket")).status == "waiting"
    with pytest.raises(TurnoutError, match="still running"):
        await settle(item.id, happened=False)
    assert item.id in [open.id for open in await inbox()]
    provider.go.set()
    await until_the_attempt_ends(desk, "t")
    for run in ("t", "another ticket"):
        assert (await resume(run)).output == "receipt 1"
    assert provider.calls == 1


@pytest.mark.parametrize("remedy", ["reconcile", "idempotent", "person"])
async def test_once_the_late_attempt_has_failed_the_write_is_made(provider, remedy):
    options = {"reconcile": {"reconcile": provider.look}, "idempotent": {"idempotent": True}}
    desk, provider.then = provider.design(seconds=0.05, **options.get(remedy, {})), OSError()
    [item] = (await desk.run("A", id="t")).waiting
    provider.refund._seconds = 60
    provider.go.set()
    await until_the_attempt_ends(desk, "t")
    result = await (settle(item.id, happened=False) if remedy == "person" else resume("t"))
    assert (result.output, provider.calls) == ("receipt 1", 2)


def test_a_thread_that_outlives_its_event_loop_still_holds_its_write(provider):
    desk = provider.design(idempotent=True)

    async def shut_down_part_way():
        shut_down_part_way.task = asyncio.create_task(desk.run("A", id="t"))
        await until(lambda: provider.calls)

    asyncio.run(shut_down_part_way())
    assert asyncio.run(desk.look_up("t")).writes[0].is_running
    provider.go.set()
    assert (asyncio.run(desk.resume("t")).output, provider.calls) == ("receipt 1", 1)


DESK = """
import sys, time
from turnout import flow, tool

@tool.write(approve=False, seconds=1, reconcile=lambda: None)
def refund() -> None:
    print("attempt", flush=True)
    if __name__ == "__main__":
        time.sleep(600)

@flow
async def desk(text: str) -> None:
    await refund()

if __name__ == "__main__":
    print(desk.run_sync("A", id="t").waiting[0].id, flush=True)
    sys.stdin.read()
"""


def test_another_process_waits_for_the_attempt_until_its_process_dies(
    turnout, tmp_path, monkeypatch
):
    monkeypatch.setenv("TURNOUT_LEASE_SECONDS", "2")
    (tmp_path / "desk.py").write_text(DESK)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "desk.py"], cwd=tmp_path, **pipes) as first:
        assert first.stdout.readline() == "attempt\n"
        item = first.stdout.readline().strip()
        assert "attempt\n" not in turnout("resume", "t", code=None).stderr
        with pytest.raises(TurnoutError, match="still running"):
            asyncio.run(settle(item, happened=False, proceed=False))
        first.kill()
    assert turnout("resume", "t").stderr.count("attempt\n") == 1


async def give_up_on(work, provider):
    """Time a call out at the moment that the provider has it."""

    async def expire(timer):
        await until(lambda: provider.calls)
        timer.reschedule(0)

    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(None) as timer:
            watcher = asyncio.create_task(expire(timer))
            await work
    watcher.cancel()


@pytest.mark.parametrize("ended", [False, True], ids=["still running", "ended unheard"])
@pytest.mark.parametrize("in_a_step", [False, True])
async def test_a_flows_retry_gets_the_result_of_the_call_it_gave_up_on(provider, in_a_step, ended):
    provider.design()

    @step
    async def pay_back(invoice: str) -> str:
        return await provider.refund(invoice)

    @flow
    async def impatient(invoice: str) -> list[str]:
        pay = pay_back if in_a_step else provider.refund
        await give_up_on(pay(invoice), provider)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(pay(invoice), 0.01)
        asyncio.get_running_loop().call_later(0.02, provider.go.set)
        if ended:
            await until(lambda: provider.paid)
        # Only the first call after the one that it gave up on is a retry.
        return [await pay(invoice), await pay(invoice)]

    assert (await impatient.run("A")).output == ["receipt 1", "receipt 2"]


@pytest.mark.parametrize("in_a_step", [False, True])
async def test_a_retry_is_still_known_as_one_after_a_resume(provider, in_a_step):
    provider.design()

    @tool.write
    def sign(page: int) -> None: ...

    @step
    async def pay_back(invoice: str) -> str:
        return await provider.refund(invoice)

    @flow
    async def impatient(invoice: str) -> list[str]:
        pay = pay_back if in_a_step else provider.refund
        await give_up_on(pay(invoice), provider)
        provider.go.set()
        with contextlib.suppress(Rejected):  # a write that was made here could be an undo
            await sign(1)
        first = await pay(invoice)
        await sign(2)
        return [first, await pay(invoice)]

    result = await impatient.run("A")
    result = await reject(result.waiting[0].id, "No.")
    result = await approve(result.waiting[0].id)
    assert result.output == ["receipt 1", "receipt 2"]


@pytest.mark.parametrize("resumed", [False, True])
async def test_a_step_that_timed_out_after_its_write_does_not_repeat_it(provider, resumed):
    provider.design()
    provider.go.set()
    timers = []

    @tool.write
    def sign() -> None: ...

    @step
    async def pay_and_wait(invoice: str) -> str:
        receipt = await provider.refund(invoice)
        if timers:
            timers[-1].reschedule(0)
            await asyncio.sleep(60)
        return receipt

    @flow
    async def impatient(invoice: str) -> list[str]:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.05 if provider.calls else None) as timer:
                timers.append(timer)
                await pay_and_wait(invoice)
        timers.clear()
        if resumed:
            with contextlib.suppress(Rejected):  # a write that was made here could be an undo
                await sign()
        return [await pay_and_wait(invoice) for _ in range(2)]

    result = await impatient.run("A")
    result = await reject(result.waiting[0].id, "No.") if resumed else result
    assert result.output == ["receipt 1", "receipt 2"]


@pytest.mark.parametrize("turns", range(8))
async def test_a_call_cancelled_at_its_gate_is_not_made_behind_its_retry(provider, turns):
    calls = []

    async def gate() -> bool:
        if len(calls) == 1:
            asyncio.create_task(cancel(calls.pop()))  # noqa: RUF006
        for _ in range(4):
            await asyncio.sleep(0)
        return False

    async def cancel(task):
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()

    provider.design(approve=gate)
    provider.go.set()

    @flow
    async def impatient(invoice: str) -> str:
        calls.append(first := asyncio.ensure_future(provider.refund(invoice)))
        await asyncio.wait([first])
        return await provider.refund(invoice) if first.cancelled() else first.result()

    assert ((await impatient.run("A")).output, provider.paid) == ("receipt 1", ["A"])


async def test_a_flows_retry_is_made_if_the_first_call_definitely_failed(provider):
    provider.design()
    provider.then = ToolError("Try later.")

    @flow
    async def impatient(invoice: str) -> str:
        await give_up_on(provider.refund(invoice), provider)
        provider.go.set()
        return await provider.refund(invoice)

    assert ((await impatient.run("A")).output, provider.calls) == ("receipt 1", 2)


async def test_a_retry_waits_with_a_first_call_that_is_in_doubt(provider):
    provider.design()
    provider.then = ConnectionError()

    @flow
    async def impatient(invoice: str) -> str:
        await give_up_on(provider.refund(invoice), provider)
        provider.go.set()
        return await provider.refund(invoice)

    [item] = (await impatient.run("A")).waiting
    result = await settle(item.id, happened=True, result="by hand")
    assert (result.output, provider.calls) == ("by hand", 1)


async def test_retries_of_a_write_that_waits_for_approval_ask_one_question(provider):
    provider.design(approve=True)
    provider.go.set()

    @flow
    async def impatient(invoice: str) -> str:
        for tries in range(1, 10_000):  # on a slow machine, 5 ms may never reach the gate
            with contextlib.suppress(TimeoutError):
                return await asyncio.wait_for(provider.refund(invoice), 0.005 * tries)

    [item] = (await impatient.run("A")).waiting
    assert ((await approve(item.id)).output, provider.calls) == ("receipt 1", 1)


async def test_asking_again_without_cancelling_the_first_call_goes_to_a_person(provider):
    provider.design()

    @flow
    async def hedged(invoice: str) -> list[str]:
        first = asyncio.ensure_future(provider.refund(invoice))
        await until(lambda: provider.calls)
        second = provider.refund(invoice)
        provider.go.set()
        return await asyncio.gather(first, second)

    [item] = (await hedged.run("A")).waiting
    assert "still under way" in item.reason and provider.calls == 1


async def test_the_same_write_asked_for_twice_at_once_is_made_twice(provider):
    provider.design()
    provider.go.set()

    @flow
    async def both(invoice: str) -> None:
        await asyncio.gather(provider.refund(invoice), provider.refund(invoice))

    assert ((await both.run("A")).status, provider.paid) == ("done", ["A", "A"])
