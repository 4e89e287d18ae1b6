"""The files of a freshly booted Jetson, as its L4T release lays them out. Readings are for a board at 10 W."""

import errno
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from bofl_sysfs.bundle import Contents
from bofl_sysfs.emulator.workload import PARTS, Levels
from bofl_sysfs.files import BoardError
from bofl_sysfs.profiles import BoardProfile

# Paths are spelt out here, not shared with the driver, so that a mistake in either shows in the tests.
CPU, DEVFREQ, DEBUG = "/sys/devices/system/cpu", "/sys/class/devfreq", "/sys/kernel/debug"
BPMP = f"{DEBUG}/bpmp/debug"
WATTS, RAIL_MILLIVOLTS = 10, 5000


def board_levels(profile: BoardProfile) -> dict[str, list[int]]:
    """The rates that the emulated board has unless a table supplies them, in Hz."""
    levels = {}
    for clock, (unit, hz) in itertools.product(PARTS, {"khz": 1e3, "mhz": 1e6}.items()):
        if rates := profile.emulation.get(f"{clock}_{unit}"):
            if isinstance(rates, dict):
                rates = [*range(rates["first"], rates["last"], rates["step"]), rates["last"]]
            levels[clock] = [round(rate * hz) for rate in rates]
    return levels


def lay_out(profile: BoardProfile, levels: Levels, l4t: int | None = None) -> Contents:
    facts = profile.emulation
    l4t = l4t or facts["l4t"][0]
    if l4t not in facts["l4t"]:
        raise BoardError(f"the {profile.title} is emulated on L4T {' or '.join(map(str, facts['l4t']))}, not {l4t}")
    files: dict[str, object] = {
        "/proc/device-tree/compatible": "\0".join(facts["compatible"]),
        "/etc/nv_tegra_release": f"# R{l4t} (release), REVISION: 1.0, GCID: 0",
        "/etc/nvpmodel.conf": power_modes(0, {}),
        "/var/lib/nvpmodel/status": "pmode:0000",
        **_clusters(facts, levels.get("cpu", ())),
        **_gpu(facts, levels.get("gpu", ()), l4t),
        **(_memory(facts["emc_control"], levels["emc"], l4t) if "emc" in levels else {}),
        **_monitors(facts["rails"], l4t),
    }
    cooler = "cpu-balanced" if l4t < 35 else "cpufreq-cpu0"
    for name, kind, state in (("cooling_device0", cooler, 0), ("cooling_device1", "pwm-fan", 1)):
        files.update({f"/sys/class/thermal/{name}/type": kind, f"/sys/class/thermal/{name}/cur_state": state})
    for number, (kind, temperature) in enumerate((("cpu-thermal", 48000), ("PMIC-Die", 100000), ("cv0-thermal", 0))):
        zone = f"/sys/class/thermal/thermal_zone{number}"
        files.update({f"{zone}/type": kind, f"{zone}/temp": temperature})
    if l4t >= 35:
        files["/sys/class/hwmon/hwmon9/name"] = "soctherm_oc"
        files.update({f"/sys/class/hwmon/hwmon9/oc{n}_event_cnt": 0 for n in (1, 2, 3)})
    contents: Contents = {path: str(value) for path, value in files.items()}
    contents["/sys/class/thermal/thermal_zone2/temp"] = errno.EAGAIN  # a sensor that is powered down
    return contents


def power_modes(mode: int, caps_hz: Mapping[str, int]) -> str:
    """An nvpmodel.conf with one mode."""
    cores, cpu_khz = range(16), caps_hz.get("cpu", -1000) // 1000
    lines = [f"< PARAM TYPE=CLOCK NAME=CPU_{n} >\nMAX_FREQ {CPU}/cpu{n}/cpufreq/scaling_max_freq" for n in cores]
    lines += [f"< POWER_MODEL ID={mode} NAME={'CAPPED' if caps_hz else 'MAXN'} >"]
    lines += [f"CPU_{n} MAX_FREQ {cpu_khz}" for n in cores]
    return "\n".join([*lines, f"GPU MAX_FREQ {caps_hz.get('gpu', -1)}", f"EMC MAX_FREQ {caps_hz.get('emc', 0)}"])


def limit_files(prefix: str, rates: Sequence[int]) -> dict[str, object]:
    values = {"available_frequencies": " ".join(map(str, rates)), "max_freq": rates[-1]}
    return {prefix + name: value for name, value in {**values, "min_freq": rates[0], "cur_freq": rates[0]}.items()}


def _clusters(facts: Mapping[str, Any], rates: Sequence[int]) -> dict[str, object]:
    online = sorted({core for cores in facts["cpu_policies"] for core in cores} - {*facts.get("offline_cpus", ())})
    files: dict[str, object] = {f"{CPU}/online": ",".join(map(str, online))}
    for cores in facts["cpu_policies"] if rates else ():
        folder = f"{CPU}/cpufreq/policy{cores[0]}"
        files[f"{folder}/related_cpus"] = " ".join(map(str, cores))
        files[f"{folder}/affected_cpus"] = " ".join(str(core) for core in cores if core in online)
        files.update(limit_files(f"{folder}/scaling_", [hz // 1000 for hz in rates]))
    return files


def _gpu(facts: Mapping[str, Any], rates: Sequence[int], l4t: int) -> dict[str, object]:
    device = facts["gpu_device"].replace("ga10b", "gpu" if l4t >= 36 else "ga10b")
    video, node = ("gpu-nvd-0", "gpu") if device.startswith("gpu-") else ("15340000.vic", "vic")
    files = {
        **limit_files(f"{DEVFREQ}/{video}/", [115_200_000, 729_600_000]),
        f"{DEVFREQ}/{video}/device/of_node/name": node,
    }
    if rates:
        files.update(limit_files(f"{DEVFREQ}/{device}/", rates))
        files[f"{DEVFREQ}/{device}/device/of_node/name"] = device.partition(".")[2] or "gpu"
        files[f"{DEVFREQ}/{device}/device/load"] = 0
    return files


def _memory(control: str, rates: Sequence[int], l4t: int) -> dict[str, object]:
    if l4t >= 38:
        return limit_files(f"{DEVFREQ}/bwmgr/", rates)
    cap = (
        {"/sys/kernel/nvpmodel_emc_cap/emc_iso_cap": 0} if l4t < 36 else {"/sys/kernel/nvpmodel_clk_cap/emc": rates[-1]}
    )
    if control == "override":
        values = {"clk_state": 0, "clk_rate": rates[0], "clk_update_rate": 0}
        ends = {f"{DEBUG}/tegra_bwmgr/emc_min_rate": rates[0], f"{DEBUG}/tegra_bwmgr/emc_max_rate": rates[-1]}
        return {**cap, **ends, **{f"{DEBUG}/clk/override.emc/{name}": value for name, value in values.items()}}
    values = {"mrq_rate_locked": 0, "rate": rates[0], "min_rate": rates[0], "max_rate": rates[-1]}
    files: dict[str, object] = {**cap, **{f"{BPMP}/clk/emc/{name}": value for name, value in values.items()}}
    if l4t >= 36:
        files.update({f"{BPMP}/bwmgr/bwmgr_halt": 0, f"{BPMP}/clk/emc/pto_counter": 0})
    if control == "tables":
        return {**files, **{f"{BPMP}/emc/tables/regular/{hz // 1000}": "" for hz in rates}}
    return {**files, f"{BPMP}/emc/possible_rates": " ".join(str(hz // 1000) for hz in rates) + " (kHz)"}


def _monitors(chips: Mapping[str, Mapping[str, float]], l4t: int) -> dict[str, object]:
    files: dict[str, object] = {}
    for number, (chip, rails) in enumerate(chips.items()):
        for n, (rail, share) in enumerate(rails.items()):
            milliwatts = round(1000 * WATTS * share)
            if rail == "VIN":
                folder = f"/sys/bus/i2c/drivers/ina238/{chip}/hwmon/hwmon{number + 1}"
                files.update({f"{folder}/name": "ina238", f"{folder}/power1_input": 1000 * milliwatts})
            elif l4t < 35:
                folder = f"/sys/bus/i2c/drivers/ina3221x/{chip}/iio:device{number}"
                files.update({f"{folder}/rail_name_{n}": rail, f"{folder}/in_power{n}_input": milliwatts})
            else:
                folder = f"/sys/bus/i2c/drivers/ina3221/{chip}/hwmon/hwmon{number + 1}"
                files.update({f"{folder}/in{n + 1}_label": rail, f"{folder}/in7_label": "sum of shunt voltages"})
                files[f"{folder}/in{n + 1}_input"] = RAIL_MILLIVOLTS
                files[f"{folder}/curr{n + 1}_input"] = 1000 * milliwatts // RAIL_MILLIVOLTS
    return files
