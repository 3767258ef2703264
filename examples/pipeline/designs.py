"""Plan, implement and review as three fresh calls, against one agent that steers itself."""

import re

from turnout import Agent, Example, Limits, ask, flow, hand_off, step
from turnout.runtime.workspace import TOOLS, edit_file, read_file, run_tests

FILE = "solution.py"

# Each stage starts afresh, so each is sent this again: that is the pipeline's fixed overhead.
RULES = (
    "You work on a small Python project. Use only the standard library. Meet every part of the "
    "task, since the tests that you can see cover only some of it. Write no comments or examples."
)
PLAN = f"{RULES} Plan the function in one or two sentences, with its edge cases. Write no code."
IMPLEMENT = f"{RULES} Reply with the whole of {FILE} and nothing else."
REVIEW = f"{RULES} Review the code. Reply with the whole of {FILE}, mended if it needs it."

# A small model needs worked examples. This task is in none of the cases.
TASK = f"Write mean(numbers) in {FILE}. Return their average, or 0 if there are none."
STEPS = "Divide the sum by the count. An empty list gives 0."
STUB = "    raise NotImplementedError"
BODY = "    return sum(numbers) / len(numbers) if numbers else 0"
CODE = f"def mean(numbers):\n{BODY}"
PASSED = "1 passed, 0 failed"
WORKED = Example(
    TASK,
    "mean() is written, and the tests pass.",
    calls=[
        (read_file, {"path": FILE}, f"def mean(numbers):\n{STUB}\n"),
        (edit_file, {"path": FILE, "old": STUB, "new": BODY}, f"Edited {FILE}."),
        (run_tests, {}, {"passed": True, "output": PASSED}),
    ],
)


async def save(reply: str) -> None:
    fenced = re.search(r"```(?:python)?\n(.*?)```", reply, re.DOTALL)
    old, new = await read_file(FILE), (fenced[1] if fenced else reply).strip() + "\n"
    if new != old:
        await edit_file(FILE, old, new)


async def tests_pass(report: str) -> str | None:
    tests = await run_tests()
    return None if tests.passed else f"The tests fail:\n{tests.output}"


@step(removable=True)
async def plan(task: str) -> str:
    steps = await ask(PLAN, task, examples=[Example(TASK, STEPS)], name="outline")
    return f"{task}\n\nPlan: {steps}"


@step
async def implement(brief: str) -> None:
    shown = Example(f"{TASK}\n\nPlan: {STEPS}", CODE)
    await save(await ask(IMPLEMENT, brief, examples=[shown], name="write"))


@step(removable=True)
async def review(task: str) -> None:
    told = f"{task}\n\n{await read_file(FILE)}\n{(await run_tests()).output}"
    shown = Example(f"{TASK}\n\n{CODE}\n\n{PASSED}", CODE)
    await save(await ask(REVIEW, told, examples=[shown], name="mend"))


@flow
async def pipeline(task: str) -> str:
    await implement(await plan(task))
    await review(task)
    if trouble := await tests_pass(task):
        hand_off(trouble)
    return f"{FILE} is written, and the tests pass."


agent = Agent(
    f"{RULES} Do the task, make the tests pass, and then say what you did.",
    tools=TOOLS,
    helpers=2,
    check=tests_pass,
    examples=[WORKED],
    limits=Limits(turns=10),
)
