"""`turnout close`"""

from turnout.cli.output import JsonFlag, tell
from turnout.runtime.inbox.decisions import close


async def command(
    id: str, /, note: str = "", *, by: str | None = None, json: JsonFlag = False
) -> None:
    """Take a hand-off out of the inbox, or take over a run that failed or stopped.

    Args:
        id: From `turnout inbox`.
        note: What was done.
        by: Who did it. By default the user who is logged in.
    """
    result = await close(id, note, by=by)
    text = f"Closed the hand-off of run {result.id}."
    if result.cause == "closed":
        text = f"Run {result.id} is yours now, and will not be resumed."
    tell(json, result.to_json(), text)
