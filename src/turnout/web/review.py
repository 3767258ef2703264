"""The Review tab: the list of reviews, and one question at a time."""

from __future__ import annotations

import os
import re

from aiohttp import web

from turnout.errors import TurnoutError
from turnout.review.grading import give, reviewer, take_back
from turnout.review.holds import hold, next_free
from turnout.review.questions import KEYS, Review
from turnout.review.sources import Listed, open_review, reviews
from turnout.web.tab import Visit, link, on_a_thread

MOST_KEPT = 4
# The reviews that were last shown, so that an answer finds its question without a new verdict.
_shown: dict[tuple[str, Listed], Review] = {}


async def show_review(visit: Visit) -> web.Response:
    """`id` names a review, and `question` one of its questions. By default it is the next one."""
    query, found = visit.query, await reviews(visit.journal)
    if not query.get("id"):
        return await visit.show("reviews", found=found)
    review = await on_a_thread(open_review(visit.journal, query["id"]))
    listed = next((each for each in found if each.id == review.id), None)
    if listed:
        _shown[visit.journal.location, listed] = review
        for old in [*_shown][:-MOST_KEPT]:
            del _shown[old]
    named = review.question(query["question"]) if query.get("question") else None
    free = None if named else await next_free(visit.journal, review, reviewer(visit.person))
    return await visit.show(
        "review",
        review=review,
        question=named or free or next(iter(review.queue), None),
        was_free=bool(free),
        has_report=listed and listed.kind == "backtest",
        batch=os.urandom(8).hex(),  # so that a form which is sent twice counts once
        keys=KEYS,
    )


async def grade(visit: Visit) -> web.Response:
    """Store an answer or take one back, and say which view comes next."""
    form = visit.form
    if not re.fullmatch("[0-9a-f]{16}", batch := form.get("batch", "")):
        raise TurnoutError("That form is incomplete. Reload the page.")
    id, location = form.get("id", ""), visit.journal.location
    kept = [_shown.get((location, each)) for each in await reviews(visit.journal) if each.id == id]
    review = next(filter(None, kept), None) or await on_a_thread(open_review(visit.journal, id))
    question, answer = review.question(form.get("question", "")), form.get("answer", "")
    if answer == "undo":
        await take_back(visit.journal, batch)
        return web.json_response({"next": link("review", id=review.id, question=question.id)})
    await give(visit.journal, question.grades(answer, reviewer(visit.person), review.sample), batch)
    return web.json_response({"next": link("review", id=review.id)})


async def hold_question(visit: Visit) -> web.Response:
    """A page says which question it shows, and learns whether another reviewer was first."""
    if not re.fullmatch("[0-9a-f]{8,32}", question := visit.form.get("question", "")):
        raise TurnoutError("That form is incomplete. Reload the page.")
    return web.json_response({"held": await hold(visit.journal, question, reviewer(visit.person))})
