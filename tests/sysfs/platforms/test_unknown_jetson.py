"""A Jetson that no profile describes never falls to a general platform, which knows nothing of what hangs it."""

import pytest

import bofl
from benchmarks.agents import write_tree
from bofl_sysfs import discover
from bofl_sysfs.bundle import RecordedFiles
from bofl_sysfs.emulator import emulate
from rigs import put, read_tree

COMPATIBLE = "/proc/device-tree/compatible"


@pytest.mark.parametrize(
    "sign",
    [
        {COMPATIBLE: "acme,carrier\0nvidia,tegra999"},
        {"/etc/nv_tegra_release": "# R36"},
        {"/etc/nvpmodel.conf": ""},
        {"/sys/devices/soc0/family": "Tegra"},
        {"/sys/module/nvgpu/refcnt": "1"},
        {"/sys/kernel/debug/bpmp/debug/clk/emc/rate": "1"},
        {COMPATIBLE: "radxa,rock-5b", "/etc/bofl/board.toml": "title ="},
    ],
    ids=lambda sign: list(sign)[-1],
)
def test_any_one_sign_of_a_jetson_keeps_every_clock_from_being_set(sign):
    clocks = {path: text for path, text in emulate("orin-nano").contents.items() if "freq" in path}
    board = discover(RecordedFiles({**clocks, **sign}))
    assert (board.known, board.mode, "/etc/bofl/board.toml" in board.problems[0]) == (False, "times", True)
    assert {name: board.usable_levels(knob, 0) for name, knob in board.knobs.items()} == {"cpu": [], "gpu": []}


def test_a_grace_server_is_no_jetson_though_its_chip_is_a_tegra():
    device = discover(RecordedFiles({"/sys/devices/soc0/family": "Tegra", "/sys/devices/soc0/soc_id": "36"}))
    assert (device.known, device.title) == (True, "PC")


def test_the_agent_measures_it_writes_nothing_and_says_how_to_describe_it(tmp_path, start_agent):
    root = write_tree(emulate("orin-nano"), tmp_path)
    put(root, "/proc/device-tree", compatible="nvidia,p2371-2180\0nvidia,tegra999")
    first, agent = read_tree(root), start_agent("--root", root)
    with bofl.Round(batches=1, deadline=60, task="t") as pace:
        assert (agent.status()["pinned"], read_tree(root)) == (None, first)
        pace.step()
    assert (pace.report.paced, "describe it in /etc/bofl/board.toml" in pace.report.reason) == (False, True)
    assert "VDD_IN, VDD_CPU_GPU_CV" in agent.log.read_text()
