"""`turnout copy`"""

from turnout.cli.output import JsonFlag, tell
from turnout.journal.copy import copy_journal
from turnout.text import counted


def command(source: str, destination: str, /, *, json: JsonFlag = False) -> None:
    """Copy a journal whole: runs, the inbox, once_per keys and studies.

    Args:
        source: A path or a postgresql:// URL. Nothing may be running on it.
        destination: A path or a postgresql:// URL that holds no runs yet.
    """
    counts = copy_journal(source, destination)
    runs, writes = counted(counts["runs"], "run"), counted(counts["writes"], "write")
    items = counted(counts["items"], "inbox item")
    why = "two journals cannot see each other's writes"
    advice = f"Point TURNOUT_JOURNAL at the copy everywhere: {why}."
    tell(json, counts, f"Copied the whole journal, with {runs}, {writes} and {items}.", advice)
