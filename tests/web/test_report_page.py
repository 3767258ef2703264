import csv
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect

from turnout import Agent, Case, Price, Study, ask, flow, hand_off, tool
from turnout.errors import TurnoutError
from turnout.models.model import Model
from turnout.runtime.fallback import fallback
from turnout.study.results.report import Report
from turnout.testing import ScriptedModel
from turnout.web import bench
from turnout.web.report import write_html

SHOP = Path(__file__).parents[2] / "examples" / "shop"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """The page that the command writes from the shop's 30 older cases, and the report behind it."""
    folder = tmp_path_factory.mktemp("shop")
    command = [sys.executable, "-m", "turnout", "compare", SHOP, "--json", "--html", "shop.html"]
    with pytest.MonkeyPatch.context() as patch, open(folder / "shop.json", "w") as output:
        patch.setenv("TURNOUT_JOURNAL", str(folder / "journal.db"))
        replay = ["--replay", SHOP / "upgrade.jsonl", "--cases", SHOP / "upgrade.csv"]
        replay += ["--model", "local:HuggingFaceTB/SmolLM2-1.7B-Instruct"]
        subprocess.run([*command, *replay], cwd=folder, stdout=output, check=True)
    return (folder / "shop.html").as_uri(), Report.read(folder / "shop.json")


@pytest.fixture
def show(page, tmp_path):
    def open_report(report, **options):
        write_html(report, tmp_path / "report.html", **options)
        page.goto((tmp_path / "report.html").as_uri())

    return open_report


def lanes(page):
    return page.locator(".lane").all()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def saved_table(page, name):
    with page.expect_download() as saving:
        page.get_by_role("link", name=f"Save as CSV: {name}").click()
    with open(saving.value.path(), encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_shop_report_leads_with_its_verdict_and_loads_nothing_else(page, shop):
    address, report = shop
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(address)
    assert report.verdict.headline.startswith(page.locator("h1").inner_text())
    expect(page.locator(".source")).to_contain_text("Recorded: local:")
    for name, row in report.designs.items():
        card = page.locator(".facts > div", has_text=name)
        expect(card).to_contain_text(f"${row.cost.all_in:.2f}")
    for title in ("pass^k", "Cost against off-path share", "Length, as measured"):
        expect(page.locator("figure", has_text=title).locator(".plot polyline")).not_to_have_count(
            0
        )
    expect(page.locator(".mark")).to_have_count(len(report.crossover["changes"]))
    expect(page.locator("#grid button")).to_have_count(report.cases * report.repeats * 3)
    assert fetched == [address]


def test_the_outage_case_is_stepped_through_in_both_lanes(page, shop):
    page.goto(shop[0])
    press(page, "outage")
    expect(page.locator("#request")).to_contain_text("smells of burning")
    workflow, agent = lanes(page)
    press(page, "Restart")
    for lane in (workflow, agent):
        expect(lane.locator(".transcript li")).to_have_count(0)
        expect(lane.locator(".lamp")).to_have_text("Ready")

    press(page, "Step")
    expect(workflow.locator(".stations .reached")).to_contain_text(["find_order"])
    expect(workflow.locator(".stations .reached code")).to_contain_text("blender")
    expect(workflow.locator(".transcript .by")).to_have_text(["code"])
    expect(agent.locator(".transcript .by")).to_have_text(["model"])
    expect(agent.locator(".budget")).to_have_text("1 of 6 calls")
    press(page, "Step")
    expect(workflow.locator(".stations .broke")).to_contain_text("timed out")
    expect(agent.locator(".tools .lit")).to_have_text("find_order ×1")  # noqa: RUF001
    press(page, "Step")
    expect(workflow.locator(".lamp")).to_contain_text("Stopped by a failing tool")
    expect(workflow.locator(".calls")).to_have_text("0")
    expect(agent.locator(".lamp")).to_have_text("Running")
    expect(agent.locator(".calls")).to_have_text("2")
    first, second = (column.bounding_box()["height"] for column in agent.locator(".made").all())
    assert second > first

    for _ in range(int(page.locator("#position").get_attribute("max")) - 3):
        press(page, "Step")
    expect(agent.locator(".transcript")).to_contain_text("The policy service timed out.")
    expect(agent.locator(".lamp")).to_contain_text("Stopped")
    expect(agent.locator(".badge")).to_have_text("escalated, as it should be")
    sent = [int(text.replace(",", "")) for text in agent.locator(".made").all_inner_texts()]
    expect(agent.locator(".sent")).to_have_text(f"{sum(sent):,}")
    press(page, "Back")
    expect(agent.locator(".lamp")).to_have_text("Running")


def test_playing_moves_on_until_it_is_paused(page, shop):
    page.clock.install()
    page.goto(shop[0])
    expect(page.locator(".lamp.lit")).to_have_count(2)
    page.clock.pause_at(page.evaluate("Date.now() / 1000 + 60"))
    press(page, "Play")
    page.clock.run_for(1600)
    press(page, "Pause")
    page.clock.run_for(5000)
    expect(page.locator("#position")).to_have_value("2")


def test_the_keyboard_reaches_any_cell_and_opens_its_run(page, shop):
    address, report = shop
    page.goto(address)
    page.locator("#differing").focus()
    for key in ["Tab", "ArrowDown", "ArrowDown", *["ArrowRight"] * 3 * report.repeats, "Enter"]:
        page.keyboard.press(key)
    run = report.by_case[2].designs["hybrid"].runs[-1]
    expect(lanes(page)[1].locator(".id")).to_have_text(run)
    expect(page.locator("#bench")).to_be_focused()


def test_a_table_is_saved_as_csv_with_its_exact_figures(page, shop):
    address, report = shop
    page.goto(address)
    saved = {row["a request"]: row["all-in"] for row in saved_table(page, "Cost by its parts")}
    assert saved.pop(report.baseline["name"]) == "4.0"
    assert saved == {name: str(row.cost.all_in) for name, row in report.designs.items()}


def test_the_report_fits_a_phone_and_follows_a_dark_theme(page, shop):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(shop[0])
    expect(page.locator(".lamp.lit")).to_have_count(2)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    paper = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/))"
    assert page.evaluate(paper) > 200
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(paper) < 50


def test_markup_stays_text_and_a_formula_stays_inert(page, desk, show, stays_text):
    show(desk("marked").run_sync())
    stays_text("study", "=1+1", "id")
    stays_text("input", "result", "error", "reply", "Expected:", within="#bench")
    assert saved_table(page, "Outcomes")[0]["design"] == f"'=1+1 {desk('MARKUP')}"


def test_a_notebook_shows_the_report_in_a_frame_of_its_own(page, desk, stays_text):
    page.set_content(f"<main>{desk('marked').run_sync()._repr_html_()}</main>")
    expect(page.frame_locator("iframe").locator(".lamp.lit")).to_have_count(2)
    frame = page.frame_locator("iframe")
    frame.get_by_role("button", name="Step", exact=True).click()
    expect(frame.locator("#counter")).to_contain_text("step 1 of")
    frame.locator("td a").first.click()  # a link stays within the frame
    expect(frame.locator("#counter")).not_to_contain_text("step 1 of")
    expect(frame.locator("#bench")).to_be_focused()
    assert page.locator("main > *").count() == 1
    stays_text()


@tool.read
def long_text(text: str) -> str:
    return text * 100_000


@flow
async def asking(text: str) -> str:
    await long_text("x")
    return await ask("Say yes.", text)


def small_study(**changes):
    cases = [Case(id=f"c{n}", input=f"question {n}", expected="yes") for n in range(3)]
    model = ScriptedModel(lambda request: "yes")
    return replace(Study(designs={"a": asking}, cases=cases, models=[model], repeats=1), **changes)


def test_an_unknown_fee_is_never_shown_as_zero_and_long_text_is_cut(page, show):
    show(small_study().run_sync())
    expect(page.locator(".fees")).to_have_text(["unknown", "unknown"])
    expect(lanes(page)[0].locator(".transcript")).to_contain_text("(98,000 more characters)")
    assert saved_table(page, "Cost by its parts")[0]["model fees"] == "unknown"


def test_the_bench_counts_fees_at_the_price_that_the_report_uses(page, show):
    report = small_study().run_sync(price_as="openai:gpt-4o")
    show(report)
    fees = lanes(page)[0].locator(".fees")
    expect(fees).to_contain_text("$0.0000")
    at_the_end = fees.inner_text()
    press(page, "Back")
    expect(fees).to_have_text(at_the_end)
    own = Model("chat:own", base_url="http://127.0.0.1:1", price=Price(input=1e6, output=0))
    report = small_study().run_sync(price_as=own)
    show(report)
    expect(fees).to_have_text(f"${report.trials[0].usage.input_tokens}.00")


def test_a_hybrid_shows_its_stations_and_then_its_agent(page, show):
    @flow
    async def planned(text: str) -> str:
        await long_text("x")
        hand_off("no path fits", off_path=True)

    hybrid = fallback(planned, Agent("Say yes.", tools=[long_text], name="helper"))
    show(small_study(designs={"hybrid": hybrid}).run_sync())
    lane = lanes(page)[0]
    expect(lane.locator(".stations b")).to_have_text(["long_text", "planned", "helper"])
    expect(lane.locator(".stations .broke")).to_contain_text("no path fits")
    expect(lane.locator(".budget")).to_have_text("1 of 12 calls")
    expect(lane.locator(".tools .used")).to_have_count(0)  # code called it, and the agent did not


def test_each_design_is_crossed_with_each_model(page, show):
    models = [ScriptedModel(lambda request, say=say: say, name=say) for say in ("yes", "no")]
    show(small_study(designs={"a": asking, "b": asking}, models=models).run_sync())
    rows = saved_table(page, "Designs by models")
    assert [(row["all-in a request"], row["a"], row["b"]) for row in rows] == [
        ("scripted:yes", "0.0", "0.0"),
        ("scripted:no", "25.0", "25.0"),
    ]
    expect(lanes(page)[1].locator(".design :checked")).to_have_text("b@yes")


def test_a_report_whose_runs_are_gone_keeps_its_outcomes(page, show, tmp_path):
    show(Report.from_json(small_study().run_sync().to_json()), journal=tmp_path / "other.db")
    expect(lanes(page)[0].locator(".lamp")).to_contain_text("no longer holds it")
    expect(lanes(page)[0].locator(".badge")).to_have_text("correct")


def test_runs_past_the_size_limit_are_left_out_and_the_page_says_so(page, show, monkeypatch):
    monkeypatch.setattr(bench, "MOST_BYTES", 1)
    report = small_study().run_sync()
    show(report)
    expect(lanes(page)[0].locator(".lamp")).to_contain_text("Finished")
    page.locator("#grid button").last.click()
    expect(lanes(page)[0].locator(".lamp")).to_contain_text("no room")
    expect(lanes(page)[0].locator(".id")).to_have_text(report.by_case[-1].designs["a"].runs[0])
    expect(lanes(page)[0].locator(".badge")).to_have_text("correct")


def test_a_study_with_nothing_scored_shows_no_cost(page, show):
    show(small_study(grade=lambda case, result: 1 / 0).run_sync())
    expect(page.locator("h1")).to_contain_text("No verdict")
    expect(page.locator(".facts b")).to_have_count(0)
    expect(page.locator("#grid .unscored")).to_have_count(3)


def test_marks_that_reorder_text_are_spelled_out(tmp_path):
    cases = [Case(id="c", input="pay \u202e001", expected="yes")]
    write_html(small_study(cases=cases).run_sync(), tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text("utf-8")
    assert "\u202e" not in text
    assert "pay \\u202e001" in text


def test_a_path_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(TurnoutError, match=r"Cannot write .*missing"):
        write_html(small_study().run_sync(), tmp_path / "missing" / "report.html")


def test_the_estimate_marks_its_crossover_and_says_that_nothing_was_measured(
    page, turnout, tmp_path
):
    turnout("estimate", "--set", "recovery=0.2", "--html", "estimate.html")
    page.goto((tmp_path / "estimate.html").as_uri())
    expect(page.locator(".source")).to_contain_text("Nothing here was measured")
    expect(page.locator(".mark")).to_have_text("crossover 18.1%")
    plot, mark = (page.locator(name).first.bounding_box() for name in (".plot", ".mark"))
    assert (mark["x"] - plot["x"]) / plot["width"] == pytest.approx(0.181, abs=0.003)
