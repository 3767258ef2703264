"""`turnout analyze`"""

from __future__ import annotations

import gc
from typing import Any

from turnout.cli.output import HtmlFlag, JsonFlag, print_json, show, write_page
from turnout.economics.costs import Costs
from turnout.errors import TurnoutError
from turnout.models.prices import Price
from turnout.reporting.outputs import PAGE, check_outputs
from turnout.traces.analysis.analyzer import analyze
from turnout.traces.analysis.report import document


def command(
    *files: str,
    design: str | None = None,
    reads: list[str] | None = None,
    writes: list[str] | None = None,
    hand_offs: list[str] | None = None,
    escalated: float | None = None,
    wrong: float | None = None,
    price: str | None = None,
    full: bool = False,
    html: HtmlFlag = None,
    json: JsonFlag = False,
) -> None:
    """Measure recorded runs, Turnout's or anyone's, and say what code could take over.

    Name two files or folders of graded runs on the same cases to get a verdict between them.

    Args:
        files: Files, folders or a journal. Message logs, spans, tracing tools' exports, agent
            sessions and benchmark results are told apart by their content.
        design: Use only this design's runs from a journal.
        reads: Tools that only read, where the name misleads. Repeat it, or use commas.
        writes: Tools that change something, where the name misleads.
        hand_offs: Tools that pass a request to a person, where the name does not say so.
        escalated: Dollars for a request that a person handles, in the verdict.
        wrong: Dollars for a wrong reply, in the verdict.
        price: Dollars for a million tokens in and out, as 0.2,0.8, where no fees were recorded.
            A third and a fourth number price reads and writes of the cache.
        full: Print every row of each table.
    """
    if not files:
        raise TurnoutError("Name the runs: turnout analyze traces.jsonl, or .turnout/journal.db")
    check_outputs((html, PAGE))
    given = {"escalated": escalated, "wrong": wrong}
    prices = {name: price for name, price in given.items() if price is not None}
    gc.set_threshold(20_000)  # at the default, the collector takes 5% of the time
    found = analyze(
        *files,
        design=design,
        reads=tool_names(reads),
        writes=tool_names(writes),
        hand_offs=tool_names(hand_offs),
        costs=Costs(**prices) if prices else None,
        prices=token_price(price),
    )
    if html:
        write_page(document(found, full=True), html)
    print_json(found.to_json()) if json else show(document(found, full=full), wrap=False)


def tool_names(given: list[str] | None) -> list[str]:
    return [name.strip() for names in given or () for name in names.split(",") if name.strip()]


def token_price(given: str | None) -> Price | None:
    """A flag's value such as `0.2,0.8`, which may go on with the cache's two rates."""
    if given is None:
        return None
    try:
        rates: list[Any] = [float(rate.strip().removeprefix("$")) for rate in given.split(",")]
    except ValueError:
        rates = []
    if not 2 <= len(rates) <= 4:
        raise TurnoutError(
            f'"{given}" is not a price. Give the dollars for a million tokens in and out: 0.2,0.8.'
        )
    return Price(*rates)
