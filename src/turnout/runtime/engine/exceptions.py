"""The ways in which a call or a run stops short."""

from __future__ import annotations

import signal
from dataclasses import dataclass
from traceback import walk_tb
from typing import Any

from turnout.errors import SetupError
from turnout.journal.records import Status


class ToolError(Exception):
    """How a tool talks back: say what to fix, and whether trying again can help.

    From a write it is a promise that nothing happened. A model is told the message. In a flow it
    can be caught, and hands the run off if it is not.
    """

    def __init__(self, message: str, *, retry: bool = True) -> None:
        super().__init__(message)
        self.retry = retry
        self.tool = ""


class Rejected(ToolError):
    """A person said no to a write."""

    def __init__(self, message: str, *, retry: bool = False) -> None:
        super().__init__(message, retry=retry)


class StartOver(SetupError):
    """A resumed run must be taken up afresh, now that it has changed what it will replay."""


@dataclass(eq=False)
class Halt(BaseException):
    """Unwinds a stopped run. The stop is also state on the run: catching this undoes nothing."""

    reason: str
    cause: str
    status: Status = "handed_off"
    off_path: bool = False
    findings: Any = None
    error: BaseException | None = None  # to raise out of the run, once it is put away
    traceback: str | None = None  # of a crash

    def __str__(self) -> str:
        return self.reason


def tool_failure(error: BaseException) -> Halt | None:
    """The hand-off for a tool's failure that no code caught, alone or from a task group."""
    if isinstance(error, BaseExceptionGroup):
        halts = [tool_failure(inner) for inner in error.exceptions]
        return halts[0] if all(halts) else None
    if isinstance(error, Rejected):
        return Halt(f"{error.tool}: {error}", "rejected")
    if isinstance(error, ToolError):
        return Halt(f"{error.tool or 'A step'} failed: {error}", "tool_failure")
    return None


def is_shutdown(error: BaseException) -> bool:
    """Whether this is Ctrl-C, or an exit that a signal handler raised in whatever code was running.

    Any other exit, such as one from argparse inside a tool, is an error of that run alone.
    """
    if not isinstance(error, SystemExit):
        return isinstance(error, KeyboardInterrupt)
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    code = {getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers}
    return any(frame.f_code in code for frame, _ in walk_tb(error.__traceback__))
