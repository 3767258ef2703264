"""`turnout ablate`"""

from __future__ import annotations

from pathlib import Path

from turnout.cli.output import JsonFlag, print_json, show, write_page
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


def command(
    study: str,
    /,
    *,
    step: list[str] | None = None,
    flags: StudyFlags = NO_FLAGS,
    html: Path | None = None,
    json: JsonFlag = False,
) -> None:
    """Run a study's designs with and without each step marked @step(removable=True).

    An ablation that was stopped continues where it was.

    Args:
        study: A file or folder with one Study, or file.py:name.
        step: Try only this step. Give it again for several; a+b leaves out both at once.
        html: Also write the report as a page.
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
    headers = ["design", "step", "ran in", "fixed", "broke", "calls", "fees", "worth (95%)"]
    table = Table(headers, [*map(_row, found.steps)])
    legend = "Calls and fees are what a step adds to a request; worth is what it saves, all-in."
    reasons = []
    for effect in found.steps:
        said = [f"{effect.step} in {effect.design}: {effect.decision}.", effect.text]
        if effect.caught or effect.let_out:
            said.append(
                f"Wrong replies turned into hand-offs: {effect.caught}; "
                f"the reverse: {effect.let_out}."
            )
        for change in effect.broke[:1]:
            runs = f"run {change.run}; without the step, {change.run_without}"
            said.append(f'It broke case "{one_line(change.case)}" ({runs}).')
        reasons.append(" ".join(said))
    return Document(
        "Ablation",
        title,
        _headline(found.steps),
        source=found.headline,
        summary=[table, legend, Notes(found.notes)],
        sections=[Section("Each step", reasons)],
    )


def _headline(effects: list[Effect]) -> str:
    """What to do, with the steps that can go first."""
    several, said = len({effect.design for effect in effects}) > 1, []
    for decision, words in _ADVICE.items():
        decided = (effect for effect in effects if effect.decision == decision)
        if steps := [f"{e.step} in {e.design}" if several else e.step for e in decided]:
            said.append(f"{words} {', '.join(steps)}.")
    return " ".join(said)


def _row(effect: Effect) -> list[Cell | str | int]:
    worth = effect.worth
    return [
        effect.design,
        effect.step,
        fraction(effect.ran, effect.trials),
        len(effect.fixed),
        len(effect.broke),
        Cell(f"{effect.model_calls:.1f}", effect.model_calls),
        money(effect.fees),
        money(worth.value, (worth.low, worth.high)) if worth else Cell("-"),
    ]
