"""`turnout prune`"""

from turnout.cli.output import JsonFlag, tell
from turnout.journal.store import open_journal
from turnout.text import counted


async def command(*, days: float, json: JsonFlag = False) -> None:
    """Delete old runs that are done, or handed off and closed. Their once_per keys stay hashed.

    Args:
        days: Keep runs that have moved within this many days.
    """
    count = await open_journal(create=False).prune(days)
    tell(json, {"pruned": count}, f"Deleted {counted(count, 'run')}. Their once_per keys are kept.")
