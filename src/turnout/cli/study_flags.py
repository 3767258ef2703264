"""The flags that every command which runs trials shares."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from cyclopts import Parameter

from turnout.cli.progress import Progress
from turnout.runtime.targets import load
from turnout.study.study import Study
from turnout.study.trials.batch import BatchOptions
from turnout.study.trials.scheduler import TrialOptions


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class RunFlags:
    """How trials are run.

    Args:
        concurrency: How many trials run at once.
        max_dollars: Stop before model fees could pass this.
        record: Keep each model reply in this file. Run again, it pays only for what is missing.
        replay: Take each model reply from this file. Tools and grading run for real.
        fresh: Keep no trial of an unfinished run.
        yes: Don't ask at a terminal before spending money.
    """

    concurrency: int | None = None
    max_dollars: float | None = None
    record: Path | None = None
    replay: Path | None = None
    fresh: bool = False
    yes: bool = False

    @contextmanager
    def watching(self, *, forecast_only: bool = False) -> Iterator[Progress]:
        """Show progress, and keep what the designs print out of the report."""
        watch = Progress(not self.yes, forecast_only)
        try:
            with redirect_stdout(sys.stderr), watch.shown():
                yield watch
        except KeyboardInterrupt:
            print("turnout: stopped. Finished trials are kept for the next run.", file=sys.stderr)
            raise

    def options(self, watch: Progress) -> TrialOptions:
        return TrialOptions(record=self.record, replay=self.replay, fresh=self.fresh, watch=watch)

    def batch_options(self, watch: Progress) -> BatchOptions:
        """With the concurrency and the cap, for trials that have no study to hold them."""
        concurrency = 8 if self.concurrency is None else self.concurrency
        return {**self.options(watch), "concurrency": concurrency, "max_dollars": self.max_dollars}


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class StudyFlags(RunFlags):
    """Changes to a study for this run.

    Args:
        model: A model, as provider:name, in place of the study's. Give it again for several.
        design: Run only this design. Give it again for several.
        cases: A case file in place of the study's: CSV, TSV, xlsx, JSON, JSON Lines, YAML or
            Parquet.
        input_column: The column that holds the request, if not "input".
        expected_column: The column that holds the right answer, if not "expected".
        repeats: How often each design runs each case.
        repeat_cases: Only this many cases, chosen at random, get the repeats beyond the first.
        margin: The all-in dollars a request that are too few to matter. By default 2% of the
            price of a wrong reply.
    """

    model: list[str] | None = None
    design: list[str] | None = None
    cases: Path | None = None
    input_column: str | None = None
    expected_column: str | None = None
    repeats: int | None = None
    repeat_cases: int | None = None
    margin: float | None = None

    def load(self, target: str) -> Study:
        study = load(target, Study)
        study = study.as_recorded(self.replay) if self.replay else study
        study = study.only(self.design) if self.design else study
        return study.changed(
            models=self.model,
            cases=self.cases and self.cases.absolute(),
            input_column=self.input_column,
            expected_column=self.expected_column,
            repeats=self.repeats,
            repeat_cases=self.repeat_cases,
            margin=self.margin,
            concurrency=self.concurrency,
            max_dollars=self.max_dollars,
        )


NO_FLAGS = StudyFlags()
