"""Two ways to make failing tests pass, with the same four tools."""

from pydantic import BaseModel

from turnout import Agent, Example, Limits, ToolError, ask, flow, hand_off
from turnout.runtime.workspace import TOOLS, edit_file, list_files, read_file, run_tests

EDIT = "Fix the bug with one edit to the code. Copy `old` exactly from the code."


class Edit(BaseModel):
    old: str
    new: str


async def tests_pass(report: str) -> str | None:
    tests = await run_tests()
    return None if tests.passed else f"The tests still fail:\n{tests.output}"


# A small model needs a worked example. This project is in none of the cases.
BUG = "The area of a rectangle is too small."
CODE = "def area(width, height):\n    return width + height\n"
FAILURE = "FAILED test_area.Tests.test_a_rectangle: AssertionError: 7 != 12\n0 passed, 1 failed"
FIX = Edit(old="return width + height", new="return width * height")
EDITED = Example(f"{BUG}\n\n{FAILURE}\n\narea/__init__.py:\n{CODE}", FIX)
FIXED = Example(
    BUG,
    "area() added the sides. It now multiplies them.",
    calls=[
        (list_files, {}, ["test_area.py", "area/__init__.py"]),
        (read_file, {"path": "area/__init__.py"}, CODE),
        (edit_file, {"path": "area/__init__.py", **dict(FIX)}, "Edited area/__init__.py."),
        (run_tests, {}, {"passed": True, "output": "1 passed, 0 failed"}),
    ],
)


@flow
async def workflow(bug: str) -> str:
    """Run the tests, ask for one edit, and run them again. A failure gets one more try."""
    failure = (await run_tests()).output
    test = next(path for path in await list_files() if path.startswith("test_"))
    module = f"{test.removeprefix('test_').removesuffix('.py')}/__init__.py"
    for _ in range(2):
        files = [f"{path}:\n{await read_file(path)}" for path in (test, module)]
        told = "\n\n".join([bug, failure, *files])
        edit = await ask(EDIT, told, output=Edit, examples=[EDITED], name="edit")
        try:
            await edit_file(module, edit.old, edit.new)
        except ToolError as error:
            failure += f"\nYour last edit was refused: {error}"
            continue
        tests = await run_tests()
        if tests.passed:
            return f"Fixed {module}."
        failure = tests.output
    hand_off("The tests still fail after two tries.", findings=failure)


agent = Agent(
    "Find the cause of the bug and fix it, so that the tests pass. Then say what you changed.",
    tools=TOOLS,
    check=tests_pass,
    examples=[FIXED],
    limits=Limits(turns=8),
)
