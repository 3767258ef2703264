"""How often does the router notice a second matter? One model call for each case.

python support/noticed.py              from the recording
python support/noticed.py MODEL        live
python support/noticed.py MODEL FILE   live, and record the replies
"""

import json
import sys
from collections import Counter
from pathlib import Path

import prompts
from hybrid import account, billing, bug, dispute, legal

from turnout import Study, flow
from turnout.runtime.patterns import matters

KINDS = {branch.__name__: branch.__doc__ for branch in (billing, dispute, account, bug, legal)}


@flow
async def router(email: str) -> list[str]:
    return await matters(email, KINDS, examples=prompts.SORTED)


def measure(models: list, **how: Path) -> str:
    trials = Study({"router": router}, "cases.csv", models=models, repeats=1)
    if "replay" in how:
        trials = trials.as_recorded(how["replay"])
    report, counts = trials.run_sync(**how), {1: Counter(), 2: Counter()}
    for trial in report.trials:
        raised = trials.cases_by_id[trial.case].extra["matters"].split(";")
        found = json.loads(trial.output or "[]")
        counts[len(raised)].update(
            cases=1, several=len(found) > 1, right=sorted(found) == sorted(raised)
        )
    line = "{what}: {cases} cases, {several} read as several, {right} with exactly the right kinds"
    return "\n".join(
        [
            report.headline,
            line.format(what="Two matters", **counts[2]),
            line.format(what="One matter", **counts[1]),
        ]
    )


if __name__ == "__main__":
    match sys.argv[1:]:
        case []:
            print(measure([], replay=Path(__file__).with_name("noticed.jsonl")))
        case [model]:
            print(measure([model]))
        case [model, file]:
            print(measure([model], record=Path(file)))
        case _:
            sys.exit(__doc__)
