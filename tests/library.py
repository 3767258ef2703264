"""A lending library with a scripted agent, whose runs the compiler's tests learn from."""

import json
import re
import runpy

from turnout import Agent, ToolError, tool
from turnout.testing import ScriptedModel, call

RULES = "You work at a library's desk. " + "Be kind, be brief, and never guess a date. " * 150
renewed = []


@tool.read
def get_loan(loan_id: str) -> dict:
    """Look up a loan."""
    number = int(loan_id[2:])
    if number >= 9000:
        raise ToolError(f"There is no loan {loan_id}.")
    status = "lost" if number >= 8000 else "open"
    return {"id": loan_id, "book": f"B{number * 7}", "status": status, "member": "Ida Marsh"}


@tool.read
def get_book(book_id: str) -> dict:
    """Look up a book."""
    return {"id": book_id, "due": "in a week"}


@tool.read
def get_member(card: str) -> dict:
    """Look up a member's loans."""
    first = int(card[1:]) % 4000 * 2 + 1000
    return {"card": card, "loans": [f"L-{first}", f"L-{first + 1}"]}


@tool.write
def renew(loan_id: str) -> str:
    """Renew a loan."""
    renewed.append(loan_id)
    return "renewed"


def librarian(**options):
    return Agent(RULES, tools=[get_loan, get_book, get_member, renew], name="desk", **options)


def model():
    return ScriptedModel(_think)


def _think(request):
    """Asks for whatever it lacks, one call at a time, and for nothing that it has been shown."""
    asked = request.messages[0].text.split("\n")[0]
    shown = "\n".join(message.text for message in request.messages)
    if request.output:
        return {"proceed": "renew" in asked}
    if "There is no" in shown:
        return "I cannot find that."
    loans = re.findall(r"L-\d+", asked)
    if card := re.search(r"C\d{5}", asked):
        if '"loans"' not in shown:
            return call("get_member", card=card[0])
        loans = re.findall(r"L-\d+", shown)
    for loan in loans:
        if not re.search(rf'"id": ?"{loan}"', shown):
            return call("get_loan", loan_id=loan)
    if "renew" in asked and "renewed" not in shown and "lost" not in shown:
        offered = [schema.name for schema in request.tools]
        return call("renew", loan_id=loans[0]) if "renew" in offered else call(offered[0])
    if "due" in asked and (book := re.search(r"B\d+", shown)) and "in a week" not in shown:
        return call("get_book", book_id=book[0])
    return "Done."


def log(request, *calls, answer="Done."):
    """One run as a chat log. A call is (tool, arguments, result); a text is a further message."""
    messages = [{"role": "system", "content": RULES}, {"role": "user", "content": request}]
    for place, made in enumerate(calls):
        if isinstance(made, str):
            messages += [
                {"role": "assistant", "content": "And?"},
                {"role": "user", "content": made},
            ]
            continue
        name, arguments, result = made
        function = {"name": name, "arguments": json.dumps(arguments)}
        asked = {"id": f"c{place}", "type": "function", "function": function}
        messages += [
            {"role": "assistant", "content": None, "tool_calls": [asked]},
            {"role": "tool", "tool_call_id": f"c{place}", "content": json.dumps(result)},
        ]
    return {"messages": [*messages, {"role": "assistant", "content": answer}]}


def looked_up(number):
    return "get_loan", {"loan_id": f"L-{number}"}, get_loan.fn(f"L-{number}")


def due(number):
    book = f"B{number * 7}"
    fetched = ("get_book", {"book_id": book}, get_book.fn(book))
    return log(f"When is L-{number} due back?", looked_up(number), fetched)


def renewal(number):
    write = ("renew", {"loan_id": f"L-{number}"}, "renewed")
    return log(f"Please renew L-{number}.", looked_up(number), write)


def account(number):
    """A conversation, so no whole path fits it."""
    card = f"C{10000 + number}"
    member = get_member.fn(card)
    loans = [looked_up(int(loan[2:])) for loan in member["loans"]]
    return log("Hello.", f"What is out on {card}?", ("get_member", {"card": card}, member), *loans)


def save(folder, runs):
    file = folder / "runs.jsonl"
    file.write_text("".join(json.dumps(run) + "\n" for run in runs))
    return file


def build(compilation, folder, agent=None):
    """Write the code, load it as a user would, and give it the agent."""
    assert compilation.write(folder / "fast.py")
    return runpy.run_path(str(folder / "fast.py"))["compiled"](agent or librarian())
