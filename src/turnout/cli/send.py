"""`turnout send`"""

from typing import Annotated

from cyclopts import Parameter

from turnout.cli.outcome import RunModelFlag, TenantFlag, finish, follower, labels_of, text_argument
from turnout.cli.output import JsonFlag
from turnout.runtime.inbox.decisions import send


def command(
    run: str,
    message: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    id: str | None = None,
    model: RunModelFlag = None,
    tenant: TenantFlag = None,
    label: list[str] | None = None,
    json: JsonFlag = False,
) -> int:
    """Give a run the customer's next message. If the run waits for a person, so does the message.

    Args:
        run: The run's id.
        message: Text, JSON for a typed input, or - to read standard input.
        id: The message's own id. A second delivery is ignored.
        label: NAME=VALUE, to find the run by. May be repeated.
    """
    text, labels, listen = text_argument(message), labels_of(label), follower(json)
    work = send(run, text, id=id, tenant=tenant, labels=labels, model=model, listen=listen)
    return finish(work, json, tenant)
