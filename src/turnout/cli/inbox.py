"""`turnout inbox`"""

import sys
from contextlib import redirect_stdout

from turnout.cli.outcome import TenantFilter, labels_of, next_command
from turnout.cli.output import JsonFlag, print_json, say
from turnout.journal.account import KINDS, verdict_text, write_call
from turnout.journal.records import Item
from turnout.journal.store import open_journal
from turnout.text import one_line, text_of, when


async def command(
    *,
    limit: int = 200,
    tenant: TenantFilter = None,
    label: list[str] | None = None,
    json: JsonFlag = False,
) -> None:
    """List approvals, writes in doubt and runs that failed or stopped, then hand-offs.

    Args:
        label: Only runs with this label, as NAME=VALUE. May be repeated.
        limit: The most to list.
    """
    journal, limit, labels = open_journal(create=False), max(limit, 1), labels_of(label)
    items = await journal.inbox(limit, tenant, labels)
    # Only these need the runtime, which is slow to import.
    if any(item.expired for item in items) or await journal.stuck():
        from turnout.runtime.inbox.decisions import inbox

        with redirect_stdout(sys.stderr):  # it may call `on_person`, which may print
            items = await inbox(journal, limit, tenant=tenant, labels=labels)
    if json:
        print_json([item.to_json() for item in items])
        return
    for item in items:
        _print(item)
    if not items:
        say("Nothing waits for a person.")
    elif len(items) >= limit:
        say(f"These are the first {limit}. --limit shows more.")


def _print(item: Item) -> None:
    run = f"{item.run} of {item.tenant}" if item.tenant else item.run
    expires = f", expires {when(item.expires)}" if item.expires else ""
    say(f"{item.id}  {KINDS[item.kind]}, run {run}, since {when(item.created)}{expires}", "bold")
    details = item.details
    if item.labels:
        say(f"  Labels: {', '.join(map('='.join, item.labels.items()))}")
    if item.tool:
        say(f"  {write_call(item.tool, item.arguments)}")  # whole: it is what gets approved
    say(f"  Why: {one_line(item.reason, 600)}")
    for write in item.writes:
        if write["id"] == details.get("repeats"):
            first = f"{write_call(write['tool'], write['arguments'])} -> {text_of(write['result'])}"
            say(f"  The first call: {one_line(first, 400)}")
    if details.get("state") == "done":
        say(f"  Its result has come in since: {one_line(text_of(details['result']), 200)}")
    if details.get("input"):
        say(f"  Request: {one_line(details['input'], 200)}")
    if details.get("findings") is not None:
        say(f"  Findings: {one_line(text_of(details['findings']), 400)}")
    for write in details.get("writes", ()):
        verb = "May have written" if write["state"] == "unknown" else "Wrote"
        say(f"  {verb}: {one_line(write_call(write['tool'], write['arguments']), 200)}")
    for decision in details.get("decisions", ()):
        verdict, tool = verdict_text(decision["verdict"]), decision["tool"]
        call = tool and write_call(tool, decision["arguments"] | decision.get("edit", {}))
        said = one_line("; ".join(filter(None, [call, decision.get("reason")])), 200)
        say(f"  {verdict} by {one_line(decision['by'], 60)}, {when(decision['at'])}: {said}")
    for message in item.messages:
        came = f", {when(message['at'])}" if message["at"] else ""
        say(f"  Later message{came}: {one_line(text_of(message['input']), 2000)}", "bold")
    say(f"  {next_command(item)}\n")
