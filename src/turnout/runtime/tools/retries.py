"""Telling when a flow asks for a write again because it gave up on the first call."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence

from turnout.journal.records import Json
from turnout.runtime.engine.scope import Scope
from turnout.runtime.engine.undoing import Made, cleans_up, shared
from turnout.runtime.engine.values import digest, jsonable, whole_identity
from turnout.runtime.engine.write_history import Unheard
from turnout.text import call_text

_OVERLAPS = "the same call was still under way when this one was asked for"
_UNDONE = "the same call was made before a failure, and {} may have undone it since"
_AFTER_FAILURE = "the same call was made before a failure or a timeout, so this may be a retry"
_OTHER_CODE = "the same call was made by other code, or for another input, which then failed"
_OTHER_ARGUMENTS = "this code made the same write with other arguments, and then failed"


async def _ended(writes: list[Unheard]) -> None:
    for write in writes:
        if write.task:
            await asyncio.shield(write.task)


class Retries:
    """Relates one call of a write to the same calls before it, within one message.

    A write goes on when its caller is cancelled, as by `wait_for`. The next call with the same
    arguments is then its retry: it waits for that write, and takes its result if it happened.
    The same goes for a write that was made by a step which then raised, or by any code that was
    then cancelled. A retry comes through the same steps, flows and agents, with the same inputs.
    Where a call may be either a retry or a second write, `doubt` says why.

    Create it when the call is asked for, and enter it for as long as the caller waits.
    """

    def __init__(self, scope: Scope, arguments: Json) -> None:
        self._scope, self._history = scope, scope.run.write_history
        self.call = digest(len(scope.run.history), scope.name, whole_identity(arguments), size=16)
        self.path = scope.parent.path if scope.parent else ""
        if lane := scope.rules.in_handler:
            text = call_text(scope.name, jsonable(arguments))
            self._history.cleaning[scope.key] = scope.route(), lane, text
        self._asker = (asyncio.current_task(), self.call)
        has_begun = self._history.under_way.get(self._asker)
        self.doubt = _OVERLAPS if has_begun and has_begun() else ""
        self.redoes: list[str] = []  # the ids of what it retries and of what may have undone that
        self.went_on_to: list[str] = []  # or else the calls that followed them in their try
        self._earlier: list[Unheard] = []
        self._suspects: Sequence[Made] = ()  # the same calls before that the doubt is about
        self._task: asyncio.Task[Json] | None = None
        self._has_begun: Callable[[], bool] = lambda: (
            scope.key in scope.run.replay.intents and not scope.is_recorded
        )

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, *_: object) -> None:
        self._history.cleaning.pop(self._scope.key, None)
        if self._history.under_way.get(self._asker) is self._has_begun:
            del self._history.under_way[self._asker]
        if kind is not asyncio.CancelledError:
            return
        own = Unheard(self._scope.run.write_id(self._scope.key), self._task, self.path)
        if left := [*self._earlier, own] if self._has_begun() else self._earlier:
            self._history.unheard[self.call].appendleft(left)

    async def earlier(self) -> list[str]:
        """The ids of the writes that this call retries, once each of them has ended."""
        run = self._scope.run
        if self._scope.key in run.replay.gates:  # it went ahead, so it had nothing to wait for
            return []
        if not self._own_unheard():  # whether other code's write happened decides what this is
            await _ended([each for left in self._history.unheard[self.call] for each in left])
        self._earlier = self._take_earlier()
        await _ended(self._earlier)
        ids = [unheard.write for unheard in self._earlier]
        # A person may have given one of them the result of a write before it.
        for made in self._history.made(self.call) if ids else ():
            if run.write_id(made.key) in ids:
                ids = [*(id for id in made.retried if id not in ids), *ids]
        around = {outer.key for outer in self._scope.outwards()}
        for made in self._history.made(self.call) if ids else ():
            if run.write_id(made.key) not in ids:
                continue
            undo, went_on = self._history.since(made, self._scope.route(), around)
            if text := self._history.text(undo) if undo else self._undo_under_way(made):
                self.doubt, self._earlier, self._suspects = _UNDONE.format(text), [], [made]
                self.redoes = [*ids, *([run.write_id(undo.key)] if undo else [])]
                return []
            self.went_on_to += went_on
        return ids

    @property
    def may_repeat(self) -> str:
        """The id of the write that this call may be a retry of, unless that could be several."""
        if not self._suspects:
            return ""
        id_of, route = self._scope.run.write_id, self._scope.route()
        ids = {id for made in self._suspects for id in (id_of(made.key), *made.retried)}
        effects = [made for made in self._history.effects(self.call) if id_of(made.key) in ids]
        # A write in this call's own branch comes before the same write for another item.
        nearest = max((shared(made.route, route) for made in effects), default=0)
        found = [made for made in effects if shared(made.route, route) == nearest]
        return id_of(found[0].key) if len(found) == 1 else ""

    def _undo_under_way(self, first: Made) -> str:
        """A write that a handler has started in a task, and that the code has not waited for."""
        for route, lane, text in self._history.cleaning.values():
            is_beside_this = lane == self._scope.rules.in_handler
            if not is_beside_this and cleans_up(route, lane, first.route, self._scope.route()):
                return text
        return ""

    def _own_unheard(self) -> list[Unheard] | None:
        waiting = self._history.unheard[self.call]
        return next((left for left in waiting if left[0].path == self.path), None)

    def _take_earlier(self) -> list[Unheard]:
        """No later call gets these, unless this one is given up on too."""
        scope, history = self._scope, self._history
        around = {outer.key for outer in scope.outwards()}
        lost = {
            id: made
            for made in history.lost(self.call, around)
            if (id := scope.run.write_id(made.key)) not in history.retried
        }
        if earlier := self._own_unheard():
            history.unheard[self.call].remove(earlier)
        else:
            own = [id for id, made in lost.items() if made.path == self.path][:1]
            ids = [*lost[own[0]].retried, *own] if own else []
            earlier = [Unheard(id, None, self.path) for id in ids]
        # A retry that was cancelled just as it took the result is one more try at the same write.
        taken = {each.write for each in earlier}
        also = [id for id, made in lost.items() if id not in taken and taken & {*made.retried}]
        earlier = [*earlier, *(Unheard(id, None, self.path) for id in also)]
        history.retried.update(each.write for each in earlier)
        # A model that repeats a call of its own has seen that call's result.
        agent = scope.parent.key if scope.parent and scope.by == "model" else None
        if earlier:
            self.doubt = ""
        elif any(not history.approved_since(self.call, made) for made in lost.values()):
            self.doubt, self._suspects = _OTHER_CODE, [*lost.values()]
        elif history.failed_since(self.call, unless_in=agent):
            self.doubt, self._suspects = _AFTER_FAILURE, [*history.made(self.call)]
        elif skipped := history.skipped_wrongly(
            around, scope.route(), after=history.refused.get(self.call, 0)
        ):
            self.doubt = skipped
        elif self.call not in history.refused and any(
            scope.run.write_id(made.key) not in history.retried
            for made in history.lost_by_last_try(scope.name, around)
        ):
            self.doubt = _OTHER_ARGUMENTS
        return earlier

    def begin(self, task: asyncio.Task[Json], has_begun: Callable[[], bool]) -> None:
        self._task = task
        self._history.under_way[self._asker] = self._has_begun = has_begun
