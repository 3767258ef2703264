"""An inbox item with all that a person needs to decide it: the evidence, and a form."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from turnout.journal import account
from turnout.journal.events import Decided, each
from turnout.journal.records import Item, Stored
from turnout.journal.steps import Step, steps
from turnout.journal.store import Journal
from turnout.runtime.inbox.answers import expected
from turnout.web.fields import FormField, fields


@dataclass
class Card:
    """One inbox item, as its page shows it.

    `fields` are an approval's arguments, or the result of a write whose outcome is unknown.
    """

    item: Item
    stored: Stored
    fields: list[FormField]

    @property
    def evidence(self) -> list[Step]:
        """The steps that found something out. Writes are shown apart."""
        kinds = ("tool", "step", "model", "check")
        return [
            step
            for step in steps(self.stored.events)
            if step.kind in kinds
            and (step.error or (step.output not in (None, "") and "writes" not in step.details))
        ]

    @property
    def outcome(self) -> str:
        """The decision, every write of the run, and where the run now stands."""
        decision, lines = self.item.decision, []
        if decision and decision["verdict"] != "withdrawn":
            lines.append(account.decision_text(self.stored, self.item, with_call=False))
            acted_on = {decided["item"] for _, decided in each(Decided, self.stored.events)}
            if "edit" in decision and self.item.id not in acted_on:
                lines.append("The run has yet to check this edit, and asks again if it fails.")
        elif self.item.expired:
            lines.append("Nobody decided in time.")
        lines += map(account.write_text, self.stored.writes)
        if self.item.tool and not self.stored.writes:
            lines.append("The run has written nothing so far.")
        return "\n".join([*lines, account.standing(self.stored)])


async def cards(journal: Journal, items: Sequence[Item]) -> list[Card]:
    owners = {(item.run, item.space, item.tenant) for item in items}
    runs = {owner: await journal.load(*owner) for owner in owners}
    return [await _card(journal, item, runs[item.run, item.space, item.tenant]) for item in items]


async def _card(journal: Journal, item: Item, stored: Stored) -> Card:
    if not item.tool or item.details.get("result") is not None:
        return Card(item, stored, [])
    schema = await expected(journal, stored.record, item)
    if item.kind == "unknown":
        return Card(item, stored, [] if schema.get("type") == "null" else fields("result", schema))
    arguments = (item.arguments or {}) | (item.decision or {}).get("edit", {})
    return Card(item, stored, fields("edit", schema, arguments) if arguments else [])
