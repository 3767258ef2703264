"""`turnout run`"""

from typing import Annotated

from cyclopts import Parameter

from turnout.cli.outcome import TenantFlag, finish, follower, labels_of, text_argument
from turnout.cli.output import JsonFlag
from turnout.runtime.targets import load_design


def command(
    target: str,
    input: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    id: str | None = None,
    model: str | None = None,
    queue: str | None = None,
    detach: bool = False,
    quiet: bool = False,
    tenant: TenantFlag = None,
    label: list[str] | None = None,
    json: JsonFlag = False,
) -> int:
    """Run one request, and show its steps as they happen.

    Args:
        target: A flow or an agent: file.py:name, package.module:name, or a file that holds one.
        input: Text, JSON for a typed input, or - to read standard input.
        id: The same id gives the same run, however often it is delivered.
        label: NAME=VALUE, to find the run by. May be repeated.
        model: provider:name. By default TURNOUT_MODEL.
        queue: Give it to this queue's workers. By default TURNOUT_QUEUE, or else run it here.
        detach: Don't wait for a queued run.
        quiet: Show only the result.
    """
    design, listen = load_design(target), follower(json or quiet)
    work = design.run(
        text_argument(input),
        id=id,
        tenant=tenant,
        labels=labels_of(label),
        model=model,
        listen=listen,
        queue=queue,
        wait=not detach,
    )
    return finish(work, json, tenant)
