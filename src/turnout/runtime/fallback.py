"""A workflow first, and an agent for only the requests that it cannot place."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from turnout import secrets
from turnout.errors import SetupError
from turnout.journal.events import Intended, ToolEnded, each
from turnout.journal.records import Event
from turnout.models.messages import Message
from turnout.runtime.agents.agent import Agent
from turnout.runtime.agents.earlier_calls import calls_made, earlier_messages
from turnout.runtime.agents.output import user_message
from turnout.runtime.agents.subagent import events_inside
from turnout.runtime.engine.exceptions import Halt
from turnout.runtime.engine.scope import Scope, child
from turnout.runtime.engine.stored_names import hash_as
from turnout.runtime.engine.values import as_text, bounded, identity
from turnout.runtime.flow import Flow, attempt

T = TypeVar("T")
U = TypeVar("U")

# Recordings hash what a model is sent, so a change to these words makes them stale.
FOUND = "Found so far: {findings}"


def fallback(workflow: Flow[T], agent: Agent[U]) -> Flow[T | U]:
    """Run the workflow, and give the agent what it hands off with `off_path=True`.

    Any other hand-off still goes to a person. The agent is shown the workflow's tool calls and
    findings, and in a conversation the calls for earlier messages too. If it asks for a write that
    the workflow made for this message, it gets that write's result instead. If a later write may
    have undone that one, a person is asked.
    """
    if not isinstance(workflow, Flow) or not isinstance(agent, Agent):
        raise SetupError(
            f"fallback takes a flow and then an Agent, and got {workflow!r} and {agent!r}."
        )

    async def either(request: Any) -> Any:
        tried = child("attempt", workflow.name, identity(request))
        outcome = await attempt(tried, workflow.output_codec, lambda: workflow(request))
        if not isinstance(outcome, Halt):
            return outcome
        assert tried.parent
        if not outcome.off_path:
            tried.parent.stop(outcome)
        run, events = tried.run, events_inside(tried)
        made = {intent["write"] for _, intent in each(Intended, events)}
        made.update(id for _, ended in each(ToolEnded, events) for id in ended.get("retried", ()))
        if made:
            writes = [write for write in await run.journal.writes(run.record) if write.id in made]
            rules = tried.parent.rules
            tried.parent.rules = rules._replace(earlier=(*rules.earlier, *writes))
        # As with an agent, only the design that was run holds the conversation.
        history = [*_conversation(tried, agent)] if tried.parent.is_message else []
        return await agent.start(request, history=history, note=_work(tried, events, outcome))

    taken = next(iter(workflow.function.signature.parameters), "")
    either.__annotations__ = {
        "request": workflow.function.hints.get(taken, Any),
        "return": agent.output,
    }
    hash_as(either, "fallback.<locals>.either", agent, workflow)
    either.__module__, either.__doc__ = workflow.function.module, workflow.__doc__
    return Flow(
        either,
        f"{workflow.name}_or_{agent.name}",
        deps=agent.deps if workflow.deps is None else workflow.deps,
        on_person=workflow.on_person or agent.on_person,
        on_reply=workflow.on_reply or agent.on_reply,
    )


def _conversation(scope: Scope, agent: Agent[Any]) -> Iterator[Message]:
    """The run's earlier messages, with their calls and answers, whichever of the two gave them."""
    for exchange, _, events in earlier_messages(scope):
        if exchange:
            yield user_message(exchange.input)
        if calls := calls_made(events, scope.limits.result_characters):
            yield Message("user", calls)
        if exchange:
            yield Message("assistant", agent.job.answer.write(exchange.output))


def _work(scope: Scope, events: Sequence[Event], halt: Halt) -> str:
    room = scope.limits.result_characters
    found = "" if halt.findings is None else FOUND.format(findings=as_text(halt.findings))
    return "\n".join(filter(None, [calls_made(events, room), secrets.mask(bounded(found, room))]))
