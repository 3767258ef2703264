"""A five-step Turnout flow. Like the peers', its steps are sync functions."""

import steps_common  # isort: skip

from collections.abc import Iterator
from pathlib import Path

from turnout import flow, step


@step
def add_one(count: int) -> int:
    return count + 1


@step
async def add_one_async(count: int) -> int:
    return count + 1


def contender(variant: str, database: Path) -> Iterator[steps_common.Workflow]:
    add = add_one_async if variant == "async" else add_one

    @flow
    async def workflow(count: int) -> int:
        for _ in range(steps_common.STEPS):
            count = await add(count)
        return count

    yield lambda: workflow.run_sync(0, journal=database).output


if __name__ == "__main__":
    steps_common.main(contender, ["default", "async"])
