"""Fix a study's rules before it runs, so that nobody can fit them to the results unseen."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, TypeAdapter

from turnout.errors import SetupError
from turnout.journal.records import Json
from turnout.journal.store import JournalLike, open_journal
from turnout.study.cases.case import Case
from turnout.study.definition import StudyDefinition
from turnout.study.versions.fingerprint import fingerprint
from turnout.study.versions.records import behaviour, read_stored, write_stored
from turnout.text import counted

_FIX = "Restore it from version control."


class Version(BaseModel):
    """The lock, or one amendment. `sha256` covers this version and, through it, all before."""

    at: str
    reason: str
    earlier_runs: int  # of the study, in the journal at the time
    parts: dict[str, str]
    sha256: str = ""

    def sealed(self, previous: str) -> str:
        body = json.dumps([previous, self.model_dump(exclude={"sha256"})], sort_keys=True)
        return hashlib.sha256(body.encode()).hexdigest()


# A study's lock file has its first version, and then each amendment.
_VERSIONS = TypeAdapter[list[Version]](Annotated[list[Version], Field(min_length=1)])


async def lock(
    study: StudyDefinition, *, amend: str | None = None, journal: JournalLike = None
) -> Json:
    """Lock a study, or with `amend` state why it has changed. Return its `lock_status`."""
    versions = _read(path := lock_file(study))
    parts = _parts(study, None, versions[-1].parts if versions else {})
    changed = _changed(versions[-1].parts, parts) if versions else []
    if amend is None and changed:
        raise SetupError(
            f"{study.title} is locked, and has changed: {', '.join(changed)}. Undo that, or state "
            'the reason with --amend "REASON". Every later report will show it.'
        )
    if amend is not None and not changed:
        why = "has not changed since it was locked" if versions else "is not locked"
        raise SetupError(f"There is nothing to amend: {study.title} {why}. Leave out --amend.")
    if amend is not None and not amend.strip():
        raise SetupError('An amendment needs a reason, as in --amend "case 7 had a typo".')
    if changed or not versions:
        runs = await open_journal(journal, create=False).studies.listed()
        version = Version(
            at=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
            reason=" ".join((amend or "").split()),
            earlier_runs=sum(run["name"] == study.title for run in runs),
            parts=parts,
        )
        version.sha256 = version.sealed(versions[-1].sha256 if versions else "")
        versions.append(version)
        write_stored(path, "versions", versions)
    return _status(path, versions, [])


def lock_status(
    study: StudyDefinition, cases: Sequence[Case] | None = None, priced_as: str | None = None
) -> Json | None:
    """Whether the study is as it was locked, with its amendments. None if it has no lock."""
    path = lock_file(study)
    if not (versions := _read(path)):
        return None
    parts = _parts(study, cases, locked := versions[-1].parts)
    if "models" not in locked:  # a study that names none leaves them to each run
        parts.pop("models", None)
    changed = _changed(locked, parts) + ["model prices"] * bool(priced_as)
    return _status(path, versions, changed)


def lock_file(study: StudyDefinition) -> Path:
    """Beside the study's file; from a notebook, in the working folder."""
    file = study.file or Path("study.py").absolute()
    name = re.sub(r"\W+", "-", study.name).strip("-")[:80]
    return file.with_name(".".join(filter(None, (file.stem, name, "lock.json"))))


def _parts(
    study: StudyDefinition, cases: Sequence[Case] | None, locked: dict[str, str]
) -> dict[str, str]:
    """The hash of each part. One that is `locked` as 0.1.0 hashed it keeps that hash."""
    parts = study.fingerprints(cases, portable=True)
    for this_python in (False, True):
        if any(locked.get(name, part) != part for name, part in parts.items()):
            hashes = study.fingerprints(cases, portable=True, this_python=this_python, older=True)
            parts |= hashes.items() & locked.items()
    if study.models:
        models = [(behaviour(m), m.to_json().get("price")) for m in study.resolved_models()]
        parts["models"] = fingerprint(sorted(map(repr, models)), portable=True)
    return parts


def _changed(before: dict[str, str], now: dict[str, str]) -> list[str]:
    return [
        name + " (added)" * (name not in before) + " (left out)" * (name not in now)
        for name in before | now
        if before.get(name) != now.get(name)
    ]


def _read(path: Path) -> list[Version]:
    versions, previous = read_stored(path, "versions", _VERSIONS, _FIX) or [], ""
    for version in versions:
        if version.sha256 != (previous := version.sealed(previous)):
            raise SetupError(f"{path} has been edited: its hashes do not add up. {_FIX}")
    return versions


def _status(path: Path, versions: list[Version], changed: list[str]) -> Json:
    def when(version: Version) -> str:
        runs = version.earlier_runs
        return version.at + f", after {counted(runs, 'run')} of the study" * bool(runs)

    first, last = versions[0], versions[-1]
    said = [f"{'NOT as' if changed else 'As'} locked on {when(first)} (sha256 {last.sha256[:12]})."]
    if changed:
        said.append(f"Changed with no amendment: {', '.join(changed)}.")
    amendments = []
    for before, version in pairwise(versions):
        parts = _changed(before.parts, version.parts)
        amendments.append({"at": version.at, "reason": version.reason, "changed": parts})
        said.append(f'Amended {", ".join(parts)} on {when(version)}: "{version.reason}".')
    return {
        "text": " ".join(said),
        "as_locked": not changed,
        "changed": changed,
        "locked_at": first.at,
        "amendments": amendments,
        "parts": last.parts,
        "sha256": last.sha256,
        "file": path.name,
    }
