"""A study whose grader names Turnout's types, beside globals that are named like their packages."""

from typing import Literal

from pydantic import BaseModel

from turnout import Case, Context, Costs, Result, Study, flow, tool

Size = Literal["small", "large"]
engine = "a database"


class Answer(BaseModel):
    size: Size
    note: str | None = None


@tool.read
def measure(text: str, ctx: Context[None]) -> int | None:
    """Count the letters."""
    return len(text)


@flow
async def sort(text: str) -> Answer:
    return Answer(size="large" if await measure(text) > 3 else "small")


def is_right(case: Case, result: Result[Answer]) -> bool:
    return result.output.size == case.expected


study = Study(
    {"sort": sort},
    [Case(input="ox", expected="small")],
    is_right,
    costs=Costs(escalated=4, wrong=25),
    concurrency=8,
)
