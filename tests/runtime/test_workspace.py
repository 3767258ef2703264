import asyncio
import os
import subprocess
import sys

import pytest

from turnout import Agent, SetupError, ToolError, flow
from turnout.runtime.workspace import TOOLS, Workspace, edit_file, read_file
from turnout.testing import ScriptedModel, call


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "work/sub").mkdir(parents=True)
    (tmp_path / "work/a.py").write_text("x = 1\n")
    return tmp_path / "work"


def running(folder, code="import a; assert a.x == 2", **options):
    return Workspace(folder, [sys.executable, "-S", "-c", code], **options)


async def test_an_agent_lists_reads_edits_and_tests(folder):
    calls = [call("list_files"), call("read_file", path="a.py"), call("run_tests")]
    calls += [call("edit_file", path="a.py", old="1", new="2"), call("run_tests")]
    model = ScriptedModel([*calls, "Fixed."])
    result = await Agent("Fix.", tools=TOOLS).run("Go", model=model, deps=running(folder))
    listed, read, before, _, after = [m.text for m in model.requests[-1].messages if m.call_id]
    assert (listed, read) == ('["a.py"]', "x = 1\n") and result.output == "Fixed."
    assert '"passed":false' in before and '"passed":true' in after


@pytest.mark.parametrize(
    "path",
    [
        "../work-2/key",
        "sub/../../work-2/key",
        "{outside}/key",
        "to_file",
        "to_folder/key",
        "to_folder/new",
        "dangling",
        "loop/../to_folder/key",
        ".env",
        "to_hidden",
        ".git/hooks/pre-commit",
    ],
)
def test_no_path_leads_out_of_the_folder_or_to_a_hidden_file(folder, path):
    (outside := folder.with_name("work-2")).mkdir()
    for file in (outside / "key", folder / ".env"):
        file.write_text("secret")
    links = {"to_file": "../work-2/key", "to_folder": outside, "dangling": outside / "new"}
    for name, target in {**links, "to_hidden": ".env", "loop": "loop"}.items():
        (folder / name).symlink_to(target)
    space, path = running(folder), path.format(outside=outside)
    for use in (
        space.read,
        lambda p: space.edit(p, "secret", ""),
        lambda p: space.edit(p, "", "x"),
    ):
        with pytest.raises(ToolError, match=r"outside the workspace|hidden"):
            use(path)
    assert list(space.files()) == ["a.py"]
    assert {f.name: f.read_text() for f in outside.iterdir()} == {"key": "secret"}


def test_an_edit_does_not_reach_out_through_a_hard_link(folder):
    os.link(folder / "a.py", folder.parent / "kept")
    running(folder).edit("a.py", "1", "2")
    assert (folder.parent / "kept").read_text() == "x = 1\n"


@pytest.mark.parametrize("path", ["", "sub", "pipe", "loop", "a\0b", "a" * 999, "binary", "huge"])
def test_what_is_no_text_file_is_a_tool_error(folder, path):
    os.mkfifo(folder / "pipe")
    (folder / "loop").symlink_to("loop")
    (folder / "binary").write_bytes(b"\0\1")
    (folder / "huge").write_text("x" * 1_000_001)
    space = running(folder)
    for use in (space.read, lambda p: space.edit(p, "", "x")):
        with pytest.raises(ToolError):
            use(path)


@pytest.mark.parametrize(
    ("path", "old", "fix"),
    [
        ("a.py", "y", "copy `old` exactly"),
        ("a.py", " ", "more than once"),
        ("a.py", "", "already exists"),
        ("a.py", "x", "the same"),
        ("sub/../Test_a.py", "", "read-only"),
        ("a.py/b.py", "", "Cannot use"),
    ],
)
def test_an_edit_that_is_refused_says_why_and_changes_nothing(folder, path, old, fix):
    with pytest.raises(ToolError, match=fix):
        running(folder, read_only=["test_*"]).edit(path, old, "x")
    assert sorted(os.listdir(folder)) == ["a.py", "sub"]
    assert (folder / "a.py").read_text() == "x = 1\n"


def test_an_edit_keeps_a_files_line_ends_mark_encoding_and_mode(folder):
    (file := folder / "a.py").write_bytes(b"\xef\xbb\xbfa\r\nb\r\n# caf\xe9\r\n")
    file.chmod(0o755)
    space = running(folder)
    assert space.read("a.py").startswith("a\nb\n")
    space.edit("a.py", "a\nb", "c\nd")
    assert file.read_bytes() == b"\xef\xbb\xbfc\r\nd\r\n# caf\xe9\r\n" and os.access(file, os.X_OK)


async def test_edits_at_the_same_time_are_all_kept(folder):
    @flow
    async def many(path: str) -> str:
        await edit_file(path, "", " ".join(f"<{n}>" for n in range(20)))
        await asyncio.gather(*(edit_file(path, f"<{n}>", "x") for n in range(20)))
        return await read_file(path)

    assert (await many.run("new/b.txt", deps=running(folder))).output == " ".join("x" * 20)


async def test_the_tests_get_none_of_the_callers_keys(folder, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-one")
    monkeypatch.setenv("ODDLY_NAMED", "sk-two")
    space = running(folder, "import os; print(os.environ)", env={"MODE": "fast"})
    output = (await space.test()).output
    assert "sk-" not in output and "fast" in output and f"'{os.environ['HOME']}'" not in output


@pytest.mark.parametrize("then", ["pass", "time.sleep(60)"])
async def test_nothing_that_the_tests_start_outlives_them(folder, then):
    code = "import subprocess, time; print(subprocess.Popen(['sleep', '60']).pid, flush=True); "
    tests = await running(folder, code + then, seconds=1 if then != "pass" else 30).test()
    assert tests.passed == (then == "pass") == ("stopped after 1 seconds" not in tests.output)
    state = ["ps", "-o", "stat=", "-p", tests.output.split()[0]]
    while subprocess.run(state, capture_output=True, text=True).stdout.strip()[:1] not in ("", "Z"):
        await asyncio.sleep(0.01)


async def test_tests_that_print_without_end_are_stopped(folder):
    tests = await running(folder, "while True: print('x' * 9999)").test()
    assert not tests.passed and len(tests.output) < 21_000 and "for printing" in tests.output


async def test_the_same_failure_reads_the_same_in_any_folder_and_at_any_speed(folder):
    code = "import os; print(os.path.abspath('a.py'), '1 failed in 0.03s')"
    assert (await running(folder, code).test()).output == "a.py 1 failed"


async def test_mistakes_in_set_up_name_the_fix(folder):
    with pytest.raises(SetupError, match="list of words"):
        Workspace(folder, "pytest -q")
    with pytest.raises(SetupError, match="not a folder"):
        Workspace(folder / "a.py", ["pytest"])
    agent = Agent("Fix.", tools=TOOLS, model=ScriptedModel(lambda _: call("run_tests")))
    with pytest.raises(SetupError, match="deps=Workspace"):
        await agent.run("Go")
    with pytest.raises(SetupError, match="Cannot run"):
        await agent.run("Go", deps=Workspace(folder, ["no-such-command"]))


@pytest.mark.parametrize("pattern", ["sub", "sub/", "./sub/*", "sub/**/*.py", "**/t.py", "{}/sub"])
def test_a_folder_is_read_only_however_it_is_spelled(folder, pattern):
    space = running(folder, read_only=[pattern.format(folder.resolve())])
    with pytest.raises(ToolError, match="read-only"):
        space.edit("sub/t.py", "", "x")
    space.edit("submit.py", "", "x")
