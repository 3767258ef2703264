"""The errors that every part of Turnout shares."""


class TurnoutError(Exception):
    """Bad input. The message names the cause and the fix, so a command shows no traceback."""


class SetupError(TurnoutError):
    """A mistake in set-up, such as a missing key. It raises out of a run or a study."""
