"""A study's report: what it found, and the forms in which that is shown, saved and read."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from turnout.errors import TurnoutError, trying_to
from turnout.journal.records import Json
from turnout.reporting.spreadsheet import write_csv
from turnout.reporting.terminal import render
from turnout.study.cases.rows import MOST_BYTES
from turnout.study.cases.tables import PathLike
from turnout.study.results.findings import Findings
from turnout.study.results.sections import document

FORMAT = 1
_USED = ["model_calls", "input_tokens", "output_tokens", "cost"]
_OWN = ["outcome", "passed", "crashed", "harmed", "approvals", "subagents", "seconds"]
_OWN += ["run", "output", "reason"]
TRIAL_COLUMNS = ["design", "case", "repeat", *_USED, *_OWN]


@dataclass(repr=False)
class Report(Findings):
    """What a study found.

    `print` it, show it in a notebook, or keep `to_json()`. Only `trials` is not in the JSON.
    """

    def to_json(self) -> Json:
        names = (field.name for field in fields(self) if field.name != "trials")
        data = {"format": FORMAT} | {name: _plain(getattr(self, name)) for name in names}
        return data | {"verdict": self.verdict.to_json()}

    @classmethod
    def from_json(cls, data: Any, name: str = "This") -> Report:
        from pydantic import TypeAdapter, ValidationError

        fix = "Save one with `turnout compare STUDY --json`."
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise TurnoutError(f"{name} is not a study's report of format {FORMAT}. {fix}")
        try:
            return TypeAdapter(cls).validate_python(data)
        except ValidationError as error:
            where = ".".join(map(str, error.errors()[0]["loc"]))
            raise TurnoutError(f'{name} is a report with a damaged "{where}". {fix}') from None

    @classmethod
    def read(cls, path: PathLike) -> Report:
        data = None  # which is refused as no report
        with trying_to("read", path), suppress(ValueError, RecursionError):
            if Path(path).stat().st_size > MOST_BYTES:
                raise TurnoutError(f"{path} holds over {MOST_BYTES // 10**6} MB. Use fewer trials.")
            data = json.loads(Path(path).read_bytes())
        return cls.from_json(data, str(path))

    def write_csv(self, path: PathLike) -> None:
        """One line for each trial. No text in it is taken for a formula."""
        rows = (
            [t.row, t.case, t.repeat + 1]
            + [getattr(t.usage, name) for name in _USED]
            + [getattr(t, name) for name in _OWN]
            for t in self.trials
        )
        write_csv(path, TRIAL_COLUMNS, rows)

    def __str__(self) -> str:
        return render(document(self))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return str(import_module("turnout.web.report").display(self))


def _plain(value: Any) -> Any:
    """As `dataclasses.asdict`, which takes ten times as long."""
    if isinstance(value, str | int | float | None):
        return value
    if is_dataclass(value):
        return {name: _plain(getattr(value, name)) for name in value.__dataclass_fields__}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value]
