"""One call of a tool, by code or by a model: replay it or make it, and journal what came of it."""

from __future__ import annotations

import asyncio
import time
from dataclasses import replace
from functools import partial
from typing import Any

from turnout import secrets
from turnout.errors import SetupError
from turnout.journal.events import Calling, ToolEnded
from turnout.journal.records import Json
from turnout.runtime.engine.exceptions import Rejected, ToolError
from turnout.runtime.engine.replay.stored_errors import restore_error, store_error
from turnout.runtime.engine.run import log, observers
from turnout.runtime.engine.scope import Scope
from turnout.runtime.engine.stand_in import Call
from turnout.runtime.engine.stored.codec import Codec, stored_text
from turnout.runtime.engine.stored_names import READ_BODY, body_task
from turnout.runtime.engine.threads import abandon
from turnout.runtime.engine.undoing import is_cleaning_up
from turnout.runtime.engine.values import as_text, bounded, for_model, jsonable
from turnout.runtime.tools.policy import AnyTool
from turnout.runtime.tools.retries import Retries
from turnout.runtime.tools.write import WriteCall

_LIVE = "live"  # the read's own value or the error's cause, which a replayed outcome lacks


async def value_of(tool: AnyTool, call: Invocation) -> Any:
    """Make a call for a flow or a step: return the tool's value, or raise its error."""
    data = await call.make()
    if "error" in data:
        kind = Rejected if data.get("rejected") else ToolError
        error = kind(data["error"], retry=data["retry"])
        error.tool = tool.name
        stored = data.get("cause") and _LIVE not in data
        raise error from restore_error(data["cause"]) if stored else data.get(_LIVE)
    return data[_LIVE] if _LIVE in data else call.scope.run.decode(tool.function.result, data)


class Invocation:
    """A call that has its scope and its validated arguments, or else the reason to refuse it.

    If a model reads the result, `for_model` is given, and holds more fields for the call's event.
    """

    def __init__(
        self,
        tool: AnyTool | None,
        scope: Scope,
        arguments: Json | ToolError,
        for_model: Json | None = None,
    ) -> None:
        self.tool, self.scope, self.arguments, self.for_model = tool, scope, arguments, for_model
        self._data: Json = {}
        if tool and tool.policy and not isinstance(arguments, ToolError):
            self._retries = Retries(scope, arguments)

    async def make(self) -> Json:
        """The outcome: `error` and `retry`, or else `text` for a model and `value` for code."""
        tool, scope, arguments = self.tool, self.scope, self.arguments
        if tool and tool.policy and not isinstance(arguments, ToolError):
            with self._retries:
                return await self._write(tool, arguments)
        if (recorded := await scope.recorded(call=self)) is not None:
            return recorded
        if isinstance(arguments, ToolError):
            with scope:
                await self._begin(None)
                return await self._fail(arguments)
        assert tool
        return await self._read(tool, arguments)

    async def _read(self, tool: AnyTool, arguments: Json) -> Json:
        scope = self.scope
        with scope:
            await self._begin(arguments)
            try:
                if tool.delegates:
                    scope.kind = "delegate"
                    value = await tool.function.call(arguments, scope)
                elif stand_in := scope.run.options.stand_in:
                    live = partial(_within_time, tool, scope, arguments)
                    call = Call(tool.name, jsonable(arguments), False, scope.by, live)
                    value = await stand_in.answer(replace(call, returns=self._returns))
                else:
                    value = await _within_time(tool, scope, arguments)
            except ToolError as error:
                return await self._fail(error)
            except asyncio.CancelledError as error:
                scope.cancelled(error, arguments=self._data["arguments"])
                raise
            if self.for_model is not None:
                try:
                    text = for_model(value, f"The result of {tool.name}")
                except SetupError as error:
                    scope.run.abort(error)
                return await self._finish({}, text)
            stored = scope.run.encode(tool.function.result, value)
            return await self._finish(stored) | {_LIVE: value}

    async def _write(self, tool: AnyTool, arguments: Json) -> Json:
        scope, replay = self.scope, self.scope.run.replay
        # A write that is still open goes on, while its caller is cancelled as it was before.
        is_open = scope.key in replay.writes and not scope.is_recorded
        if is_open and replay.before_live:  # but a rehearsal stops at it
            replay.cancelled.pop(scope.key, None)
        if is_open and scope.key in replay.cancelled:
            write, task = await self._start(tool, arguments)
            await scope.recorded()
        elif recorded := await scope.recorded(call=self):
            return recorded
        else:
            write, task = await self._start(tool, arguments)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError as error:
            scope.cancelled(error)
            if not write.must_finish:
                task.cancel()
            raise

    async def _start(self, tool: AnyTool, arguments: Json) -> tuple[WriteCall, asyncio.Task[Json]]:
        """A write has a task of its own, so that it can outlive a caller that is cancelled."""
        scope, run = self.scope, self.scope.run
        if inside := scope.rules.forbidden_by:
            run.abort(SetupError(f"{tool.name} writes, and was called inside {inside}."))
        if run.options.stand_in and not run.record.space:
            run.abort(SetupError("A run whose writes are captured needs a space of its own."))
        if not (run.options.writes or run.options.stand_in):
            run.abort(SetupError(f"{tool.name} writes. {run.options.why_no_writes}"))
        scope.note_blocks()
        if not scope.rules.in_handler and is_cleaning_up():
            scope.rules = scope.rules._replace(in_handler=scope.lane_seed)
        try:
            unheard = await self._retries.earlier()
        except asyncio.CancelledError as error:  # a retry can time out while it waits, too
            scope.cancelled(error)
            raise
        write = WriteCall(tool, scope, arguments, self._returns)
        write.approval.may_be_a_retry = self._retries.doubt
        write.approval.redoes = self._retries.redoes
        write.approval.repeats = self._retries.may_repeat
        task = scope.start_write(self._see_through(write, unheard))
        self._retries.begin(task, lambda: write.must_finish)
        return write, task

    async def _see_through(self, write: WriteCall, unheard: list[str]) -> Json:
        with self.scope:
            await self._begin(write.arguments)
            for_retries = {
                "path": self._retries.path,
                "route": self.scope.route(),
                "in_handler": self.scope.rules.in_handler,
                "retried": unheard,
                "went_on_to": self._retries.went_on_to,
            }
            self._data |= {"writes": True, "asked": self._retries.call}
            self._data |= {name: value for name, value in for_retries.items() if value}
            try:
                result = await write.perform(unheard)
            except ToolError as error:
                return await self._fail(error)
            if write.approval.is_already_done:
                self._data["retried"] = [write.approval.repeats]
            if self.for_model is None:
                return await self._finish(result)
            text = "\n".join(filter(None, [write.remark, stored_text(result)]))
            del result["value"]
            result.pop("types", None)
            return await self._finish(result, text)

    async def _begin(self, arguments: Json | None) -> None:
        run = self.scope.run
        # A subagent starts at once, because it has to ask for the recorded results inside it.
        if run.replay.order.under_way and not (self.tool and self.tool.delegates):
            await run.replay.caught_up()
        self._data["arguments"] = jsonable(arguments)
        if run.options.listen or observers:
            self.scope.tell(Calling, kind="tool", arguments=self._data["arguments"])

    async def _fail(self, error: ToolError) -> Json:
        said = bounded(secrets.mask(as_text(str(error))), self._room - 50)
        failure: Json = {"error": said, "retry": error.retry}
        if isinstance(error, Rejected):
            failure["rejected"] = True
        if error.__cause__ and self.for_model is None:
            failure["cause"] = store_error(error.__cause__)
        text = f"Error: {said}" + ("" if error.retry else " Do not try this call again.")
        return await self._finish(failure, text) | {_LIVE: error.__cause__}

    async def _finish(self, outcome: Json, text: str = "") -> Json:
        data = self._data | outcome
        if self.for_model is not None:
            # A key in the text would otherwise go to the model, and into recordings.
            data |= self.for_model
            data["text"] = bounded(secrets.withhold(text), self._room)
        await self.scope.finish(ToolEnded, **data)
        return data

    @property
    def _returns(self) -> Codec | None:
        """The type that the caller expects. A model takes any result, as text."""
        return self.tool.function.result if self.tool and self.for_model is None else None

    @property
    def _room(self) -> int:
        return max(self.scope.limits.result_characters, 100)


async def _within_time(tool: AnyTool, scope: Scope, arguments: Json) -> Any:
    """Run a read's function. Any failure, and running out of time, is a ToolError."""
    scope.forbid_writes(f"the read {tool.name}")
    seconds = tool.seconds(scope.limits)
    call = body_task(tool.function.call(arguments, scope), READ_BODY)
    deadline = time.monotonic() + seconds
    try:
        await asyncio.sleep(0)  # a read that has nothing to wait for needs no timer
        if not call.done():
            await asyncio.wait([call], timeout=deadline - time.monotonic())
    finally:
        if late := not call.done():
            call.cancel()
            abandon(call)
    if late or call.cancelled():
        raise ToolError(f"{tool.name} gave no answer within {seconds:g} seconds.")
    try:
        return call.result()
    except ToolError:
        raise
    except Exception as error:
        if isinstance(error, SetupError):
            scope.run.abort(error)
        log.debug("%s raised %s", tool.name, type(error).__name__)
        raise ToolError(f"{type(error).__name__}: {error}") from error
