"""Which design is cheapest all-in? Run `turnout compare` on this folder."""

from designs import Answer, agent, hybrid, workflow
from store import Shop

from turnout import Case, Costs, Result, Study


def right_order_and_remedy(case: Case, result: Result[Answer]) -> bool:
    return case.expected == f"{result.output.order_id.upper()} {result.output.remedy}"


study = Study(
    name="shop",
    designs={"workflow": workflow, "agent": agent, "hybrid": hybrid},
    cases="cases.csv",
    grade=right_order_and_remedy,
    deps=lambda case: Shop(policy_service_up="outage" not in case.tags),
    costs=Costs(escalated=4, wrong=25),  # dollars: a person's time, and a wrong reply that is sent
    models=["local:HuggingFaceTB/SmolLM3-3B"],
    repeats=3,
    repeat_cases=30,  # each email runs once, and a random 30 of them three times
)
