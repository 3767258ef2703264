"""Runs a program undisturbed and then disturbed, and says whether the two agree."""

import asyncio
import os
import random
from collections import Counter
from contextvars import Context
from dataclasses import dataclass, field

import turnout
from programs import world as names
from programs.clock import Hung, clock
from programs.generate import generate
from programs.processes import Process, end_leases
from programs.world import World, new_model, receipt

DISTURBANCES = {"pause": 5, "kill": 8, "shutdown": 2, "exit": 2, "redelivery": 2}
REAL_KILLS = 0.05  # of the programs that are killed
MOST_PROCESSES = 40


class Difference(AssertionError):
    """A program did what it must not, and nobody was told."""


@dataclass
class Plan:
    """How a program is disturbed: each cut is for one process, at its point of that number."""

    latency: float | None
    cuts: list[tuple[str, int]] = field(default_factory=list)
    gated: frozenset[str] = frozenset()
    forked: bool = False


class Case:
    """One request or conversation, delivered until it has ended, with a truthful person on call."""

    def __init__(self, program, code, db, plan):
        self.program, self._code, self._db, self.plan = program, code, db, plan
        self.world, self.tenant = World(plan.gated), os.urandom(8).hex()
        self.answers, self.ending = [], ""  # the cause of a hand-off or a failure
        self.asked, self.disturbed, self.reason = Counter(), Counter(), ""
        self.was_asked_needlessly = False  # about a retry whose first write stood

    def run(self):
        cuts, clock.now = list(self.plan.cuts), 1_000_000.0
        for _ in range(MOST_PROCESSES):
            cut = cuts.pop(0) if cuts else ()
            process = Process(self.world, self._db, self.plan.latency, *cut)
            run = process.run_forked if self.plan.forked else process.run
            try:
                outcome = run(self._deliver(process))
            except Hung:
                raise Difference("The run hangs.") from None
            if process.was_disturbed:
                self.disturbed["SIGKILL" if self.plan.forked else cut[0]] += 1
            if outcome and outcome[0] == "done":
                self.answers.append(outcome[1])
                if len(self.answers) == len(self.program.messages):
                    return self
            else:
                end_leases(self._db, self.tenant)
                person = Process(self.world, self._db, None)
                person.run(self._attend(person.journal, outcome))
                if self.ending:
                    return self
        raise Difference(f"The run has not ended after {MOST_PROCESSES} processes.")

    async def _deliver(self, process):
        """Each delivery defines the program afresh, as a new process would."""
        number = len(self.answers)
        message = self.program.messages[number]

        async def deliver():
            exec(self._code, defined := dict(vars(names)))
            design = defined["design"]
            options = {"model": new_model(), "journal": process.journal, "tenant": self.tenant}
            if number:
                result = await design.send("run", message, id=f"message-{number}", **options)
            else:
                result = await design.run(message, id="run", **options)
            return result.status, result.output, result.cause, result.reason

        again = []
        process.redeliver = lambda: again.append(Context().run(asyncio.create_task, deliver()))
        outcome = await deliver()
        if process.was_disturbed:
            await asyncio.sleep(0)
        for task in again:
            if (other := await task)[:3] != outcome[:3]:
                raise Difference(f"One delivery came to {outcome}, and the other to {other}.")
        return outcome

    async def _attend(self, journal, outcome):
        """Approve each write that is owed, settle doubts from the world, and note a hand-off."""
        items = await turnout.inbox(journal, tenant=self.tenant)
        if not items and (outcome or await self._is_under_way(journal)):
            raise Difference(f"The run has stopped with an empty inbox: {outcome}")
        options = {"journal": journal, "proceed": False, "by": "the test"}
        for item in items:
            if item.may_be_a_retry and not self._is_owed(item.arguments["label"]):
                self.was_asked_needlessly = True
                await turnout.settle(item.id, happened=True, **options)
                continue
            self.asked[item.kind] += 1
            if item.kind == "approval":
                await turnout.approve(item.id, **options)
            elif item.kind == "unknown":
                await self._settle(item, journal, options)
            elif item.kind != "stopped":
                self.ending, self.reason = item.details["cause"], item.reason
                await turnout.close(item.id, journal=journal, by="the test")

    def _is_owed(self, label):
        return self.made[label] < self.program.most[label]

    async def _is_under_way(self, journal):
        return bool(await journal.runs(status="running", tenant=self.tenant))

    async def _settle(self, item, journal, options):
        label = item.arguments["label"]
        ledger = await journal.writes(await journal.run("run", "", self.tenant))
        known = sum(w.state == "done" and w.arguments["label"] == label for w in ledger)
        happened = self.made[label] > known
        result = receipt(label) if happened else None
        await turnout.settle(item.id, happened=happened, result=result, **options)

    @property
    def made(self):
        return Counter(label for label, _ in self.world.effects)

    def hold_to_the_text(self):
        """What holds of every run, whatever is in the inbox."""
        program = self.program
        if extra := self.made - program.most:
            raise Difference(f"Made more often than the program asks: {sorted(extra)}")
        if self.world.changed:
            raise Difference(f"A value changed: {self.world.changed[0]}")
        lost = (program.most - self.made).keys() - program.optional
        if lost and not self.ending:
            raise Difference(f"The run is done, and never made {sorted(lost)}")

    def difference_from(self, clean):
        mine, theirs = Counter(self.world.effects), Counter(clean.world.effects)
        if mine != theirs:
            return f"The effects differ: {list(mine - theirs)} against {list(theirs - mine)}"
        if new := self.world.seen - clean.world.seen:
            return f"The flow saw what an undisturbed one does not: {sorted(new)}"
        if (self.answers, self.ending) != (clean.answers, clean.ending):
            return f"It came to {self.answers} {self.ending}, not {clean.answers} {clean.ending}"
        return ""


def _plan(program, clean, chance):
    plan = Plan(clean.plan.latency)
    kinds = chance.choices(list(DISTURBANCES), list(DISTURBANCES.values()), k=chance.choice([1, 2]))
    if "pause" in kinds and not clean.made:
        kinds = ["kill"]
    points = max(clean.world.points // len(program.messages), 1)
    for kind in kinds:
        if kind == "pause":
            plan.gated |= {chance.choice(sorted(clean.made))}
        else:
            plan.cuts.append((kind, chance.randrange(points)))
            points = max(points // 2, 1)  # a resumed run has less left to do
    plan.cuts[:0] = [()] * chance.randrange(len(program.messages))
    only_kills = set(kinds) <= {"kill", "pause"} and "kill" in kinds
    plan.forked = only_kills and "mcp" not in program.shapes and chance.random() < REAL_KILLS
    return plan


class Tally:
    """What came of the programs so far. Handing every run to a person would show here."""

    def __init__(self):
        self.endings, self.disturbances, self.asked = Counter(), Counter(), Counter()
        self.shapes, self.effects = Counter(), 0
        self.asked_needlessly = []  # seeds

    def check(self, seed, db):
        """Raises Difference, with the program and how it was disturbed."""
        program, chance = generate(seed), random.Random(f"disturb {seed}")
        code = compile(program.text, f"<program {seed}>", "exec")
        case = clean = Case(program, code, db, Plan(chance.choice([None, None, 0, 0.001])))
        try:
            clean.run().hold_to_the_text()
            if (clean.ending or clean.asked) and not program.may_need_a_person:
                raise Difference(f"It needed a person: {dict(clean.asked)} {clean.reason}")
            case = Case(program, code, db, _plan(program, clean, chance))
            case.run().hold_to_the_text()
            difference = case.difference_from(clean)
            if difference and not (case.ending or clean.ending):
                raise Difference(difference)
        except Exception as error:
            told = f"Seed {seed}: {error!s}\n{case.plan}\nEffects: {case.world.effects}"
            raise Difference(f"{told}\n\n{program}") from error
        if not (case.ending or clean.ending):
            ending = "matched, done"
        elif not case.ending:  # a branch got the time to finish, and every write was made
            ending = f"differed, in the inbox only when undisturbed ({clean.ending})"
        elif not difference:
            ending = f"matched, in the inbox both times ({case.ending})"
        elif clean.ending:
            ending = f"differed, in the inbox both times ({case.ending})"
        else:
            ending = f"differed, in the inbox only when disturbed ({case.ending})"
        self.endings[ending] += 1
        if clean.was_asked_needlessly or case.was_asked_needlessly:
            self.asked_needlessly.append(seed)
        self.disturbances += case.disturbed + Counter(pause=bool(case.plan.gated))
        self.asked += case.asked
        self.shapes.update(program.shapes)
        self.effects += len(case.world.effects)
        return case

    def share(self, words):
        return (
            sum(n for ending, n in self.endings.items() if words in ending) / self.endings.total()
        )

    def __str__(self):
        lines = [f"{self.endings.total():,} programs, {self.effects:,} effects when disturbed"]
        for title, counts in (
            ("Endings", self.endings),
            ("Disturbances", self.disturbances),
            ("Inbox items", self.asked),
            ("Programs with each shape", self.shapes),
        ):
            lines += [title, *(f"{count:9,}  {name}" for name, count in counts.most_common())]
        lines.append(f"Seeds with a needless question about a retry: {self.asked_needlessly}")
        return "\n".join(lines)
