"""Letting a checked judge rule on the runs that nobody has graded."""

from __future__ import annotations

from typing import Any, Unpack

from turnout.errors import TurnoutError
from turnout.journal import grades
from turnout.journal.grades import Grade
from turnout.journal.store import open_journal
from turnout.review.grading import give
from turnout.review.questions import Review, Side
from turnout.study.judge import Judge
from turnout.study.trials.batch import Batch, BatchOptions


async def judge_review(
    review: Review, judge: Judge, **options: Unpack[BatchOptions]
) -> Batch | None:
    """Store the judge's rulings, or return None if it has nothing left to rule on.

    A ruling is stored with the judge's measured error rates, which the verdict allows for.
    """
    score = judge.score()
    if not (score and score.passed):
        raise TurnoutError(f"Only a judge that has passed its check may grade. {judge.note()}")
    journal, check = open_journal(options.get("journal")), score.counts
    sides = {s.subject: s for q in review.questions for s in q.sides if s.open and s.subject}
    ruled = await journal.read(lambda tx: grades.standing(tx, sides))
    waiting = {
        f"{subject.run}{subject.conversation}": (subject, side)
        for subject, side in sides.items()
        if not side.ending.handed_off  # only a person can say whether its writes did harm
        if subject not in ruled or (ruled[subject].by, ruled[subject].check) != (judge.name, check)
    }
    if not waiting:
        return None
    batch = await judge.rule({key: _case(side) for key, (_, side) in waiting.items()}, **options)
    new = [
        Grade(waiting[key][0], ruling["passes"], judge.name, "judge", check=check)
        for key, ruling in batch.outputs.items()
    ]
    await give(journal, new)
    return batch


def _case(side: Side) -> tuple[Any, Any]:
    """The request and the answer. Plain text stays plain, as in the judge's check."""
    ending = side.ending
    request = side.messages[0] if len(side.messages) == 1 else [*side.messages]
    said = ending.replies[0] if len(ending.replies) == 1 else ending.replies
    answer = said if ending.output is None else ending.output
    if ending.writes:
        answer = {"writes": [*map(str, ending.writes)], "reply": answer}
    return request, answer
