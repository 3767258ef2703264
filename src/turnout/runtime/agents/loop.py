"""The loop behind `Agent` and `ask`: call the model, run what it asks for, check its answer."""

from __future__ import annotations

from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NoReturn

from turnout.journal.events import Checked, Noted
from turnout.journal.records import Event, Json
from turnout.models.messages import Message, Reply, Request, Schema
from turnout.models.model import ModelLike
from turnout.runtime.agents.output import Answer, Example, example_messages, user_message
from turnout.runtime.agents.toolbox import Toolbox
from turnout.runtime.engine.exceptions import Halt
from turnout.runtime.engine.function import UserFunction
from turnout.runtime.engine.limits import CHARACTERS_PER_TOKEN
from turnout.runtime.engine.model_call import call_model, choose_model, model_key
from turnout.runtime.engine.scope import Scope, child
from turnout.runtime.engine.transcript import flatten, is_usable
from turnout.runtime.engine.values import as_text, bounded, digest
from turnout.runtime.tools.tool import Tool

# Recordings hash what a model is sent, so a change to any of these words makes them stale.
CUT = (
    "Your last reply was cut off at its length limit, so none of it was used. "
    "Reply again, more briefly."
)
EMPTY = "Your last reply was empty or unfinished. Reply again."
MALFORMED = (
    "Your last reply was not used: {problem}. "
    "Reply again, with a proper call of a tool or with only your answer."
)
MISSHAPEN = (
    "That answer cannot be used: {problem}. Answer again, with only JSON of this shape: {schema}"
)
FAILED_CHECK = "That answer did not pass a check: {problem}\nFix it and answer again."
REMINDER = "A reminder of your instructions, which still hold:\n{instructions}"
SUMMARIZE = (
    "An assistant is running out of room. Summarize its work so that it can go on from your "
    "summary alone: what was asked, the facts and ids found, what has been done and must not be "
    "done again, what failed, and what is left."
)
FRESH = "{input}\n\nYou have already worked on this. A summary of your work so far:\n{summary}"

REMIND_EVERY = 20_000  # tokens of growth
NEARLY_FULL = 0.8  # of the model's context
SMALLEST_CONTEXT = 1_500  # tokens; below this, no model's size is looked up


@dataclass
class Job:
    """What a model is asked to do."""

    instructions: str
    answer: Answer
    check: UserFunction | None = None
    model: ModelLike | None = None
    retries: int = 2
    examples: Sequence[Example] = ()
    tools: Mapping[str, Tool[Any]] = field(default_factory=dict)
    read_ahead: Sequence[Any] = ()

    @cached_property
    def schemas(self) -> list[Schema]:
        return [tool.schema for tool in self.tools.values()]

    @cached_property
    def opening(self) -> list[Message]:
        return list(example_messages(self.examples, self.answer))

    @cached_property
    def overhead(self) -> int:
        """Characters that go with every call, whatever the request."""
        schemas = [*self.schemas, *filter(None, [self.answer.schema])]
        fixed: list[Any] = [[s.name, s.description, s.schema] for s in schemas]
        fixed += [message.to_json() for message in self.opening]
        return len(self.instructions) + sum(len(as_text(part)) for part in fixed)


class Loop:
    """One call of an agent or an ask: its conversation so far, and its counts of tries."""

    def __init__(
        self,
        job: Job,
        scope: Scope,
        input: Any,
        history: Sequence[Message] = (),
        most_turns: int | None = None,
    ) -> None:
        self.job, self.scope, self.input, self.most_turns = job, scope, input, most_turns
        self.first = user_message(job.instructions if input is None else input)
        self.system = "" if input is None else as_text(job.instructions)
        if opened := scope.run.replay.opened.get(scope.key):
            self.system = opened.data["system"]  # Claude's thinking is signed with this text
        scope.open(
            input=self.first.text,
            system=self.system,
            tools=list(job.tools),
            overhead=job.overhead // CHARACTERS_PER_TOKEN,
            turns=scope.limits.turns
            if most_turns is None
            else min(most_turns, scope.limits.turns or most_turns),
        )
        self.messages = [*job.opening, *history, self.first]
        self.request = Request(self.system, (), job.schemas, job.answer.schema, len(job.opening))
        self.toolbox = Toolbox(scope, job.tools, job.read_ahead, self.first.text)
        self.turn = self.mistakes = 0
        self.tokens = 0  # in the context, as of the last reply and what was added since
        self.reminded_at: int | None = None
        self.can_shorten = bool(history)

    async def run(self) -> Any:
        while True:
            if self.toolbox.ahead and (early := await self.toolbox.read_ahead()):
                self.note("read_ahead", early)
            await self.keep_context_fit()
            reply = await self.call(self.request.with_messages(self.messages[:]))
            if not is_usable(reply):
                await self.recover(reply)
                continue
            self.messages.append(reply.message)
            self.tokens = reply.usage.input_tokens + reply.usage.output_tokens
            if reply.message.calls:
                results = await self.toolbox.call_all(reply.message.calls)
                self.messages += results
                self.tokens += sum(len(result.text) for result in results) // CHARACTERS_PER_TOKEN
                self.can_shorten = True
            elif reply.stop != "paused":
                value, problem = await self.examine(reply.message.text)
                if problem is None:
                    return value

    def call(self, request: Request, **marks: bool) -> Awaitable[Reply]:
        if self.most_turns is not None and self.turn >= self.most_turns and not self.recorded():
            self.give_up(
                f"{self.scope.name} reached its limit of {self.most_turns} model calls.", "limit"
            )
        self.turn += 1
        return call_model(self.scope, self.turn - 1, request, self.job.model, **marks)

    def recorded(self) -> Event | None:
        """The reply that an earlier process got for the next model call."""
        results = self.scope.run.replay.results
        return results.get(model_key(self.scope, self.turn)) if results else None

    async def examine(self, text: str) -> tuple[Any, str | None]:
        """The answer as its type, and what is wrong with it."""
        answer, check, value = self.job.answer, self.job.check, None
        try:
            value = answer.read(text)
        except ValueError as error:
            problem = await self.journal_check("output", None, str(error))
            advice = MISSHAPEN.format(
                problem=problem, schema=as_text(answer.schema and answer.schema.schema)
            )
        else:
            problem = await self.journal_check(check.name, value) if check else None
            advice = FAILED_CHECK.format(problem=problem)
        if problem is not None:
            self.try_again(advice, f"its answer kept failing: {problem}", "check", draft=text)
        return value, problem

    async def journal_check(self, name: str, value: Any, problem: str | None = None) -> str | None:
        check = self.job.check
        found: Json = {} if problem is None else {"error": problem}
        scope = child("check", name, "")
        if (stored := await scope.recorded()) is not None:
            found = stored
        else:
            with scope:
                if check and not found:
                    found = await self.run_check(check, value, scope)
                await scope.finish(Checked, **found)
        # A tool that is down counts toward its limit, whether the model or the check calls it.
        if (tool := found.get("tool")) and self.toolbox.guard.after_turn([tool], []):
            self.give_up(f"{tool} kept failing: {found['error']}", "tool_failure")
        return found.get("error")

    async def run_check(self, check: UserFunction, value: Any, scope: Scope) -> dict[str, str]:
        scope.forbid_writes(f"the check {check.name}")
        parameters = check.signature.parameters
        required = sum(p.default is p.empty for p in parameters.values())
        given = dict(zip(parameters, [value, self.input][: max(required, 1)], strict=False))
        if (objection := await check.objection(given, scope)) is None:
            return {}
        error = bounded(as_text(str(objection)), 8_000)
        return {"error": error, "tool": objection.tool} if objection.tool else {"error": error}

    async def recover(self, reply: Reply) -> None:
        said = f" ({reply.detail.rstrip('.')})." if reply.detail else "."
        if reply.stop == "refusal":
            self.give_up(f"The model refused the request{said}", "refusal")
        if reply.stop == "context":
            await self.start_afresh(said)
        elif reply.stop == "malformed":
            advice = MALFORMED.format(problem=reply.detail)
            self.try_again(advice, f"its replies kept being malformed{said}", "unusable")
        elif reply.stop == "length":
            self.try_again(CUT, "its replies kept being cut off at their token limit.", "unusable")
        else:
            self.try_again(
                EMPTY, f"its replies kept coming back empty or unfinished{said}", "unusable"
            )

    def try_again(self, advice: str, trouble: str, cause: str, draft: str | None = None) -> None:
        self.mistakes += 1
        if self.mistakes > self.job.retries:
            self.give_up(f"{self.scope.name} gave up: {trouble}", cause, draft and {"draft": draft})
        self.note("retry", advice)

    def give_up(self, reason: str, cause: str, findings: Any = None) -> NoReturn:
        self.scope.stop(Halt(reason, cause, findings=findings))

    def note(self, name: str, text: str, fresh: bool = False) -> None:
        """Add a user's turn, or with `fresh` start again from it. Earlier turns never change."""
        run, key = self.scope.run, digest(self.scope.key, name, self.turn)
        if key in run.replay.notes:
            text = run.replay.notes[key].text
        else:
            Scope(run, self.scope, key, "note", name).add(Noted, text=text, fresh=fresh)
        if fresh:
            self.messages = [*self.job.opening]
        files = self.first.attachments if fresh else ()
        self.messages.append(Message("user", text, attachments=files))

    async def keep_context_fit(self) -> None:
        if self.reminded_at is None and self.tokens:
            self.reminded_at = self.tokens
        if not self.can_shorten or self.tokens < SMALLEST_CONTEXT:
            return
        if recorded := self.recorded():
            full = recorded.data.get("summary", False)
        else:
            window = choose_model(self.scope.run, self.job.model).context_tokens
            full = window is not None and self.tokens > NEARLY_FULL * window
        if full:
            await self.start_afresh()
        elif self.system and self.tokens - (self.reminded_at or 0) >= REMIND_EVERY:
            self.reminded_at = self.tokens
            self.note("reminder", REMINDER.format(instructions=self.system))

    async def start_afresh(self, said: str = ".") -> None:
        """Go on from a summary. Limits and guards carry over, and the summary costs a turn."""
        too_long = f"{self.scope.name} has more to read than fits in the model's context{said}"
        if not self.can_shorten:
            self.give_up(too_long, "context")
        work = self.messages[len(self.job.opening) :]
        room = sum(len(message.text) for message in work)
        if not self.recorded():
            window = choose_model(self.scope.run, self.job.model).context_tokens
            room = window * CHARACTERS_PER_TOKEN if window else room
        request = Request(SUMMARIZE, [Message("user", flatten(work, max(room // 2, 1_000)))])
        reply = await self.call(request, summary=True)
        if not is_usable(reply):
            self.give_up(too_long, "context")
        self.note(
            "summary", FRESH.format(input=self.first.text, summary=reply.message.text), fresh=True
        )
        self.tokens, self.reminded_at, self.can_shorten = 0, None, False
