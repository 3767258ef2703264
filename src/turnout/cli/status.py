"""`turnout status`"""

from pathlib import Path

from turnout.cli.outcome import TenantFilter, labels_of
from turnout.cli.output import JsonFlag, print_json, show, write_page
from turnout.reporting.outputs import PAGE, check_outputs
from turnout.service.status.report import status
from turnout.service.status.sections import document


async def command(
    *,
    since: str = "7d",
    baseline: Path | None = None,
    label: list[str] | None = None,
    tenant: TenantFilter = None,
    escalated: float | None = None,
    wrong: float | None = None,
    html: Path | None = None,
    full: bool = False,
    json: JsonFlag = False,
) -> int:
    """Show how each design in service is doing, with the verdicts of shadows and splits.

    Args:
        since: A length of time such as 24h or 7d, a date such as 2027-01-31, or all.
        baseline: An earlier `status --json`, or a study's `compare --json`. Exits with 1 on drift.
        label: Only runs with this label, as NAME=VALUE. May be repeated.
        escalated: Dollars for a request that a person handles. By default the latest study's.
        wrong: Dollars for a wrong reply. By default the latest study's.
        html: Write the status as a page too.
        full: Print every row.
    """
    check_outputs((html, PAGE), uses=[baseline])
    found = await status(
        since,
        baseline=baseline,
        labels=labels_of(label),
        tenant=tenant,
        escalated=escalated,
        wrong=wrong,
    )
    write_page(report := document(found), html)
    print_json(found) if json else show(report, full=full)
    return int(found["drifted"])
