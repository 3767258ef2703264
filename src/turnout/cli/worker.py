"""`turnout worker`"""

import asyncio
import os
import signal
import sys
from typing import Any

from turnout.cli.output import JsonFlag, tell
from turnout.errors import TurnoutError
from turnout.integrations.temporal.worker import serve
from turnout.runtime.runs.design import Design
from turnout.runtime.targets import load
from turnout.study.study import Study


async def command(
    *targets: str,
    queue: str | None = None,
    concurrency: int = 100,
    drain_seconds: float = 30,
    sweep_seconds: float = 10,
    json: JsonFlag = False,
) -> None:
    """Serve flows, agents and studies from a Temporal task queue, until SIGTERM or Ctrl-C.

    Args:
        targets: All that this worker may run: file.py:name or package.module:name.
        queue: By default TURNOUT_QUEUE.
        concurrency: How many runs or trials of each target go at once.
        drain_seconds: How long runs get to finish at the end. The rest go to another worker.
        sweep_seconds: How often to look in the journal for a run whose signal was lost.
    """
    queue = queue or os.environ.get("TURNOUT_QUEUE")
    if not targets or not queue:
        raise TurnoutError("Name a queue and a target: turnout worker app.py:support --queue main")
    if not (concurrency > 0 and 0 < sweep_seconds <= 86400 and 0 <= drain_seconds <= 86400):
        raise TurnoutError("Give a --concurrency above zero, and times of up to a day in seconds.")
    loaded: list[Any] = [load(target, (Design, Study), functions=True) for target in targets]
    stop = asyncio.Event()

    async def until_stopped() -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        serving = f"Serving {', '.join(targets)} on the queue {queue}."
        tell(json, {"queue": queue, "targets": targets}, serving)
        sys.stdout.flush()
        await stop.wait()

    await serve(
        loaded,
        queue,
        until=until_stopped,
        concurrency=concurrency,
        drain_seconds=drain_seconds,
        sweep_seconds=sweep_seconds,
    )
