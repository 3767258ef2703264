"""What a status is held against: an earlier status, or a study's report and its crossover."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from turnout.economics.intervals import share
from turnout.economics.standing import ANY_TIME, level
from turnout.errors import TurnoutError, trying_to
from turnout.journal.database import Transaction
from turnout.journal.records import Json
from turnout.service.status.drift import Measures, Share
from turnout.text import percent

FORMAT = 1
MOST_BYTES = 200_000_000
_FIX = "Save one with `turnout status --json` or `turnout compare STUDY --json`."


@dataclass(frozen=True)
class Baseline:
    """Each design's measures. Runs that started before `until` are part of it already.

    Attributes:
        study: The report, if it is a study's. Its designs then go by the study's names for them.
    """

    designs: Mapping[str, Measures]
    until: float = 0.0
    whose: tuple[str | None, Json] | None = None  # the tenant and labels that it was saved with
    study: Json | None = None


def read(path: str | PathLike[str]) -> Baseline:
    with trying_to("read", path):
        if Path(path).stat().st_size > MOST_BYTES:
            raise TurnoutError(f"{path} holds over {MOST_BYTES // 10**6} MB. {_FIX}")
        content = Path(path).read_bytes()
    try:
        data = json.loads(content)
        if "by_case" in data:
            from turnout.study.results.report import Report

            study = Report.from_json(data, str(path)).to_json()
            return Baseline({row: _of_study(study, row) for row in study["designs"]}, study=study)
        if data["format"] != FORMAT:
            raise TurnoutError(f"{path} is no status of format {FORMAT}. {_FIX}")
        designs = {
            design: {name: _share(**share) for name, share in saved["measures"].items()}
            for design, saved in data["designs"].items()
        }
        return Baseline(designs, float(data["until"]), (data["tenant"], dict(data["labels"])))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise TurnoutError(f"{path} is neither a status nor a study's report. {_FIX}") from None


def _share(runs: int, of: int, over: float | None) -> Share:
    if not (type(runs) is type(of) is int and 0 <= runs <= of < 1e12):
        raise ValueError
    return Share(runs, of, None if over is None else float(over))


def _of_study(study: Json, name: str) -> Measures:
    """Repeats of a case are not independent, so each share is scaled down to the cases."""
    row, cases = study["designs"][name], study["cases"]
    scored = row["trials"] - row["unscored"]

    def scaled(count: int, of: int) -> Share:
        weight = min(cases / scored, 1) if scored else 0
        return Share(round(count * weight), round(of * weight))

    found = {
        "handed_off": scaled(row["escalated"], scored),
        "failed": scaled(row["crashed"], row["trials"]),
        "wrong": scaled(row["wrong"], row["correct"] + row["wrong"]),
    }
    if paths := study["paths"]:
        total = sum(group["cases"] for group in paths.values())
        off = study["traffic"]["share"] * total if study["traffic"] else paths["off"]["cases"]
        found["off_path"] = Share(round(off), total)
    return found


def design_names(tx: Transaction, study: Json) -> dict[str, str]:
    """For each row of a study, what its design's runs go by. Its trials' runs say so."""
    names = {row: row for row in study["designs"]}
    sql = "SELECT name FROM runs WHERE id = ? AND space <> '' LIMIT 1"
    for case in study["by_case"][:1]:
        for row, trials in case["designs"].items():
            for run in trials["runs"][:1]:
                names.update((row, name) for (name,) in tx.rows(sql, (run,)))
    return names


def crossing(study: Json, row: str, off_path: Share) -> Json | None:
    """Which design the study finds cheapest at the off-path share that one of them has seen."""
    changes = (study["crossover"] or {}).get("changes")
    if not changes or not off_path.runs:  # an agent alone calls no request off-path
        return None
    seen = share(off_path.runs, off_path.of, level(0.05, ANY_TIME, off_path.of))
    behind = [change for change in changes if change["share"] <= seen.value]
    cheapest = behind[-1]["above"] if behind else changes[0]["below"]
    nearest = min(changes, key=lambda change: abs(change["share"] - seen.value))
    clear = seen.low > nearest["high"] or seen.high < nearest["low"]
    passed = bool(behind) and seen.low > behind[0]["share"]
    side = "past" if seen.value >= nearest["share"] else "under"
    text = (
        f"{percent(seen.value)}% of requests are off-path, which is {side} the study's crossover "
        f"at {percent(nearest['share'])}% ({percent(nearest['low'])}% to "
        f"{percent(nearest['high'])}%). "
    )
    if cheapest == row:
        advice = "is still the cheapest design" if clear else "is probably still the cheapest"
    else:
        advice = "should now steer" if clear else "may now be cheaper, but that is not proven"
    return {
        "study": study["name"],
        "share": nearest["share"],
        "off_path": seen.value,
        "passed": passed,
        "cheapest": cheapest,
        "switch": clear and cheapest != row,
        "text": f"{text}{cheapest} {advice}.",
    }
