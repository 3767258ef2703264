"""Running trials on workers. An order names one trial in JSON, for a worker with the same study."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable
from dataclasses import asdict, replace
from functools import lru_cache
from pathlib import Path

from turnout.errors import SetupError
from turnout.journal.records import Json
from turnout.journal.store import JournalLike, open_journal
from turnout.models.model import resolve, restore_model
from turnout.models.recording import Recording
from turnout.runtime.engine.spending import SpendingCap
from turnout.study.cases.case import Case
from turnout.study.definition import StudyDefinition
from turnout.study.trials.attempt import Attempt
from turnout.study.trials.spending import CapReached, Resources
from turnout.study.trials.trial import Trial
from turnout.study.versions.fingerprint import fingerprint

FORMAT = 1


# Runs trials elsewhere. It hands each order to `run_order` there, and returns the answer.
Runner = Callable[[Json], Awaitable[Json]]


async def run_elsewhere(runner: Runner, attempt: Attempt) -> Trial:
    """Under a spending cap, each order in flight may spend an equal share of what is left."""
    study, entry, case = attempt.study, attempt.entry, attempt.case
    spending, recording = attempt.resources.spending, attempt.resources.recording
    allowance = spending.reserve_share(study.concurrency)
    order = {
        "format": FORMAT,
        "code": study.first_fingerprint,
        "row": entry.name,
        "design": entry.design_name,
        "model": entry.model and entry.model.to_json(),
        # A case from a file travels whole. One made in Python is named: JSON would lose its types.
        "case": asdict(case) if study.cases_file else {"id": case.id, "hash": fingerprint(case)},
        "repeat": attempt.repeat,
        "replay": recording and os.path.relpath(recording.path, _folder(study)),
        "allowance": allowance,
    }
    answer: Json = {}
    try:
        answer = await runner(order)
    finally:
        spending.settle(allowance or 0.0, answer.get("spent"))
    if "capped" in answer:
        raise CapReached(f"{answer['capped']}, more than that trial's share of the rest")
    return Trial.from_json(answer["trial"])


async def run_order(study: StudyDefinition, order: Json, journal: JournalLike = None) -> Json:
    """Run the trial that an order names. Each call has a fresh world, so it is safe to retry."""
    same = order.get("format") == FORMAT and order["code"] == study.first_fingerprint
    if not same or (case := _case(study, order["case"])) is None:
        raise SetupError(
            "This worker's copy of the study is not the one that sent the trial. Give both the "
            "same code, cases and versions of Python and Turnout, and start the worker again."
        )
    models = []
    if sent := order["model"]:
        own = (model for model in map(resolve, study.models) if model.to_json() == sent)
        models = [next(own, None) or restore_model(sent)]  # its own has the key
    entry = next(e for e in study.entries(models) if e.design_name == order["design"])
    recording = None
    if order["replay"]:
        path = _folder(study) / order["replay"]
        recording = _recording(path, path.exists() and path.stat().st_mtime_ns)
    resources = Resources(open_journal(journal), SpendingCap(order["allowance"]), recording)
    entry = replace(entry, name=order["row"])
    try:
        trial = await Attempt(resources, study, entry, case, order["repeat"]).run()
    except CapReached as cap:
        return {"capped": str(cap), "spent": resources.spending.spent}
    return {"trial": trial.to_json(), "spent": resources.spending.spent}


def _folder(study: StudyDefinition) -> Path:
    """A recording is found from here, since a worker's copy of the project may lie elsewhere."""
    return study.file.parent if study.file else Path.cwd()


@lru_cache(maxsize=4)
def _recording(path: Path, changed: int) -> Recording:
    return Recording.replay(path)


def _case(study: StudyDefinition, sent: Json) -> Case | None:
    if "hash" not in sent:
        return Case(**sent)
    case = study.cases_by_id.get(sent["id"])
    return case if case and fingerprint(case) == sent["hash"] else None
