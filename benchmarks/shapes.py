"""Other shapes of work, each at one size and at ten times it. The cost of a unit should hold."""

from __future__ import annotations

import asyncio
import os
import resource
import tempfile
import time
from collections.abc import Awaitable, Callable
from typing import Any

from peers import model_server
from pydantic import BaseModel

from turnout import Agent, Case, Limits, Model, Study, ask, flow, step, tool
from turnout.models.messages import ProviderDown
from turnout.testing import ScriptedModel, call

ROOMY = Limits(turns=100_000)


def served(turns: int) -> Model:
    return Model("chat:scripted", base_url=f"{os.environ['SERVER']}/{turns}/0/v1")


def lookup_tool(size: int = 1000, sync: bool = False) -> Any:
    def blocking(key: str) -> str:
        return key.ljust(size, "x")

    async def lookup(key: str) -> str:
        return blocking(key)

    return tool.read(blocking if sync else lookup, name="lookup")


async def finish(design: Any, input: Any = "Go.", **options: Any) -> int:
    result = await design.run(input, limits=ROOMY, **options)
    assert result.status == "done", result.reason
    return result.usage.model_calls


async def loops(tools: list[Any], turns: int = 8, runs: int = 20) -> int:
    agent, model = Agent("Look.", tools=tools), served(turns)
    return sum([await finish(agent, model=model) for _ in range(runs)])


async def many_tools(count: int) -> int:
    others = [tool.read(lookup_tool().fn, name=f"other_{n}") for n in range(count - 1)]
    return await loops([lookup_tool(), *others])


class Line(BaseModel):
    sku: str
    count: int


async def typed(lines: int) -> int:
    answer = [Line(sku=f"s{n}", count=n) for n in range(lines)]

    @flow
    async def extract(text: str) -> int:
        return len(await ask("List.", text, output=list[Line]))

    for _ in range(20):
        await finish(extract, model=ScriptedModel([answer]))
    return 20 * lines


async def nested(subagents: int) -> int:
    inner = Agent("Look.", tools=[lookup_tool()], name="inner", model=served(2))
    script = [[call("inner", task=str(n)) for n in range(subagents)], "Done."]
    outer = Agent("Lead.", tools=[inner.as_tool("Looks.")])
    return sum([await finish(outer, model=ScriptedModel(script)) for _ in range(3)])


async def branches(count: int) -> int:
    @step
    async def leaf(number: int) -> int:
        return number

    @flow
    async def fan(text: str) -> None:
        await asyncio.gather(*map(leaf, range(count)))

    await finish(fan)
    return count


async def writes(count: int) -> int:
    @tool.write(approve=False)
    async def note(number: int) -> None: ...

    @flow
    async def many(text: str) -> None:
        for number in range(count):
            await note(number)

    await finish(many)
    return count


async def resumed(turns: int) -> tuple[int, Awaitable[Any]]:
    """The provider goes down after the last turn, so the whole loop is replayed."""
    script = [*(call("lookup", key=str(n)) for n in range(turns)), ProviderDown("down"), "Done."]
    agent = Agent("Look.", tools=[lookup_tool()], model=ScriptedModel(script), limits=ROOMY)
    return turns, agent.resume((await agent.run("Go.")).id)


async def cases(count: int) -> int:
    listed = [Case(id=str(n), input=f"case {n}", expected="done after 0") for n in range(count)]
    designs = {"one": Agent("One."), "two": Agent("Two.")}
    report = await Study(designs, listed, models=[served(0)], repeats=1).run()
    return sum(row.correct for row in report.designs.values())


# A shape: its name, the unit of cost, the larger size, and work that returns how many units it did.
SHAPES: list[tuple[str, str, int, Callable[[int], Awaitable[Any]]]] = [
    ("tools offered", "model call", 60, many_tools),
    ("bytes in a result", "model call", 100_000, lambda size: loops([lookup_tool(size)])),
    ("turns with a sync tool", "model call", 80, lambda n: loops([lookup_tool(sync=True)], n, 5)),
    ("items of typed output", "item", 1000, typed),
    ("subagents at once", "model call", 100, nested),
    ("branches at once", "step", 5000, branches),
    ("writes in a run", "write", 2000, writes),
    ("turns resumed", "turn", 200, resumed),
    ("cases", "trial", 10_000, cases),
]


async def cost(work: Callable[[int], Awaitable[Any]], size: int) -> str:
    began = time.process_time()
    units = await work(size)
    if isinstance(units, tuple):  # only what is left to await is measured
        (units, rest), began = units, time.process_time()
        assert (await rest).status == "done"
    return f"{size:,}: {1000 * (time.process_time() - began) / units:.2f}"


async def main() -> None:
    await loops([lookup_tool()], runs=1)
    await cases(2)
    print("| size | CPU ms for each | small | large |\n" + "| --- " * 4 + "|")
    for name, unit, size, work in SHAPES:
        print(f"| {name} | {unit} | {await cost(work, size // 10)} | {await cost(work, size)} |")
    print(f"\nPeak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, model_server() as port:
        os.environ.update(SERVER=f"http://127.0.0.1:{port}", TURNOUT_JOURNAL=f"{folder}/journal.db")
        asyncio.run(main())
