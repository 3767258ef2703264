"""Small JSON files that sit beside a study and are committed with it: locks and judges' checks."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from turnout.errors import SetupError
from turnout.files import write_atomically
from turnout.models.model import Model

T = TypeVar("T")
FORMAT = 1
MOST_BYTES = 10_000_000


def behaviour(model: Model) -> str:
    """What decides a model's answers. Its address and patience differ between machines."""
    said = model.to_json()
    names = ("name", "fallback", "max_tokens", "reasoning", "settings")
    return json.dumps([said.get(name) for name in names], sort_keys=True)


def read_stored(path: Path, key: str, shape: TypeAdapter[T], fix: str) -> T | None:
    """The value under `key`, or None with no file. `fix` says what to do about a damaged one."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise SetupError(f"{path} holds over {MOST_BYTES // 10**6} MB. {fix}")
        data = json.loads(path.read_bytes())
        if (found := data["format"]) != FORMAT:
            raise SetupError(
                f"{path} has format {found!r:.20}, and this Turnout reads format {FORMAT}. "
                "Upgrade Turnout."
            )
        return shape.validate_python(data[key])
    except FileNotFoundError:
        return None
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise SetupError(f"{path} is not as Turnout wrote it. {fix}") from None


def write_stored(path: Path, key: str, value: object) -> None:
    text = json.dumps({"format": FORMAT, key: to_jsonable_python(value)}, indent=2)
    try:
        write_atomically(path, f"{text}\n".encode())
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}.") from None
