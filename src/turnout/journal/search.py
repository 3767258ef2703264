"""Finding runs by text, in any letter case.

There is no index, since keeping one would slow every run. The store picks the rows that may hold
the text, and only those are decoded and compared.
"""

from __future__ import annotations

import asyncio
import json
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from turnout.journal.database import Database, Transaction
from turnout.text import texts_in

_BATCH = 500  # runs in one read, so that a long search holds up nothing else
_SEARCHED = {  # the fields of each kind of event
    "start": ("input",),
    "close": ("value",),  # of the outermost flow or agent, which is the reply
    "intent": ("arguments",),
    "stop": ("reason",),
    "tool": ("error",),
    "check": ("error",),
    "raise": ("error",),
}


async def find(db: Database, text: str, where: str, values: Sequence[Any], limit: int) -> list[int]:
    """The numbers of the newest runs that pass `where` and hold the text."""
    found: list[int] = []
    before: int | None = 2**62
    while before and len(found) < limit:
        more, before = await db.transact(partial(_batch, text, where, [*values, before]), "read")
        found += more
        await asyncio.sleep(0)
    return found[:limit]


class Designs:
    """The names of the designs that have had runs. Only the first look reads every run."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, bool]] = set()  # a name, and whether its run was a real one
        self._last = 0

    def names(self, tx: Transaction, trials: bool) -> set[str]:
        [(last,)] = tx.rows("SELECT coalesce(max(n), 0) FROM runs")
        # On PostgreSQL a run can appear after one with a higher number, so the looks overlap.
        newer = "SELECT DISTINCT name, space = '' FROM runs WHERE n > ?"
        rows = tx.rows(newer, [self._last - _BATCH])
        self._seen, self._last = self._seen | {(name, bool(real)) for name, real in rows}, last
        return {name for name, real in self._seen if real or trials}


def _batch(
    text: str, where: str, values: Sequence[Any], tx: Transaction
) -> tuple[list[int], int | None]:
    """The matches among the next runs, and the number to go on from."""
    runs = tx.rows(
        f"SELECT n, id, name, tenant, labels FROM runs WHERE {where} AND n < ? "
        f"ORDER BY n DESC LIMIT {_BATCH}",
        values,
    )
    if not runs:
        return [], None
    wanted, numbers = _folded(text), [run[0] for run in runs]

    def holds(value: Any) -> bool:
        return any(wanted in _folded(part) for part in texts_in(value))

    found = {
        number
        for number, id, name, tenant, labels in runs
        if wanted in _folded(f"{id} {name} {tenant}")
        or (labels != "{}" and holds(json.loads(labels)))
    }
    like = "ILIKE" if tx.dialect == "postgres" else "LIKE"
    among, given = f"run IN ({', '.join('?' * len(runs))})", [*numbers, _pattern(text)]
    events = (
        f"SELECT run, kind, data FROM events WHERE {among} AND kind IN {tuple(_SEARCHED)} "
        f"AND (kind <> 'close' OR scope = '') AND data {like} ? ESCAPE '!'"
    )
    for run, kind, data in tx.rows(events, given):
        if run not in found and holds([*map(json.loads(data).get, _SEARCHED[kind])]):
            found.add(run)
    messages = f"SELECT run, data FROM messages WHERE {among} AND data {like} ? ESCAPE '!'"
    found |= {run for run, data in tx.rows(messages, given) if holds(json.loads(data)["value"])}
    return sorted(found, reverse=True), numbers[-1]


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


def _pattern(text: str) -> str:
    r"""A LIKE pattern for the text as JSON stores it. "É" and "é" both match `\u00_9`."""

    def letter(char: str) -> str:
        cases = {char} if char.isascii() else {char, char.lower(), char.upper()}
        spellings = [re.sub("[!%_]", r"!\g<0>", json.dumps(case)[1:-1]) for case in cases]
        if len(set(map(len, spellings))) > 1:
            return "%"
        places = zip(*spellings, strict=True)
        return "".join(place[0] if len(set(place)) == 1 else "_" for place in places)

    return "%".join(["", *("".join(map(letter, word)) for word in text.split()), ""])
