from bofl_agent.monitor import Monitor
from bofl_sysfs import RealFiles, discover
from rigs import put

GPU = "/sys/class/devfreq/17000000.gpu"


def test_a_sample_names_the_knobs_that_the_device_has_and_what_cannot_be_read_is_unknown(tree, tmp_path):
    tree.path("/sys/kernel/debug").rename(tmp_path / "debugfs")
    put(tree.root, GPU, cur_freq="")
    put(tree.root, f"{GPU}/device", load=455)
    put(tree.root, "/sys/bus/i2c/drivers/ina3221/1-0040/hwmon/hwmon1", curr1_input=1200, curr2_input=400, in3_input="")
    samples = []
    Monitor(discover(RealFiles(tree.root)), 60, samples.append).stop()
    assert {key: samples[0][key] for key in ("knobs", "watts", "rails", "gpu_percent", "celsius")} == {
        "knobs": {"cpu_hz": 115_200_000, "gpu_hz": None},
        "watts": 6.0,
        "rails": {"VDD_IN": 6.0, "VDD_CPU_GPU_CV": 2.0},
        "gpu_percent": 45.5,
        "celsius": 48.0,
    }
