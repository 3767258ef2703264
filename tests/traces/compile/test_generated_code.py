import ast
import subprocess
import sys

import pytest
from library import account, due, log, looked_up, renewal, save

from turnout import TurnoutError
from turnout.traces.compile.compiler import compile_runs

NUMBERS = range(1000, 1012)


def code_of(folder, runs):
    return compile_runs(save(folder, runs)).code or ""


def test_rules_and_paths_pass_ruff_and_strict_mypy(tmp_path):
    rules, paths = (
        [*map(account, range(12))],
        [*map(due, NUMBERS), *map(renewal, range(2000, 2012))],
    )
    for name, runs in {"rules": rules, "paths": paths, "both": rules + paths}.items():
        assert compile_runs(save(tmp_path, runs)).write(tmp_path / f"{name}.py")
    # Following every import, into numpy and the providers' packages, would take half a minute.
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nfollow_imports = skip\n[mypy-turnout,turnout.runtime.*]\nfollow_imports = silent\n"
    )
    for check in (
        ["ruff", "check", "--isolated", "--select", "ANN,B,E,F,I,RUF,SIM,UP,W"],
        ["ruff", "format", "--isolated", "--check"],
        ["mypy", "--strict"],
    ):
        command = [sys.executable, "-m", *check, "rules.py", "paths.py", "both.py"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    "text",
    [
        '"""; marker() #',
        "x\nmarker()",
        "{marker()}",
        "a\\",
        "import",
        "route",
        "x.marker",
        "é\u202e",
    ],
)
@pytest.mark.parametrize("place", ["tool", "argument", "field", "constant", "status", "id"])
def test_text_from_a_trace_is_never_more_than_a_string(tmp_path, place, text):
    usual = {"tool": "", "argument": "book_id", "field": "book", "constant": "short"}
    parts = usual | {"status": "open", "id": "L-", place: text}

    def run(n):
        id = f"{parts['id']}{n}"
        loan = ("get_loan", {"loan_id": id}, {parts["field"]: f"B{n}", "status": parts["status"]})
        given = {parts["argument"]: f"B{n}", "form": parts["constant"]}
        return log(f"About {id} {text}", loan, (f"get_book{parts['tool']}", given, {}))

    code = code_of(tmp_path, map(run, NUMBERS))
    assert code and code.isascii()
    called = {ast.unparse(n.func) for n in ast.walk(ast.parse(code)) if isinstance(n, ast.Call)}
    assert called <= {
        *("TypeVar", "Rule", "Field", "Match", "Constant", "Is", "with_paths", "agent.replace"),
        *("route.one", "route.read", "route.require"),
    }
    exec(code, {})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("card", "C55501"),
        ("email", "ida@example.com"),
        ("member", "Ida Marsh"),
        ("username", "imarsh"),
        ("pin", 42),
        ("api_key", "opensesame"),
    ],
)
@pytest.mark.parametrize("origin", ["typed", "result", "nowhere"])
def test_a_customers_value_is_no_constant_even_if_every_run_has_it(tmp_path, name, value, origin):
    def run(n):
        loan = {"book": f"B{n}"} | ({name: value} if origin == "result" else {})
        calls = ("get_loan", {"loan_id": f"L-{n}"}, loan), ("get_book", {name: value}, {})
        return log(f"About L-{n}, from {value if origin == 'typed' else 'me'}", *calls)

    code = code_of(tmp_path, map(run, NUMBERS))
    values = [node.value for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Constant)]
    assert "get_loan" in values and value not in values
    assert not isinstance(value, str) or value not in code


@pytest.mark.parametrize("origin", ["typed", "result"])
def test_a_plain_word_that_came_from_the_customer_is_no_constant(tmp_path, origin):
    def run(n):
        loan = {"topic": "divorce"} if origin == "result" else {}
        calls = ("get_loan", {"loan_id": f"L-{n}"}, loan), ("find", {"topic": "divorce"}, {})
        return log(f"L-{n}, and more on {'divorce' if origin == 'typed' else 'that'}", *calls)

    code = code_of(tmp_path, map(run, NUMBERS))
    assert "get_loan" in code and "divorce" not in code


def test_a_file_that_its_reviewer_edited_is_not_replaced(tmp_path):
    compilation, file = compile_runs(save(tmp_path, map(due, NUMBERS))), tmp_path / "fast.py"
    file.write_bytes(compilation.code.replace("\n", "\r\n").encode())
    assert compilation.write(file)
    file.write_text(edited := compilation.code.replace("{4}", "{4,5}"))
    with pytest.raises(TurnoutError, match="has been edited"):
        compilation.write(file)
    assert file.read_text() == edited


def test_a_setting_of_the_program_is_a_constant(tmp_path):
    runs = (log(f"L-{n}?", looked_up(n), ("list_fines", {"sort": "newest"}, [])) for n in NUMBERS)
    assert '{"sort": "newest"}' in code_of(tmp_path, runs)


def test_a_members_name_is_no_guard_even_where_it_would_make_a_good_one(tmp_path):
    def run(n):
        if n % 2:
            return log(f"L-{n} from marsh", looked_up(n))
        return log(f"L-{n}", looked_up(n), ("renew", {"loan_id": f"L-{n}"}, "ok"))

    code = code_of(tmp_path, map(run, range(1000, 1030)))
    assert "get_loan" in code and "marsh" not in code.lower()


def test_keys_that_are_data_do_not_become_field_names(tmp_path):
    def run(n):
        loan = ("get_loan", {"loan_id": f"L-{n}"}, {"Ida Marsh": {"book": f"B{n}"}})
        return log(f"L-{n}?", loan, ("get_book", {"book_id": f"B{n}"}, {}))

    code = code_of(tmp_path, map(run, NUMBERS))
    assert 'Field(EACH, "book")' in code and "Marsh" not in code
