"""`turnout judge`"""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from turnout.cli.output import JsonFlag, print_json, show
from turnout.cli.study_flags import NO_FLAGS, RunFlags
from turnout.errors import TurnoutError
from turnout.reporting.document import Document, Rows, Section, Table
from turnout.runtime.engine.threads import run_sync
from turnout.runtime.targets import load
from turnout.study.judge import CHECKS, Judge
from turnout.study.study import Study
from turnout.study.trials.batch import spending
from turnout.text import one_line

SHOWN = 10


def command(
    target: str,
    known: Path,
    /,
    *,
    at_least: float = 0.9,
    flags: RunFlags = NO_FLAGS,
    full: bool = False,
    json: JsonFlag = False,
) -> int:
    """Score a judge on known good and bad answers. Exit with 1 if it falls short.

    Args:
        target: A file with one Judge, file.py:name, or a study that a Judge grades.
        known: A table with the columns input, answer, good (yes or no) and, if wanted, expected.
        at_least: The share of good answers, and of bad ones, that the judge must get right.
        full: List every miss.
    """
    judge = _judge(target)
    with flags.watching() as watch:
        check = run_sync(judge.check(known, at_least=at_least, **flags.batch_options(watch)))
    words = {True: "good", False: "bad", None: "no ruling"}
    rows: Rows = [
        [m.number, words[m.good], words[m.ruling], one_line(m.answer, 35), one_line(m.reason, 45)]
        for m in check.misses
    ]
    misses = Table(["#", "known", "judged", "answer", "reason"], rows, most=SHOWN)
    report = Document(
        "Judge",
        str(known),
        check.score.text,
        [f"Reports will quote this, from {Path(judge.folder, CHECKS)}."],
        f"{check.headline} {spending(check.usage)}",
        sections=[Section("Misses", [misses] * bool(rows))],
    )
    print_json(check.to_json()) if json else show(report, full=full, wrap=False)
    return int(not check.score.passed)


def _judge(target: str) -> Judge:
    try:
        return load(target, Judge)
    except TurnoutError:
        with suppress(TurnoutError):
            if isinstance(grade := load(target, Study).grade, Judge):
                return grade
        raise
