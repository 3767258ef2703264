"""`turnout show`"""

import shlex

from turnout.cli.outcome import TenantFlag, next_command, spend_text, usage_text
from turnout.cli.output import JsonFlag, print_json, say
from turnout.errors import TurnoutError
from turnout.journal import account, experiments
from turnout.journal.events import SHOWN
from turnout.journal.records import Stored
from turnout.journal.steps import Step, ending, steps, total_usage
from turnout.journal.store import Journal, open_journal
from turnout.text import one_line, text_of, when


async def command(
    run: str,
    /,
    *,
    shadow: str | None = None,
    full: bool = False,
    tenant: TenantFlag = None,
    json: JsonFlag = False,
) -> None:
    """Show one run's messages, steps, decisions and cost.

    Args:
        run: The run's id.
        shadow: Show what the candidate of this name did in the run's shadow.
        full: Show inputs and results whole.
    """
    journal = open_journal(create=False)
    stored = await journal.load(run, None, tenant)
    shadows = await _shadows(journal, stored)
    if shadow:
        if shadow not in shadows:
            found = f"It has: {', '.join(shadows)}." if shadows else "It has none."
            raise TurnoutError(f'Run "{run}" has no shadow by "{shadow}". {found}')
        stored, shadows = shadows[shadow], {}
    elif account.state(stored.record) == "no_process":  # its process may have died unnoticed
        from turnout.runtime.runs.stuck import report_stuck  # the runtime is slow to import

        await report_stuck(journal, stored.record.name)
        stored = await journal.reload(stored.record)
    record, events = stored.record, stored.events
    shown, usage = steps(events), total_usage(events)
    stop = {} if record.status == "running" else ending(events)
    answers = [step.output for step in shown if not step.scope]
    output = answers[-1] if record.status == "done" else None
    conversation = account.conversation(stored)
    input = conversation[0]["input"]
    if json:
        print_json(
            record.to_json()
            | {"input": input, "output": output, "reason": stop.get("reason"), "usage": usage}
            | {"findings": stop.get("findings"), "traceback": stop.get("traceback")}
            | {"conversation": conversation, "shadows": [*shadows]}
            | {"steps": [step.to_json() for step in shown]}
            | {"writes": [write.to_json() for write in stored.writes]}
            | {"items": [item.to_json() for item in stored.items]}
        )
        return
    width = 10**7 if full else 90
    status = account.state(record).replace("_", " ")
    say(f"Run {record.id} of {record.name}: {status} ({usage_text(usage, record.seconds)})", "bold")
    if shadow:
        say("This ran as a shadow, so none of its writes was made.")
    tenants = [f"tenant {record.tenant}"] if record.tenant else []
    if whose := [*tenants, *map("=".join, record.labels.items())]:
        say(", ".join(whose))
    say(f"Started {when(record.started)} on: {one_line(text_of(input), width)}")
    for message in conversation if stored.messages else ():
        if message is not conversation[0]:
            at = f", {when(message['at'])}" if message["at"] else ""
            say(f"Later message{at}: {one_line(text_of(message['input']), width)}")
        if "output" in message:
            say(f"  Reply: {one_line(text_of(message['output']), width)}")
    remarks: dict[str, list[str]] = {}  # by the key of their step
    for event in events:
        if event.kind in SHOWN:
            remarks.setdefault(event.key, []).append(SHOWN[event.kind](event.data))
    say("\nchosen by  step")
    for step in _nested(shown):
        for place, line in enumerate(_lines(step, remarks.get(step.key, []), width)):
            say(f"{'' if place else step.by:<10} {'  ' * (step.depth + bool(place))}{line}")
    say()
    writes = () if shadow else map(account.write_text, stored.writes)
    for line in [*remarks.get("", []), *account.decisions(stored), *writes]:
        say(line)
    if stop.get("traceback"):
        say(stop["traceback"])
    say(text_of(output) if status == "done" else account.standing(stored))
    if stop.get("findings") is not None:
        say(f"Findings: {text_of(stop['findings'])}")
    for item in stored.items:
        if not item.decision and not record.space:
            say(f"  {next_command(item)}")
    for name in shadows:
        say(f"{name} ran as its shadow. To see that, add --shadow {shlex.quote(name)}")


async def _shadows(journal: Journal, live: Stored) -> dict[str, Stored]:
    """A shadow's run has the live run's id, so it goes by its candidate's name."""
    numbers = await journal.read(lambda tx: experiments.shadows_of(tx, [live.record.number]))
    runs = [await journal.numbered(number) for number in sorted(numbers)]
    return {each.record.name: each for each in runs}


def _nested(shown: list[Step]) -> list[Step]:
    """Each step under its own parent, even where branches ran side by side."""
    paths: dict[str, tuple[int, ...]] = {"": ()}
    for place, step in enumerate(shown):
        paths[step.key] = (*paths[step.scope], place)
    return sorted(shown, key=lambda step: paths[step.key])


def _lines(step: Step, remarks: list[str], width: int) -> list[str]:
    head = step.kind if step.name == step.kind else f"{step.kind} {step.name}"
    if step.kind == "tool":
        head = one_line(step.call, width)
    if usage := step.usage:
        head += f" ({spend_text(usage, step.seconds)})"
    lines = [head]
    if gate := step.details.get("gate"):
        lines.append(f"needs a person: {one_line(gate, width)}")
    lines += [*remarks, *(one_line(remark, 2 * width) for remark in step.remarks)]
    if step.error:
        lines.append(f"failed: {one_line(step.error, width)}")
    elif step.kind in ("tool", "step", "model", "note") and step.output not in (None, ""):
        lines.append(f"-> {one_line(text_of(step.output), width)}")
    return lines
