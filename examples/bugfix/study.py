"""Is an agent worth its cost on small bugs? Run `turnout compare` on this folder."""

import shutil
import sys
import tempfile
from pathlib import Path

from designs import agent, workflow

from turnout import Model, Study
from turnout.runtime.workspace import Workspace

HERE = Path(__file__).parent


def project(case):
    """A copy of the case's project for each trial, in which the tests cannot be edited."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(HERE / "projects" / case.extra["project"], folder, dirs_exist_ok=True)
        test = [sys.executable, "-S", HERE / "runner.py"]
        yield Workspace(folder, test, seconds=20, read_only=["test*"])


async def is_fixed(case, result) -> bool:
    return (await result.deps.test()).passed


study = Study(
    designs={"workflow": workflow, "agent": agent},
    cases="cases.csv",
    deps=project,
    writes=True,
    grade=is_fixed,
    models=[Model("local:HuggingFaceTB/SmolLM3-3B", max_tokens=150)],
)
