"""Writes an ordinary program, as Python text, from a seed. `world.py` has the names it uses."""

import random
from collections import Counter
from dataclasses import dataclass, field
from textwrap import indent


@dataclass
class Program:
    """`design` in the text is what is run, with each of the messages in turn."""

    seed: int
    text: str = ""
    messages: list[str] = field(default_factory=list)
    most: Counter = field(default_factory=Counter)  # how often the text asks for each write
    optional: set[str] = field(default_factory=set)  # writes that the text itself may call off
    may_need_a_person: bool = (
        False  # it cuts a branch short between writes, or may be repeating one
    )
    shapes: set[str] = field(default_factory=set)

    def __str__(self):
        return f"from programs.world import *\n\n\n{self.text}\nmessages = {self.messages!r}\n"


def generate(seed):
    return _Writer(seed).program


class _Writer:
    """Each statement reads and sets `last`, a hash of the latest value. Writes are given it."""

    def __init__(self, seed):
        self.random, self.program = random.Random(seed), Program(seed)
        self.functions, self.count = [], 0
        self.timed = False  # inside a retry or a timeout, which do not nest
        self.has_mcp = self.random.random() < 0.03
        self.pick({self.flow: 12, self.conversation: 2, self.hybrid: 2, self.lone_agent: 1})
        self.program.text = "\n\n".join(self.functions)

    def pick(self, weights, *arguments):
        [shape] = self.random.choices(list(weights), list(weights.values()))
        self.program.shapes.add(shape.__name__)
        return shape(*arguments)

    def one_of(self, *choices):
        return self.random.choice(choices)

    def label(self, letter):
        self.count += 1
        return f"{letter}{self.count}"

    def write_label(self):
        self.program.most[label := self.label("w")] = 1
        return label

    def function(self, body, decorator=None, name=None):
        if decorator is None:
            decorator = self.one_of("", "", "@step\n", "@step\n", "@flow\n")
        name = name or self.label("part")
        body = indent(f"{body}\nreturn last", "    ")
        self.functions.append(f"{decorator}async def {name}(last):\n{body}\n")
        return name

    # Designs

    def flow(self):
        self.function(self.block(2, 2, 3), "@flow\n", "design")
        self.program.messages = ["hello"]

    def conversation(self):
        self.program.messages = ["first", "second", "third"][: self.one_of(2, 2, 3)]
        body = ["see(last, [(past.input, past.output) for past in ctx.history])"]
        for message in self.program.messages:
            body.append(f'if last == "{message}":\n{indent(self.block(1, 1, 1), "    ")}')
        self.function("\n".join(body), "@flow\n", "design")
        self.functions[-1] = self.functions[-1].replace("(last):", "(last, ctx: Context):", 1)

    def hybrid(self):
        body = []
        for _ in range(self.one_of(1, 1, 2)):
            own, plan, label = self.block(1, 1, 1), "", self.write_label()
            own += f'\nawait pay("{label}", "")'
            if self.random.random() < 0.7:
                own += '\nhand_off("Not a usual request.", off_path=True)'
                self.program.may_need_a_person |= "gather" in own or "keep" in own
                plan = self.plan() + self.one_of("", f"; pay {label}")  # which is already made
            self.program.messages.append(message := plan or f"usual {label}")
            body.append(f'if last == "{message}":\n{indent(own, "    ")}')
        self.function("\n".join(body), "@flow\n", "workflow")
        self.functions.append("design = fallback(workflow, clerk)\n")

    def lone_agent(self):
        self.functions.append("design = clerk\n")
        self.program.messages = [self.plan() for _ in range(self.one_of(1, 2))]

    def plan(self):
        """What the scripted model is to call: turns apart by ";", and a turn's calls by ","."""

        def call():
            tool = self.one_of("look", "pay", "pay", "post", "colleague")
            self.program.shapes.add("subagent" if tool == "colleague" else "agent")
            return f"{tool} {self.label('r') if tool == 'look' else self.write_label()}"

        sizes = self.one_of([1], [2], [1, 1], [2, 1], [3])
        return "do " + "; ".join(", ".join(call() for _ in range(size)) for size in sizes)

    # Statements

    def block(self, depth, least=1, most=2):
        return "\n".join(self.statement(depth) for _ in range(self.random.randint(least, most)))

    def statement(self, depth):
        shapes = {self.read: 4, self.write: 6, self.caught: 2, self.agent: 0.7, self.ask: 0.5}
        if self.has_mcp:
            shapes[self.mcp] = 8
        if depth:
            shapes |= {self.call: 2, self.gather: 2, self.task_group: 1, self.as_completed: 0.5}
            if not self.timed:
                shapes |= {self.retry: 3, self.timeout_and_retry: 3, self.timeout: 1.5}
                shapes |= {self.race: 1, self.failing_branch: 1, self.never_awaited: 1}
                shapes |= {self.twice: 0.3, self.undo_and_retry: 0.3}
        return self.pick(shapes, depth - 1)

    def reading(self, label, trouble=""):
        slow = "slow" in trouble
        name = self.one_of("look", "work", *(() if slow else ("look_sync", "work_sync")))
        return f'{name}("{label}", "{trouble}")' if trouble else f'{name}("{label}")'

    def read(self, _=0):
        label = self.label("r")
        return f'last = see("{label}", await {self.reading(label)})'

    def write(self, _=0):
        label = self.write_label()
        tool = self.one_of("pay", "pay", "pay_sync", "post", "book", "refund")
        return f'last = see("{label}", await {tool}("{label}", last))'

    def mcp(self, _):
        label = self.write_label()
        return f'last = see("{label}", await remote()(label="{label}", note=last))'

    def twice(self, _):
        self.program.may_need_a_person = True  # if another branch fails in between
        self.program.most[label := self.label("w")] = 2
        return f'for _ in range(2):\n    await pay("{label}", last)'

    def agent(self, _):
        return f'last = see("{self.label("a")}", await clerk("{self.plan()}"))'

    def ask(self, _):
        label = self.label("q")
        return f'last = see("{label}", await ask("Answer.", "{label}"))'

    def call(self, depth):
        return f"last = await {self.function(self.block(depth))}(last)"

    def catching(self, body, label, errors="FAILURES"):
        handler = f'except {errors} as error:\n    last = see("{label}", error)'
        return f"try:\n{indent(body, '    ')}\n{handler}"

    def caught(self, _):
        label = self.label("r")
        failing = self.one_of(*[self.reading(label, "fails")] * 3, f'pay("{label}", last, "fails")')
        return self.catching(f"await {failing}", label)

    def branches(self, depth):
        return [f"{self.function(self.block(depth))}(last)" for _ in range(self.one_of(2, 2, 3))]

    def gather(self, depth):
        calls = ", ".join(self.branches(depth))
        return f'last = see("{self.label("g")}", await asyncio.gather({calls}))'

    def task_group(self, depth):
        tasks = ", ".join(f"group.create_task({call})" for call in self.branches(depth))
        return (
            f"async with asyncio.TaskGroup() as group:\n    tasks = [{tasks}]\n"
            f'last = see("{self.label("g")}", [task.result() for task in tasks])'
        )

    def as_completed(self, _):
        calls = [f'look("{self.label("r")}", "{pace}")' for pace in ("", "soon")]
        self.random.shuffle(calls)
        results = f"[await first for first in asyncio.as_completed([{', '.join(calls)}])]"
        return f'last = see("{self.label("g")}", {results})'

    def around(self, middle, depth):
        """A statement with others before and after it, and the writes in each of those."""
        self.timed, parts, writes = True, [], []
        for _ in range(2):
            before = set(self.program.most)
            parts.append(self.block(min(depth, self.one_of(0, 0, 1)), 0, 1))
            writes.append(set(self.program.most) - before)
        self.timed = False
        return "\n".join(filter(None, [parts[0], middle, parts[1]])), *writes

    def retrying(self, body, label, errors, undo=""):
        return (
            f"start = last\nfor attempt in tries(3):\n    last = start\n    try:\n"
            f"{indent(body, '        ')}\n        break\n"
            f'    except {errors} as error:\n        see("{label}", error){undo}'
        )

    def retry(self, depth):
        label = self.label("r")
        middle = f'last = see("{label}", await {self.reading(label, "fails at first")})'
        body, wrote, _ = self.around(middle, depth)
        # A plain function that is called again asks for its writes again, so those are steps.
        name = self.function(body, self.one_of("@step\n", "@step\n", "@flow\n") if wrote else None)
        return self.retrying(f"last = await {name}(last)", label, "FAILURES")

    def undo_and_retry(self, _):
        """The second `pay` is meant, since the first was undone."""
        self.program.may_need_a_person = True
        label, made, undo = self.label("r"), self.label("w"), self.write_label()
        self.program.most[made] = 2
        body = f'await pay("{made}", last)\nawait {self.reading(label, "fails at first")}'
        call = f"await {self.function(body)}(last)"
        inside = self.one_of("    ", "")  # the `except` block, or after it
        return self.retrying(call, label, "FAILURES", f'\n    {inside}await pay("{undo}", last)')

    def within_time(self, body):
        if self.random.random() < 0.25:
            return f"async with asyncio.timeout(30):\n{indent(body, '    ')}"
        call = f"{self.function(body)}(last)"
        return self.one_of(
            f"last = await asyncio.wait_for({call}, 30)",
            f"async with asyncio.timeout(30):\n    last = await {call}",
        )

    def timeout_and_retry(self, depth):
        if self.random.random() < 0.5:
            label = self.write_label()
            slow = f'{self.one_of("pay", "post", "book")}("{label}", last, "slow at first")'
        else:
            slow = self.reading(label := self.label("r"), "slow at first")
        if self.random.random() < 0.25:
            body = f'last = see("{label}", await asyncio.wait_for({slow}, 30))'
        else:
            body = self.within_time(self.around(f'last = see("{label}", await {slow})', depth)[0])
        return self.retrying(body, label, "TimeoutError")

    def cut_short(self, trouble, depth):
        """A block that never gets past a slow or failing read. Returns it and the read's label."""
        label = self.label("r")
        body, wrote, dropped = self.around(f"await {self.reading(label, trouble)}", depth)
        if wrote:
            self.program.may_need_a_person = True
        else:  # it has not begun, so to cancel it is to call it off
            self.program.optional |= dropped
        return body, label

    def timeout(self, depth):
        body, label = self.cut_short("slow", depth)
        return self.catching(self.within_time(body), label, "TimeoutError")

    def race(self, depth):
        body, label = self.cut_short("slow", depth)
        calls = [f"{self.function(body)}(last)", f'look("{self.label("r")}", "late")']
        self.random.shuffle(calls)
        return (
            f"tasks = [asyncio.create_task(call) for call in ({', '.join(calls)})]\n"
            "[won], [lost] = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)\n"
            f'lost.cancel()\nlast = see("{label}", won.result())'
        )

    def failing_branch(self, depth):
        label = self.label("r")
        failing = f'look("{label}", "fails late")'
        if self.random.random() < 0.2:  # gather swallows a second exception
            other = self.function(self.cut_short("fails, slow", 0)[0])
            gather = self.catching(f"await asyncio.gather({other}(last), {failing})", label)
            return f'{gather}\nawait look("{self.label("r")}", "slow")'
        if self.random.random() < 0.5:  # gather leaves the other branch going
            other = self.function(self.around(f'await look("{self.label("r")}", "slow")', 0)[0])
            return self.catching(f"await asyncio.gather({other}(last), {failing})", label)
        other = self.function(self.cut_short("slow", depth)[0])
        tasks = f"    group.create_task({other}(last))\n    group.create_task({failing})"
        return self.catching(f"async with asyncio.TaskGroup() as group:\n{tasks}", label)

    def never_awaited(self, _):
        first = self.one_of("await asyncio.sleep(1)", self.read(), "pass")
        name = self.function(f"{first}\n{self.write()}")
        return f"keep(asyncio.create_task({name}(last)))"
