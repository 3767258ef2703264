"""`turnout ablate`"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

from turnout.cli.output import HtmlFlag, JsonFlag, print_json, show, write_page
from turnout.cli.study_flags import NO_FLAGS, StudyFlags
from turnout.reporting.document import Cell, Document, Notes, Section, Table, fraction, money
from turnout.reporting.outputs import PAGE, check_outputs
from turnout.runtime.engine.threads import run_sync
from turnout.study.ablate import Ablation, Effect, ablate
from turnout.text import one_line

_ADVICE = {
    "remove": "Remove",
    "can go": "You can do without",
    "keep": "Keep",
    "undecided": "It is too soon to decide on",
}
_LEGEND = (
    "Fixed trials pass only with the step, and broken ones only without it. Calls and fees are "
    "what a step adds to a request; worth is what it saves, all-in."
)


def command(
    study: str,
    /,
    *,
    step: list[str] | None = None,
    flags: StudyFlags = NO_FLAGS,
    html: HtmlFlag = None,
    json: JsonFlag = False,
) -> None:
    """Run a study's designs with and without each step marked @step(removable=True).

    An ablation that was stopped continues where it was.

    Args:
        study: A file or folder with one Study, or file.py:name.
        step: Try only this step. Give it again for several; a+b leaves out both at once.
    """
    check_outputs((html, PAGE), uses=[flags.record])
    loaded = flags.load(study)
    with flags.watching() as watch:
        found = run_sync(ablate(loaded, step or (), **flags.options(watch)))
    report = _document(found, loaded.title)
    try:
        write_page(report, html)
    finally:  # a file that cannot be written must not lose what was paid for
        print_json(found.to_json()) if json else show(report, wrap=False)


def _document(found: Ablation, title: str) -> Document:
    """The steps that can go come first."""
    effects = sorted(found.steps, key=lambda effect: [*_ADVICE].index(effect.decision))
    several = len({effect.design for effect in effects}) > 1

    def name(effect: Effect) -> str:
        return f"{effect.step} in {effect.design}" if several else effect.step

    advice = (
        f"{_ADVICE[decision]} {', '.join(map(name, decided))}."
        for decision, decided in groupby(effects, lambda effect: effect.decision)
    )
    headers = ["step", "decision", "ran in", "fixed", "broke", "calls", "fees", "worth (95%)"]
    table = Table(headers, [[name(effect), *_figures(effect)] for effect in effects])
    return Document(
        "Ablation",
        f"{title}, {found.size}",
        " ".join(advice),
        source=found.source,
        summary=[table, _LEGEND, Notes(found.notes)],
        sections=[Section("Each step", [" ".join(_reasons(effect)) for effect in effects])],
    )


def _figures(effect: Effect) -> list[Cell | str | int]:
    worth = effect.worth
    return [
        effect.decision,
        fraction(effect.ran, effect.trials),
        len(effect.fixed),
        len(effect.broke),
        Cell(f"{effect.model_calls:.1f}", effect.model_calls),
        money(effect.fees),
        money(worth.value, (worth.low, worth.high)) if worth else Cell("-"),
    ]


def _reasons(effect: Effect) -> Iterator[str]:
    yield f"{effect.step} in {effect.design}: {effect.decision}. {effect.text}"
    if effect.caught or effect.let_out:
        turned = f"{effect.caught}; the reverse: {effect.let_out}"
        yield f"Wrong replies turned into hand-offs: {turned}."
    for change in effect.broke[:1]:
        runs = f"run `{change.run}`; without the step, `{change.run_without}`"
        yield f'It broke case "{one_line(change.case)}" ({runs}).'
