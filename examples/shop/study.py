"""Which design is cheapest all-in? Run `turnout compare` on this folder."""

from designs import agent, hybrid, workflow
from store import Shop

from turnout import Costs, Study

study = Study(
    name="shop",
    designs={"workflow": workflow, "agent": agent, "hybrid": hybrid},
    cases="cases.csv",
    grade=lambda case, result: result.output.remedy == case.expected,
    deps=lambda case: Shop(policy_service_up="outage" not in case.tags),
    costs=Costs(escalated=4, wrong=25),  # dollars: a person's time, and a wrong reply that is sent
    models=["local:HuggingFaceTB/SmolLM2-1.7B-Instruct"],
    repeats=3,
)
