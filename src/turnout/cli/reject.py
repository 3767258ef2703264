"""`turnout reject`"""

from turnout.cli.outcome import ByFlag, RunModelFlag, decide, follower
from turnout.cli.output import JsonFlag
from turnout.journal.store import open_journal
from turnout.runtime.engine.threads import run_sync
from turnout.runtime.inbox.decisions import reject


def command(
    id: str,
    /,
    reason: str = "",
    *,
    by: ByFlag = None,
    model: RunModelFlag = None,
    json: JsonFlag = False,
) -> int:
    """Reject a write, and continue its run.

    Args:
        id: From `turnout inbox`.
        reason: An agent is told this, and a flow gets it in `Rejected`.
    """
    item = run_sync(open_journal(create=False).item(id))
    return decide(reject(id, reason, by=by, model=model, listen=follower(json)), item, json)
