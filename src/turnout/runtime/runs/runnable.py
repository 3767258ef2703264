"""What the runtime needs of a flow or an agent. `Design` adds the methods that users call."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from pathlib import Path
from types import FrameType
from typing import Any, Generic, TypeVar

from turnout.journal.location import add_home
from turnout.journal.records import Delivery, Item
from turnout.models.model import ModelLike
from turnout.runtime.engine.call_site import users_line
from turnout.runtime.engine.limits import Limits
from turnout.runtime.engine.run import Options, Run
from turnout.runtime.engine.scope import Scope
from turnout.runtime.engine.stored.codec import Codec
from turnout.runtime.engine.threads import awaited
from turnout.runtime.runs.version import code_version

T = TypeVar("T", covariant=True)
OnPerson = Callable[[Item], object]
OnReply = Callable[[Delivery], object]

importing: ContextVar[str] = ContextVar("turnout_importing", default="")
"""The file that is being imported for its design. It must not start a run, and make writes."""


class Runnable(ABC, Generic[T]):
    """Something that answers a run's messages, and that another process can find again."""

    kind: str
    name: str
    model: ModelLike | None = None
    on_reply: OnReply | None = None
    named = True  # False for an agent that was given no name
    variable = ""  # what the user's module calls it
    target = folder = ""  # where another process finds it; worked out on the first run

    def __init__(
        self,
        name: str,
        deps: Any = None,
        limits: Limits | None = None,
        on_person: OnPerson | None = None,
        on_reply: OnReply | None = None,
    ) -> None:
        self.name, self.deps, self.limits, self.on_person = name, deps, limits, on_person
        if on_reply:  # only when it is set, so that the hashes in earlier locks hold
            self.on_reply = on_reply
        self.homes, self.place = _module_namespaces(), users_line()
        self.is_programs_own = not importing.get()  # Turnout did not import it
        self.home = add_home(self.place[0])  # where its project's journal is looked for

    @property
    def label(self) -> str:
        """What its runs go by. Two agents with no name must not be taken for each other."""
        return self.name if self.named else self.variable or self.name

    @property
    def version(self) -> str:
        """The version of its code, which is worked out once in a process, after `locate`."""
        return code_version(self.place[0], self.target)

    @property
    def arms(self) -> Sequence[Runnable[T]]:
        """The designs that its runs belong to. Only a split has any but itself."""
        return (self,)

    def serving(self, name: str) -> Runnable[T]:
        """The arm that has the runs of this name, or else the design itself."""
        return next((arm for arm in self.arms if arm.label == name), self)

    async def assign(self, options: Options) -> tuple[Runnable[T], Options]:
        """The arm that takes a request."""
        return self, options

    def stopped(self, run: Run) -> None:
        """Called when a run has been put away, before its caller has the result."""

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name}>"

    @property
    @abstractmethod
    def input_codec(self) -> Codec: ...

    @property
    @abstractmethod
    def output_codec(self) -> Codec: ...

    @abstractmethod
    async def perform(self, scope: Scope, input: Any) -> T:
        """Answer one message of a run."""

    def accept(self, input: Any) -> Any:
        """The input as the type that the design takes."""
        return input

    def uses_own_model(self) -> bool:
        """Whether another library makes its model calls, so that Turnout needs no key for it."""
        return False

    async def provide_deps(self, scope: Scope) -> None:
        """Give a scope this design's own deps, unless the run has some."""
        if scope.deps is None and self.deps is not None:
            scope.deps = await awaited(self.deps() if callable(self.deps) else self.deps)

    def locate(self) -> None:
        """Work out `target` and `folder`, from the module variable that holds this design."""
        for names in self.homes:
            if id(self) not in map(id, list(names.values())):  # a local variable, on every run
                continue
            file, spec = names.get("__file__"), names.get("__spec__")
            held = [name for name, value in names.items() if value is self]
            # A notebook also keeps a cell's value as `_3`, which is no name to go by.
            name = next((name for name in held if name.strip("_0123456789")), None)
            self.variable = self.variable or name or ""
            if not self.target and name and file and Path(file).is_file():
                path = Path(file).resolve()
                if spec and spec.parent:
                    depth = spec.name.count(".") + (path.stem == "__init__")
                    self.target, self.folder = f"{spec.name}:{name}", str(path.parents[depth])
                else:
                    self.target = f"{path}:{name}"
        if self.target:
            self.homes = []


def _module_namespaces() -> list[dict[str, Any]]:
    """The globals of the user's modules that are building a design, nearest first."""
    found: dict[int, dict[str, Any]] = {}
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if not frame.f_globals.get("__name__", "").startswith("turnout."):
            found[id(frame.f_globals)] = frame.f_globals
            if frame.f_code.co_name == "<module>":
                break
        frame = frame.f_back
    return list(found.values())
