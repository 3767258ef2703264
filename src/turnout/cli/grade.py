"""`turnout grade`"""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path

from turnout.cli.output import JsonFlag, print_json, say, table, tell
from turnout.cli.reviewing import print_verdict, work_through
from turnout.cli.study_flags import NO_FLAGS, RunFlags
from turnout.errors import TurnoutError
from turnout.journal.grades import Grade
from turnout.journal.store import Journal, open_journal
from turnout.review import grading
from turnout.review.judging import judge_review
from turnout.review.sheets import Joined, grade_sheet, named
from turnout.review.sources import open_review, reviews
from turnout.runtime.engine.threads import run_sync
from turnout.runtime.targets import load
from turnout.study.judge import Judge
from turnout.study.trials.batch import spending
from turnout.text import counted, one_line, when


def command(
    target: str | None = None,
    /,
    *,
    correct: bool = False,
    wrong: bool = False,
    review: str | None = None,
    list: bool = False,
    judge: str | None = None,
    take_back: str | None = None,
    by: str | None = None,
    tenant: str | None = None,
    id_column: str | None = None,
    grade_column: str | None = None,
    allow_unknown: bool = False,
    flags: RunFlags = NO_FLAGS,
    json: JsonFlag = False,
) -> None:
    """Say what runs turned out to be. With no arguments, grade what the newest verdict needs.

    Args:
        target: The id of a run, a trial or a logged conversation, or a spreadsheet of grades.
        correct: That run was correct.
        wrong: That run was wrong.
        review: Which review to grade, or which backtest's log holds the ids.
        list: List the reviews.
        judge: Let this checked Judge, as file.py:name, rule on the review's ungraded runs. The
            flags from --concurrency to --yes apply to it.
        take_back: Withdraw the grades that were stored under this batch id.
        by: Who grades. By default the user who is logged in.
        tenant: Whose runs they are.
        id_column: The sheet's column of ids, if not "conversation id", "run" or "id".
        grade_column: The sheet's column of grades, if not "correct", "grade" or "passed".
        allow_unknown: Store a sheet's other grades although some of its ids are unknown.
    """
    if sum(map(bool, (target, list, judge, take_back))) > 1:
        raise TurnoutError("Give just one of a run, a sheet, --list, --judge and --take-back.")
    if (correct or wrong) and (correct == wrong or not target):
        raise TurnoutError("Give a run's id, and one of --correct and --wrong.")
    journal = open_journal(create=False)
    if target and (correct or wrong):
        graded = grading.grade(target, correct=correct, by=by, tenant=tenant, review=review)
        _graded(target, run_sync(graded), json)
    elif target:
        if not Path(target).exists():
            raise TurnoutError(f'There is no file "{target}". For a run, add --correct or --wrong.')
        joining = grade_sheet(
            journal,
            target,
            id_column=id_column,
            grade_column=grade_column,
            allow_unknown=allow_unknown,
            by=by,
            tenant=tenant,
            review=review,
        )
        _joined(run_sync(joining), json)
    elif take_back:
        count = run_sync(grading.take_back(journal, take_back))
        tell(json, {"taken_back": count}, f"Took back {counted(count, 'grade')}.")
    elif list:
        _list(journal, json)
    elif judge:
        _judged(journal, review, load(judge, Judge), flags, json)
    elif json:
        print_json(run_sync(open_review(journal, review)).to_json())
    else:
        work_through(journal, review, grading.reviewer(by))


def _graded(id: str, grades: list[Grade], json: bool) -> None:
    if json:
        kept = ("correct", "by", "at", "source", "drawn", "batch", "stands", "taken_back")
        print_json({"id": id, "grades": [{n: getattr(g, n) for n in kept} for g in grades]})
        return
    *earlier, latest = (grade for grade in grades if not grade.taken_back)
    words = {True: "correct", False: "wrong"}
    say(f"Graded {id} as {words[latest.correct]}.")
    for each in earlier[-1:]:
        say(f"That replaces {words[each.correct]}, by {each.by} ({each.source}), {when(each.at)}.")


def _joined(joined: Joined, json: bool) -> None:
    if json:
        print_json(asdict(joined))
        return
    total = counted(joined.correct + joined.wrong, "grade")
    say(f"Stored {total}: {joined.correct:,} correct and {joined.wrong:,} wrong.")
    left = {"The sheet has no grade": joined.blank, "The journal has no run": joined.unknown}
    for what, ids in left.items():
        if ids:
            say(f"{what} for {counted(len(ids), 'id')}: {named(ids)}.")
    say(f"To undo this: turnout grade --take-back {joined.batch}")


def _list(journal: Journal, json: bool) -> None:
    found = run_sync(reviews(journal))
    if json:
        print_json([each._asdict() for each in found])
    elif found:
        rows = [[each.id, each.kind, when(each.updated), one_line(each.title)] for each in found]
        table(["review", "of a", "updated", "what was tried"], rows)
    else:
        say("The journal holds nothing to review.")


def _judged(journal: Journal, id: str | None, judge: Judge, flags: RunFlags, json: bool) -> None:
    review = run_sync(open_review(journal, id))
    with flags.watching() as watch:
        batch = run_sync(judge_review(review, judge, **flags.batch_options(watch)))
    review = run_sync(open_review(journal, review.id))
    ruled, failed = (len(batch.outputs), len(batch.failures)) if batch else (0, 0)
    if json:
        print_json(review.to_json() | {"rulings": ruled, "failures": failed})
        return
    if batch:
        say(f"The judge ruled on {counted(ruled, 'run')} ({batch.source}). {spending(batch.usage)}")
        if failed:
            first = next(iter(batch.failures.values()))
            say(f"It gave no ruling on {failed:,}. The first: {first}")
        if batch.stopped:
            say(batch.stopped)
    else:
        say("The judge has nothing left to rule on.")
    print_verdict(review)
