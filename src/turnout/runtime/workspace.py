"""Tools for work on the files of one folder. They are no sandbox: tests run with your rights."""

from __future__ import annotations

import os
import re
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from turnout.errors import SetupError
from turnout.files import write_atomically
from turnout.runtime.engine.exceptions import ToolError
from turnout.runtime.engine.scope import Context
from turnout.runtime.engine.stored_names import hash_as
from turnout.runtime.engine.values import bounded
from turnout.runtime.process import run_process
from turnout.runtime.tools.tool import tool

__all__ = ["TOOLS", "Tests", "Workspace", "edit_file", "list_files", "read_file", "run_tests"]

MOST_FILES = 2_000
MOST_FILE_BYTES = 1_000_000
MOST_SECONDS = 3_600
SHOWN_OUTPUT = 20_000  # characters

# A list of what to keep, since no list of what to drop could name every key.
_KEPT_VARIABLES = ("PATH", "LANG", "LC_ALL", "TZ", "SYSTEMROOT")
_NOT_LISTED = frozenset({"__pycache__", "node_modules"})
_TIMING = re.compile(r" in \d+\.\d+s\b")


@dataclass(frozen=True)
class Tests:
    """What came of the test command."""

    passed: bool
    output: str


class Workspace:
    """One folder and its test command. The four tools expect one as the run's `deps`.

    Args:
        test: The command, as a list of words. It runs in the folder, and no model can change it.
        seconds: How long the tests may take.
        read_only: Folders, files or patterns such as "test_*" that may be read and not edited.
        env: Variables that the tests need. Of the caller's they get only the path and the locale.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        test: Sequence[str | os.PathLike[str]],
        *,
        seconds: float = 60,
        read_only: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.folder = Path(folder).expanduser().resolve()
        if not self.folder.is_dir():
            raise SetupError(f"The workspace {folder} is not a folder.")
        if isinstance(test, str) or not test:
            raise SetupError(
                'Give the test command as a list of words: ["python", "-m", "pytest"].'
            )
        if not isinstance(seconds, int | float) or not 0 < seconds <= MOST_SECONDS:
            raise SetupError(f"seconds={seconds!r}: give a number above 0, up to {MOST_SECONDS}.")
        self.command = [os.fspath(word) for word in test]
        self.seconds, self.env = seconds, dict(env or {})
        self._editing = threading.Lock()  # of two edits at once, one would be lost
        self.read_only = [read_only] if isinstance(read_only, str) else list(read_only)

    def files(self) -> Iterator[str]:
        for folder, folders, names in os.walk(self.folder):
            folders[:] = sorted(f for f in folders if f[0] != "." and f not in _NOT_LISTED)
            for name in sorted(names):
                path = Path(folder, name).relative_to(self.folder).as_posix()
                with suppress(ToolError):
                    if self._locate(path).is_file():
                        yield path

    def read(self, path: str) -> str:
        return self._text(path).removeprefix("\ufeff").replace("\r\n", "\n")

    def edit(self, path: str, old: str, new: str) -> None:
        """Replace the one place that holds `old`. With no `old`, create the file."""
        with self._editing:
            self._edit(path, old, new)

    def _edit(self, path: str, old: str, new: str) -> None:
        file = self._locate(path)
        # In lower case, since some file systems take TESTS/a.py for tests/a.py.
        inside = file.relative_to(self.folder).as_posix().lower()
        if any(fnmatchcase(inside, pattern) for pattern in self._protected()):
            raise ToolError(f"{path} is read-only. Change another file.", retry=False)
        text = self._text(path) if old or os.path.exists(file) else ""
        if "\r\n" in text and (old.replace("\n", "\r\n") in text):
            old, new = (re.sub(r"\r?\n", "\r\n", part) for part in (old, new))
        if text and not old:
            raise ToolError(f"{path} already exists. Give the text to replace as `old`.")
        if old not in text:
            raise ToolError(f"{path} does not hold that text. Read it, and copy `old` exactly.")
        if old and text.find(old) != text.rfind(old):
            raise ToolError(f"{path} holds that text more than once. Put more of it in `old`.")
        if old and old == new:
            raise ToolError("`old` and `new` are the same, so nothing would change.")
        with _telling(path):
            data = text.replace(old, new, 1).encode(errors="surrogateescape")
            if len(data) > MOST_FILE_BYTES:
                raise ToolError(f"{path} would be over {MOST_FILE_BYTES:,} bytes.", retry=False)
            file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(file, data)  # so a failed edit can promise that nothing happened

    def _protected(self) -> Iterator[str]:
        """A folder's name covers all that is in it, and `**/` may stand for no folder."""
        for given in self.read_only:
            pattern = Path(given).as_posix().removeprefix(f"{self.folder.as_posix()}/").lower()
            for form in (pattern, pattern.replace("**/", "")):
                yield from (form, f"{form}/*")

    async def test(self) -> Tests:
        env = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
        with tempfile.TemporaryDirectory() as home:
            # Cached bytecode would hide an edit that kept a file's size within the same second.
            env |= {"HOME": home, "TMPDIR": home, "PYTHONDONTWRITEBYTECODE": "1", **self.env}
            try:
                ended = await run_process(self.command, self.folder, env, self.seconds)
            except OSError as error:
                raise SetupError(
                    f"Cannot run the workspace's test command {self.command[0]}: {error.strerror}."
                ) from None
        # Without the folder and the timing, the same failure reads the same: the loop guard sees
        # a repeat, and a recording stays valid.
        text = (ended.output + ended.errors).replace(f"{self.folder}{os.sep}", "")
        text = bounded(_TIMING.sub("", text).replace("\r\n", "\n").strip(), SHOWN_OUTPUT)
        if ended.stopped:
            return Tests(False, f"{text}\nThe tests were stopped {ended.stopped}.".strip())
        return Tests(ended.code == 0, text)

    def _locate(self, path: str) -> Path:
        """Where a path really leads, once `..` and links are followed."""
        with _telling(path):
            file = Path(os.path.realpath(self.folder / path))
            # At a loop of links, realpath stops following them and leaves the rest as written.
            unfollowed = any(map(os.path.islink, (file, *file.parents)))
        if unfollowed or not file.is_relative_to(self.folder):
            raise ToolError(f"{path} is outside the workspace.", retry=False)
        # .env holds keys, and .git holds hooks that run later.
        if any(part.startswith(".") for part in file.relative_to(self.folder).parts):
            raise ToolError(f"{path} is hidden, and hidden files are off limits.", retry=False)
        return file

    def _text(self, path: str) -> str:
        file = self._locate(path)
        with _telling(path):
            if not file.is_file():
                raise ToolError(f"There is no file {path}. Call list_files to see what there is.")
            with file.open("rb") as opened:
                data = opened.read(MOST_FILE_BYTES + 1)
        if len(data) > MOST_FILE_BYTES or b"\0" in data:
            raise ToolError(
                f"{path} is not text of at most {MOST_FILE_BYTES:,} bytes.", retry=False
            )
        return data.decode(errors="surrogateescape")  # bytes that are not UTF-8 survive an edit


@contextmanager
def _telling(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise ToolError(f"Cannot use {path}: {getattr(error, 'strerror', error)}.") from None


def _workspace(ctx: Context[Workspace]) -> Workspace:
    if not isinstance(ctx.deps, Workspace):
        raise SetupError("The workspace tools need deps=Workspace(folder, test=[...]) on the run.")
    return ctx.deps


@tool.read
def list_files(ctx: Context[Workspace]) -> list[str]:
    """List the paths of the project's files."""
    paths = list(islice(_workspace(ctx).files(), MOST_FILES + 1))
    if len(paths) > MOST_FILES:
        paths[-1] = f"[cut: only the first {MOST_FILES:,}]"
    return paths


@tool.read
def read_file(path: str, ctx: Context[Workspace]) -> str:
    """Read one file."""
    return _workspace(ctx).read(path)


def _has_workspace(ctx: Context[Workspace]) -> None:
    """An error raised from the write itself would leave its outcome in doubt."""
    _workspace(ctx)


hash_as(_has_workspace, "_has_workspace")


@tool.write(approve=False, check=_has_workspace)
def edit_file(path: str, old: str, new: str, ctx: Context[Workspace]) -> str:
    """Replace the text `old`, which must occur once, with `new`. An empty `old` creates a file."""
    _workspace(ctx).edit(path, old, new)
    return f"Edited {path}."


@tool.read(seconds=MOST_SECONDS + 10)  # the workspace's own limit comes first
async def run_tests(ctx: Context[Workspace]) -> Tests:
    """Run the project's tests."""
    return await _workspace(ctx).test()


TOOLS = (list_files, read_file, edit_file, run_tests)
