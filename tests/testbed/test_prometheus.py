"""The page /metrics, as Prometheus reads it."""

import contextlib
import json
import shutil
import subprocess
import time
import urllib.request

from benchmarks.agents import wait_for
from benchmarks.collector import rig
from bofl.testbed.launch.machine import free_ports
from bofl.testbed.processes import Processes
from dashboard_rigs import NASTY
from rigs import needs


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
