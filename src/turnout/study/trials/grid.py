"""The rows and cases of a study, read and checked before any money is spent."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterable
from functools import cached_property

from turnout.errors import SetupError
from turnout.models.recording import Recording
from turnout.runtime.engine.values import digest
from turnout.study.definition import StudyDefinition
from turnout.study.trials.attempt import Attempt, input_for
from turnout.study.trials.spending import Resources
from turnout.study.trials.store import TopUp
from turnout.study.trials.trial import Slot
from turnout.study.versions.fingerprint import fingerprint

FORMAT = 1  # of saved trials


class Grid:
    """What a study's trials are drawn from.

    Attributes:
        entries: Each design on each model, by the name of its row.
        cases: By id.
        sample: The ids of the cases that are not past failures.
        repeated: Those of `sample` that get the repeats beyond the first.
    """

    def __init__(self, study: StudyDefinition, recording: Recording | None) -> None:
        self.study, self.recording = study, recording
        self.cases = {case.id: case for case in study.read_cases()}
        self.sample = [case.id for case in self.cases.values() if not case.regression]
        self.entries = {e.name: e for e in study.entries(study.resolved_models(recording))}
        self.choose_repeated()
        self._refuse_mistakes()
        if recording:
            recording.keep_plan(study.plan)

    def choose_repeated(self, done: Iterable[Slot] = ()) -> None:
        """Choose by a hash of the id, which is as good as random. Repeats already made count."""
        self.repeated = self.sample
        if (count := self.study.repeat_cases) is not None:
            begun = {slot.case for slot in done if slot.repeat}
            in_order = sorted(self.sample, key=lambda id: (id not in begun, digest(id)))
            self.repeated = in_order[:count]

    def attempt(self, resources: Resources, slot: Slot) -> Attempt:
        entry, case = self.entries[slot.row], self.cases[slot.case]
        return Attempt(resources, self.study, entry, case, slot.repeat)

    @property
    def sample_trials(self) -> int:
        """How many trials the sample takes if none is spared."""
        repeats = len(self.repeated) * (self.study.repeats - 1)
        return len(self.entries) * (len(self.sample) + repeats)

    @property
    def identity(self) -> str:
        """A hash of all that decides how a trial goes, but for the data files that it reads."""
        models = [(e.name, e.model and e.model.address(), e.model) for e in self.entries.values()]
        cases = [*self.cases.values()]
        return fingerprint((FORMAT, self.study.code, cases, models, *self._surroundings))

    @property
    def top_up(self) -> TopUp:
        code = self.study.code
        shared = fingerprint((FORMAT, code["grader"], code["world"], *self._surroundings))
        designs = {name: fingerprint(design) for name, design in self.study.designs.items()}
        rows = {}
        for name, entry in self.entries.items():
            model = fingerprint(entry.model and (entry.model.address(), entry.model))
            rows[digest(shared, entry.design_name, designs[entry.design_name], model)] = name
        return TopUp(rows, self.case_hashes)

    @cached_property
    def case_hashes(self) -> dict[str, str]:
        # A file holds only plain values, and their text is far quicker to hash.
        form = ascii if self.study.cases_file else list
        return {id: fingerprint(form([*vars(c).values()]))[:16] for id, c in self.cases.items()}

    @property
    def _surroundings(self) -> tuple[object, ...]:
        """Where replies come from: the providers' addresses, and any recording."""
        addresses = sorted((k, v) for k, v in os.environ.items() if k.endswith("_BASE_URL"))
        return addresses, self.recording and str(self.recording.path)

    def _refuse_mistakes(self) -> None:
        study, cases = self.study, self.cases.values()
        bare = [case.id for case in cases if case.expected is None and not case.needs_person]
        if study.grade is None and (bare := [id for id in bare if not self.cases[id].assertions]):
            raise SetupError(
                f'Case "{bare[0]}" has nothing expected, and the study has no grader. Give '
                "Study(grade=), or name the column of right answers with --expected-column."
            )
        names = study.grade.__code__.co_names if inspect.isfunction(study.grade) else ()
        none = all(case.expected is None for case in cases if not case.regression)
        if study.cases_file and bare and none and "expected" in names:
            others = ", ".join(self.cases[bare[0]].extra) or "none"
            raise SetupError(
                f"The grader reads case.expected, and no case in {study.cases_file.name} has one. "
                f"Name the column of right answers with --expected-column (others: {others:.200})."
            )
        for design in {entry.design for entry in self.entries.values()}:
            for case in cases:
                input_for(design, case)
        played = [case.id for case in cases if isinstance(case.conversation, str)]
        if played and study.customer is None:
            raise SetupError(
                f'Case "{played[0]}" has text under "conversation". To have a model play that '
                'customer, give Study(customer=Customer()). To script one, write ["a", "list"].'
            )
        sides = {bool(case.off_path) for case in cases if not case.regression}
        if study.traffic_off_path is not None and len(sides) < 2:
            raise SetupError(
                "To reweight to real traffic, the study needs cases both on and off the paths. "
                "Mark them in an off_path column; `turnout survey` can fill it in."
            )
