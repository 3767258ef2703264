"""What a user must know of a log, before a backtest spends anything and in its report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from turnout import secrets
from turnout.backtest.log import Log
from turnout.models.messages import Json
from turnout.models.model import Model, resolve
from turnout.study.definition import Entry
from turnout.text import counted, dollars, percent

STALE = 0.05  # the share of repeated reads with another result, past which a log is called stale
_HEADINGS = {
    "read": "Reads, answered from the log",
    "write": "Writes, captured and never made",
    "hand-off": "Hand-offs to a person",
    "subagent": "Subagents, which do as they did in the log",
}


def about_log(log: Log) -> Json:
    """The part of a report that describes the log."""
    repeated, varied = log.repeated.total(), log.varied.total()
    stale = {"repeated": repeated, "varied": varied, "tools": dict(log.varied.most_common())}
    tools = {n: {"kind": t.kind, "basis": t.basis, "calls": t.calls} for n, t in log.tools.items()}
    return {
        "log": {"conversations": len(log.places), "models": [*log.models], "stale": stale},
        "tools": tools,
        "notes": [*_warnings(log)],
    }


def _warnings(log: Log) -> Iterator[str]:
    repeated, varied = log.repeated.total(), log.varied.total()
    if varied > STALE * repeated:
        tools = ", ".join(name for name, _ in log.varied.most_common(3))
        yield (
            f"The log may be stale: {varied:,} of the {repeated:,} reads that it repeats "
            f"({percent(varied / repeated)}%) gave another result with no write before them, "
            f"mostly of {tools}. Those are never borrowed, but a read that it holds once may be as "
            "old. A log of a shorter period is safer."
        )
    for why, count in log.reading.left_out.items():
        yield f"Left out: {counted(count, 'run')} {why}."
    if log.reading.unread:
        first = log.reading.problems[0]
        unread = counted(log.reading.unread, "record")
        yield f"{unread} could not be read. The first is {first.where}: {first.what}."


def preview(log: Log, entries: Sequence[Entry], trials: int, customer: str | None) -> Iterator[str]:
    """What is about to happen. `entries` are the rows that run live, for `trials` trials each."""
    read = counted(len(log.places), "conversation")
    yield f"The log holds {read}, and each candidate gets {counted(trials, 'trial')}."
    for kind, heading in _HEADINGS.items():
        if names := [name for name, tool in log.tools.items() if tool.kind == kind]:
            yield f"{heading}: {', '.join(names)}."
    if any(tool.basis in ("its name", "default") for tool in log.tools.values()):
        yield (
            "The log does not say which tools write, so their names decided, and any doubt made a "
            "write. Correct that with --reads, --writes or --hand-offs."
        )
    if customer:
        goes = _destination(resolve(customer), "their logged messages")
        yield f"{customer} plays the customers: {goes} No estimate below includes its fees."
    sent, written = (total / len(log.places) * trials for total in log.tokens)
    for entry in entries:
        named = entry.design.model or entry.model
        model: Model | None = resolve(named) if named else None
        goes = f"{entry.name}: {_destination(model, 'logged messages and tool results')}"
        if model is None or _is_local(model):
            yield goes
        elif price := model.price:
            cost = dollars((sent * price.input + written * price.output) / 1e6)
            basis = "At the log's token counts" if log.tokens_counted else "By the text's length"
            yield f"{goes} {basis}, with no caching, expect about {cost}."
        else:
            yield f"{goes} Its price is not known. --price gives it."


def _destination(model: Model | None, text: str) -> str:
    if model is None:
        return f"{text} will go to the provider of any model that it calls."
    if _is_local(model):
        return "the model runs in this process at no charge, and nothing leaves the machine for it."
    return f"{text} will go to {secrets.public_address(model.address()) or 'its provider'}."


def _is_local(model: Model) -> bool:
    return model.name.startswith("local:")
