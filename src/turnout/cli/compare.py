"""`turnout compare`"""

from __future__ import annotations

import sys
from dataclasses import asdict
from pathlib import Path

from turnout.cli.output import HtmlFlag, JsonFlag, print_json, say, show, tell
from turnout.cli.study_flags import NO_FLAGS, StudyFlags
from turnout.errors import TurnoutError
from turnout.reporting.outputs import PAGE, check_outputs, csv_of
from turnout.study.baseline import against
from turnout.study.results.report import TRIAL_COLUMNS, Report
from turnout.study.results.sections import document


def command(
    study: str,
    /,
    *,
    flags: StudyFlags = NO_FLAGS,
    compiled: str | None = None,
    stop_early: bool | None = None,
    traffic_off_path: float | None = None,
    queue: str | None = None,
    reuse: bool = False,
    forecast: bool = False,
    price_as: str | None = None,
    baseline: Path | None = None,
    full: bool = False,
    html: HtmlFlag = None,
    csv: Path | None = None,
    json: JsonFlag = False,
) -> int:
    """Run a study's designs on its cases and give a verdict.

    A study that was stopped continues where it was. One that finished runs anew, unless --reuse.

    Args:
        study: A file or folder with one Study, or file.py:name.
        compiled: A file from `turnout compile`. Each agent also runs in its compiled form.
        stop_early: Drop designs that are beaten, and stop at a winner or within the margin.
        traffic_off_path: The off-path share of real traffic, from 0 to 1, to reweight the verdict.
        queue: Run the trials on the `turnout worker` processes of this Temporal task queue.
        reuse: Keep the trials of the last run, even if it finished, and run only what is new.
        forecast: Run eight random cases, print the expected spend, and stop.
        price_as: Price the same tokens at this model's rates.
        baseline: An earlier run's --json output. Exit with 1 if a design has got worse.
        full: Also print the evidence: intervals, costs, effort, tags, failures and single cases.
        csv: Also write one line for each trial.
    """
    if forecast and flags.replay:
        raise TurnoutError("A replay spends nothing, so there is nothing to forecast.")
    before = Report.read(baseline) if baseline else None
    loaded = flags.load(study).changed(stop_early=stop_early, traffic_off_path=traffic_off_path)
    if compiled:
        loaded = loaded.with_compiled(compiled)
    inputs = [loaded.file, loaded.cases_file, loaded.regressions_file, baseline]
    inputs += [flags.record, flags.replay]
    check_outputs((html, PAGE), (csv, csv_of("trials", TRIAL_COLUMNS)), uses=inputs)
    runner = None
    if queue:
        from turnout.integrations.temporal import OnWorkers

        runner = OnWorkers(queue, loaded.title)
    with flags.watching(forecast_only=forecast) as watch:
        options = flags.options(watch) | {"reuse": reuse}
        report = loaded.run_sync(price_as=price_as, runner=runner, **options)
    if forecast and watch.expected:
        tell(json, asdict(watch.expected), watch.expected.text)
        return 0
    try:  # the files come first, since printing ends the command if its reader has gone
        if csv:
            report.write_csv(csv)
        if html:
            from turnout.web.report import write_html

            write_html(report, html)
    finally:  # a file that cannot be written must not lose what was paid for
        if not json:
            show(document(report), full=full)
    changes = against(report, before) if before else {}
    if json:
        compared = {"against": {name: asdict(c) for name, c in changes.items()}} if before else {}
        print_json(report.to_json() | compared)
    elif changes:
        say(f"\nAgainst {baseline}:")
        for name, change in changes.items():
            worse = f" Worst cases: {', '.join(change.worse[:5])}." if change.regressed else ""
            say(f"{name}: {change.text}{worse}")
    if before and not report.finished:
        print("turnout: too little was scored to pass the baseline.", file=sys.stderr)
        return 1
    return int(any(change.regressed for change in changes.values()))
