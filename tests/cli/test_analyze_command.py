import json


def run(case, passed, tool="get_loan", result="ok"):
    call = {"id": "c", "function": {"name": tool, "arguments": "{}"}}
    said = [
        {"role": "user", "content": "When is it due?"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": result},
        {"role": "assistant", "content": "In May."},
    ]
    return json.dumps({"messages": said, "case": case, "passed": passed}) + "\n"


def test_json_has_the_fixed_keys_and_the_verdict_at_the_given_prices(turnout, tmp_path):
    (tmp_path / "old.jsonl").write_text("".join(run(n, n % 2 == 0) for n in range(40)))
    (tmp_path / "new.jsonl").write_text("".join(run(n, True) for n in range(40)))
    found = json.loads(turnout("analyze", "old.jsonl", "new.jsonl", "--wrong", 30, "--json").stdout)
    keys = ("runs", "cases", "model_calls", "tool_calls", "tool_errors", "pass_k")
    assert [found[key] for key in keys] == [80, 40, 160, 80, 0, [0.75, 0.5]]
    assert (found["verdict"]["winner"], found["sets"][0]["all_in"]) == ("new.jsonl", 15)


def test_text_in_a_trace_stays_text_in_the_terminal_and_the_page(turnout, tmp_path):
    nasty = "<script>x</script>[/bold]\x1b[2J\ud800"
    (tmp_path / "runs.jsonl").write_text(run(1, False, nasty, f"Error: {nasty}") + "oops\n")
    printed = turnout("analyze", "runs.jsonl", "--html", "runs.html").stdout
    assert "[/bold]\\x1b[2J" in printed and "\x1b" not in printed
    assert "(openai-chat)" in printed and "runs.jsonl:2: not JSON" in printed
    page = (tmp_path / "runs.html").read_text()
    assert "&lt;script&gt;x" in page and "<script>x" not in page


def test_bad_input_is_named_and_a_page_never_replaces_a_trace(turnout, tmp_path):
    assert "gone.json does not exist" in turnout("analyze", "gone.json", code=2).stderr
    (tmp_path / "a.jsonl").write_text(run(1, True))
    assert "overwrite" in turnout("analyze", "--html", "a.jsonl", "a.jsonl", code=2).stderr
