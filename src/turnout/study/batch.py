"""One design on many inputs, outside a study: what `survey` and `judge` have in common."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

from turnout.errors import SetupError
from turnout.journal.store import JournalLike
from turnout.models.messages import Usage
from turnout.models.model import Model, ModelLike, resolve
from turnout.models.recording import Recording
from turnout.runtime.design import Design
from turnout.runtime.run import start
from turnout.runtime.state import Options
from turnout.study.tables import PathLike


class BatchOptions(TypedDict, total=False):
    """
    Attributes:
        model: By default TURNOUT_MODEL.
        concurrency: How many requests are in flight. By default 8.
        record: Keep each reply in this file. Run again, it pays only for what the file lacks.
        replay: Take each reply from this file.
        progress: Called with how many are done, and of how many.
    """

    model: ModelLike | None
    concurrency: int
    record: PathLike | None
    replay: PathLike | None
    journal: JournalLike
    progress: Callable[[int, int], object] | None


@dataclass(frozen=True)
class Batch:
    """`outputs` has the inputs that got an answer, and `failures` says why each other did not."""

    outputs: dict[str, Any]
    failures: dict[str, str]
    usage: Usage
    spoke: str  # which model, and whether live or recorded


async def run_batch(design: Design[Any], inputs: Mapping[str, Any], options: BatchOptions) -> Batch:
    concurrency, progress = options.get("concurrency", 8), options.get("progress")
    if type(concurrency) is not int or concurrency < 1:
        raise SetupError(f"concurrency must be a whole number from 1, not {concurrency!r}.")
    recording = _recording(options.get("record"), options.get("replay"))
    model = _model(options.get("model"), recording)
    owed, space = iter(enumerate(inputs.items())), f"{design.name}-{os.urandom(6).hex()}"
    outputs: dict[str, Any] = {}
    failures: dict[str, str] = {}
    used: list[Usage] = []

    async def work() -> None:
        for number, (key, input) in owed:
            tape = recording and recording.tape(design.name, model.name, key, 0)
            run = Options(
                f"{space}-{number}", model, journal=options.get("journal"), space=space, tape=tape
            )
            result = await start(design, input, run)
            if result.status == "done":
                outputs[key] = result.output
            else:
                failures[key] = result.reason or result.status
            used.append(result.usage)
            if progress:
                progress(len(used), len(inputs))

    workers = [asyncio.create_task(work()) for _ in range(min(concurrency, len(inputs)))]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
    return Batch(outputs, failures, sum(used, Usage()), f"{model.name}, {_how(model, recording)}")


def _recording(record: PathLike | None, replay: PathLike | None) -> Recording | None:
    if record and replay:
        raise SetupError("Give just one of record and replay.")
    return Recording.replay(replay) if replay else Recording.record(record) if record else None


def _model(named: ModelLike | None, recording: Recording | None) -> Model:
    if named is None and recording and recording.replaying and recording.models:
        return Model.from_json({"name": recording.models[0]})
    if not (named := named or os.environ.get("TURNOUT_MODEL", "").strip()):
        raise SetupError('No model is named. Pass --model "provider:name", or set TURNOUT_MODEL.')
    return resolve(named)


def _how(model: Model, recording: Recording | None) -> str:
    if model.provider == "scripted":
        return "a script and not a real model"
    if recording and recording.replaying:
        return "from a recording"
    return f"with {recording.reused:,} recorded replies" if recording and recording.reused else "live"
