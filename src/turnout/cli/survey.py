"""`turnout survey`"""

from __future__ import annotations

from pathlib import Path

from turnout.cli.output import JsonFlag, print_json, show
from turnout.cli.study_flags import NO_FLAGS, RunFlags
from turnout.economics.intervals import Interval, share
from turnout.errors import TurnoutError
from turnout.reporting.document import Cell, Document, Notes, Rows, Section, Table
from turnout.reporting.outputs import Kind, check_outputs
from turnout.runtime.engine.threads import run_sync
from turnout.study.cases.tables import read_table
from turnout.study.survey import Survey, case_file_kind, read_examples, read_requests, survey
from turnout.study.trials.batch import spending
from turnout.text import one_line
from turnout.traces.read import shown


def command(
    requests: str,
    /,
    *,
    path: tuple[str, ...] = (),
    model: str | None = None,
    input_column: str = "input",
    label_column: str | None = None,
    examples: Path | None = None,
    sample: int | None = None,
    out: Path | None = None,
    flags: RunFlags = NO_FLAGS,
    json: JsonFlag = False,
) -> None:
    """Find the share of real requests that fit no planned path.

    Args:
        requests: A table of requests: CSV, TSV, xlsx, JSON, JSON Lines, YAML or Parquet. Or logs,
            in any format that `analyze` reads, whose first messages are the requests.
        path: A planned path, as NAME or "NAME=what belongs on it". Give it again for each.
        model: The model that sorts, as provider:name. By default TURNOUT_MODEL.
        input_column: The column that holds the request.
        label_column: The column of known paths; any other label is off-path. With a model, label
            a random sample and leave the rest blank, and the share is corrected for its errors.
        examples: A table of worked examples for the model, with the same input and label columns
            (or "path").
        sample: Take this many requests at random. A model gets 1,000 unless you say otherwise.
        out: Write the surveyed requests as cases, with off_path filled in.
    """
    if out:
        case_file_kind(out)
    uses = [Path(requests), examples, flags.record, flags.replay]
    check_outputs((out, _surveyed(requests, input_column, label_column)), uses=uses)
    paths = {name.strip(): about.strip() for name, _, about in (p.partition("=") for p in path)}
    with flags.watching() as watch:
        sorting = survey(
            requests,
            paths,
            model=model,
            input_column=input_column,
            label_column=label_column,
            examples=read_examples(examples, input_column, label_column) if examples else (),
            sample=sample,
            **flags.batch_options(watch),
        )
        found = run_sync(sorting)
    if out:
        found.write_cases(out)
    print_json(found.to_json()) if json else show(_document(found, requests), wrap=False)


def _surveyed(requests: str, input_column: str, label_column: str | None) -> Kind:
    """What --out writes: the columns of the requests, and off_path."""

    def recognises(path: Path) -> bool:
        wanted = {*read_requests(requests, input_column, label_column)[0].columns, "offpath"}
        try:
            return set(read_table(path, [input_column]).columns) == wanted
        except TurnoutError:
            return False

    return Kind(f"a survey of {shown(requests)}", recognises)


def _document(found: Survey, requests: str) -> Document:
    total = sum(found.paths.values())
    paths: Rows = [[name, n, _share(share(n, total))] for name, n in found.paths.items()]
    sections = [Section("Paths", [Table(["path", "requests", "share (95% interval)"], paths)])]
    if errors := found.errors:
        rows: Rows = [
            ["off-path, but put on a path (misrouted)", _share(errors.misrouted)],
            ["on a path, but called off-path", _share(errors.turned_away)],
            ["on a path, but put on another", _share(errors.wrong_path)],
        ]
        title = f"The model's errors on {errors.labelled:,} labelled requests"
        sections.append(Section(title, [Table(["request", "share (95% interval)"], rows)]))
    sections += [
        Section("Off the paths", [f"- {one_line(text, 94)}" for text in found.examples]),
        Section("Next", [f"turnout estimate --set off_path={found.off_path.value:.1%}"]),
    ]
    corrected = f", corrected for the model's errors; {found.raw.value:.1%} as sorted"
    spent = spending(found.usage) if found.usage.model_calls else ""
    return Document(
        "Survey",
        shown(requests),
        f"Off-path: {found.off_path.percent}{corrected if errors else ''}.",
        source=f"{found.headline} {spent}".strip(),
        summary=[Notes(found.notes)],
        sections=sections,
    )


def _share(found: Interval | None) -> Cell:
    return Cell(found.percent, found.value) if found else Cell("no such request is labelled")
