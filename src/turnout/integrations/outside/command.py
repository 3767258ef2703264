"""Any command line as an outside design, such as a coding agent's."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from turnout import secrets
from turnout.errors import SetupError
from turnout.integrations.outside import Outside
from turnout.integrations.outside.tally import CallTally
from turnout.models.messages import Json, ProviderDown, Usage
from turnout.models.model import ModelLike, Price
from turnout.models.providers.faults import Fault
from turnout.models.providers.wire import bill, counts
from turnout.runtime.engine.exceptions import Halt
from turnout.runtime.engine.limits import Limits
from turnout.runtime.engine.scope import Scope
from turnout.runtime.engine.values import as_text, bounded
from turnout.runtime.process import run_process

INPUT = "{input}"


class CommandFailed(Exception):
    """The program ended with an error."""


class Command(Outside):
    """A program as a design. Its answer is what it prints. It is no sandbox: it has your rights.

    It runs in the folder that the run's deps name (a path, or anything with a `.folder`), or else
    in an empty one that is then removed.

    Args:
        command: Its words. The input replaces the word "{input}", or else goes to standard input.
        seconds: After this long it is killed, with all that it started, and the run is handed off.
        env: Variables to add to this process's own.
        read: Turns what it printed into the answer and its `Usage`. By default the JSON of Claude
            Code and of Codex is understood, and anything else is the answer, at an unknown cost.
        price: Rates for the tokens that it reports, or a model to price them as.
    """

    outside = "a command"

    def __init__(
        self,
        command: Sequence[str | Path],
        *,
        name: str | None = None,
        seconds: float = 600,
        env: Mapping[str, str] | None = None,
        read: Callable[[str], tuple[Any, Usage]] | None = None,
        price: Price | ModelLike | None = None,
    ) -> None:
        if isinstance(command, str) or not command:
            raise SetupError('Give the command as a list of words: ["my-agent", "--", "{input}"].')
        program, *self.arguments = map(str, command)
        if any(INPUT in word and word != INPUT for word in self.arguments):
            raise SetupError(
                "{input} must be a word by itself, or a shell could take a case's text for code."
            )
        self.env, self.read, self.seconds = dict(env or {}), read, Limits(seconds=seconds).seconds
        secrets.protect(self, secrets.named_secrets(self.env))
        if not (found := shutil.which(program, path=self.env.get("PATH"))):
            raise SetupError(f"There is no program {program}. Install it, or give its whole path.")
        self.program = Path(found).absolute()
        # In ["python", "agent.py"] the script is meant from here, though it runs elsewhere.
        named = self.arguments and os.path.isfile(self.arguments[0])
        self.script = Path(self.arguments[0]).absolute() if named else None
        self.sources = [_source(file) for file in (self.program, self.script) if file]
        super().__init__(name or self.program.stem, price)

    async def answer(self, scope: Scope, input: Any, tally: CallTally) -> Any:
        if scope.run.history:
            raise SetupError(f"{self.name} is a command, which takes one message and no more.")
        text, words = as_text(input), self.arguments
        if INPUT in words and text.startswith("-") and "--" not in words[: words.index(INPUT)]:
            raise SetupError(
                f'{self.name} would take the input {text[:40]!r} for an option. Put "--" before '
                '"{input}", or leave "{input}" out to use standard input.'
            )
        command = [str(self.program), *(text if word == INPUT else word for word in words)]
        given = getattr(scope.deps, "folder", scope.deps)
        own = nullcontext(given) if isinstance(given, os.PathLike) else None
        with own or tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            if self.script and not Path(folder, words[0]).exists():
                command[1] = str(self.script)
            env = {**os.environ, "PWD": os.path.abspath(folder), **self.env}
            try:
                ended = await run_process(
                    command, Path(folder), env, self.seconds or 0, "" if INPUT in words else text
                )
            except (OSError, ValueError) as trouble:
                raise SetupError(f"Can't start {self.name}: {trouble}.") from None
        failed = bool(ended.code or ended.stopped)
        if self.read and not failed:
            output, usage = self.read(ended.output)
            tally.add("", replace(usage, cost=usage.cost or None))
            return output
        output, error = _read(ended.output, tally)
        if ended.stopped:
            scope.stop(Halt(f"{self.name} was stopped {ended.stopped}.", "limit"))
        if error and error.status and error.kind() is ProviderDown:
            reason = f"{self.name}'s model gave no reply: {error.message}"
            scope.run.stop(Halt(reason, "provider_down", "failed"))
        if failed or error:
            said = error.message if error else (ended.errors or ended.output).strip()
            said = bounded(secrets.mask(said), 1000)
            raise CommandFailed(f"{self.name} failed with exit code {ended.code}: {said}")
        return output


def _source(file: Path) -> bytes:
    """For a study's fingerprint, so that an edited script is a changed design."""
    with suppress(OSError), file.open("rb") as opened:
        return sha256(opened.read(1_000_000)).digest()
    return b""


def _read(printed: str, tally: CallTally) -> tuple[Any, Fault | None]:
    """Count the usage that a program printed, and return its answer and any error that it names."""
    events = _events(printed)
    last = events[-1] if events else {}
    if last.get("type") == "result" and "total_cost_usd" in last:
        return _claude_code(last, tally)
    if events and events[0].get("type") == "thread.started":
        return _codex(events, tally)
    tally.add("", Usage(cost=None))
    return printed.strip(), None


def _events(printed: str) -> list[Json]:
    found: list[Any] = []
    for line in printed.split("\n"):
        if line.startswith(("{", "[")):
            with suppress(ValueError):
                value = from_json(line)
                found += value if isinstance(value, list) else [value]
    return [event for event in found if isinstance(event, dict)]


def _claude_code(result: Json, tally: CallTally) -> tuple[Any, Fault | None]:
    used = result.get("usage") or {}
    names = ("input", "cache_read_input", "cache_creation_input", "output")
    tokens = [used.get(f"{name}_tokens") for name in names]
    if by_model := result.get("modelUsage") or {}:  # which alone counts its subagents
        names = ("input", "cacheReadInput", "cacheCreationInput", "output")
        tokens = [sum(each.get(f"{n}Tokens", 0) for each in by_model.values()) for n in names]
    calls, fresh, read, written, output = counts(result.get("num_turns"), *tokens)
    cost = bill(result["total_cost_usd"])
    tally.add(
        ", ".join(by_model), Usage(calls, fresh + read + written, read, written, output, cost)
    )
    if result.get("is_error") or result.get("subtype") != "success":
        said = result.get("result") or result.get("subtype")
        return None, Fault(result.get("api_error_status") or 0, said)
    return result.get("structured_output") or result.get("result"), None


def _codex(events: list[Json], tally: CallTally) -> tuple[Any, Fault | None]:
    last = events[-1]
    used = last.get("usage") or {}
    names = ("input", "cached_input", "cache_write_input", "output")
    sent, read, written, output = counts(*(used.get(f"{name}_tokens") for name in names))
    tally.add("", Usage(1 if sent else 0, sent, read, written, output, None))
    if last.get("type") != "turn.completed":
        return None, Fault(0, last.get("error") or "its turn was not completed")
    items = [event["item"] for event in events if event.get("type") == "item.completed"]
    return next((i["text"] for i in reversed(items) if i["type"] == "agent_message"), ""), None
