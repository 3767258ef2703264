"""What a write must pass before it runs: its check, its gate, and a person's decision."""

from __future__ import annotations

import asyncio
import json
import math
import re
import time
from collections.abc import Collection, Coroutine, Iterator, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

from turnout import secrets
from turnout.errors import SetupError
from turnout.journal.events import Decided, Gated
from turnout.journal.once_per import Key
from turnout.journal.records import Item, Json, Write
from turnout.runtime.engine.exceptions import Halt, Rejected, ToolError
from turnout.runtime.engine.function import UserFunction
from turnout.runtime.engine.scope import Scope
from turnout.runtime.engine.threads import awaited
from turnout.runtime.engine.values import as_text, digest, holds_stars, jsonable, whole_identity
from turnout.runtime.engine.write_history import likeness
from turnout.runtime.tools.gate import Above
from turnout.runtime.tools.policy import AnyTool
from turnout.text import call_text


class Approval:
    """One write's way through its gate. It holds the arguments, which a reviewer may change."""

    def __init__(self, tool: AnyTool, scope: Scope, arguments: Json, write: str) -> None:
        assert tool.policy
        self.tool, self.policy, self.scope, self.run = tool, tool.policy, scope, scope.run
        self.arguments = self._asked = arguments
        self.rivals: set[str] | None = None  # the holders of its key when it passed the gate
        self.asked_a_person = False
        self.reason = ""  # why its gate last asked for a person
        self.unchecked = ""  # with a stand-in: how its check or its gate crashed
        self.may_be_a_retry = ""  # why, if so
        self.redoes: list[str] = []  # the same writes before, and the one that may have undone them
        self.repeats = ""  # the id of the write that this may be a retry of
        self.is_already_done = False  # a person has said that it is one, and that the first stands
        self._write, self._rounds = write, 0
        self._unedited: Json | None = None
        self._checked: Json | None = None
        self._objection = ""  # why the last edit was refused

    @property
    def edited(self) -> bool:
        return self.arguments is not self._asked and self.arguments != self._asked

    async def recall(self) -> None:
        """Recorded decisions stand, whatever the gate would say today."""
        for gate in self.run.replay.gates.get(self.scope.key, ()):
            await self._obey(gate)
        for item in self.run.items.values():
            is_own = item.kind == "unknown" and item.details["key"] == self.scope.key
            if is_own and item.decision and item.id not in self.run.replay.decisions:
                self._note_decision(item.id, item.decision)

    async def check_edit(self) -> None:
        """If a reviewer's edit does not pass the check, take it back and ask them again."""
        if self._unedited is not None:
            try:
                await self.check()
            except ToolError as error:
                self._refuse_edit(self._unedited, error)

    def covers(self, rivals: Sequence[Write]) -> bool:
        """Whether the write has passed its gate, and no other write has taken its key since."""
        return self.rivals is not None and all(rival.id in self.rivals for rival in rivals)

    async def ask(self, key: Key | None, rivals: Sequence[Write]) -> None:
        """Go to the gate, and to a person if it says so. Raises Rejected if they say no."""
        await self._obey(await self._gate(key, rivals))

    def same(self, recorded: Any) -> bool:
        try:
            valid = self.tool.validate(as_text(secrets.reveal(recorded)))
            return whole_identity(valid) == whole_identity(self.arguments)
        except (ToolError, secrets.MissingKey):
            return False

    async def check(self) -> None:
        """Raise ToolError unless the tool's check passes the arguments."""
        check = self.policy.check
        if check is None or self._checked is self.arguments:
            return
        self.scope.forbid_writes(f"the check of {self.tool.name}")
        try:
            objection = await self.in_time(check.objection(check.pick(self.arguments), self.scope))
            if objection:
                raise ToolError(str(objection))
        except ToolError as error:
            overrule = self.run.options.overrule
            if not (overrule and overrule(self.tool.name, jsonable(self.arguments), str(error))):
                raise
        self._checked = self.arguments

    async def in_time(self, work: Coroutine[Any, Any, Any]) -> Any:
        """Run a check or a gate. If it hangs or raises, there is no write."""
        try:
            return await asyncio.wait_for(work, self.tool.seconds(self.scope.limits))
        except ToolError:
            raise
        except Exception as error:
            if self.run.options.stand_in:  # it may lack the real deps, so the stand-in decides
                self.unchecked = repr(error)
                return None
            raise ToolError(f"Nothing was done, because a check failed: {error!r}") from error
        finally:
            # `wait_for` loses a cancellation that comes just as its work ends. The write would
            # then go ahead, although its caller has been told that it was stopped.
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError

    async def _gate(self, key: Key | None, rivals: Sequence[Write]) -> Json:
        approve, name = self.policy.approve, self.tool.name
        reasons = [self._objection and f"the last edit was refused: {self._objection}"]
        if isinstance(approve, UserFunction):
            needed = await self.in_time(approve.call(approve.pick(self.arguments), self.scope))
            reasons.append("" if needed is False else "its gate asks for a person")
        elif isinstance(approve, Above):
            so_far = partial(self.run.write_history.total, name, but=self.scope.key)
            reasons.append(approve.reason(self.arguments, so_far))
        elif approve:
            reasons.append("every call needs approval")
        reasons += [self._held_by(rival, key) for rival in rivals if key]
        reasons += self._suspicions()
        reason = "; ".join(filter(None, reasons))
        asks = reason and not self.run.options.stand_in
        gate: Json = {
            "arguments": jsonable(self.arguments),
            "reason": reason,
            "item": digest(self._write, self._rounds, size=6) if asks else None,
            "rivals": [rival.id for rival in rivals],
        }
        if self._objection:
            gate["refused"] = self._objection
        if self.redoes:
            gate["redoes"] = self.redoes
        if self.repeats:
            gate["repeats"] = self.repeats
        (self.scope.parent or self.scope).raise_if_halted()
        self.scope.add(Gated, **gate)
        return gate

    def may_see(self, rival: Write, key: Key) -> bool:
        """Whether another write that holds the key is surely of this run's own tenant."""
        is_own = (rival.run, rival.tenant) == (self.run.record.id, key.tenant)
        return is_own or key.shares_with(rival.tenant)

    def _held_by(self, rival: Write, key: Key) -> str:
        name, names = self.tool.name, ", ".join(self.policy.once_per)
        if rival.is_erased:
            day = time.strftime("%Y-%m-%d", time.gmtime(rival.deadline))
            return f"a run that has since been erased called {name} for this {names} on {day}"
        if self.may_see(rival, key):
            call = call_text(name, rival.arguments)
            return f"run {rival.run} already called {call} for this {names}"
        return (
            f"run {rival.run} already called {name} for this {names}, perhaps for another tenant "
            "(give every run its tenant= to tell them apart)"
        )

    def _suspicions(self) -> Iterator[str]:
        """Why this call may repeat an earlier one of the same run."""
        name, arguments, history = self.tool.name, jsonable(self.arguments), self.run.write_history
        if history.was_rejected(name, arguments):
            yield "this call was rejected before"
        yield self.may_be_a_retry
        if self.scope.by == "model" and history.workflow_made_earlier(name, arguments):
            yield "the workflow already made this call for an earlier message"
        for write in self.scope.rules.earlier:
            if likeness(write.tool, write.arguments) == likeness(name, arguments):
                yield f"the workflow already called {call_text(name, write.arguments)}"

    async def _obey(self, gate: Json) -> None:
        # The record wins over an edit that was refused, and over a default such as a fresh uuid.
        self.arguments, self._unedited = revised(self.tool, self.arguments, gate["arguments"]), None
        self._asked = self._asked if self._rounds else self.arguments
        self._rounds, self.reason = self._rounds + 1, gate["reason"]
        self.rivals, self._objection = set(gate["rivals"]), ""
        if not gate["item"]:
            return
        self.repeats = gate.get("repeats", "")
        details = {"repeats": self.repeats} if self.repeats else {}
        item = self.item(gate["item"], "approval", gate["reason"], **details)
        decision = await self._decision(item)
        if decision["verdict"] == "happened":
            self.is_already_done = True
            return
        if decision["verdict"] == "rejected":
            raise Rejected(
                f"A reviewer rejected this call: {decision.get('reason') or 'no reason given'}."
            )
        if decision["verdict"] != "approved":
            self.run.stop(Halt(f"Nobody decided on {self.tool.name} in time.", "expired"))
        if edit := decision.get("edit"):
            self._unedited = self.arguments
            try:
                self.arguments = edited(self.tool, self.arguments, edit)
            except ToolError as error:
                self._refuse_edit(self._unedited, error)

    def _refuse_edit(self, unedited: Json, error: ToolError) -> None:
        """Ask the person again: they approved neither the first call nor a failure."""
        self.arguments, self._unedited = unedited, None
        self.rivals, self._objection = None, refusal(error)

    async def _decision(self, item: Item) -> Json:
        run, self.asked_a_person = self.run, True
        if item.id in run.replay.decisions:
            return run.replay.decisions[item.id]
        if (known := run.items.get(item.id)) and known.decision:
            decision = known.decision
        elif run.options.approver:
            answer = await awaited(run.options.approver(item))
            if not isinstance(answer, bool):
                run.abort(
                    SetupError(f"An approver returns True or False, and this one gave {answer!r}.")
                )
            decision = {
                "verdict": "approved" if answer else "rejected",
                "by": "approver",
                "at": time.time(),
            }
        else:
            decision = await run.wait_for_person(self.scope, item)
            self._checked = None  # the world may have changed while the person decided
        self._note_decision(item.id, decision)
        return decision

    def _note_decision(self, item: str, decision: Json) -> None:
        who: Json = {"by": "person", "who": decision.get("by"), "item": item}
        self.scope.add(Decided, **decision | who)

    def item(self, item_id: str, kind: Any, reason: str, **details: Any) -> Item:
        details |= {"key": self.scope.key, "tool": self.tool.fingerprint}
        # These let the process that decides find this very tool, and run its check on an edit.
        details["defined"] = [self.tool.origin, id(self.tool)]
        if self.scope.deps is not self.run.deps:
            details["inner_deps"] = True
        arguments, expires = jsonable(self.arguments), self.policy.expires
        return Item(
            item_id,
            self.run.record.id,
            kind,
            reason,
            self.tool.name,
            arguments,
            details,
            expires=expires,
        )


def revised(tool: AnyTool, arguments: Json, values: Json) -> Json:
    """The arguments with these JSON values. The others stay the very objects that they were."""
    now, hide = jsonable(arguments), secrets.conceal
    if not (names := [n for n in now if n in values and hide(now[n]) != hide(values[n])]):
        return arguments
    valid = tool.validate(as_text(now | {name: secrets.reveal(values[name]) for name in names}))
    if masked := [name for name in names if holds_stars(valid[name])]:
        raise ToolError(f"Invalid arguments: {masked[0]} holds only the mask of a secret.")
    return arguments | {name: valid[name] for name in names}


def edited(tool: AnyTool, arguments: Json, edit: Json) -> Json:
    """The arguments with a person's edit. Raises ToolError unless it says plainly what it means."""
    changed = revised(tool, arguments, edit)
    valid = tool.validate(as_text(jsonable(arguments) | secrets.reveal(edit)))
    for name, value in edit.items():
        if why := misreading(value, valid[name]):
            raise ToolError(f"Invalid arguments: {name}: {why}.")
    return changed


def refusal(error: ToolError) -> str:
    """Why an edit was refused, for a person, who needs no schema."""
    return str(error).partition(" Expected: ")[0].rstrip(".") or "its check gave no reason"


def misreading(given: Any, taken: Any) -> str:
    """How validation changed the meaning of what a person typed, or "" if it did not."""
    if not _is_misread(given, taken):
        return ""
    return f"{json.dumps(jsonable(given))} would be taken as {json.dumps(jsonable(taken))}"


def _is_misread(given: Any, taken: Any) -> bool:
    """Whether a boolean and a number were swapped, digits became a date, or it is not finite."""
    if isinstance(given, dict):
        fields = taken if isinstance(taken, dict) else jsonable(taken)
        names = given.keys() & fields.keys() if isinstance(fields, dict) else ()
        return any(_is_misread(given[name], fields[name]) for name in names)
    if isinstance(given, list):
        return isinstance(taken, Collection) and any(map(_is_misread, given, taken))
    if isinstance(taken, float | Decimal) and not math.isfinite(taken):
        return True
    taken = jsonable(taken)
    if re.fullmatch(r"[-+]?[\d.]+", str(given)) and re.match(r"\d{4}-\d\d-\d\d", str(taken)):
        return True  # 20270105 was read as seconds since 1970
    return isinstance(given, bool) != isinstance(taken, bool)
