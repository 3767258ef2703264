"""`turnout forget`"""

import sys

from turnout.cli.outcome import labels_of
from turnout.cli.output import JsonFlag, confirmed, print_json, say, table
from turnout.errors import TurnoutError
from turnout.journal.forget import Erasure
from turnout.runtime.engine.threads import run_sync
from turnout.runtime.runs.forget import forget
from turnout.text import counted, one_line, when

_SHOWN = 20
_NOUNS = {
    "messages": "later message",
    "items": "inbox item",
    "writes": "write",
    "grades": "grade",
    "shadow_runs": "shadow run",
    "trials": "trial",
    "parcels": "worker's parcel",
}


def command(
    *runs: str,
    label: list[str] | None = None,
    tenant: str | None = None,
    yes: bool = False,
    dry_run: bool = False,
    json: JsonFlag = False,
) -> int:
    """Erase runs, and all that the journal has copied from them. once_per keys stay, as hashes.

    Args:
        runs: Their ids.
        label: The runs with this label, as NAME=VALUE. If repeated, a run must have them all.
        tenant: Whose runs. Give "" for those of no tenant.
        yes: Do not ask first.
        dry_run: Only show what would be erased.
    """
    labels = labels_of(label)
    erasure = run_sync(forget(*runs, labels=labels, tenant=tenant, dry_run=dry_run or not yes))
    if not json:
        _show(erasure)
    if erasure.runs and not (yes or dry_run):
        if json or not sys.stdin.isatty():
            raise TurnoutError("Nothing was erased. Add --yes to erase it, or --dry-run to look.")
        if not confirmed("Erase them? This cannot be undone."):
            say("Nothing was erased.")
            return 1
        erasure = run_sync(forget(*runs, labels=labels, tenant=tenant))
        say(f"Erased {counted(len(erasure.runs), 'run')}.")
    if json:
        print_json(erasure.to_json())
    return 0


def _show(erasure: Erasure) -> None:
    if not erasure.runs:
        return say("No run has these labels.")
    if not erasure.erased:  # once they are erased, their words do not belong in a log either
        rows = [
            (run.id, run.name, run.status, when(run.started), one_line(run.input, 40))
            for run in erasure.runs[:_SHOWN]
        ]
        table(["run", "design", "status", "started", "input"], rows)
        say(f"and {len(erasure.runs) - _SHOWN:,} more\n" if len(erasure.runs) > _SHOWN else "")
    parts = [counted(count, _NOUNS[n]) for n in _NOUNS if (count := erasure.counts[n])]
    what = counted(len(erasure.runs), "run") + (f", with {', '.join(parts)}" if parts else "")
    say(f"{'Erased' if erasure.erased else 'This erases'} {what}.")
    if erasure.studies:
        say(f"The trials are in: {', '.join(erasure.studies)}.")
    if keys := erasure.counts["keys_kept"]:
        say(f"Kept as hashes, so that no write is repeated: {counted(keys, 'once_per key')}.")
    say("Turnout cannot reach these, so erase them yourself:")
    for place in erasure.out_of_reach:
        say(f"  {place}")
