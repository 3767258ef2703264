"""The errors that every part of Turnout shares."""

from collections.abc import Iterator
from contextlib import contextmanager


class TurnoutError(Exception):
    """Bad input. The message names the cause and the fix, so a command shows no traceback."""


class SetupError(TurnoutError):
    """A mistake in set-up, such as a missing key. It raises out of a run or a study."""


@contextmanager
def trying_to(verb: str, path: object) -> Iterator[None]:
    """Turn a file's trouble into bad input, such as "Cannot write a.csv: Permission denied"."""
    try:
        yield
    except OSError as error:
        raise TurnoutError(f"Cannot {verb} {path}: {error.strerror}.") from None
