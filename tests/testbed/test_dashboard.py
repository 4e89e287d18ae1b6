"""The dashboard's pages in headless Chromium. SCREENSHOTS names a folder to keep pictures in."""

import csv
import json
import signal
import socket
import threading
import time
import urllib.error
import urllib.parse

import pytest
import uvicorn
from selenium.webdriver import ActionChains, Keys

import dashboard_rigs as lab
from benchmarks.agents import wait_for
from benchmarks.collector import rig
from bofl.testbed import store
from bofl.testbed.web.app import make_app
from dashboard_rigs import NASTY
from testbed import made_up

PAGES = {
    "jobs": "jobs",
    "job": "job?id=lossy&target=95&hold=2",
    "round": "round?id=first&round=2",
    "compare": "compare?id=sweep&id=first&target=90&hold=2",
    "fleet": "fleet",
    "board": f"board?{urllib.parse.urlencode({'name': NASTY})}",
}
DASH = "\N{EN DASH}"


@pytest.fixture(scope="module")
def seeded(tmp_path_factory):
    collector = rig.Collector(tmp_path_factory.mktemp("dashboard"))
    try:
        lab.seed(collector)
        wait_for(lambda: collector.view("job", id="mixed")["joules"])
        yield collector
    finally:
        collector.stop()
    assert "Traceback" not in collector.log.read_text(), collector.log.read_text()


@pytest.fixture
def visit(seeded, browser):
    """Opens a page, and waits for the words. No test may leave markup from a name, or an error, behind."""

    def go(page, *words, phone=False):
        browser.open(f"{seeded.url}/#{page}", phone)
        refresh(browser)
        browser.shows(*words)
        assert browser.texts("main img, main svg a, a[href=x]") == []

    yield go
    assert [error for error in browser.errors() if "Failed to load resource" not in error] == []


def refresh(browser):
    """Wait for an answer that is asked for after now. A tab that is shown again asks at once."""
    count = 'return Number(document.querySelector("main").dataset.updates ?? 0)'
    before = browser.js(f'document.dispatchEvent(new Event("visibilitychange")); {count}')
    wait_for(lambda: browser.js(count) not in (0, before), 30)


def rows(browser, section):
    script = """return [...document.querySelectorAll(`section[key="${arguments[0]}"] tbody tr`)]
        .map((row) => [...row.cells].map((cell) => cell.innerText.replace(/\\s+/g, " ").trim()))"""
    return browser.js(script, section)


def drawn(browser, plot, what="data"):
    """What Plotly holds of a plot."""
    return browser.js(f'return document.querySelector("#{plot} .js-plotly-plot").{what}')


def enter(browser, name, text):
    field = browser.find(f"input[name={name}]")
    field.send_keys(Keys.CONTROL, "a")
    field.send_keys(text, Keys.ENTER)


def follow(browser, selector, text, *words):
    browser.find(selector, text).click()
    browser.shows(*words)


def drag(browser, plot):
    area = browser.find(f"#{plot} .nsewdrag")
    browser.js('arguments[0].scrollIntoView({ block: "center" })', area)
    moves = ActionChains(browser.driver, duration=0).move_to_element_with_offset(area, -100, 0).click_and_hold()
    moves.move_by_offset(60, 0).move_by_offset(60, 0).release().perform()


def test_a_healthy_job_shows_its_figures_and_what_it_ran_with(visit, browser):
    visit("job?id=first", NASTY, "8.0%whole job's saving vs governors15.0%whole job's saving vs top clocks11.1%")
    browser.shows("5.38 kJwhole energy210 MBtraffic", "learning-rate0.03", "commit0a1b2c3")
    for branch in ("server", "packages"):
        follow(browser, "summary", branch, "packages")
    refresh(browser)
    browser.shows("torch2.5.1")
    assert browser.texts(".warning, .marked") == []
    assert ["validation", "756 J", "14.1%", "21 s", "18.0 W"] in rows(browser, "Energy by stage")
    assert ["train, reply", "14", "5 MB", "70 MB"] in rows(browser, "Messages")
    assert [row[:2] for row in rows(browser, "Boards")] == [[NASTY, "orin-nano 15W"], ["b", "tx2 15W"]]
    assert ["server/loss", "0.69315", "0.061875", "0.061875", "0.69315"] in rows(browser, "Metrics and targets")
    browser.screenshot("healthy")


def test_each_lost_round_has_its_cause_and_leads_to_that_time_on_the_board(visit, browser):
    visit("job?id=lossy", "Rounds 4 to 10 lost every update.", "7.09 kJwhole energy")
    browser.screenshot("lossy")
    listed = rows(browser, "Rounds")
    assert browser.texts("tr.marked td:first-child") == [f"Round {number}" for number in lab.LOST]
    assert [row[1] for row in listed] == ["2 of 2"] * 3 + ["0 of 2"] * 7 + ["2 of 2"] * 2
    assert "slow was still busy with round 4" in listed[4][-1]
    assert "its reply never came" in listed[4][-1]
    assert "8 s" in listed[1][-1], "the gap in one board's samples"
    assert sum(sum(filter(None, bars["y"])) for bars in drawn(browser, "energy_by_round")) == pytest.approx(7090, abs=5)
    assert len(drawn(browser, "metric_by_energy")[0]["x"]) == lab.LOSSY_ROUNDS
    browser.find("input[name=only]").click()
    wait_for(lambda: len(rows(browser, "Rounds")) == len(lab.LOST))

    follow(browser, "tr[key='8'] a", "slow", "late training", "had no time left when it began to train")
    assert [row[4] for row in rows(browser, "Rounds in this time") if row[0] == "Round 8 lossy"] == ["0 s"]
    assert "Round 1 lossy" not in [row[0] for row in rows(browser, "Rounds in this time")]
    follow(browser, "td a", "Round\xa08", "Timeline of round 8", "0 of 2updates used")
    browser.screenshot("round")
    names = drawn(browser, "timeline", "layout.yaxis.ticktext")
    training = next(trace for trace in drawn(browser, "timeline") if trace["name"] == "training")
    spans = {names[row]: span for row, *span in zip(training["y"], training["base"], training["x"], strict=True)}
    assert spans == {"slow": pytest.approx([0, 30], abs=0.1), "cut-off": pytest.approx([4.5, 10.5], abs=0.1)}
    assert drawn(browser, "timeline", "layout.shapes[0].x0") == pytest.approx(22.5, abs=0.1), "the deadline"
    follow(browser, "a", "Next round", "Timeline of round 9")


def test_a_target_is_taken_as_people_write_it_and_a_bad_one_is_named_beside_its_field(visit, browser):
    visit("job?id=first&target=0.9", "180 stime to the target4.61 kJwhole energy to the target3.17 kJenergy above idle")
    enter(browser, "hold", "1")
    for typed, words in [("93", "180 s"), ("91%", "60 s"), ("0.99", "not reached")]:
        enter(browser, "target", typed)
        browser.shows(f"{words}time to the target")
    for typed, words in [("-1", "-1 is no target"), ("high", "'high' is no target")]:
        enter(browser, "target", typed)
        browser.shows(words, within=".warning")
        assert len(rows(browser, "Rounds")) == 7
    follow(browser, "td a", "server/loss", "server/loss against time")
    assert [browser.find(f"[name={name}]").get_property("value") for name in ("metric", "target")] == [
        "server/loss",
        "",
    ]
    enter(browser, "target", "0.08")
    browser.shows("180 stime to the target")


def test_a_metrics_least_and_greatest_count_its_value_before_the_first_round(collector, report):
    began_at = time.time() - 400
    first, *records = rig.server_records("job", "job", began_at, [0.5, 0.9], 1)
    initial = {"kind": "step", "at": began_at, "seconds": 2, "job": "job", "round": 0, "name": "server_evaluate"}
    report(collector, "server", [first, {**initial, "accuracy": 0.1}, *records], None)
    row = json.loads(collector.get("/page/job", id="job"))["metrics"]["rows"][0]
    assert [row[name] for name in ("first", "least", "greatest")] == ["10%", "10%", "90%"]


@pytest.mark.parametrize(
    ("initial", "accuracies", "shown"),
    [(0.9, [40.0, 1.0], "1.0%"), (1.2, [0.8], "0.8%"), (0.1, [0.5, 1.0], "100.0%"), (0.1, [0.0], "0.0%")],
)
def test_a_jobs_last_accuracy_is_read_in_the_unit_of_its_others(collector, report, browser, initial, accuracies, shown):
    began_at = time.time() - 400
    first, *records = rig.server_records("job", "job", began_at, accuracies, 1)
    step = {"kind": "step", "at": began_at, "seconds": 2, "job": "job", "round": 0, "name": "server_evaluate"}
    report(collector, "server", [first, {**step, "accuracy": initial}, *records], None)
    browser.open(f"{collector.url}/#job?id=job", False)
    browser.shows(f"rounds{shown}accuracy")
    browser.open(f"{collector.url}/#jobs", False)
    browser.shows("Tick jobs to compare them")
    assert browser.texts('td[data-heading^="Accuracy"]') == [shown]


def test_a_restart_and_a_node_that_sent_no_data_are_named_wherever_they_count(collector, report, browser):
    both = [("1", "used"), ("2", "used")]
    first = [made_up.start(0), *made_up.served(1, 0, 10, both), *made_up.served(2, 10, 20, both)]
    report(collector, "a", [*made_up.trained(1, 1, 6), *made_up.samples(0, 41)])
    report(collector, "server", [*first, made_up.start(30), *made_up.served(2, 31, 40, both)], None)
    browser.open(f"{collector.url}/#job?id={made_up.JOB}", False)
    browser.shows("Round 2 had a restart of the server.", "also has 200 B of messages that a restart undid")
    browser.open(f"{collector.url}/#round?id={made_up.JOB}&round=1", False)
    browser.shows("Timeline of round 1", "Energy covers the board. Energy leaves out at least 1 of the nodes")
    assert f'bofl_job_energy_is_lower_bound{{job_id="{made_up.JOB}"}} 1.0' in collector.get("/metrics").decode()


def test_a_sweep_is_compared_by_its_means_and_against_its_baseline(visit, browser):
    visit("jobs", "digits policy=max", "≥ 1.66 kJ", "unlike meters, 1 left out")
    assert sum("emulated" in row for row in browser.texts("tbody tr")) == 6
    follow(browser, "td a", "Compare its sweep", "6 jobs in 2 cases", "paired by seed")
    # A round costs 60 J and 216 J times the scale, and Student's t for three repeats is 4.303.
    assert rows(browser, "Whole energy") == [
        ["policy=max 3 of 3 repeats", "893 J 732 J to 1,050 J", "baseline"],
        ["policy=adaptive 3 of 3 repeats", "698 J 559 J to 838 J", "-21.8% -30.8% to -12.8%"],
    ]
    assert "emulated" in browser.text("h1")
    bars = next(trace for trace in drawn(browser, "totals") if trace["xaxis"] == "x2" and "error_x" in trace)
    assert bars["error_x"]["array"] == pytest.approx([161, 139], abs=1)
    browser.screenshot("compare")
    browser.find("select[name=baseline] option", "policy=adaptive").click()
    browser.shows("+27.8%")
    visit("compare?id=sweep&baseline=policy%3Dmin&target=90&hold=2", "No case is 'policy=min'", "-21.8%")
    assert rows(browser, "Each job to the target")[0] == ["policy=max, seed 0", "3", "90 s", "828 J", "468 J"]


def test_ticked_jobs_of_one_name_are_told_apart_and_an_unknown_id_is_named(visit, browser):
    visit("jobs")
    for job in ("first", "second"):
        browser.find(f"input[value={job}]").click()
    follow(browser, "a.button", "Compare the 2 ticked jobs", "Accuracy against time")
    assert browser.texts("#metric_by_time .legend button") == [f"{NASTY} (first)", f"{NASTY} (second)"]
    assert [row[0].rpartition(" ")[2] for row in rows(browser, "Jobs")] == ["learning-rate=0.03", "learning-rate=0.1"]
    visit("compare?id=second&id=mixed&id=nonesuch", '"nonesuch"', "a sum over unlike meters")
    visit("job?id=nonesuch", "No job 'nonesuch' has reported")
    visit("nonesuch", "no such page")


def test_boards_without_a_meter_or_with_other_knobs_show_what_they_have(seeded, visit, browser):
    visit("job?id=mixed", "1 for the processor package and a card), and leaves out vm")
    assert ["vm", "pc", "no meter", "0 of 3", "54 s", DASH] in [row[:6] for row in rows(browser, "Boards")]
    follow(browser, "td a", "vm", "It has no meter", "CPU load")
    assert "Power (W)" not in browser.text()
    knobs = {"cpu_little_hz": 10**9, "gpu_hz": None, "npu_hz": 8 * 10**8, "limit_watts": 250}
    samples = [{**rig.sample(time.time() + ahead, 17.5), "knobs": knobs} for ahead in (-0.3, 0)]
    lab.push(seeded, "odd", samples)
    visit("board?name=odd", "CPU little clock", "npu clock", "Clocks (MHz)", "Knobs (watts)")
    assert "GPU clock" not in browser.text()
    browser.open(f"{seeded.url}/#fleet?state=reporting")

    def listed():
        lab.push(seeded, "odd", [{**samples[0], "at": time.time()}])
        refresh(browser)
        return "CPU little 1000 MHz, npu 800 MHz, limit 250 watts" in browser.text("tbody")

    wait_for(listed)
    lab.push(seeded, "odd", [{"kind": "stop", "at": time.time()}])
    visit("fleet?search=odd", "stopped", f"{DASH}their power")
    assert "17.5 W" not in browser.text()


def test_a_long_list_says_how_long_it_is_and_leads_to_the_rest(visit, browser):
    visit("board?name=veteran&seconds=3600", "1 to 25 of 60 rounds")
    follow(browser, ".pager a", "Last", "51 to 60 of 60 rounds")
    assert len(rows(browser, "Rounds in this time")) == 10
    visit("fleet?boards_from=25", "26 to ")
    browser.find("input[type=search]").send_keys("spare")
    browser.shows("1 to 25 of 30 boards")


def test_a_refresh_keeps_the_focus_typed_text_a_click_the_scroll_and_a_zoom(seeded, visit, browser):
    def grow(number):
        """Have the job end another round, which changes every figure and plot."""
        records = list(lab.server_records("live", "live", began_at, [0.5 + one / 100 for one in range(number)]))
        lab.push(
            seeded, "server", [one for one in records if one.get("round", 1) == number and one["kind"] != "end"], None
        )

    began_at = time.time() - 200
    grow(1), grow(2)
    visit("job?id=live", "2rounds")
    drag(browser, "metric_by_time")
    zoom = drawn(browser, "metric_by_time", "layout.xaxis.range")
    assert zoom[1] - zoom[0] < 15
    browser.find("#time_by_round .legend button", "the rest").click()
    (field := browser.find("input[name=target]")).send_keys("9")
    place = browser.js("return arguments[0].getBoundingClientRect().top", field)
    grow(3)
    refresh(browser)
    browser.shows("3rounds")
    ActionChains(browser.driver).send_keys("5").perform()
    assert field.get_property("value") == "95"
    assert browser.js("return arguments[0].getBoundingClientRect().top", field) == pytest.approx(place, abs=1)
    assert drawn(browser, "metric_by_time", "layout.xaxis.range") == zoom
    assert "the rest" not in [trace["name"] for trace in drawn(browser, "time_by_round")]

    visit("jobs")
    assert browser.driver.current_url.endswith("#jobs"), "what was typed stays with its own page"
    ActionChains(browser.driver, duration=0).click_and_hold(browser.find("td a", "mixed")).perform()
    lab.push(seeded, "server", [lab.launch("newest", "newest", time.time())], None)  # which would push that row down
    asked = 'return performance.getEntriesByType("resource").length'
    before = browser.js(f'document.dispatchEvent(new Event("visibilitychange")); {asked}')
    wait_for(lambda: browser.js(asked) > before)
    ActionChains(browser.driver).release().perform()
    browser.shows("mixed", within="h1")


def test_a_drag_on_a_boards_history_asks_for_that_time(visit, browser):
    visit(PAGES["board"], "300 s up to", "Pareto front", "top clocks", "GPU clock", "VDD_SOC")
    browser.screenshot("board")
    assert len(drawn(browser, "history", "layout.shapes")) == 2 * 7
    drag(browser, "history")
    asked = wait_for(lambda: urllib.parse.parse_qs(browser.driver.current_url.partition("?")[2]).get("seconds"))
    assert 25 < float(asked[0]) < 40


@pytest.mark.parametrize("page", PAGES)
def test_on_a_phone_all_is_on_the_screen_and_a_swipe_on_a_plot_scrolls(visit, browser, page):
    visit(PAGES[page], phone=True)
    browser.screenshot(f"{page}-phone")
    assert browser.overflow() == []
    if plot := {"job": "energy_by_round", "board": "history"}.get(page):
        area, shown = browser.find(f"#{plot} .nsewdrag"), drawn(browser, plot, "layout.xaxis.range")
        before = browser.js('arguments[0].scrollIntoView({ block: "center" }); return scrollY', area)
        for kind, points in [("Start", [0]), *(("Move", [step]) for step in range(1, 5)), ("End", [])]:
            touches = [{"x": 200 + 5 * step, "y": 420 - 20 * step} for step in points]
            browser.devtools("Input.dispatchTouchEvent", type=f"touch{kind}", touchPoints=touches)
        wait_for(lambda: browser.js("return scrollY") > before + 30, 30)
        assert drawn(browser, plot, "layout.xaxis.range") == shown


def test_a_plots_links_give_what_it_shows_as_csv_and_as_a_pdf_with_truetype_fonts(seeded, visit, browser):
    def download(plot, kind):
        link = urllib.parse.urlsplit(browser.find(f"#{plot} header a", kind).get_property("href"))
        return seeded.get(link.path, **dict(urllib.parse.parse_qsl(link.query)))

    visit("job?id=first&metric=loss")
    assert browser.texts("figure header a") == ["PDF", "CSV"] * len(browser.texts(".js-plotly-plot"))
    table = list(csv.DictReader(download("metric_by_round", "CSV").decode("utf-8-sig").splitlines()))
    assert [float(row["value"]) for row in table] == pytest.approx(drawn(browser, "metric_by_round")[0]["y"])
    assert table[0]["quantity"] == "server/loss"
    for page, plots in {"round": ["timeline"], "board": ["history", "front"]}.items():
        visit(PAGES[page])
        for plot in plots:
            assert download(plot, "CSV").count(b"\n") > 10
            assert b"/FontFile2" in (document := download(plot, "PDF"))
            assert b"/Type3" not in document
    with pytest.raises(urllib.error.HTTPError) as refusal:
        seeded.get("/plot/round/history.pdf", id="first", round=1)
    assert b"its plots, as pdf or csv, are timeline" in refusal.value.read()


def test_a_hung_collector_shows_as_such_until_it_answers_again(seeded, visit, browser):
    visit("fleet", "boards reporting")
    seeded.process.send_signal(signal.SIGSTOP)
    try:
        browser.shows("The collector does not answer. These figures are from", within="body.stale #trouble")
        browser.screenshot("hung")
    finally:
        seeded.process.send_signal(signal.SIGCONT)
    wait_for(lambda: browser.texts("body.stale, #trouble:not(:empty)") == [])


def test_the_token_signs_in_by_link_or_by_form_and_leads_to_the_page_that_was_asked_for(seeded, browser):
    engine, problems = store.open_database(seeded.database, create=False), [None]
    server = uvicorn.Server(
        uvicorn.Config(make_app(engine, "right", {}, lambda: problems[-1]), log_config=None, ws="none")
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, thread = (
            f"http://127.0.0.1:{listener.getsockname()[1]}/",
            threading.Thread(target=server.run, args=([listener],)),
        )
        thread.start()
        try:
            browser.open(f"{url}#fleet")
            enter(browser, "token", "wrong")
            wait_for(lambda: browser.texts("[role=alert]:not([hidden])"))
            enter(browser, "token", " right ")
            browser.shows("boards reporting")
            assert (browser.driver.current_url, browser.js("return document.cookie")) == (f"{url}#fleet", "")
            problems.append("The collector has stored nothing for 9 s.")
            refresh(browser)
            assert browser.text("body.stale #trouble") == problems[-1]
            browser.driver.delete_all_cookies()
            browser.shows("You are signed out")
            browser.open(f"{url}?token=right#jobs")
            browser.shows("digits policy=max")
            assert browser.driver.current_url == f"{url}#jobs"
        finally:
            browser.driver.delete_all_cookies()
            server.should_exit = True
            thread.join()
            engine.dispose()
