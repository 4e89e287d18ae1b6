"""`bofl node` under a real SuperLink."""

import json
import shutil

import psutil

from benchmarks.agents import wait_for
from benchmarks.fleet.live import APP
from bofl.testbed.launch.deployment import Deployment
from bofl.testbed.launch.job import Board, Job
from bofl.testbed.processes import START_SECONDS, Processes

# Flower's watch of its parent raises a signal in a thread, which does not wake the main one from a long sleep.
STALLS_IN_STEPS = """
class time:
    def sleep(seconds, sleep=time.sleep):
        for _ in range(int(seconds * 10)):
            sleep(0.1)
"""


def test_a_warm_message_and_the_fork_server_end_with_a_node_that_is_killed(quick_table, tmp_path, short_dir):
    app = shutil.copytree(APP, tmp_path / "app")
    with (app / "regression/client_app.py").open("a") as stream:
        stream.write(STALLS_IN_STEPS)
    run = {"name": "run", "nodes": 2, "rounds": 2, "config": {"stall-round": 2, "stall-seconds": 600}}
    config = {"runs": json.dumps([run]), "batches": 2, "out": str(tmp_path)}
    job = Job(app=str(app), boards=[Board(emulate=f"tx2:{quick_table}")] * 2, config=config, policy="max")
    with Processes(tmp_path, {}) as processes:
        Deployment(job, "killed", processes, short_dir, lambda *_: "", print).start()
        log = processes.log_path("node-0")
        processes.wait_until(lambda: log.read_text().count("elements received") == 2, START_SECONDS, "node-0")
        node = psutil.Process(processes.running["node-0"].pid)
        family = alive(node.children(recursive=True))
        assert (len(family) >= 3, log.read_text().count("bofl node:")) == (True, 1)
        node.kill()
        processes.running["node-0"].wait()
        wait_for(lambda: not alive(family))


def alive(processes):
    return [one for one in processes if one.is_running() and one.status() != "zombie"]
