"""`turnout resume`"""

import sys
import time
from collections import Counter
from contextlib import redirect_stdout

from turnout.cli.outcome import RunModelFlag, TenantFlag, finish, follower, labels_of, report
from turnout.cli.output import JsonFlag, print_json, say
from turnout.errors import TurnoutError
from turnout.runtime.deploys import Outlook, check_resume
from turnout.runtime.engine.threads import run_sync
from turnout.runtime.inbox.decisions import give_back as give_run_back
from turnout.runtime.inbox.decisions import resume, resume_all
from turnout.runtime.runs.design import RunOptions
from turnout.runtime.targets import load_design
from turnout.text import counted, one_line

_SHOWN = 50


def command(
    run: str | None = None,
    /,
    *,
    all: bool = False,
    failed: bool = False,
    check: bool = False,
    design: list[str] | None = None,
    give_back: bool = False,
    here: bool = False,
    model: RunModelFlag = None,
    tenant: TenantFlag = None,
    label: list[str] | None = None,
    json: JsonFlag = False,
) -> int:
    """Continue a run. Finished steps are answered from the journal, and no write is repeated.

    Args:
        run: The run's id.
        all: Every run whose process died or whose provider was down, or that has a decision,
            a message or an expiry to act on.
        failed: As --all, with the runs that failed for any other cause too.
        check: Only say whether each unfinished run would continue under the code in this folder.
            No tool or model is called, and nothing is stored. Exits with 1 unless all would.
        design: With --check, a flow or an agent that has moved, as file.py:name. May be repeated.
        give_back: Let the design answer the run's next messages, now that its hand-off is closed.
        here: Go on in this process, even with a run that belongs to a queue.
        label: With --all or --check, only runs with this label, as NAME=VALUE. May be repeated.
    """
    if (design and not check) or (give_back and (check or run is None)):
        raise TurnoutError("--design goes with --check, and --give-back with one run's id.")
    if check:
        with redirect_stdout(sys.stderr):
            designs, labels = map(load_design, design or ()), labels_of(label)
            work = check_resume(*designs, run=run, failed=failed, tenant=tenant, labels=labels)
            found = run_sync(work)
        return _show_check(found, failed, json)
    if (run is None) != (all or failed) or (run and label):
        raise TurnoutError("Give one run's id, --all or --check.")
    options: RunOptions = {"model": model, "tenant": tenant, "queue": "" if here else None}
    if run is not None:
        options["listen"] = follower(json)
        return finish((give_run_back if give_back else resume)(run, **options), json, tenant)
    began, options["labels"] = time.time(), labels_of(label)
    with redirect_stdout(sys.stderr):
        outcomes = run_sync(resume_all(failed=failed, **options))
    rows = []
    for id, outcome in outcomes.items():
        if isinstance(outcome, TurnoutError):
            rows.append({"id": id, "status": "failed", "output": None, "reason": str(outcome)})
            if not json:
                say(f"Run {id} cannot go on: {outcome}")
        else:
            rows.append(outcome.to_json())
            if not json:
                report(outcome, False, began, id.removesuffix(outcome.id).removesuffix("/"))
    if json:
        print_json(rows)
    elif not rows:
        say("No run needs resuming.")
    return int(any(row["status"] == "failed" for row in rows))


def _show_check(found: list[Outlook], failed: bool, json: bool) -> int:
    verdicts = [outlook.verdict for outlook in found]
    counts = {name: verdicts.count(name) for name in ("continues", "stranded", "unknown")}
    doubtful = sorted((o for o in found if o.verdict != "continues"), key=lambda o: o.verdict)
    if json:
        print_json(counts | {"runs": [outlook.to_json() for outlook in found]})
        return int(bool(doubtful))
    for target, version in sorted({(o.checked, o.version) for o in found if o.checked}):
        say(f"Checked against {target}, version {version}.")
    for each in doubtful[:_SHOWN]:
        name = f"{each.tenant}/{each.id}" if each.tenant else each.id
        started = f", started by version {each.started_with}" if each.started_with else ""
        say(f"{each.verdict}: {name} ({each.design}{started})", "bold")
        say(f"  {one_line(each.reason, 500)}")
    if len(doubtful) > _SHOWN:
        say(f"There are {len(doubtful) - _SHOWN:,} more, which --json lists.")
    total = counted(len(found), "unfinished run")
    nothing = "No run is waiting or was interrupted."
    nothing += "" if failed else " To check the runs that have failed too, add --failed."
    say(f"{counts['continues']:,} of {total} would continue." if found else nothing)
    if doubtful:
        say("Decide the others before you deploy, or keep the calls that they made as they were.")
    for place, runs in sorted(Counter(o.old_code for o in found if o.old_code).items()):
        say(
            f"While {place} exists, a command or `turnout ui` continues {counted(runs, 'run')} "
            "with that old code. A program that imports the new design uses the new code."
        )
    return int(bool(doubtful))
