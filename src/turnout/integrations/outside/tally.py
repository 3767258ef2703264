"""Counting the model calls that an outside design makes."""

from __future__ import annotations

from contextlib import suppress

from turnout.errors import SetupError
from turnout.journal.events import Replied
from turnout.models.messages import Message, Reply, Usage
from turnout.models.model import Price
from turnout.models.prices import listed_price
from turnout.runtime.engine.exceptions import Halt
from turnout.runtime.engine.scope import Scope
from turnout.runtime.engine.values import digest


class CallTally:
    """Journals the model calls that an outside design reports, and holds it to the run's limits."""

    def __init__(self, scope: Scope, price: Price | None) -> None:
        self.scope, self.price = scope, price
        self.total, self.model, self._entries = Usage(), "", 0

    def add(self, model: str, usage: Usage, text: str = "") -> None:
        """`model` is "vendor:name" or a name. A cost of None is worked out, if it can be."""
        scope = self.scope
        if scope.run.closed:  # a thread of theirs has outlived the run
            return
        if usage.input_tokens and (price := self.price or (usage.cost is None and _listed(model))):
            usage.cost = price.cost(usage)
        self.total, self.model, self._entries = self.total + usage, model, self._entries + 1
        name = model or "unknown"
        call = Scope(scope.run, scope, digest(scope.key, self._entries), "model", name, "model")
        call.add(Replied, **Reply(Message("assistant", text), "end", usage, name).to_json())
        # Their code may catch what is raised into it, so the stop is left as state on the run.
        with suppress(Halt):
            self._charge(usage, name)

    def add_rest(self, whole: Usage) -> None:
        """Add what a run's own total holds beyond the calls seen, such as a subagent's."""
        names = ("model_calls", "input_tokens", "cached_tokens", "cache_write_tokens")
        rest = {
            name: max(getattr(whole, name) - getattr(self.total, name), 0)
            for name in (*names, "output_tokens")
        }
        if rest["input_tokens"]:
            self.add(self.model, Usage(**rest, cost=None))

    def _charge(self, usage: Usage, model: str) -> None:
        for budget in self.scope.budgets:
            limits = budget.limits
            budget.turns += usage.model_calls
            budget.dollars.spent += usage.cost or 0
            if limits.dollars is not None and usage.cost is None:
                self.scope.run.abort(
                    SetupError(
                        f"A dollar limit needs a cost, and {self.scope.name} gave none for the "
                        f"model {model}. Pass it price=Price(input=, output=), or drop the limit."
                    )
                )
            if limits.dollars is not None and budget.dollars.spent > limits.dollars:
                budget.reached(f"${limits.dollars:g}", "passed")
            if limits.turns is not None and budget.turns > limits.turns:
                budget.reached(f"{limits.turns} model calls", "passed")


def _listed(model: str) -> Price | None:
    vendor, _, name = model.partition(":")
    return listed_price(name, vendor) if name else listed_price(model, None) if model else None
