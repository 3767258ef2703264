"""`split`: several designs share the traffic, and each customer stays with one of them."""

from __future__ import annotations

import math
import os
import random
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn, TypeVar, Unpack

from turnout.economics.costs import number
from turnout.errors import SetupError, TurnoutError
from turnout.journal.experiments import Entry
from turnout.journal.labels import valid, valid_name
from turnout.journal.store import open_journal
from turnout.runtime.engine.result import Result
from turnout.runtime.engine.run import Options
from turnout.runtime.engine.scope import Scope, current
from turnout.runtime.engine.stored.codec import Codec
from turnout.runtime.engine.values import digest
from turnout.runtime.flow import as_design
from turnout.runtime.runs import start as runs
from turnout.runtime.runs.design import Design, RunOptions
from turnout.runtime.runs.runnable import Runnable
from turnout.runtime.targets import load_design

T = TypeVar("T")


def split(
    shares: Mapping[Design[T], float], by: str | None = None, *, name: str | None = None
) -> Split[T]:
    """A design that gives each request to one of several.

    Args:
        shares: Each design's part of the traffic. They are weights, so 9 and 1 is 0.9 and 0.1.
        by: A label, such as "customer". Runs with the same value of it go to the same design.
        name: The experiment's name. A new one starts the evidence afresh.
    """
    if not isinstance(shares, Mapping) or len(shares) < 2 or not all(map(callable, shares)):
        raise SetupError("A split takes two or more designs with their shares: {old: 9, new: 1}.")
    weights = {as_design(design): number("A share", share) for design, share in shares.items()}
    for design in weights:
        design.locate()
        if len(design.arms) > 1:
            raise SetupError("A split takes no other split. List all the designs in one.")
    if len({design.label for design in weights}) < len(weights):
        raise SetupError("Two designs of this split have one name. Give each its own name=.")
    if not any(weights.values()):
        raise SetupError("Give at least one design of the split a share above 0.")
    return Split(weights, None if by is None else valid_name(by, "by="), name)


class Split(Design[T]):
    """Each run belongs to the design that took it, and so stays there when the shares change."""

    kind = "flow"

    def __init__(self, shares: dict[Design[T], float], by: str | None, title: str | None) -> None:
        super().__init__(title or " or ".join(sorted(design.label for design in shares)))
        self.shares, self.by = shares, by
        self.experiment = f"split-{digest(self.name, by, size=4)}"

    @property
    def arms(self) -> Sequence[Design[T]]:
        return list(self.shares)

    def design_for(self, value: str, tenant: str | None = None) -> Design[T]:
        """The design that a new run gets, by its value of the label `by` or else by its id.

        This is weighted rendezvous hashing. Each design draws a waiting time for the value, at the
        rate of its share, and the earliest wins. A design loses only to one whose share has grown
        against its own.
        """

        def waits(design: Design[T]) -> float:
            chance = (int(digest(design.label, tenant or "", value, size=6), 16) + 0.5) / 2**48
            return -math.log(chance) / self.shares[design] if self.shares[design] else math.inf

        return min(self.shares, key=waits)

    def locate(self) -> None:
        super().locate()
        for arm in self.shares:
            arm.locate()
            if self.target and not arm.variable:  # another process can find it only through here
                arm.target, arm.folder = self.target, self.folder

    async def assign(self, options: Options) -> tuple[Runnable[T], Options]:
        self.locate()
        if options.id and (known := await self._owner(options.id, options)):
            return known, options
        id = os.urandom(6).hex() if options.id is None else options.id
        options = replace(options, id=id, journal=open_journal(options.journal, near=self.home))
        value = valid(options.labels).get(self.by) if self.by else id
        if options.space:  # a trial has no labels, and is no part of the experiment
            return self.design_for(value or id), options
        if value is None:
            raise TurnoutError(
                f'This split goes by the label "{self.by}". Pass labels={{"{self.by}": ...}}, '
                f"or --label {self.by}=VALUE."
            )
        unit = {"unit": digest(options.tenant or "", value, size=8)}
        options.entry = Entry(self.experiment, self.name, random.SystemRandom().random(), unit)
        return self.design_for(value, options.tenant), options

    async def _owner(self, run: str, options: Options) -> Runnable[T] | None:
        """The design that has a stored run, even if it has since been taken out of the split."""
        journal = open_journal(options.journal, create=False, near=self.home)
        with suppress(TurnoutError):
            record = await journal.run(run, options.space, options.tenant)
            if (arm := self.serving(record.name)) is not self:
                return arm
            [start] = await journal.events(record, limit=1)
            return load_design(record.target, start.data["folder"]).serving(record.name)
        return None

    async def send(
        self, run: str, message: Any, *, id: str | None = None, **options: Unpack[RunOptions]
    ) -> Result[T]:
        given = Options(id, **options)
        return await runs.send(run, message, given, await self._owner(run, given) or self)

    async def resume(self, run: str, **options: Unpack[RunOptions]) -> Result[T]:
        given = Options(**options)
        return await runs.resume(run, given, await self._owner(run, given) or self)

    @property
    def input_codec(self) -> Codec:
        return self.arms[0].input_codec

    @property
    def output_codec(self) -> Codec:
        return self.arms[0].output_codec

    async def perform(self, scope: Scope, input: Any) -> NoReturn:
        raise SetupError("A split takes whole requests. Put it around the designs that you run.")

    async def __call__(self, input: Any) -> T:
        scope = current()
        return await (self.perform(scope, input) if scope else self._alone(input))
