"""Checking what a person typed, an edit or a write's result, before anything is decided."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Mapping
from contextlib import suppress
from contextvars import Context
from decimal import Decimal
from typing import Any

from pydantic import PydanticUserError, ValidationError

from turnout import secrets
from turnout.errors import SetupError, TurnoutError
from turnout.journal.records import Item, Json, RunRecord
from turnout.journal.sqlite import SQLite
from turnout.journal.store import Journal
from turnout.runtime.engine.exceptions import ToolError
from turnout.runtime.engine.run import Options
from turnout.runtime.engine.schemas import json_schema, problems
from turnout.runtime.engine.scope import Scope, current
from turnout.runtime.engine.values import as_text, holds_secret, holds_stars, jsonable
from turnout.runtime.flow import Flow
from turnout.runtime.runs.recall import (
    CannotContinue,
    InAnotherFolder,
    command_in,
    find_design,
    recall,
)
from turnout.runtime.runs.rehearsal import rehearse
from turnout.runtime.runs.start import start
from turnout.runtime.targets import load_design
from turnout.runtime.tools.approval import Approval, edited, misreading, refusal
from turnout.runtime.tools.tool import Tool, defined


async def checked_edit(
    journal: Journal, item: Item, edit: Mapping[str, Any], options: Options
) -> Json:
    """The edit as JSON, once it has passed the tool's types and its check.

    Where this process lacks the tool, or what its check needs, the edit is let through. The run
    checks every edit again, and goes back to the person if it must.
    """
    arguments = item.arguments or {}
    if not isinstance(edit, Mapping) or edit.keys() - arguments.keys():
        raise TurnoutError(
            f"An edit gives new values for arguments of {item.tool}: {', '.join(arguments)}."
        )
    typed: Json = _as_json(edit, "An edit")
    changes = {name: _trimmed(value, arguments[name]) for name, value in typed.items()}
    record = await journal.run(item.run, item.space, item.tenant)
    if changes and (tool := await _tool(journal, record, item)):
        try:
            with suppress(secrets.MissingKey):
                asked = tool.validate(as_text(secrets.reveal(arguments | changes)))
                edited(tool, asked, changes)
                if masked := [name for name in changes if holds_stars(asked[name])]:
                    raise ToolError(f"{masked[0]} holds only the mask of a secret")
                # A method's check needs its object, which only the run has.
                needs_the_run = tool.unbound or item.details.get("inner_deps")
                if tool.policy and tool.policy.check and not needs_the_run:
                    await _check(journal, record, tool, asked, options)
        except InAnotherFolder as elsewhere:  # where its check finds the files that it reads
            asking = "approve", "--dry-run", f"--edit={as_text(secrets.conceal(changes))}", item.id
            if said := await command_in(elsewhere.folder, journal, *asking):
                raise TurnoutError(said) from None
        except ToolError as error:
            why = secrets.mask(refusal(error))
            raise TurnoutError(f"The edit was refused: {why}. Nothing was decided.") from None
    return changes


async def checked_result(journal: Journal, item: Item, result: Any) -> Json:
    """The outcome to store for a write that a person has settled."""
    outcome: Json = {"value": _as_json(result, "A result"), "found_by": "person"}
    record = await journal.run(item.run, item.space, item.tenant)
    if result is None:
        outcome["types"] = None
    elif tool := await _tool(journal, record, item):  # if not, the run reads it as its type
        try:
            if misread := misreading(outcome["value"], tool.function.result.load(outcome)):
                raise ValueError(misread)
        except ValueError as error:
            why = problems(error) if isinstance(error, ValidationError) else error
            message = f"That result is not what {item.tool} returns: {why}. Nothing was decided."
            raise TurnoutError(secrets.mask(message)) from None
    concealed: Json = secrets.conceal(outcome)
    return concealed


async def expected(journal: Journal, record: RunRecord, item: Item) -> Json:
    """The JSON Schema of an approval's arguments or a write's result, or {} if it is not known."""
    tool = await _tool(journal, record, item)
    if tool and item.kind == "approval":
        return tool.schema.schema
    with suppress(PydanticUserError):
        if tool and (adapter := tool.function.result.adapter):
            return json_schema(adapter)
    return {}


def typed_json(text: str) -> Any:
    """JSON that a person typed, with no number rounded. Raises ValueError if it is not JSON."""

    def exact(number: str) -> float:
        if Decimal(repr(float(number))) != Decimal(number):
            raise TurnoutError(
                f"{number:.60} would lose digits. Put it in quotes. Nothing was decided."
            )
        return float(number)

    return json.loads(text, parse_float=exact)


def _trimmed(value: Any, before: Any) -> Any:
    """Where one word stood, such as an id, a space or a newline around the new one is a slip."""
    is_word = isinstance(before, str) and before.split() == [before]
    return value.strip() if is_word and isinstance(value, str) else value


def _as_json(value: Any, what: str) -> Any:
    if holds_secret(value):
        raise TurnoutError(
            f"{what} is kept in the journal, so it cannot hold a SecretStr. Nothing was decided."
        )
    return jsonable(value)


async def _tool(journal: Journal, record: RunRecord, item: Item) -> Tool[Any] | None:
    """The tool that an item is about, if this process has it and can tell it from its namesakes."""
    with suppress(TurnoutError):
        await find_design(journal, record, load_design)  # which defines its tools
    # An item that was made for a dead process, or by an earlier release, says less about it.
    fingerprint, (origin, address) = item.details["tool"], item.details.get("defined", ("", 0))
    found = [
        tool
        for tool in list(defined)
        if tool.name == item.tool and fingerprint in ("", tool.fingerprint)
    ]
    found = [tool for tool in found if tool.origin == origin] or found
    found = [tool for tool in found if id(tool) == address] or found
    return found[0] if len(found) == 1 else None


async def _check(
    journal: Journal, record: RunRecord, tool: Tool[Any], arguments: Json, options: Options
) -> None:
    """Run a tool's check as its run would, and store nothing."""
    try:
        design, options = await recall(journal, record, options, load_design, only_checks=True)
    except InAnotherFolder:
        raise
    except CannotContinue:
        return
    objections: list[str] = []

    async def at_write(_: object, scope: Scope, __: Json) -> None:
        """A check may call reads, and a rehearsal makes none. So it gets a run of its own."""

        async def check(_: None) -> None:
            own = current()
            assert own
            own.run.history = scope.run.history
            try:
                await Approval(tool, own, arguments, "").check()
            except ToolError as error:
                objections.append(str(error))

        scratch = Options(
            record.id,
            options.model,
            scope.run.deps,
            journal=Journal(SQLite(":memory:")),
            tenant=record.tenant or None,
            labels=record.labels,
            queue="",
            space="edit",
        )
        with suppress(SetupError):  # such as a model that this process cannot reach
            checker: Flow[Any] = Flow(check, f"check of {tool.name}")
            checking = start(checker, None, scratch)
            await asyncio.create_task(checking, context=Context())

    # The flow may set its deps up, as by signing a customer in, so it is replayed up to a write.
    await rehearse(journal, await journal.reload(record), design, options, at_write, real_deps=True)
    if objections:
        raise ToolError(objections[0])
