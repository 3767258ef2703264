"""One write, from its gate to its result. It never runs twice unless that is known to be safe."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Sequence, Sized
from dataclasses import replace
from functools import partial

from turnout import secrets
from turnout.journal import writes
from turnout.journal.events import Intended
from turnout.journal.once_per import Key, erased_arguments
from turnout.journal.records import Json, Write
from turnout.runtime.engine.exceptions import Halt, ToolError
from turnout.runtime.engine.function import UserFunction
from turnout.runtime.engine.limits import TOOL_FAILURES
from turnout.runtime.engine.run import log
from turnout.runtime.engine.scope import Scope, never_replay_inside
from turnout.runtime.engine.stand_in import Call, StandIn
from turnout.runtime.engine.stored.codec import Codec
from turnout.runtime.engine.values import as_text, digest, jsonable, whole_identity
from turnout.runtime.tools.approval import Approval
from turnout.runtime.tools.attempt import Ending, WriteAttempt, record
from turnout.runtime.tools.policy import AnyTool
from turnout.text import call_text

NO_RESULT: Json = {"value": None, "types": None}
_LOOK_AGAIN = 0.05  # seconds between looks at a write that another process may be making


class WriteCall:
    """One call of a write tool, and the state of its attempts."""

    def __init__(self, tool: AnyTool, scope: Scope, arguments: Json, returns: Codec | None) -> None:
        assert tool.policy
        self.tool, self.policy, self.scope, self.run = tool, tool.policy, scope, scope.run
        self._caller, self._returns = scope.parent or scope, returns
        self.id = self.run.write_id(scope.key)
        self.approval = Approval(tool, scope, arguments, self.id)
        self.remark = ""  # what a model must be told beside the result
        self._committed = scope.key in self.run.replay.gates
        self._trouble = "Its process stopped before the result was saved."

    @property
    def arguments(self) -> Json:
        return self.approval.arguments

    @property
    def must_finish(self) -> bool:
        """A write that has started, or waits for a person, goes on if its caller is cancelled."""
        return self._committed or self.approval.asked_a_person

    async def perform(self, unheard: Sequence[str]) -> Json:
        """The stored result. Raises ToolError if the write definitely did not happen.

        Args:
            unheard: Earlier writes with these arguments whose caller gave up waiting for them.
                This call is its retry, so if one of them happened, that is the result.
        """
        never_replay_inside(self.scope)
        await self.approval.recall()
        write = Write(self.id, self.run.record.id, self.tool.name, {}, "undone")
        if self.scope.key in self.run.replay.intents:
            write = await self._reload(write)
        else:
            for id in unheard:
                while (earlier := await self._reload(replace(write, id=id))).state == "unknown":
                    await self._wait_for(earlier)
                if earlier.state == "done":
                    write = earlier
                    break
        while write.state in ("unknown", "undone"):
            write = await (self._resolve if write.state == "unknown" else self._start)(write)
        if write.state == "failed":
            raise ToolError(write.outcome["error"], retry=write.outcome["retry"])
        if write.lacks_result and not _allows_none(self._returns):
            await self._ask_for_result(write)
        return self._result(write)

    def _result(self, write: Write) -> Json:
        stored = {name: write.outcome[name] for name in ("value", "types") if name in write.outcome}
        if write.id != self.id:
            result = "Its result is not known." if write.lacks_result else "Its result was:"
            self.remark = f"This was already done earlier, and was not repeated. {result}"
            return stored | {"reused": write.run or "(erased)"}
        if self.approval.edited:
            self.remark = f"A reviewer changed the arguments to {as_text(self.arguments)}. "
        if write.lacks_result:
            self.remark += "This did happen, but its result is not known."
        return stored | {"arguments": write.arguments}

    async def _start(self, own: Write) -> Write:
        """Make the write, or return the one that has already had this effect.

        Each round starts again from the key, since a decision may change the arguments, and
        another run may take the key meanwhile.
        """
        while True:
            if self.approval.is_already_done:
                return await self._reload(replace(own, id=self.approval.repeats))
            await self.approval.check_edit()
            key = self._key()
            rivals = await self._rivals(key)
            if duplicate := await self._duplicate(key, rivals):
                if duplicate.state == "done":
                    return duplicate
                await self._wait_for(duplicate)
                continue
            await self.run.require_recorded_writes()
            await self.approval.check()
            if self.approval.covers(rivals):
                return await self._attempt(own, key, rivals)
            await self.approval.ask(key, rivals)

    def _key(self) -> Key | None:
        if not self.policy.once_per:
            return None
        record, options = self.run.record, self.run.options
        values = json.loads(whole_identity([self.arguments[name] for name in self.policy.once_per]))
        space = f"run {record.number}" if options.stand_in else record.space
        # The runs of one trial or drill share its world.
        own_deps = options.deps is not None and not space
        return Key.of(space, self.tool.name, values, record.tenant, own_deps)

    async def _rivals(self, key: Key | None) -> list[Write]:
        return await self.run.query(lambda tx: writes.rivals(tx, key, self.id)) if key else []

    async def _reload(self, write: Write) -> Write:
        found = await self.run.query(partial(writes.by_id, id=write.id))
        write = found or write
        if write.state == "unknown" and WriteAttempt.is_running_here(write):
            write.running = math.inf  # even if this process is too busy to renew its lease
        return write

    async def _duplicate(self, key: Key | None, rivals: Sequence[Write]) -> Write | None:
        """The write that is this very one, and whose result this run may have."""
        shared = [rival for rival in rivals if key and self.approval.may_see(rival, key)]
        standing = (write for write in self.scope.rules.earlier if not self._may_be_undone(write))
        for write in (*standing, *shared):
            if self._is_same(write):
                write = await self._reload(write)
                if write.state in ("done", "unknown"):
                    return write
        return None

    def _may_be_undone(self, write: Write) -> bool:
        return self.run.write_history.may_be_undone(lambda key: self.run.write_id(key) == write.id)

    def _is_same(self, write: Write) -> bool:
        # A tool of the same name in another module shares the key, but may do something else.
        if (write.tool, write.origin) != (self.tool.name, self.tool.origin):
            return False
        if not write.is_erased:
            return self.approval.same(write.arguments)
        if write.state != "done" or (write.lacks_result and self._returns):
            return False  # there is no result to give the code, so a person decides
        return write.arguments == erased_arguments(secrets.conceal(jsonable(self.arguments)))

    async def _attempt(self, own: Write, key: Key | None, rivals: Sequence[Write]) -> Write:
        run, scope, seconds = self.run, self.scope, self.tool.seconds(self.scope.limits)
        self._caller.raise_if_halted()
        self._committed = run.wrote = True
        write = replace(own, arguments=jsonable(self.arguments), attempt=own.attempt + 1)
        write.origin, write.deadline = self.tool.origin, time.time() + seconds
        scope.add(Intended, arguments=write.arguments, attempt=write.attempt, write=self.id)
        safe = replace(write, arguments=secrets.conceal(write.arguments))
        known, stand_in = {rival.id for rival in rivals}, run.options.stand_in
        # Sync before the effect: after a power cut, no write may be missing its intent.
        if not await run.commit(
            lambda tx: writes.begin(tx, run.record.number, safe, key, known),
            "write" if stand_in else "sync",
        ):
            return await self._reload(own)
        scope.forbid_writes(f"the write {self.tool.name}")
        scope.rules = scope.rules._replace(shielded=True, repeatable=self.policy.idempotent)
        if stand_in:  # which has no time limit
            await self._record(replace(write, deadline=math.inf), await self._capture(stand_in))
        else:
            attempt = WriteAttempt(self.tool, scope, write, doubted=own.state == "unknown")
            await attempt.make(self.arguments, seconds)
            self._trouble = attempt.trouble
        return await self._reload(write)

    async def _capture(self, stand_in: StandIn) -> Ending:
        """Give the write to a stand-in. The tool's function is never called."""
        call = Call(
            self.tool.name,
            jsonable(self.arguments),
            writes=True,
            by=self.scope.by,
            gate=self.approval.reason,
            unchecked=self.approval.unchecked,
            returns=self._returns,
        )
        try:
            value = await stand_in.answer(call)
        except ToolError as error:
            return "failed", {"error": str(error), "retry": error.retry}
        return "done", self.run.encode(self.tool.function.result, value) | {"captured": True}

    async def _record(self, write: Write, ending: Ending) -> None:
        await self.run.query(partial(record, write, ending), "write")

    async def _resolve(self, own: Write) -> Write:
        """Our own attempt has no result. Repeat it if that is harmless, or else find out."""
        limits = self.scope.limits
        repeat = self.policy.idempotent and own.attempt < (limits.tool_failures or TOOL_FAILURES)
        own = await self._outlast(own, self.tool.seconds(limits) if repeat else 0)
        if own.state != "unknown":
            return own
        if repeat and not own.is_running:
            # It has passed its gate, and its check could now object to its own first attempt.
            await self.run.require_recorded_writes()
            key = self._key()
            return await self._attempt(own, key, await self._rivals(key))
        await self._find_out(own, self._trouble)
        return await self._reload(own)

    async def _outlast(self, write: Write, seconds: float) -> Write:
        """Wait this long for a live attempt to end, and for a dead one's lease to run out."""
        give_up, first = time.monotonic() + seconds, write.running
        while write.is_running:
            is_alive = write.running > first or write.running == math.inf
            if is_alive and time.monotonic() >= give_up:
                break
            await self.run.pause(_LOOK_AGAIN)
            write = await self._reload(write)
        return write

    async def _wait_for(self, other: Write) -> None:
        """Another call is making this write. Its run gets until its time limit to find out."""
        is_under_way = partial(writes.is_under_way, id=other.id)
        while other.state == "unknown" and time.time() < other.deadline:
            if not await self.run.query(is_under_way):
                break
            await self.run.pause(_LOOK_AGAIN)
            other = await self._reload(other)
        other = await self._outlast(await self._reload(other), 0)
        if other.state == "unknown":
            await self._find_out(
                other, f"Run {other.run} started the same write, and has no result."
            )

    async def _find_out(self, write: Write, trouble: str) -> None:
        self._committed = True
        if self.policy.reconcile and await self._reconcile(self.policy.reconcile, write):
            return
        if (await self._reload(write)).state == "unknown":
            id = digest(self.id, write.id, write.attempt, size=6)
            await self._ask(id, write, f"Nobody knows whether this happened. {trouble}")

    async def _reconcile(self, reconcile: UserFunction, write: Write) -> bool:
        """Whether `reconcile` has settled the write."""
        while True:
            # A request that is still on its way looks like one that was never sent. So a "no"
            # counts only if the attempt had ended, and its time was up, before the question.
            write, too_soon = await self._reload(write), write.deadline - time.time()
            if write.state != "unknown":
                return True
            try:
                found = await self.approval.in_time(
                    reconcile.call(reconcile.pick(self.arguments), self.scope)
                )
            except ToolError as error:
                log.warning("reconcile for %s failed: %s", self.tool.name, secrets.mask(str(error)))
                return False
            if isinstance(found, Sized | int) and not found and found is not False:
                return False  # an empty search, or a result that is empty? A person must say.
            if found is not None and found is not False:
                stored = NO_RESULT if found is True else self.tool.function.result.keep(found)
                await self._record(write, ("done", stored | {"found_by": "reconcile"}))
                return True
            if too_soon > 0:
                await self.run.pause(min(too_soon, 5))
            elif write.is_running:
                return False
            else:
                await self._record(write, ("undone", {"found_by": "reconcile"}))
                return True

    async def _ask_for_result(self, write: Write) -> None:
        """The code cannot go on with None. Ask once for the result, and otherwise hand off."""
        id = digest(self.id, write.id, "result", size=6)
        if (asked := self.run.items.get(id)) and asked.decision:
            call = call_text(self.tool.name, write.arguments)
            reason = f"{call} happened, but the flow cannot go on without its result."
            self.run.stop(Halt(reason, "tool_failure"))
        reason = (
            f"This happened, and the flow needs its result. Give it with `turnout settle {id} "
            "--happened --result JSON`, or leave --result out to hand the run off."
        )
        await self._ask(id, write, reason)

    async def _ask(self, id: str, write: Write, reason: str) -> None:
        self._committed = True
        item = self.approval.item(id, "unknown", reason, write=write.id, attempt=write.attempt)
        await self.run.wait_for_person(self.scope, item)


def _allows_none(returns: Codec | None) -> bool:
    try:
        if returns and returns.adapter:
            returns.adapter.validate_python(None)
    except ValueError:
        return False
    return True
