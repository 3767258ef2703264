"""A study's report against an earlier one, for a build that should fail when a design gets worse."""

from __future__ import annotations

from turnout.economics.costs import Costs, Scored
from turnout.economics.regression import Regression, regression
from turnout.errors import TurnoutError
from turnout.study.report import Report


def against(report: Report, baseline: Report) -> dict[str, Regression]:
    """Test each design that both reports have, on the cases that both have, at today's costs.

    Regression cases count here. The chance of a false alarm is 5% over all designs together.
    """
    names = [name for name in report.designs if name in baseline.designs]
    if not names:
        raise TurnoutError(
            f"The baseline has none of this study's designs (it has {', '.join(baseline.designs)}). "
            "Keep the names the same, or save a new baseline."
        )
    if report.priced_as != baseline.priced_as:
        raise TurnoutError(
            f"The baseline is priced as {baseline.priced_as or 'it ran'}, and this run as "
            f"{report.priced_as or 'it ran'}. Give both the same --price-as."
        )
    costs, alpha = Costs(**report.costs), 0.05 / len(names)  # type: ignore[arg-type]
    return {n: regression(_scored(baseline, n), _scored(report, n), costs, alpha) for n in names}


def _scored(report: Report, name: str) -> list[Scored]:
    return [
        Scored(case.id, outcome, fees, approvals, harmed)
        for case in report.by_case
        if (cell := case.designs.get(name))
        for outcome, fees, approvals, harmed in zip(
            cell.outcomes, cell.fees, cell.approvals, cell.harmed, strict=False
        )
        if outcome != "unscored"
    ]
