"""A Turnout study, with each trial in the journal, and the report and verdict worked out."""

import eval_common  # isort: skip

from common import API_KEY

from turnout import Agent, Case, Model, Study


def evaluate(plan: eval_common.Plan) -> int:
    study = Study(
        designs={"agent": Agent("Answer.")},
        cases=[
            Case(id=str(i), input=f"case {i}", expected=eval_common.EXPECTED)
            for i in range(plan.cases)
        ],
        models=[Model(f"chat:{eval_common.MODEL}", base_url=plan.base_url, api_key=API_KEY)],
        repeats=plan.repeats,
        concurrency=plan.concurrency,
    )
    return study.run_sync(journal=plan.folder / "journal.db").designs["agent"].correct


if __name__ == "__main__":
    eval_common.main(evaluate)
