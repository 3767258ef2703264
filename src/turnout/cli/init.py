"""`turnout init`"""

import os
import shutil
from pathlib import Path

import turnout
from turnout.cli.output import JsonFlag, tell
from turnout.errors import TurnoutError, trying_to


def command(example: str = "shop", /, *, json: JsonFlag = False) -> None:
    """Copy a working example into a new folder of its name.

    Args:
        example: shop, support, bugfix, pipeline or service.
    """
    package = Path(turnout.__file__).parent
    # A wheel carries the examples inside the package, and a checkout beside `src`.
    packed = package / "_examples"
    home = packed if packed.is_dir() else package.parents[1] / "examples"
    known = sorted(readme.parent.name for readme in home.glob("*/README.md"))
    if example not in known:
        raise TurnoutError(f'There is no example "{example}". Choose from {", ".join(known)}.')
    folder = Path(example)
    if os.path.lexists(folder):
        raise TurnoutError(
            f"{example} already exists here. Move it, or run this in another folder."
        )
    with trying_to("create", folder.resolve()):
        shutil.copytree(home / example, folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    command = f"turnout compare {example} --replay {example}/recording.jsonl"
    if (folder / "app.py").exists():
        command = f"pip install fastapi uvicorn && cd {example} && uvicorn app:app"
    copied = f"Copied the example to {example}/. Its README.md says what is in it. Try:"
    tell(json, {"folder": str(folder.resolve())}, copied, f"  {command}")
