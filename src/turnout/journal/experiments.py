"""Which runs took part in which shadow or split, and what each shadow has spent."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import NamedTuple

from turnout import secrets
from turnout.journal.database import Transaction, paged
from turnout.journal.records import Json

SHADOW = "shadow "
"""A shadow run has its live run's id and tenant, in the space of this text and the shadow's id."""


class Entry(NamedTuple):
    """One live run's part in an experiment.

    Attributes:
        experiment: Its id, which begins with its kind: "shadow-" or "split-".
        draw: A random number from 0 to 1. Runs are sampled and graded in its order.
        data: For a split the run's `unit`, and for a shadow what the candidate did.
    """

    experiment: str
    title: str
    draw: float
    data: Json


def enter(tx: Transaction, run: int, entry: Entry) -> None:
    """Store an entry. A later one for the same run replaces its data, and keeps its draw."""
    tx.run(
        "INSERT INTO entries SELECT n, ?, ?, ?, ? FROM runs WHERE n = ? "
        "ON CONFLICT (run, experiment) DO UPDATE SET data = excluded.data",
        (*entry[:3], secrets.to_json(entry.data), run),
    )


def listed(tx: Transaction) -> list[tuple[str, str, float]]:
    """Each experiment's id and title, and when its latest run started."""
    latest_of_next = (
        "SELECT experiment, title, (SELECT started FROM runs WHERE n = run) FROM entries "
        "WHERE experiment < ? ORDER BY experiment DESC, run DESC LIMIT 1"
    )
    return [*paged(tx, latest_of_next, "z")]


class Sampled(NamedTuple):
    """An entry's data, with its run's columns."""

    data: Json
    run: int
    outcome: str | None
    fees: float
    updated: float


def sample(tx: Transaction, experiment: str, most: int) -> list[Sampled]:
    """A random sample of an experiment's runs, in the order of the draw."""
    sql = (
        "SELECT data, run, outcome, fees, updated FROM entries JOIN runs ON n = run "
        "WHERE experiment = ? ORDER BY draw LIMIT ?"
    )
    return [Sampled(json.loads(data), *rest) for data, *rest in tx.rows(sql, (experiment, most))]


def shadows_of(tx: Transaction, runs: Sequence[int]) -> list[int]:
    """The numbers of these live runs' shadow runs."""
    sql = (
        "SELECT s.n FROM runs live JOIN runs s ON s.id = live.id AND s.tenant = live.tenant "
        "WHERE live.n = ? AND live.space = '' AND s.space LIKE ?"
    )
    return [n for run in runs for (n,) in tx.rows(sql, (run, SHADOW + "%"))]


def spend(tx: Transaction, experiment: str, day: int, dollars: float, cap: float = 1e15) -> bool:
    """Add to what an experiment has spent on one day, unless that would reach past the cap."""
    tx.run("INSERT INTO spending VALUES (?, ?, 0) ON CONFLICT DO NOTHING", (experiment, day))
    sql = (
        "UPDATE spending SET dollars = dollars + ? "
        "WHERE experiment = ? AND day = ? AND dollars + ? <= ?"
    )
    return bool(tx.run(sql, (dollars, experiment, day, dollars, cap)))
