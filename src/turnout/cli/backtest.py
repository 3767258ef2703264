"""`turnout backtest`"""

from __future__ import annotations

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from turnout.backtest.notes import about_log, preview
from turnout.backtest.report import TRIAL_COLUMNS, BacktestReport, graded_wrong
from turnout.backtest.report import load as load_backtest
from turnout.backtest.run import Backtest
from turnout.backtest.sections import document
from turnout.backtest.starter import MOST_CASES, write_starter
from turnout.cli.analyze import token_price, tool_names
from turnout.cli.output import (
    HtmlFlag,
    JsonFlag,
    confirmed,
    print_json,
    say,
    show,
    tell,
    write_page,
)
from turnout.cli.study_flags import NO_FLAGS, RunFlags
from turnout.economics.costs import Costs
from turnout.errors import TurnoutError
from turnout.integrations.outside import Outside, is_outside_agent
from turnout.models.model import Model, ModelLike
from turnout.models.recording import Recording
from turnout.reporting.outputs import PAGE, check_outputs, csv_of
from turnout.runtime.engine.threads import run_sync
from turnout.runtime.runs.design import Design
from turnout.runtime.targets import load, load_function
from turnout.text import counted, plain


def command(
    *logs: str,
    model: list[str] | None = None,
    price: list[str] | None = None,
    design: list[str] | None = None,
    compiled: Path | None = None,
    customer: str | None = None,
    live_reads: bool = False,
    reads: list[str] | None = None,
    writes: list[str] | None = None,
    hand_offs: list[str] | None = None,
    ignore: list[str] | None = None,
    sample: int | None = None,
    repeats: int = 1,
    logged_design: str | None = None,
    logged_price: str | None = None,
    deps: str | None = None,
    escalated: float | None = None,
    wrong: float | None = None,
    margin: float | None = None,
    flags: RunFlags = NO_FLAGS,
    reuse: bool = False,
    stored: bool = False,
    dry_run: bool = False,
    starter: Path | None = None,
    full: bool = False,
    html: HtmlFlag = None,
    csv: Path | None = None,
    json: JsonFlag = False,
) -> None:
    """Try another model or design on logged conversations, and give a verdict.

    The log answers the candidate's reads, and its writes are captured and never made. A backtest
    that was stopped continues where it was. One that finished keeps its trials, and gives a new
    verdict on the grades so far.

    Args:
        logs: Files, folders or a journal, in any format that `analyze` reads.
        model: A model to try, as provider:name. Without --design, it gets the log's own
            instructions and tools. Give it again for several.
        price: Dollars for a million tokens in and out, as 0.2,0.8, for a model of your own. Give
            one for each --model, in the same order.
        design: A flow or an agent to try, as file.py:name. Pydantic AI, OpenAI Agents and LangGraph
            agents are taken as they are. Give it again for several.
        compiled: A file from `turnout compile`. The agent is tried in that form, on the
            conversations that the file did not learn from.
        customer: A model that plays the customer once a candidate's replies leave the log's.
        live_reads: Let a design's own read tools answer what the log cannot.
        reads: Tools that only read, where the name does not say so. Repeat it, or use commas.
        writes: Tools that change something, although they are named like reads.
        hand_offs: Tools that pass a request to a person, where the name does not say so.
        ignore: Arguments of writes, or fields of the output, that may differ: note, or refund.note.
        sample: Try only this many conversations, drawn at random.
        repeats: How often each candidate goes through each conversation.
        logged_design: Use only this design's runs from a journal.
        logged_price: The price of the logged model, in the same form, where the log has no fees.
        deps: A function that makes each trial's deps, as file.py:name.
        escalated: Dollars for a request that a person handles.
        wrong: Dollars for a wrong reply.
        margin: The all-in dollars a request that are too few to matter.
        reuse: Keep the finished trials of another library's agent, which you know to be unchanged.
        stored: Print the newest backtest again, or the one whose id is given in place of the logs.
        dry_run: Show the reads, the writes and the expected cost, and send nothing.
        starter: Write typed tool stubs and a study to edit into this folder, and run nothing.
        full: Print every row of each table.
        csv: Also write one line for each trial.
    """
    if not (logs or stored):
        raise TurnoutError("Name the logs: turnout backtest logs/ --model provider:name")
    outputs = (html, PAGE), (csv, csv_of("trials", TRIAL_COLUMNS))
    check_outputs(*outputs, uses=[flags.record, flags.replay])
    if stored:
        priced = price or {logged_price, escalated, wrong, margin} != {None}
        if logs[1:] or model or design or priced:
            raise TurnoutError("--stored takes one backtest's id, and prints it as it was run.")
        return _print(run_sync(load_backtest(*logs)), full, html, csv, json)
    prices = {n: p for n, p in (("escalated", escalated), ("wrong", wrong)) if p is not None}
    backtest = Backtest(
        logs,
        _designs(design or []),
        models=_models(model or [], price or []),
        customer=customer,
        live_reads=live_reads,
        reads=tool_names(reads),
        writes=tool_names(writes),
        hand_offs=tool_names(hand_offs),
        ignore=tool_names(ignore),
        cases=sample,
        compiled=compiled,
        logged_design=logged_design,
        logged_price=token_price(logged_price),
        costs=Costs(**prices),
        deps=load_function(deps) if deps else None,
        repeats=repeats,
        concurrency=8 if flags.concurrency is None else flags.concurrency,
        max_dollars=flags.max_dollars,
        margin=margin,
    )
    if starter:
        return _write_starter(backtest, starter, json)
    entries = backtest.entries(Recording.replay(flags.replay) if flags.replay else None)
    if flags.replay:  # a recording holds no call that another library makes
        entries = [entry for entry in entries if isinstance(entry.design, Outside)]
    kept = 0 if flags.record or flags.replay or flags.fresh else run_sync(backtest.repeats_done())
    trials = len(backtest.case_ids) * max(repeats - kept, 0)
    lines = [*preview(backtest.log, entries, trials, None if flags.replay else customer)]
    if not trials:
        entries, lines = [], ["The journal holds every trial already, so nothing will be sent."]
    if dry_run:
        return tell(json, {"preview": lines, **about_log(backtest.log)}, *lines)
    print(plain("\n".join(lines)), end="\n\n", file=sys.stderr)
    # At a terminal, a person reads what will be sent before any of it is.
    asks = entries and not flags.yes and sys.stdin.isatty() and sys.stderr.isatty()
    if asks and not confirmed("Start?"):
        return
    with flags.watching() as watch:
        report = backtest.run_sync(**flags.options(watch) | {"reuse": reuse})
    _print(report, full, html, csv, json)


def _print(
    report: BacktestReport, full: bool, html: Path | None, csv: Path | None, json: bool
) -> None:
    write_page(document(report), html)
    if csv:
        report.write_csv(csv)
    print_json(report.to_json()) if json else show(document(report), full=full)


def _models(names: list[str], prices: list[str]) -> list[ModelLike]:
    if not prices:
        return [*names]
    if len(prices) != len(names):
        raise TurnoutError("Give one --price for each --model, in the same order.")
    return [Model(name, price=token_price(each)) for name, each in zip(names, prices, strict=True)]


def _designs(targets: list[str]) -> dict[str, Any]:
    """Each goes by its variable's name, or by the whole target where two would share one."""
    names = [Path(target.rpartition(":")[2]).stem for target in targets]
    unique = [t if names.count(n) > 1 else n for n, t in zip(names, targets, strict=True)]
    return dict(zip(unique, map(_design, targets), strict=True))


def _design(target: str) -> Any:
    try:
        return load(target, Design, functions=True)
    except TurnoutError:
        with suppress(TurnoutError):
            if ":" in target and is_outside_agent(found := load(target, object)):
                return found
        raise


def _write_starter(backtest: Backtest, folder: Path, json: bool) -> None:
    cases = backtest.case_ids[:MOST_CASES]
    wrong = run_sync(graded_wrong(map(backtest.log.conversation, cases)))
    written = write_starter(backtest.log, cases, wrong, folder)
    if json:
        return print_json({"files": [*map(str, written)]})
    say(f"Wrote {', '.join(path.name for path in written)} in {folder}.")
    say("cases.jsonl holds customers' messages from the log, so treat it as you treat the log.")
    say("Its cases expect the logged writes, mistakes included, so correct them before a study.")
    if wrong:
        say(f'Fill in "expected": null, which marks the {counted(len(wrong), "run")} graded wrong.')
    say(f"Edit `workflow`, then try it with --design {folder / 'study.py'}:hybrid.")
