"""The `turnout` command. Each command is the function `command` in a file of its own."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from turnout.errors import TurnoutError

if TYPE_CHECKING:
    from cyclopts import App

# Help lines stand here so that `turnout --help` imports no command.
COMMANDS = {
    "Start": {
        "backtest": "Try another model or design on an agent's logs.",
        "grade": "Grade the runs that a verdict needs, one run, or a sheet of them.",
        "init": "Copy a working example into a new folder.",
        "estimate": "Price a workflow against an agent before building either.",
        "survey": "Find the share of real requests that fit no planned path.",
    },
    "Measure": {
        "compare": "Run a study's designs on its cases and give a verdict.",
        "ablate": "Run a design with and without each removable step.",
        "lock": "Fix a study's cases, grader, designs and costs before it runs.",
        "judge": "Score a judge on known good and bad answers.",
        "cases": "Turn a failed run into a regression case.",
    },
    "Run": {
        "run": "Run one request.",
        "send": "Give a run the customer's next message.",
        "resume": "Continue a run or all that can, or check them before a deploy.",
        "runs": "List runs.",
        "show": "Show one run's steps, who chose each, and its cost.",
        "ui": "Serve the runs, studies and inbox as local pages.",
        "worker": "Serve flows from a Temporal task queue.",
    },
    "Decide": {
        "inbox": "List what waits for a person.",
        "approve": "Approve a write and continue its run.",
        "reject": "Reject a write and continue its run.",
        "settle": "Say whether a write with an unknown outcome happened.",
        "close": "Mark a hand-off as dealt with.",
    },
    "Check and improve": {
        "status": "Show how the designs in service are doing, and what has drifted.",
        "audit": "Print the bounds of a design for a reviewer to sign.",
        "drill": "Kill a design at every step and look for repeated writes.",
        "analyze": "Measure recorded runs, Turnout's or anyone's.",
        "compile": "Turn what an agent keeps doing into code.",
    },
    "Keep the journal": {
        "forget": "Erase a customer's runs, and every copy of them in the journal.",
        "prune": "Delete old finished runs, keeping their once_per keys.",
        "copy": "Copy a journal into another, such as PostgreSQL.",
    },
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit codes: 0 done, 1 a requested check failed, 2 bad input."""
    from cyclopts import App, CycloptsError

    from turnout import __version__
    from turnout.cli.output import fail

    tokens = list(sys.argv[1:] if arguments is None else arguments)
    if not tokens or tokens[0] in ("-h", "--help", "help"):
        print(_overview())
        return 0
    if tokens[0] == "--version":
        print(__version__)
        return 0
    name = tokens[0]
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe's encoding may lack a user's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if not any(name in group for group in COMMANDS.values()):
            raise TurnoutError(f'There is no command "{name}". `turnout --help` lists them.')
        app = command = import_module(f"turnout.cli.{name}").command
        if not isinstance(command, App):  # only one with commands of its own is an App already
            app = new_app(f"turnout {name}")
            app.default(command)
        code = app(tokens[1:], exit_on_error=False, print_error=False)
        sys.stdout.flush()
    except CycloptsError as error:
        return fail(f"{error} See `turnout {name} --help`.", "--json" in tokens)
    except TurnoutError as error:
        return fail(str(error), "--json" in tokens)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # `turnout runs | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return code if isinstance(code, int) else 0


def new_app(name: str, help: str | None = None) -> App:
    """Its flags have no --no- forms, and it returns the command's exit code."""
    from cyclopts import App, Parameter

    flags = Parameter(negative=())
    return App(name, help, default_parameter=flags, version_flags=[], result_action="return_value")


def _overview() -> str:
    lines = ["Usage: turnout COMMAND [ARGUMENTS] [--json]"]
    for title, group in COMMANDS.items():
        lines += ["", title, *(f"  {name:<9} {line}" for name, line in group.items())]
    return "\n".join([*lines, "", "`turnout COMMAND --help` explains one command."])
