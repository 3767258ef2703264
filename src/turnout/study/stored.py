"""Small JSON files that sit beside a study and are committed with it: locks and judges' checks."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from turnout.errors import SetupError

T = TypeVar("T", bound=BaseModel)
FORMAT = 1
MOST_BYTES = 10_000_000


def read_stored(path: Path, shape: type[T], fix: str) -> T | None:
    """None if there is no such file. `fix` says what to do about a damaged one."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise SetupError(f"{path} holds over {MOST_BYTES // 10**6} MB. {fix}")
        data = json.loads(path.read_bytes())
        if (found := data["format"]) != FORMAT:
            raise SetupError(
                f"{path} has format {found!r:.20}, and this Turnout reads format {FORMAT}. "
                "Upgrade Turnout."
            )
        return shape.model_validate(data)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise SetupError(f"{path} is not as Turnout wrote it. {fix}") from None


def write_stored(path: Path, value: BaseModel) -> None:
    text = json.dumps({"format": FORMAT, **value.model_dump(mode="json")}, indent=2)
    draft = path.with_name(f".{path.name}.{os.getpid()}")  # a kill must not leave half a file
    try:
        draft.write_text(text + "\n")
        draft.replace(path)
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}.") from None
