"""`turnout close`"""

from turnout.cli.output import JsonFlag, print_json, say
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
    if json:
        print_json(result.to_json())
    elif result.cause == "closed":
        say(f"Run {result.id} is yours now, and will not be resumed.")
    else:
        say(f"Closed the hand-off of run {result.id}.")
