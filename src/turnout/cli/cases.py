"""`turnout cases`"""

from __future__ import annotations

from dataclasses import asdict

from turnout.cli import new_app
from turnout.cli.outcome import TenantFlag
from turnout.cli.output import JsonFlag, tell
from turnout.runtime.engine.threads import run_sync
from turnout.runtime.targets import load
from turnout.study.cases.rows import FileRow
from turnout.study.failures import add_case
from turnout.study.study import Study

command = new_app("turnout cases", "Keep a study's regression cases.")


@command.command
def add(
    run: str,
    study: str = ".",
    *,
    logs: list[str] | None = None,
    expected: str | None = None,
    needs_person: bool = False,
    tag: list[str] | None = None,
    tenant: TenantFlag = None,
    json: JsonFlag = False,
) -> None:
    """Turn a run that went wrong into a case that is run and shown, but kept out of the verdict.

    Args:
        run: The run's id, as `turnout runs` lists it, or with --logs a conversation's id.
        study: A file or folder with one Study, or file.py:name.
        logs: A file or folder of logs that holds the conversation. Give it again for several.
        expected: The right answer, as a case file's cell would hold it.
        needs_person: The right outcome is a hand-off.
        tag: A tag for the case. Give it again for several.
    """
    loaded = load(study, Study)
    answer = FileRow("--expected", {"expected": expected}).get("expected")
    adding = add_case(
        loaded,
        run,
        expected=answer,
        needs_person=needs_person,
        tags=tag or (),
        tenant=tenant,
        logs=logs or (),
    )
    case, file = run_sync(adding), loaded.regressions_file
    added = f"Added case {case.id} to {file}. `turnout compare` now runs it."
    tell(json, {"file": str(file), "case": asdict(case)}, added)
