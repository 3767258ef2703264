"""A DBOS workflow of six steps, either async or on threads. The last step stands for the write."""

import stores_common  # isort: skip

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor

from dbos import DBOS, SetWorkflowID


@DBOS.step()
def add(count: int, more: int) -> int:
    return count + more


@DBOS.step()
async def add_async(count: int, more: int) -> int:
    return count + more


@DBOS.workflow()
def ticket() -> int:
    count = 0
    for _ in range(stores_common.STEPS):
        count = add(count, 1)
    return add(count, 0)


@DBOS.workflow()
async def ticket_async() -> int:
    count = 0
    for _ in range(stores_common.STEPS):
        count = await add_async(count, 1)
    return await add_async(count, 0)


def run_sync(id: str) -> int:
    with SetWorkflowID(id):
        return ticket()


async def contender(variant: str, store: str) -> AsyncIterator[stores_common.Run]:
    quiet = {"log_level": "ERROR", "enable_otlp": False}
    DBOS(config={"name": "bench", "system_database_url": store, **quiet})
    DBOS.launch()
    threads = ThreadPoolExecutor(stores_common.AT_ONCE)

    async def run(id: str) -> int:
        if variant == "threads":
            return await asyncio.wrap_future(threads.submit(run_sync, id))
        with SetWorkflowID(id):
            return await ticket_async()

    yield run
    DBOS.destroy()


if __name__ == "__main__":
    stores_common.main(contender, ["async", "threads"])
