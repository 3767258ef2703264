"""Erasing a customer's runs, with all that the journal has copied from them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from turnout.errors import TurnoutError
from turnout.journal import experiments, outbox
from turnout.journal.copies import Copies
from turnout.journal.database import Transaction, among
from turnout.journal.labels import Labels, matching
from turnout.journal.records import Json, RunRecord
from turnout.journal.runs import delete_runs, select_runs

_COUNTED = {
    "messages": "messages WHERE",
    "items": "items WHERE",
    "grades": "grades WHERE",
    "writes": "writes WHERE",
    "keys_kept": "writes WHERE claim IS NOT NULL AND state IN ('done', 'unknown') AND",
}
_EXPORTED = (
    "Files that were written from these runs: reports (--html, --csv, --json), baselines, "
    "recordings, regression cases from `turnout cases add`, and code from `turnout compile`.",
    "Backups and copies of the journal, your logs and traces, and what your model provider keeps.",
)
_POSTGRES = "PostgreSQL keeps deleted rows on disk until it vacuums, and in its write-ahead log."


@dataclass
class Erasure:
    """What `forget` has erased, or would erase.

    Attributes:
        counts: Of later `messages`, inbox `items`, `grades`, `writes`, `shadow_runs`, `trials` and
            `parcels`. `keys_kept` are the `once_per` keys, which stay as hashes.
        studies: The names of the studies and backtests that hold copies.
        out_of_reach: Where else their text may be, for you to erase.
    """

    runs: list[RunRecord]
    counts: dict[str, int]
    studies: list[str]
    out_of_reach: list[str]
    erased: bool = False

    def to_json(self) -> Json:
        runs = [{"id": run.id, "tenant": run.tenant, "design": run.name} for run in self.runs]
        return asdict(self) | {"runs": runs}


def erase(
    tx: Transaction, ids: Sequence[str], labels: Labels, tenant: str | None, dry_run: bool
) -> Erasure:
    """Erase all of these runs, or raise and erase none."""
    lock = "" if dry_run else " {for_update}"
    runs = _chosen(tx, ids, labels, tenant, lock)
    numbers = [run.number for run in runs]
    shadows, copies = experiments.shadows_of(tx, numbers), Copies(tx, runs)
    every = [*{*numbers, *shadows, *copies.runs}]
    _refuse_unfinished(tx, every, lock)
    counts = {
        name: sum(
            count for (count,) in among(tx, f"SELECT count(*) FROM {rows} run IN (?...)", counted)
        )
        for name, rows in _COUNTED.items()
        for counted in [every if name == "grades" else numbers]
    }
    counts |= {"shadow_runs": len(shadows), "trials": len(copies.trials)}
    counts |= {"parcels": len(copies.parcels)}
    beyond = [*copies.sources.values(), *_EXPORTED, *[_POSTGRES] * (tx.dialect == "postgres")]
    if not dry_run:
        copies.erase()
        delete_runs(tx, every)
    return Erasure(runs, counts, sorted(copies.sources), beyond if runs else [], not dry_run)


def _chosen(
    tx: Transaction, ids: Sequence[str], labels: Labels, tenant: str | None, lock: str
) -> list[RunRecord]:
    found: dict[int, RunRecord] = {}
    for id in ids:
        named = select_runs(tx, "id = ? ORDER BY n" + lock, (id,))
        own = [run for run in named if run.tenant == (tenant or "")]
        if not own:
            advice = "Name its tenant with --tenant." if named and not tenant else ""
            whose = f' of the tenant "{tenant}"' if tenant else ""
            raise TurnoutError(
                f'The journal has no run "{id}"{whose}, so nothing was erased. '
                + (advice or "`turnout runs` lists them.")
            )
        run = min(own, key=lambda run: run.space)  # a real run comes before a trial
        found[run.number] = run
    if labels:
        chosen, values = matching("runs", tenant, labels)
        labelled = select_runs(tx, f"space = ''{chosen} ORDER BY n{lock}", values)
        # One tenant's "c-17" is not another's.
        if tenant is None and (tenants := sorted({run.tenant for run in labelled} - {""})):
            raise TurnoutError(
                f"Runs with these labels belong to tenants: {', '.join(tenants[:10])}. Name one "
                'with --tenant, or give --tenant "" for the runs that have none.'
            )
        found |= {run.number: run for run in labelled}
    return [*found.values()]


def _refuse_unfinished(tx: Transaction, numbers: list[int], lock: str) -> None:
    leases = "SELECT id, space, lease >= {now} FROM runs WHERE n IN (?...)" + lock
    for id, space, owned in among(tx, leases, numbers):
        if owned:
            which = "The shadow of run" if space.startswith(experiments.SHADOW) else "Run"
            raise TurnoutError(
                f'{which} "{id}" is running, so nothing was erased. Try again when it has stopped.'
            )
    for (run,) in among(tx, "SELECT DISTINCT run FROM outbox WHERE run IN (?...)", numbers):
        if outbox.is_claimed(tx, run):
            raise TurnoutError("A reply is being delivered, so nothing was erased. Try again.")
    # A hand-off lists its writes in doubt, so whoever closed it has seen to them.
    doubts = (
        "SELECT r.id, w.tool FROM writes w JOIN runs r ON r.n = w.run WHERE w.state = 'unknown' "
        "AND r.space = '' AND (w.running >= {now} OR r.status <> 'handed_off' OR EXISTS "
        "(SELECT 1 FROM items WHERE run = r.n AND decision IS NULL)) AND w.run IN (?...)"
    )
    for id, tool in among(tx, doubts, numbers):
        raise TurnoutError(
            f'Nobody knows whether {tool} happened in run "{id}", so nothing was erased. '
            "`turnout inbox` shows how to settle that first."
        )
