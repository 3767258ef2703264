"""Three fixed stages, or one agent? Run `turnout compare` on this folder."""

import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from designs import FILE, agent, pipeline

from turnout import Model, Study
from turnout.runtime.workspace import Workspace

HERE = Path(__file__).parent


@contextmanager
def copy_of(source: Path):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(source, folder, dirs_exist_ok=True)
        test = [sys.executable, "-S", HERE / "runner.py"]
        yield Workspace(folder, test, seconds=20, read_only=["test*"])


async def passes_hidden_tests(case, result) -> bool:
    """They never enter the design's workspace: its solution is taken to them."""
    with copy_of(HERE / "hidden" / case.extra["task"]) as hidden:
        shutil.copy(result.deps.folder / FILE, hidden.folder)
        return (await hidden.test()).passed


study = Study(
    designs={"pipeline": pipeline, "agent": agent},
    cases="cases.csv",
    deps=lambda case: copy_of(HERE / "tasks" / case.extra["task"]),
    writes=True,
    grade=passes_hidden_tests,
    models=[Model("local:HuggingFaceTB/SmolLM3-3B", max_tokens=250)],
)
