"""A trial named in JSON, so that a worker that has imported the same study can run it."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from turnout.errors import SetupError
from turnout.journal.records import Json
from turnout.journal.store import JournalLike, open_journal
from turnout.models.model import Model, resolve
from turnout.study.attempt import Attempt, Bench, Entry
from turnout.study.cases import Case
from turnout.study.fingerprint import fingerprint
from turnout.study.meter import Wallet

if TYPE_CHECKING:
    from turnout.study.study import Study


def order_for(study: Study, entry: Entry, case: Case, repeat: int) -> Json:
    """A case from a file travels whole. One made in Python is named, since JSON loses its types."""
    return {
        "code": study.first_fingerprint,
        "row": entry.name,
        "design": entry.design_name,
        "model": entry.model and entry.model.to_json(),
        "case": asdict(case) if study.cases_file else {"id": case.id, "hash": fingerprint(case)},
        "repeat": repeat,
    }


async def run_order(study: Study, order: Json, journal: JournalLike = None) -> Json:
    """Run the trial that an order names. Each call has a fresh world, so it is safe to retry."""
    case = _case(study, order["case"])
    if order["code"] != study.first_fingerprint or case is None:
        raise SetupError(
            "This worker's copy of the study is not the one that sent the trial. Give both the "
            "same code, cases and version of Python, and start the worker again."
        )
    models = []
    if sent := order["model"]:
        own = (model for model in map(resolve, study.models) if model.to_json() == sent)
        models = [next(own, None) or Model.from_json(sent)]  # its own has the key
    entry = next(e for e in study.entries(models) if e.design_name == order["design"])
    bench = Bench(study, open_journal(journal), Wallet())
    trial = await Attempt(bench, replace(entry, name=order["row"]), case, order["repeat"]).run()
    return trial.to_json()


def _case(study: Study, sent: Json) -> Case | None:
    if "hash" not in sent:
        return Case(**sent)
    case = study.cases_by_id.get(sent["id"])
    return case if case and fingerprint(case) == sent["hash"] else None
