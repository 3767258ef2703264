"""`turnout settle`"""

from typing import Any

from turnout.cli.outcome import ByFlag, RunModelFlag, decide, follower
from turnout.cli.output import JsonFlag
from turnout.errors import TurnoutError
from turnout.journal.records import Item
from turnout.journal.store import Journal, open_journal
from turnout.runtime.engine.threads import run_sync
from turnout.runtime.inbox.answers import expected, typed_json
from turnout.runtime.inbox.decisions import settle
from turnout.text import value_of


def command(
    id: str,
    /,
    *,
    happened: bool = False,
    not_happened: bool = False,
    result: str | None = None,
    by: ByFlag = None,
    model: RunModelFlag = None,
    json: JsonFlag = False,
) -> int:
    """Say whether a write with an unknown outcome happened, and continue its run.

    Args:
        id: From `turnout inbox`.
        happened: It did. It is not made again. This also answers an approval that may be a retry.
        not_happened: It did not. It is made now.
        result: What the tool would have returned, as JSON or text. Without it the caller gets None.
    """
    if happened == not_happened:
        raise TurnoutError(
            "Check the system that it writes to, then give --happened or --not-happened."
        )
    journal = open_journal(create=False)
    item = run_sync(journal.item(id))
    value = run_sync(_value(journal, item, result)) if result else None
    work = settle(id, happened=happened, result=value, by=by, model=model, listen=follower(json))
    return decide(work, item, json)


async def _value(journal: Journal, item: Item, text: str) -> Any:
    """The receipt 884512 is text if that is what the tool returns."""
    value = value_of(text, typed_json)
    if item.kind == "unknown" and isinstance(value, int | float):
        schema = await expected(journal, await journal.run(item.run, item.space, item.tenant), item)
        if {each.get("type") for each in schema.get("anyOf", [schema])} - {"null"} == {"string"}:
            return text.strip()
    return value
