"""The files of a freshly booted Raspberry Pi or PC."""

from collections.abc import Mapping, Sequence
from typing import Any

from bofl_sysfs.bundle import Contents
from bofl_sysfs.emulator.card import lay_out_card
from bofl_sysfs.emulator.layout import CPU, DEVFREQ, board_levels, limit_files
from bofl_sysfs.emulator.workload import Levels
from bofl_sysfs.profiles import BoardProfile

POWERCAP, FIRMWARE, THERMAL = "/sys/class/powercap", "/dev/vcio", "/sys/class/thermal"
RAPL_RANGE_MICROJOULES = 262_143_328_850  # an Intel desktop's
FIRST_WRAP_MICROJOULES = 200_000_000  # a counter starts so far below its range, so that even a short run meets a wrap
# The second repeats the first, and the package contains its cores but not the memory.
RAPL_ZONES = {
    "intel-rapl:0": "package-0",
    "intel-rapl-mmio:0": "package-0",
    "intel-rapl:0:0": "core",
    "intel-rapl:0:1": "uncore",
    "intel-rapl:0:2": "dram",
}
# A Pi 5's rails: the channel of the current, that of the voltage, the volts, and an assumed share of the power.
PMIC_RAILS = {
    "3V7_WL_SW": (0, 8, 3.7, 0.03),
    "3V3_SYS": (1, 9, 3.3, 0.07),
    "1V8_SYS": (2, 10, 1.8, 0.08),
    "DDR_VDD2": (3, 11, 1.1, 0.03),
    "DDR_VDDQ": (4, 12, 0.6, 0.01),
    "1V1_SYS": (5, 13, 1.1, 0.06),
    "0V8_SYS": (6, 14, 0.8, 0.05),
    "VDD_CORE": (7, 15, 0.9, 0.65),
    "3V3_DAC": (17, 20, 3.3, 0.0),
    "3V3_ADC": (18, 21, 3.3, 0.0),
    "0V8_AON": (16, 19, 0.8, 0.0),
    "HDMI": (22, 23, 5.1, 0.02),
}


def lay_out_machine(profile: BoardProfile, levels: Levels) -> Contents:
    """A clock that the real machine lacks, but a table brings, is given as other ARM boards have it."""
    facts, card = profile.emulation, profile.emulation.get("card")
    files: dict[str, object] = {
        "/proc/sys/kernel/osrelease": "6.6.0",
        **_clusters(facts, levels, listed=levels.get("cpu") != board_levels(profile)["cpu"]),
        **(_pi(facts) if "compatible" in facts else _pc(facts)),
    }
    if "processor" in facts and not (card and "cpu" not in levels):  # a table of a card alone has its energy alone
        files.update(_rapl(facts["rated_watts"]))
    if card:
        rates = {name: levels.get(name, board_levels(profile)[name][-1:]) for name in ("gpu", "mem")}
        graphics, memory = ([hz // 10**6 for hz in one] for one in rates.values())
        files.update(lay_out_card(0, graphics, memory, card))
    else:
        for clock, device in {"gpu": "fb000000.gpu", "mem": "dmc"}.items():
            files.update(limit_files(f"{DEVFREQ}/{device}/", levels[clock]) if clock in levels else {})
    return {path: str(value) for path, value in files.items()}


def pmic_answer(watts: float) -> str:
    """What the firmware says to pmic_read_adc. The input and the clock's battery have no current."""
    rails = PMIC_RAILS.items()
    lines = [f"{name}_A current({n})={watts * share / volts:.8f}A" for name, (n, _, volts, share) in rails]
    lines += [f"{name}_V volt({n})={volts:.8f}V" for name, (_, n, volts, _) in rails]
    return "\n".join([*lines, "EXT5V_V volt(24)=5.10000000V", "BATT_V volt(25)=0.00000000V"])


def _clusters(facts: Mapping[str, Any], levels: Levels, listed: bool) -> dict[str, object]:
    """With `listed`, a PC's driver is one that has a table of rates, since they are not its own."""
    driver = facts["cpufreq_driver"]
    driver = "acpi-cpufreq" if listed and driver == "intel_pstate" else driver
    policies = [(cores, levels["cpu"], 1024) for cores in facts["cpu_policies"] if "cpu" in levels]
    count = sum(map(len, facts["cpu_policies"]))
    if "cpu_little" in levels:
        policies.append((range(count, count := count + 4), levels["cpu_little"], 512))
    files: dict[str, object] = {f"{CPU}/online": f"0-{count - 1}", f"{CPU}/present": f"0-{count - 1}"}
    for cores, rates, capacity in policies:
        files.update({f"{CPU}/cpu{core}/cpu_capacity": capacity for core in cores})
        files.update(_policy(cores, [hz // 1000 for hz in rates], driver, facts))
    if driver == "intel_pstate":
        knobs = {"status": "active", "no_turbo": 0, "min_perf_pct": 19, "max_perf_pct": 100}
        files.update({f"{CPU}/intel_pstate/{name}": value for name, value in knobs.items()})
    return files


def _policy(cores: Sequence[int], khz: list[int], driver: str, facts: Mapping[str, Any]) -> dict[str, object]:
    files = {**limit_files("scaling_", khz), "cpuinfo_min_freq": khz[0], "cpuinfo_max_freq": khz[-1]}
    files.update(dict.fromkeys(("related_cpus", "affected_cpus"), " ".join(map(str, cores))))
    files.update(scaling_driver=driver, scaling_governor="ondemand")
    if driver == "intel_pstate":
        del files["scaling_available_frequencies"]
        files.update(scaling_governor="powersave", base_frequency=facts["base_khz"])
    return {f"{CPU}/cpufreq/policy{cores[0]}/{name}": value for name, value in files.items()}


def _pi(facts: Mapping[str, Any]) -> dict[str, object]:
    return {
        "/proc/device-tree/compatible": "\0".join(facts["compatible"]),
        "/proc/device-tree/model": facts["model"],
        f"{FIRMWARE}/get_throttled": "throttled=0x0",
        f"{FIRMWARE}/measure_clock arm": "frequency(0)=1500012800",
        f"{FIRMWARE}/pmic_read_adc": pmic_answer(3.0),
        "/sys/class/hwmon/hwmon0/name": "rpi_volt",  # only an alarm
        "/sys/class/hwmon/hwmon0/in0_lcrit_alarm": 0,
        **_thermal("cpu-thermal", "pwm-fan", 1),
    }


def _pc(facts: Mapping[str, Any]) -> dict[str, object]:
    return {
        "/proc/cpuinfo": f"processor\t: 0\ncpu family\t: 6\nmodel\t\t: 158\nmodel name\t: {facts['processor']}",
        "/sys/class/dmi/id/product_name": "Emulated desktop",
        **_thermal("x86_pkg_temp", "Processor", 0),
    }


def _rapl(rated_watts: int) -> dict[str, object]:
    files: dict[str, object] = {f"{POWERCAP}/intel-rapl:0/constraint_0_max_power_uw": 1_000_000 * rated_watts}
    for zone, name in RAPL_ZONES.items():
        files[f"{POWERCAP}/{zone}/name"] = name
        files[f"{POWERCAP}/{zone}/energy_uj"] = RAPL_RANGE_MICROJOULES - FIRST_WRAP_MICROJOULES
        files[f"{POWERCAP}/{zone}/max_energy_range_uj"] = RAPL_RANGE_MICROJOULES
    return files


def _thermal(zone: str, cooler: str, state: int) -> dict[str, object]:
    files = {"thermal_zone0/type": zone, "thermal_zone0/temp": 48000}
    files.update({"cooling_device0/type": cooler, "cooling_device0/cur_state": state})
    return {f"{THERMAL}/{name}": value for name, value in files.items()}
