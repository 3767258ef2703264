"""The Inbox tab: a card for each thing that waits for a person, and what came of their decision."""

from __future__ import annotations

from typing import Any

from aiohttp import web

from turnout.errors import TurnoutError
from turnout.journal import account
from turnout.journal.items import AlreadyDecided
from turnout.journal.records import Item, Json
from turnout.runtime.inbox import decisions
from turnout.web.cards import Card, cards
from turnout.web.fields import filled
from turnout.web.html import shown
from turnout.web.tab import Visit

PAGE = 20


async def show_inbox(visit: Visit) -> web.Response:
    journal, limit = visit.journal, visit.number("limit") or PAGE
    asked = {name: text for name, text in visit.asked("tenant", "label").items() if text}
    if id := visit.query.get("id"):
        items = [await _item(visit, id)]
    else:
        tenant = asked.get("tenant")
        items = await decisions.inbox(journal, limit + 1, tenant=tenant, labels=visit.labels)
    return await visit.show(
        "inbox",
        cards=await cards(journal, items[:limit]),
        asked=asked,
        more=limit + PAGE if items[limit:] else None,
        alone=bool(id),
    )


async def _item(visit: Visit, id: str) -> Item:
    item = await visit.journal.item(id.strip())
    if item.space:
        raise TurnoutError("That belongs to a trial, which nobody needs to decide.")
    return item


async def _card(visit: Visit, id: str) -> Card:
    [card] = await cards(visit.journal, [await _item(visit, id)])
    return card


async def show_outcome(visit: Visit) -> web.Response:
    """For a card whose item has left the inbox, or whose run is still moving."""
    return _answer(await _card(visit, visit.query.get("id", "")))


async def decide(visit: Visit) -> web.Response:
    card, remark = await _card(visit, visit.form.get("id", "")), ""
    try:
        await _act(visit, card)
    except AlreadyDecided as error:
        remark = f"{error} Nothing was changed."
    except TurnoutError as error:
        # If the decision was kept, the journal has what stopped the run, and the card shows it.
        after = await _card(visit, card.item.id)
        if card.item.decision or not after.item.decision:
            raise
        remark = "" if str(error) in after.outcome else str(error)
    after = await _card(visit, card.item.id)
    return _answer(after, remark, resumed=visit.form["action"] == "resume")


def _answer(card: Card, remark: str = "", resumed: bool = False) -> web.Response:
    decided = bool(card.item.decision or card.item.expired or resumed)
    text = "\n".join(filter(None, [remark, card.outcome if decided else ""]))
    moving = account.state(card.stored.record) in ("running", "no_process")
    answer: Json = {"decided": decided, "text": shown(text), "moving": moving}
    if decided and card.item.kind == "approval":  # someone else may have decided on other values
        answer["values"] = {field.name: shown(field.text) for field in card.fields}
    return web.json_response(answer | {"can_give_back": account.can_give_back(card.stored)})


async def _act(visit: Visit, card: Card) -> None:
    form, item = visit.form, card.item
    action, note = form.get("action", ""), form.get("note", "").strip()
    # The card follows a run that workers move, so the request need not wait for them.
    going_on: dict[str, Any] = {"journal": visit.journal, "wait": False}
    deciding: dict[str, Any] = going_on | {"by": visit.person}
    if strangers := {name for name in form if "." in name} - {field.name for field in card.fields}:
        raise TurnoutError(f"This card has no field {min(strangers)}. Reload the page.")
    if action == "approve":
        before, seen = item.arguments or {}, form.get("seen", "")
        after = filled(card.fields, form, before)
        edit = {name: value for name, value in after.items() if value != before[name]}
        read = int(seen) if seen.isdecimal() and len(seen) < 10 else 0
        await decisions.approve(item.id, edit=edit, seen=read, **deciding)
    elif action == "reject":
        await decisions.reject(item.id, note, **deciding)
    elif action in ("happened", "not_happened"):
        has_result = action == "happened" and item.kind == "unknown"
        result = filled(card.fields, form) if has_result else None
        await decisions.settle(item.id, happened=action == "happened", result=result, **deciding)
    elif action == "close":
        await decisions.close(item.id, note, by=visit.person, journal=visit.journal)
    elif action == "give_back":
        await decisions.give_back(item.run, tenant=item.tenant, **going_on)
    elif action == "resume" and item.kind in ("failed", "stopped"):
        await decisions.resume(item.run, tenant=item.tenant, **going_on)
    else:
        raise TurnoutError(f"This card has no action {action!r:.40}.")
