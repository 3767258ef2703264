"""Fixed names for Turnout's own tasks and inner functions, where stored keys and hashes hold them.

The names are part of the stored formats. They are given here as text, so that the functions
themselves can be renamed or rearranged.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

OWN_TASK = "turnout:"
LEARNED = "learned_paths"  # the step that says what a compiled design was learned from
READ_BODY, WRITE_BODY = "call", "_make"


def body_task(work: Coroutine[Any, Any, T], name: str) -> asyncio.Task[T]:
    """Start a tool's body as a task. The keys of the calls that it makes hold this name."""
    return asyncio.create_task(work, name=OWN_TASK + name)


def hash_as(fn: Callable[..., Any], name: str, *made_from: object) -> None:
    """Make a function count in a study's hash as this name and these values, and as no more."""
    fn.__qualname__, fn.__name__ = name, name.rpartition(".")[2]
    vars(fn)["turnout_made_from"] = made_from
