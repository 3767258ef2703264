"""A Turnout flow of five async steps and one `once_per` write."""

import stores_common  # isort: skip

from collections.abc import AsyncIterator

from turnout import flow, step, tool


@step
async def add_one(count: int) -> int:
    return count + 1


@tool.write(approve=False, once_per="key")
async def pay(key: str) -> None:
    """Does nothing, so that all the cost is the journal's."""


@flow
async def ticket(key: str) -> int:
    count = 0
    for _ in range(stores_common.STEPS):
        count = await add_one(count)
    await pay(key)
    return count


async def contender(variant: str, store: str) -> AsyncIterator[stores_common.Run]:
    async def run(id: str) -> int:
        return (await ticket.run(id, id=id, journal=store)).output

    yield run


if __name__ == "__main__":
    stores_common.main(contender, ["default"])
