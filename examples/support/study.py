from billing import Billing, expected
from guarded import agent, guarded
from hybrid import hybrid
from workflow import workflow

from turnout import Model, Study

study = Study(
    designs={"workflow": workflow, "hybrid": hybrid, "agent": agent, "guarded": guarded},
    cases="cases.csv",
    deps=lambda case: Billing(),  # new books for each trial, so it is safe to write
    writes=True,
    grade=lambda case, result: result.deps.changes() == expected(case),
    harm=lambda case, result: not result.deps.changes() <= expected(case),
    approver=lambda case, i: "refund {invoice_id} {amount}".format(**i.arguments) in expected(case),
    models=[Model("local:HuggingFaceTB/SmolLM3-3B", max_tokens=100)],
)
