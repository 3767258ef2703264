"""`turnout drill`"""

import sys
from collections import Counter
from contextlib import redirect_stdout
from typing import Annotated

from cyclopts import Parameter

from turnout.cli.outcome import text_argument
from turnout.cli.output import JsonFlag, print_json, say
from turnout.runtime.targets import load_design, load_function
from turnout.study.drill import Drill, drill
from turnout.text import one_line


async def command(
    target: str,
    input: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    world: str | None = None,
    state: str | None = None,
    writes: bool = False,
    model: str | None = None,
    json: JsonFlag = False,
) -> int:
    """Cut a run off at each journal boundary in turn, resume it, and check its writes.

    Args:
        target: A flow or an agent: file.py:name, package.module:name, or a file that holds one.
        input: Text, JSON for a typed input, or - to read standard input.
        world: file.py:name of a function that makes a fresh test world for Context.deps.
        state: file.py:name of a function that gives what to compare of a world.
        writes: Allow writes with no --world: the design's own deps are a test world.
        model: provider:name. It is asked only for the first run. By default TURNOUT_MODEL.
    """
    design, text = load_design(target), text_argument(input)
    with redirect_stdout(sys.stderr):
        make, read = (load_function(name) if name else None for name in (world, state))
        found = await drill(design, text, world=make, state=read, writes=writes, model=model)
    print_json(found.to_json()) if json else _print(found)
    return int(not found.passed)


def _print(found: Drill) -> None:
    bad, cuts = [cut for cut in found.cuts if cut.problems], len(found.cuts)
    if bad:
        say(f"{found.name} went wrong after {len(bad)} of {cuts} kills.", "bold")
    elif not found.writes:
        say(f"{found.name} survived {cuts} kills, but this input tests no write.", "bold")
    else:
        say(f"{found.name} repeated and lost no write after any of {cuts} kills.", "bold")
    for at, problem in dict.fromkeys((cut.at, text) for cut in bad for text in cut.problems):
        say(f"  Killed {at}: {one_line(problem, 300)}")
    made = ", ".join(one_line(write, 100) for write in found.writes)
    say(f"Left alone, it ends as {found.status} and writes {made or 'nothing'}.")
    if asked := sum(cut.asked_a_person for cut in found.cuts):
        say(f"{asked} of the kills left a person to say whether a write happened.")
    for tool, count in Counter(tool for cut in found.cuts for tool in cut.retried).items():
        say(f"{count} of the kills led to a second call of {tool}, which says it is idempotent.")
    if found.compared_world:
        say("The world's state was compared too.")
    else:
        say("The world's state was not compared, so an effect outside a write would go unseen.")
        say("--state names a function that reads it.")
