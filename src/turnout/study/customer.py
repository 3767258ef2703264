"""The other side of a case that is a conversation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field

from turnout.models.model import ModelLike
from turnout.runtime.agents.agent import Agent
from turnout.runtime.engine.run import Exchange
from turnout.study.cases.case import Case
from turnout.study.side_calls import side_call

_ROLE = """You play a customer who is writing to a business. Below is what you know and want.
Write the customer's next message, briefly and in the first person. Give a fact only when it is
asked for, and invent none. If the last reply has settled the matter, or plainly refused it, say
that you are finished.

"""


class Turn(BaseModel):
    finished: bool = Field(description="True if the customer has nothing more to say.")
    message: str = Field(description="The customer's next message; empty if finished.")


@dataclass(frozen=True)
class Customer:
    """Follows each case's `conversation`: a list is said in order, and text is played by a model.

    Args:
        model: Plays the customer. By default the trial's, so name one if the study has several.
        turns: The most messages that the model adds to the first.
    """

    model: ModelLike | None = None
    turns: int = 6

    async def __call__(self, case: Case, exchanges: Sequence[Exchange]) -> Any:
        script, said = case.conversation, len(exchanges) - 1
        if not isinstance(script, str):
            return script[said] if script and said < len(script) else None
        if said >= self.turns:
            return None
        so_far = [{"customer": turn.input, "business": turn.output} for turn in exchanges]
        player = Agent(_ROLE + script, output=Turn, name="customer")
        result = await side_call(player, so_far, self.model)
        if result.output is None:
            raise RuntimeError(f"its run {result.id} gave no message: {result.reason}")
        return None if result.output.finished else result.output.message.strip() or None
