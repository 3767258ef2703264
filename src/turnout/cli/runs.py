"""`turnout runs`"""

from typing import Literal

from turnout.cli.outcome import TenantFilter, labels_of
from turnout.cli.output import JsonFlag, print_json, say, table
from turnout.journal.experiments import SHADOW
from turnout.journal.store import open_journal
from turnout.text import dollars, one_line, when


async def command(
    *,
    status: Literal["running", "done", "handed_off", "waiting", "failed"] | None = None,
    name: str | None = None,
    search: str | None = None,
    trials: bool = False,
    limit: int = 20,
    tenant: TenantFilter = None,
    label: list[str] | None = None,
    json: JsonFlag = False,
) -> None:
    """List runs, newest first.

    Args:
        status: Only runs with this status.
        name: Only runs of this flow or agent.
        search: Only runs with this text in their id, name, labels, messages, writes or errors.
        trials: Include studies' trials and shadows' runs.
        label: Only runs with this label, as NAME=VALUE. May be repeated.
        limit: The most to list.
    """
    journal = open_journal(create=False)
    runs = await journal.runs(
        status=status,
        name=name,
        search=search,
        trials=trials,
        tenant=tenant,
        labels=labels_of(label),
        limit=max(limit, 1),
    )
    if json:
        print_json([run.to_json() for run in runs])
    elif not runs:
        say("No runs." + ("" if trials else " --trials lists studies' trials too."))
    else:
        rows = [
            (
                run.id,
                one_line(run.name, 20) + " (shadow)" * run.space.startswith(SHADOW),
                "stopped" if run.status == "running" and not run.owned else run.status,
                when(run.started),
                run.usage.get("model_calls", ""),
                dollars(run.usage["cost"]) if run.usage else "",
                one_line(run.input, 30),
                run.tenant,
            )
            for run in runs
        ]
        headers = ["run", "design", "status", "started", "calls", "cost", "input"]
        if any(run.tenant for run in runs):
            headers.append("tenant")
        table(headers, [row[: len(headers)] for row in rows], right=[4, 5])
