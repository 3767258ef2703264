"""How the commands that move a run show it: live on standard error, then what came of it."""

from __future__ import annotations

import sys
import time
from collections.abc import Coroutine
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from turnout.cli.output import print_json, say, tell
from turnout.errors import TurnoutError
from turnout.journal.account import write_text
from turnout.journal.events import (
    Calling,
    Checked,
    Closed,
    Decided,
    Opened,
    Replied,
    Stopped,
    Streamed,
    ToolEnded,
    each,
)
from turnout.journal.labels import parse_label
from turnout.journal.records import Event, Item, Json, resume_command
from turnout.text import call_text, counted, dollars, one_line, plain, text_of

if TYPE_CHECKING:
    from turnout.runtime.engine.result import Result

TenantFlag = Annotated[str | None, Parameter(help="The tenant that the run belongs to.")]
TenantFilter = Annotated[str | None, Parameter(help="Only this tenant's runs.")]
RunModelFlag = Annotated[str | None, Parameter(help="provider:name. By default the run's.")]
ByFlag = Annotated[str | None, Parameter(help="Who decided. By default the user who is logged in.")]


def usage_text(usage: Json, seconds: float) -> str:
    calls = usage["model_calls"]
    spent = spend_text(usage, seconds) if calls else f"{seconds:.1f} s"
    return f"{counted(calls, 'model call')}, {spent}"


def spend_text(usage: Json, seconds: float) -> str:
    tokens = f"{usage['input_tokens']:,} tokens in, {usage['output_tokens']:,} out"
    return f"{tokens}, cost {dollars(usage['cost'])}, {seconds:.1f} s"


def next_command(item: Item) -> str:
    return "   or   ".join(item.next)


class Follower:
    """Prints a run's events as they happen."""

    def __init__(self) -> None:
        self._drafting = ""

    def __call__(self, event: Event) -> None:
        if event.read(Streamed) and not event.text:
            self._print(" [broke off]\n")
            self._drafting = ""
        elif event.read(Streamed):
            start = "" if self._drafting == event.key else "\n" * bool(self._drafting) + "  draft: "
            self._drafting = event.key
            self._print(start + event.text.replace("\n", "\n         "))
        elif (line := self._line(event)) or event.read(Replied) or event.read(Stopped):
            self._print("\n" * bool(self._drafting) + (line and f"{line}\n"))
            self._drafting = ""

    def _print(self, text: str) -> None:
        print(plain(text), end="", file=sys.stderr, flush=True)

    def _line(self, event: Event) -> str:
        if (opened := event.read(Opened)) and (event.scope or opened["kind"] == "agent"):
            name = "" if event.name == opened["kind"] else f" {event.name}"
            return f"[{event.by}] {opened['kind']}{name}"
        if (call := event.read(Calling)) and call["kind"] == "tool":
            return f"[{event.by}] {one_line(call_text(event.name, call['arguments']), 100)}"
        if (decision := event.read(Decided)) and "edit" in decision:
            return f"  changed by {decision['who']} to {one_line(text_of(decision['edit']), 100)}"
        if (checked := event.read(Checked)) and "error" in checked:
            return f"  check {event.name} failed: {one_line(checked['error'], 100)}"
        if ended := event.read(ToolEnded):
            if "error" in ended:
                return f"  {event.name} failed: {one_line(ended['error'], 100)}"
            return f"  -> {one_line(text_of(ended.get('text', ended.get('value'))), 100)}"
        return ""


def report(result: Result[Any], as_json: bool, since: float, tenant: str | None = None) -> int:
    """Show what came of a run, with every reply that it has given `since` the command began.

    The exit code is 1 only for a run that failed. A hand-off and a wait are normal results.
    """
    data = result.to_json()
    if as_json:
        print_json(data)
        return int(result.status == "failed")
    status = result.status.replace("_", " ")
    say(f"Run {result.id}: {status} ({usage_text(data['usage'], result.seconds)})", "bold")
    for write in result.writes:
        say(write_text(write))
    for event, closed in each(Closed, result.events):
        if "halt" in closed and "person" not in closed and not event.scope and event.at >= since:
            say(f"An earlier message is in the inbox. {closed['error']}")
    new = [reply for reply in result.replies if reply["at"] >= since]
    if len(new) > (result.status == "done"):
        for reply in new:
            say(f"Reply to {reply['message']}: {text_of(reply['output'])}")
    elif result.status == "done":
        say(text_of(data["output"]))
    if result.reason:
        say(result.reason)
    if result.findings is not None:
        say(f"Findings: {text_of(result.findings)}")
    for item in result.waiting:
        say(f"  {next_command(item)}")
    if result.status == "failed":
        say(f"Once that is mended: {resume_command(result.id, tenant or '')}")
    return int(result.status == "failed")


def finish(work: Coroutine[Any, Any, Result[Any]], as_json: bool, tenant: str | None = None) -> int:
    from turnout.runtime.engine.threads import run_sync

    began = time.time()
    try:
        with redirect_stdout(sys.stderr):  # what the design prints is no part of the result
            result = run_sync(work)
        return report(result, as_json, began, tenant)
    except KeyboardInterrupt:
        print("\nInterrupted. Nothing is lost: `turnout resume --all` goes on.", file=sys.stderr)
        return 130


def decide(work: Coroutine[Any, Any, Result[Any]], item: Item, as_json: bool) -> int:
    """A decision that is kept is a success, even if its run must go on elsewhere."""
    from turnout.runtime.runs.recall import CannotContinue

    try:
        return finish(work, as_json, item.tenant)
    except CannotContinue as error:
        reason = f"The decision is kept, but the run cannot go on from here. {error}"
        waiting = {"id": item.run, "status": "waiting", "output": None, "reason": reason}
        tell(as_json, waiting, reason)
        return 0


def follower(quiet: bool) -> Follower | None:
    return None if quiet else Follower()


def labels_of(flags: list[str] | None) -> dict[str, str]:
    """The labels that `--label NAME=VALUE` gave."""
    labels: dict[str, str] = {}
    for name, value in map(parse_label, flags or ()):
        if labels.setdefault(name, value) != value:
            raise TurnoutError(f"--label gives {name} two values. Give it one.")
    return labels


def text_argument(text: str) -> str:
    return sys.stdin.read() if text == "-" else text
