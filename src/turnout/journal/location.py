"""Where a journal is. The default one is found as git finds a repository, by looking upwards."""

from __future__ import annotations

import os
import stat
import sys
import sysconfig
from functools import cache
from pathlib import Path

from turnout.journal.database import JournalError

DEFAULT = os.path.join(".turnout", "journal.db")
URLS = ("postgresql://", "postgres://")

_homes: dict[str, None] = {}  # the folders of this process's designs, in the order that they came


def address(
    given: str | os.PathLike[str] | None, near: str, create: bool
) -> tuple[str, int] | None:
    """A database's URL, or the full path of a file that exists. None if it is not to be made.

    With a path comes its inode, which tells a journal from one that was deleted while it was open.
    """
    named = given or os.environ.get("TURNOUT_JOURNAL")
    where = os.fspath(named) if named else default_path(near)
    if where.startswith(URLS):
        return where, 0
    if "://" in where:
        scheme = where.partition("://")[0]
        raise JournalError(
            f"A journal is a file's path or a postgresql:// URL, not a {scheme}:// URL."
        )
    path = os.path.abspath(os.path.expanduser(where))
    try:
        return path, os.stat(path).st_ino
    except OSError:
        if not create:
            return None
    _create_file(Path(path))
    # A relative path, like the default, names another journal in each folder.
    if not (named and os.path.isabs(os.path.expanduser(where))):
        print(f"turnout: Made a new journal at {path}.", file=sys.stderr)
    return path, os.stat(path).st_ino


def _create_file(path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)  # it will hold customers' words
        if path.parent.name == ".turnout":
            (path.parent / ".gitignore").write_text("*\n")
    except OSError as error:
        raise JournalError(
            f"Cannot create the journal at {path}: {error.strerror}. "
            "Set TURNOUT_JOURNAL to another path."
        ) from None


@cache
def add_home(file: str) -> str:
    """Note a file that defines a design. Returns its folder, or "" if it is in no project."""
    installed = (sysconfig.get_path("purelib"), str(Path(__file__).parent.parent))
    if not os.path.isfile(file) or file.startswith(installed):
        return ""
    folder = os.path.dirname(os.path.realpath(file))
    _homes[folder] = None
    return folder


def default_path(near: str = "") -> str:
    """The journal of the working folder, or else of the design's project, or else a new path.

    Args:
        near: The folder of the design in question. Without it, any design's will do.
    """
    here = os.getcwd()
    if found := _look_up_from(here):
        if near:
            _warn_of_two(found, near)
        return found
    homes = [near] if near else list(_homes)
    if found := next(filter(None, map(_look_up_from, homes)), None):
        return found
    # Started from a subfolder of its project, a design keeps the journal beside itself.
    above = near and Path(here).is_relative_to(near) and _is_private(near)
    return os.path.join(near if above else here, DEFAULT)


def _look_up_from(start: str) -> str | None:
    if os.path.exists(path := os.path.join(start, DEFAULT)):
        return path
    folder = start
    # Another repository's journal is not this one's.
    while not os.path.exists(os.path.join(folder, ".git")) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
        if os.path.exists(path := os.path.join(folder, DEFAULT)) and _is_private(folder):
            # A journal names code to import, so as in git, a stranger's is not trusted.
            if hasattr(os, "getuid") and os.stat(path).st_uid != os.getuid():
                raise JournalError(
                    f"The journal at {path} belongs to another user. To use it, or any other, "
                    "set TURNOUT_JOURNAL."
                )
            return path
    return None


def _is_private(folder: str) -> bool:
    """False for a folder such as /tmp, which holds everybody's files and is nobody's project."""
    return not os.stat(folder).st_mode & stat.S_ISVTX


@cache
def _warn_of_two(used: str, near: str) -> None:
    other = _look_up_from(near)
    if other and not os.path.samefile(other, used):
        print(
            f"turnout: Using the journal at {used}. The design's project has another at {other}, "
            "and neither knows the other's writes. Set TURNOUT_JOURNAL to choose one.",
            file=sys.stderr,
        )
