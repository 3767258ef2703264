"""`turnout approve`"""

import sys
from contextlib import redirect_stdout, suppress
from typing import Any

from turnout.cli.outcome import ByFlag, RunModelFlag, decide, follower
from turnout.cli.output import JsonFlag, tell
from turnout.errors import TurnoutError
from turnout.journal.store import open_journal
from turnout.runtime.engine.run import Options
from turnout.runtime.engine.threads import run_sync
from turnout.runtime.inbox.answers import checked_edit, typed_json
from turnout.runtime.inbox.decisions import approve


def command(
    id: str,
    /,
    *,
    edit: list[str] | None = None,
    dry_run: bool = False,
    seen: int | None = None,
    by: ByFlag = None,
    model: RunModelFlag = None,
    json: JsonFlag = False,
) -> int:
    """Approve a write, and continue its run.

    Args:
        id: From `turnout inbox`.
        edit: Change an argument first: NAME=VALUE, or a JSON object. May be repeated.
        dry_run: Only check the edit, and decide nothing.
        seen: How many later messages the inbox showed you. If more have come, nothing is decided.
    """
    changes: dict[str, Any] = {}
    journal = open_journal(create=False)
    item = run_sync(journal.item(id))
    for text in edit or ():
        changes |= _change(text, item.arguments or {})
    if dry_run:
        with redirect_stdout(sys.stderr):  # what the design prints is no part of the result
            changes = run_sync(checked_edit(journal, item, changes, Options(model=model)))
        text = "Nothing here refuses that edit. Nothing was decided."
        tell(json, {"id": item.run, "edit": changes}, text)
        return 0
    work = approve(id, edit=changes, seen=seen, by=by, model=model, listen=follower(json))
    return decide(work, item, json)


def _change(text: str, before: dict[str, Any]) -> dict[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    with suppress(ValueError):
        if name.startswith("{"):
            return dict(typed_json(text))
        if equals and not isinstance(before.get(name), str):
            return {name: typed_json(value)}
    if not equals or name.startswith("{"):
        raise TurnoutError(f"Cannot read the edit {text!r}. Write it as --edit amount=200.")
    return {name: value}
