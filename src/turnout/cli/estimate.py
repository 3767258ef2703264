"""`turnout estimate`"""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from turnout.cli.output import JsonFlag, print_json, say, table
from turnout.economics.cost_model import KINDS, MEANINGS
from turnout.economics.estimate import Estimate, estimate
from turnout.economics.routes import Route, Routed
from turnout.errors import TurnoutError
from turnout.text import dollars

NEAREST = 6


def command(
    *,
    settings: Annotated[tuple[str, ...], Parameter(name="--set", consume_multiple=True)] = (),
    route: tuple[str, ...] = (),
    volume: str | None = None,
    full: bool = False,
    html: Path | None = None,
    json: JsonFlag = False,
) -> None:
    """Price a workflow against an agent before building either.

    Args:
        settings: NAME=VALUE, such as recovery=0.2 or off_path=15%. --full lists the names.
        route: One route of a routed design, such as "dispute share=10% kind=agent cap=10".
            It may set any input for itself.
        volume: Requests a month.
        full: Show every input, with its meaning and its effect.
        html: Also write the estimate as a page, with charts.
    """
    inputs = _pairs([*settings, *([f"volume={volume}"] if volume else [])])
    if "routes" in inputs:
        raise TurnoutError('The cost model has no input "routes". Pass --route for each.')
    found = estimate(routes=[_route(text) for text in route], **inputs)
    if html:
        from turnout.web.estimate import write_html

        write_html(found, html)
    if json:
        print_json(found.to_json())
        return
    say(found.headline, "bold")
    say()
    _outcomes(found)
    if found.routed:
        say()
        _routes(found.routed)
    say("\n" + "\n".join(found.details) + "\n")
    _sensitivity(found, full)
    say(f"\n{found.caveat}")


def _pairs(settings: Iterable[str]) -> dict[str, Any]:
    pairs = {}
    for setting in settings:
        name, _, text = (part.strip() for part in setting.partition("="))
        if not name or not text:
            raise TurnoutError(f'"{setting}" is not NAME=VALUE, as in recovery=0.2.')
        pairs[name.lower().replace("-", "_")] = _value(text)
    return pairs


def _value(text: str) -> float | str:
    """Read 0.3, 30%, $25 or 1,500. Anything else is left for the library to refuse by name."""
    bare = text.removeprefix("$").removesuffix("%")
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?", bare):
        bare = bare.replace(",", "")
    try:
        return float(bare) / (100 if text.endswith("%") else 1)
    except ValueError:
        return text


def _route(text: str) -> Route:
    words = text.split()
    inputs = _pairs(word for word in words if "=" in word)
    name = " ".join(word for word in words if "=" not in word)
    if not name or "share" not in inputs:
        raise TurnoutError(f'The route "{text}" needs a name and a share, as in "faq share=60%".')
    kind = str(inputs.pop("kind", "workflow")).lower()
    return Route(name, inputs.pop("share"), kind, inputs.pop("cap", None), inputs)


def _outcomes(found: Estimate) -> None:
    outcomes, monthly = found.outcomes.values(), found.monthly.values()
    rows = [
        *(
            [p, *(f"{getattr(o, p):.1%}" for o in outcomes)]
            for p in ("correct", "escalated", "wrong")
        ),
        ["tokens in / out", *(f"{o.tokens_in:,.0f} / {o.tokens_out:,.0f}" for o in outcomes)],
        ["fees (cached)", *(f"${o.fees:,.4f} (${o.cached_fees:,.4f})" for o in outcomes)],
        ["people", *(dollars(o.people) for o in outcomes)],
        ["mistakes", *(dollars(o.mistakes) for o in outcomes)],
        ["all-in", *(dollars(o.cost) for o in outcomes)],
        [f"a month of {found.inputs.volume:,.0f}:"],
        ["  fees (cached)", *(f"${m['fees']:,.0f} (${m['cached_fees']:,.0f})" for m in monthly)],
        ["  all-in", *(f"${m['cost']:,.0f}" for m in monthly)],
    ]
    table(["a request", *found.outcomes], rows, right=range(1, 4))


def _routes(routed: Routed) -> None:
    rows = [
        [
            r.name,
            r.kind,
            f"{r.share:.0%}",
            *map(dollars, (r.outcome.fees, r.ceiling, r.outcome.cost)),
        ]
        for r in routed.routes
    ]
    table(["route", "kind", "share", "fees", "at the cap", "all-in"], rows, right=range(2, 6))
    say(
        f"Ceiling: with every agent at its cap, fees average {dollars(routed.ceiling)}; "
        f"no request costs over {dollars(routed.dearest)} in fees."
    )


def _sensitivity(found: Estimate, full: bool) -> None:
    say(
        "Inputs nearest to flipping the decision (a gap is the agent's all-in less the workflow's):"
    )
    rows = [
        [
            row.name,
            _figure(row.value),
            "never" if row.flips_at is None else _figure(row.flips_at),
            f"{_figure(row.low)} to {_figure(row.high)}",
            f"{dollars(row.gap_at_low)} to {dollars(row.gap_at_high)}",
        ]
        for row in found.sensitivity[: None if full else NEAREST]
    ]
    table(["input", "now", "flips at", "moved from", "the gap goes"], rows, right=range(1, 5))
    if full:
        say()
        values = [[name, _figure(getattr(found.inputs, name)), MEANINGS[name]] for name in KINDS]
        table(["input", "now", "meaning"], values, right=[1])


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.4g}" if value > 0.9 else f"{value:.3g}"
