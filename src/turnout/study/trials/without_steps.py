"""A trial for `ablate`: the whole design, and then the design without each removable step.

Two independent runs differ by chance, which would be counted as answers fixed and broken. So a
run without a step gets the whole run's reply wherever it sends the very same request. The two
then differ only from the removed step on, and the second costs little.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from turnout.models.messages import Reply, Request
from turnout.models.model import Model, OnText
from turnout.models.recording import fingerprint
from turnout.study.trials.attempt import Attempt
from turnout.study.trials.spending import CallLog
from turnout.study.trials.trial import Trial


async def with_and_without(steps: Sequence[str], attempt: Attempt) -> Trial:
    """The whole design's trial. It carries the others, and their fees are in its `aside_cost`."""
    replies: dict[tuple[object, ...], Reply] = {}
    step, paid = "", 0.0  # the step that is being left out, and the fees of runs without one

    class SharingLog(CallLog):
        """Gives a run without a step the whole run's reply to the same request."""

        caller: str

        async def fetch(
            self, scope: str, place: int, request: Request, model: Model, on_text: OnText | None
        ) -> Reply:
            nonlocal paid
            key = (self.caller, scope, place, model.name, fingerprint(request))
            if step and key in replies:
                return replies[key]
            reply = await super().fetch(scope, place, request, model, on_text)
            if step:
                paid += reply.usage.cost or 0
            else:
                replies[key] = reply
            return reply

    class SharingAttempt(Attempt):
        """An attempt whose model calls go through a `SharingLog`."""

        def call_log(self, caller: str) -> CallLog:
            own = super().call_log(f"{caller} without {step}" if step else caller)
            log = SharingLog(own.spending, own.tape)
            log.caller = caller
            return log

    whole = SharingAttempt(**vars(attempt))
    trial, without = await whole.run(), {}
    removable = {each.name for each in whole.result.steps if each.details.get("removable")}
    for step in steps or sorted(removable):
        if removable & (names := frozenset(step.split("+"))):
            other = replace(whole, entry=replace(attempt.entry, without=names), case=attempt.case)
            without[step] = trial if trial.to_retry else await other.run()
    if any(other.to_retry for other in without.values()):
        trial.unscored_by = "outage"
    extra = {"removable": [*removable], "without": {s: t.to_json() for s, t in without.items()}}
    return replace(trial, aside_cost=trial.aside_cost + paid, extra=extra)


def trial_without(whole: Trial, step: str) -> Trial:
    """Where the step never came up, leaving it out changes nothing."""
    found = whole.extra["without"].get(step)
    return Trial.from_json(found) if found else whole
