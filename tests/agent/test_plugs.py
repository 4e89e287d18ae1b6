"""A whole agent that takes its power from a smart plug."""

import pytest

import bofl
from benchmarks.agents import wait_for
from plug_rigs import PASSWORD, Tasmota, password_file


def measured_round(plug, requests):
    """A round that lasts for so many of the plug's readings."""
    with bofl.Round(batches=1, policy="governor") as pace:
        asked = len(plug.paths)
        wait_for(lambda: len(plug.paths) >= asked + requests)
        pace.step()
    return pace.report


def test_a_plug_gives_a_rounds_energy_at_the_wall_and_its_password_is_kept_nowhere(start_agent, tmp_path, short_dir):
    (root := tmp_path / "machine").mkdir()
    with Tasmota([3, 40], PASSWORD) as plug:
        table = f'kind = "tasmota"\naddress = "{plug.address}"\nchannel = 1\nperiod_seconds = 0.5\n'
        agent = start_agent("--root", root, config=f'[meter]\n{table}password_file = "{password_file(tmp_path)}"')
        report = wait_for(lambda: (one := measured_round(plug, 4)).joules and one)  # a busy machine can leave a gap
        assert (report.joules, report.covers) == (pytest.approx(40 * report.seconds, rel=0.05), "wall")
        kept = [path.read_text(errors="replace") for path in short_dir.rglob("*") if path.is_file()]
        assert PASSWORD[:4] not in f"{kept} {agent.status()} {report}"
