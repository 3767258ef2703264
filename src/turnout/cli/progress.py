"""A study's progress and expected spend, on standard error."""

from __future__ import annotations

import sys
import time
from contextlib import AbstractContextManager, nullcontext

from rich import progress

from turnout.cli.output import confirmed, console
from turnout.study.trials.forecast import Forecast, Watch
from turnout.text import dollars

ASK_ABOVE = 1.0  # dollars
LOG_SECONDS = 30


class Progress(Watch):
    """A bar on a terminal. In a log, a line now and then."""

    def __init__(self, ask: bool = True, forecast_only: bool = False) -> None:
        self.ask, self.forecast_only = ask, forecast_only
        self.expected: Forecast | None = None
        self._terminal, self._logged = sys.stderr.isatty(), time.monotonic()
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn("trials, {task.description} spent,"),
            progress.TimeRemainingColumn(),
            console=console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("$0.00", total=None)

    def shown(self) -> AbstractContextManager[object]:
        return self._bar if self._terminal else nullcontext()

    def progress(self, done: int, total: int, spent: float) -> None:
        if self._terminal:
            self._bar.update(self._task, completed=done, total=total, description=dollars(spent))
        elif time.monotonic() - self._logged > LOG_SECONDS:
            self._logged = time.monotonic()
            print(f"{done:,} of {total:,} trials, {dollars(spent)} spent", file=sys.stderr)

    def forecast(self, forecast: Forecast) -> bool:
        self.expected = forecast
        if self.forecast_only:
            return False
        if forecast.dollars:
            print(forecast.text, file=sys.stderr)
        owed = (forecast.high or 0) - forecast.spent
        if owed <= ASK_ABOVE or not (self.ask and self._terminal and sys.stdin.isatty()):
            return True
        self._bar.stop()
        goes_on = confirmed("Go on?")
        self._bar.start()
        return goes_on
