"""The pages in headless Chromium, and /metrics in Prometheus. SCREENSHOTS names a folder to keep pictures in."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import time
import urllib.request

from selenium.common.exceptions import WebDriverException

from benchmarks.agents import wait_for
from benchmarks.collector import rig
from bofl.testbed.launch.machine import free_ports
from bofl.testbed.processes import Processes
from rigs import needs

NASTY = '<img src=x onerror=alert(1)><a href="x">"\\&amp;%{x}'


def test_every_page_draws_live_and_names_stay_text(collector, report_job, report, browser):
    browser = browser.driver

    def shows(*words):
        def found():
            with contextlib.suppress(WebDriverException):
                main = browser.find_element("css selector", "main[data-updates]")
                return all(word in main.get_property("textContent") for word in words)

        wait_for(found, 30)
        assert browser.find_elements("css selector", "main img, main svg a") == []
        if folder := os.environ.get("SCREENSHOTS"):
            page = re.sub(r"\W+", "-", browser.current_url.partition("#")[2])[:20]
            browser.save_screenshot(f"{folder}/{page or 'empty'}.png")

    def click(selector, text=""):
        browser.execute_script(
            "[...document.querySelectorAll(arguments[0])].filter((one) => one.textContent.includes(arguments[1]))"
            ".forEach((one) => one.click())",
            selector,
            text,
        )

    browser.get(collector.url)
    shows("No job has reported yet")
    report_job(collector, "first", (NASTY, "b"), name=NASTY, task=NASTY, ago=500)
    report_job(collector, "second", (NASTY, "b"), scale=0.8, task=NASTY, ago=215)
    click("nav a", "Jobs")
    shows(NASTY, "second", "5.38 kJ", "94.0%", "8.0% / 15.0%11.1% / 20.0%", "210 MB")
    click("input[type=checkbox]")
    click("button")
    shows("side by side", "Accuracy against time", "8.0% / 15.0%", "2.65 kJ")
    assert NASTY in [one.get_property("textContent") for one in browser.find_elements("css selector", ".legendtext")]
    browser.get(f"{collector.url}/#job?id=first&target=0.9")
    shows("3 mintime to accuracy", "3.17 kJenergy to accuracy", "3,890")
    shows("8.0%whole job's saving vs governors15.0%whole job's saving vs top clocks11.1%training's")
    shows("validation756 J14.1%21 s18.0 W", "train, reply145 MB70 MB")
    assert len(browser.find_elements("css selector", ".bars .point")) == (8 + 1 + 2) * 7
    click("td a", NASTY)
    shows(NASTY, "Pareto front", "top clocks", "GPU clock", "VDD_SOC", "evaluateused3.0 s24 J5 MB300 B")
    assert len(browser.find_elements("css selector", ".shapelayer path")) == 2 * 7
    click("nav a", "Fleet")
    shows(NASTY, "2 of 2boards", "exploitation", "0 of 14")
    report(collector, "new", [rig.sample(time.time(), 17.5)])
    shows("3 of 3boards", "17.5 W")
    five = {"cpu_big_hz": 2 * 10**9, "cpu_little_hz": 10**9, "gpu_hz": None, "mem_hz": 10**9, "limit_watts": 250}
    for name, knobs in {"two": {"cpu_hz": 10**9, "npu_hz": 8 * 10**8}, "five": five}.items():
        report(collector, name, [{**one, "knobs": knobs} for one in rig.board_records("third", time.time() - 60, 2)])
    shows(*(words.replace(" ", "\xa0") for words in ("npu 800 MHz", "CPU little 1000 MHz", "limit 250 watts")))
    click("td a", "two")
    shows("CPU clock", "npu clock")
    assert "GPU clock" not in browser.find_element("css selector", "main").get_property("textContent")
    click("nav a", "Fleet")
    shows("5 of 5boards")
    click("td a", "five")
    shows("CPU little clock", "Clocks (MHz)", "Knobs (watts)")

    began_at = time.time() - 95
    report(collector, "server", rig.server_records("mixed", "mixed", began_at, [0.9] * 3, 3), None)
    for node, (name, covers) in enumerate({"orin": "board", "desk": "package+card", "vm": None}.items()):
        records = rig.with_meter(rig.board_records("mixed", began_at, 3, node=node), covers)
        report(collector, name, records, "orin-nano" if covers == "board" else "pc")
    click("nav a", "Fleet")
    shows("unlike meters", "leaves out vm, whose power", "no meter3.0%")
    click("nav a", "Jobs")
    shows("≥ 1.66 kJ", "unlike meters, 1 left out")
    browser.get(f"{collector.url}/#compare?id=second&id=mixed")
    shows("second: Energy covers the board. mixed: Energy is a sum over unlike meters")
    browser.get(f"{collector.url}/#job?id=mixed")
    shows(
        "1 for the processor package and a card), and leaves out vm",
        "vmpcno meter3054 s\N{EN DASH}",
        "training756 J45.7%32 s12.0 W",
    )
    click("td a", "vm")
    shows("It has no meter", "CPU load", "evaluateused3.0 s\N{EN DASH}")
    assert "Power (W)" not in browser.find_element("css selector", "main").get_property("textContent")
    assert browser.get_log("browser") == []
    collector.stop()
    wait_for(lambda: "does not answer" in browser.find_element("id", "trouble").text)


@needs(shutil.which("prometheus"), "Prometheus")
def test_prometheus_scrapes_the_metrics(collector, report_job, report, tmp_path):
    report_job(collector, boards=(NASTY, "b"))
    report(collector, NASTY, [rig.sample(time.time(), 17.5)])
    subprocess.run(["promtool", "check", "metrics"], input=collector.get("/metrics"), check=True)
    port, scrape = next(free_ports(1)), {"job_name": "bofl", "static_configs": [{"targets": [collector.url[7:]]}]}
    (tmp_path / "config.yml").write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [scrape]}))

    def query(name):
        with contextlib.suppress(OSError):
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            results = json.load(opener.open(f"http://127.0.0.1:{port}/api/v1/query?query={name}"))["data"]["result"]
            return {one["metric"].get("board"): float(one["value"][1]) for one in results}

    with Processes(tmp_path, {}) as processes:
        flags = ["--config.file=config.yml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"]
        processes.start("prometheus", ["prometheus", *flags], cwd=str(tmp_path))
        assert wait_for(lambda: query("bofl_board_power_watts")) == {NASTY: 17.5}, "b has gone quiet"
        assert query("bofl_board_rounds_total") == {NASTY: 7, "b": 7}
