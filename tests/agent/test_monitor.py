import itertools

import pytest

from benchmarks.agents import wait_for
from bofl_agent.monitor import Monitor
from bofl_sysfs import BoardError, RealFiles, discover
from bofl_sysfs.meters import Counter, polled
from rigs import put

GPU = "/sys/class/devfreq/17000000.gpu"


def test_a_sample_names_the_knobs_that_the_device_has_and_what_cannot_be_read_is_unknown(tree, tmp_path):
    tree.path("/sys/kernel/debug").rename(tmp_path / "debugfs")
    put(tree.root, GPU, cur_freq="")
    put(tree.root, f"{GPU}/device", load=455)
    put(tree.root, "/sys/bus/i2c/drivers/ina3221/1-0040/hwmon/hwmon1", curr1_input=1200, curr2_input=400, in3_input="")
    samples = []
    Monitor(discover(RealFiles(tree.root)), 60, samples.append).stop()
    assert {key: samples[0][key] for key in ("knobs", "watts", "rails", "gpu_percent", "celsius", "covers")} == {
        "knobs": {"cpu_hz": 115_200_000, "gpu_hz": None},
        "watts": 6.0,
        "rails": {"VDD_IN": 6.0, "VDD_CPU_GPU_CV": 2.0},
        "gpu_percent": 45.5,
        "celsius": 48.0,
        "covers": "board",
    }


def sampled(root, meter, count):
    """The first samples of a machine that has nothing but this meter."""
    device, records = discover(RealFiles(root)), []
    if meter:
        device.meter_choice.follow(meter)
    monitor = Monitor(device, 0.02, lambda record: record["kind"] == "sample" and records.append(record))
    wait_for(lambda: len(records) >= count)
    monitor.stop()
    return records[:count]


def test_a_machine_with_no_meter_and_no_knobs_reports_its_load_and_no_energy(tmp_path):
    sample = sampled(tmp_path, None, 2)[-1]
    assert [sample[key] for key in ("watts", "joules", "covers", "seconds", "knobs")] == [None, None, None, 0, {}]
    assert (sample["memory_bytes"] > 0, sample["cpu_percent"] >= 0) == (True, True)


def test_a_counters_samples_add_up_to_its_count_across_a_failed_read(tmp_path):
    class Package(Counter):
        name, covers, shown = "RAPL", "package", itertools.chain([1, None], itertools.repeat(21))

        def joules(self):
            if (count := next(self.shown)) is None:
                raise BoardError("busy")
            return count

    failed, whole = sampled(tmp_path, Package(), 2)
    assert (failed["joules"], whole["joules"], whole["covers"]) == (None, pytest.approx(20, rel=0.01), "package")


def test_a_slow_meter_is_sampled_at_its_own_pace_without_a_gap_or_a_value_twice(tmp_path, monkeypatch):
    class Plug(polled.PolledMeter):
        name, covers, period_seconds, fetch = "plug", "wall", 0.15, itertools.count(1).__next__

    monkeypatch.setattr(polled, "SILENT_SECONDS", 600)
    samples = sampled(tmp_path, plug := Plug(), 3)
    plug.close()
    for before, sample in itertools.pairwise(samples):
        assert (sample["watts"] > before["watts"], sample["covers"]) == (True, "wall")
        assert sample["seconds"] in (pytest.approx(sample["at"] - before["at"], abs=1e-3), 0)  # 0 after a stall
