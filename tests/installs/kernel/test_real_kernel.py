"""The whole agent, as the shipped service, on a real kernel's cpufreq, devfreq, thermal, ina3221 and ina2xx code.

The guest is a bare virtual machine, a Jetson and a PC in turn. hardware.c stands in for the chips.
"""

import contextlib
import itertools
import json
import random

import pytest

from benchmarks.agents import wait_for
from bofl_sysfs.emulator.kernel import LimitedClock

CPU, GPU = "/sys/devices/system/cpu", "/sys/class/devfreq/17000000.gpu"
BPMP, HARDWARE = "/sys/kernel/debug/bpmp/debug", "/sys/kernel/debug/hardware"
CLUSTERS = [f"{CPU}/cpufreq/policy{core}/scaling_" for core in (0, 2)]
CORES = [f"{CPU}/cpufreq/policy{core}/scaling_" for core in range(4)]
CPU_KHZ = range(115_200, 2_035_201, 76_800)
GPU_HZ = [306_000_000, 408_000_000, 510_000_000, 666_666_666, 816_000_000, 918_000_000, 1_020_000_000]
# The owner's caps are below the top rates, so that lifting every limit is no way to pass.
OWN, OWN_GPU, OWN_PC = (729_600, 1_728_000), (408_000_000, 918_000_000), (800_000, 4_000_000)
NEW_CHIP = "/sys/bus/i2c/devices/i2c-0/new_device"
PYTHON, BOFL = "/opt/bofl/venv/bin/python", "/opt/bofl/venv/bin/bofl"
CLIENT = """
import json, sys, time, bofl, bofl.protocol
bofl.protocol.PATIENCE_SECONDS = 120
loader, seen = bofl.paced(range(30), deadline=600, task="t", policy=sys.argv[1]), set()
for _ in loader:
    time.sleep(0.1)
    seen.add(int(open("/sys/devices/system/cpu/cpufreq/policy0/scaling_min_freq").read()))
report = loader.report
print(json.dumps({"paced": report.paced, "joules": report.joules, "seconds": report.seconds, "floors": list(seen)}))
"""


class Machine:
    """The guest with some hardware, and the limits that its owner has set, by the start of their files' paths."""

    def __init__(self, guest, own):
        self.guest, self.own = guest, own

    def limits(self, prefix):
        return tuple(int(self.guest.read(f"{prefix}{end}_freq")) for end in ("min", "max"))

    def wait_for_limits(self, expected):
        with contextlib.suppress(TimeoutError):
            wait_for(lambda: all(self.limits(prefix) == pair for prefix, pair in expected.items()), 20)
        assert {prefix: self.limits(prefix) for prefix in expected} == expected

    def set_limits(self, limits):
        for prefix, (lower, upper) in limits.items():
            self.guest.write(f"{prefix}max_freq", upper)
            self.guest.write(f"{prefix}min_freq", lower)
        self.wait_for_limits(limits)

    def kernel_requests(self, floor=0, cap=0):
        self.guest.write(f"{HARDWARE}/floor_khz", floor)
        self.guest.write(f"{HARDWARE}/cap_khz", cap)

    def set_online(self, online):
        for core in (2, 3):
            self.guest.write(f"{CPU}/cpu{core}/online", int(online))

    def hold(self, **levels):
        """Begin a round, and have it pin these knobs, and the others at their top."""
        self.guest.ask("begin", task="t", passes=1, policy="governor", hurry=False)
        self.guest.ask("hold", settings=[])  # which reads the levels afresh
        top = {knob: rates[-1] for knob, rates in self.guest.status()["levels"].items()}
        self.setting = {f"{knob}_hz": hz for knob, hz in (top | levels).items()}
        assert self.look()["reason"] is None

    def look(self):
        return self.guest.ask("hold", settings=[self.setting])

    def end_round(self):
        self.guest.ask("end", done=0)
        self.guest.hang_up()

    def train(self, policy):
        member = ["setpriv", "--reuid=4242", "--regid=4242", "--groups=bofl"]
        return json.loads(self.guest.run(*member, PYTHON, "-c", CLIENT, policy).splitlines()[-1])

    def service(self, name):
        return self.guest.run("systemctl", "show", "--value", f"--property={name}", "bofl-agent")

    def kill_agent(self):
        """Returns once systemd has started another."""
        self.guest.run("systemctl", "reset-failed", "bofl-agent")  # which also zeroes its count of restarts
        self.guest.run("kill", "-KILL", self.service("MainPID"))
        wait_for(lambda: self.service("NRestarts") != "0" and self.service("SubState") in ("running", "stop-post"), 300)
        self.guest.hang_up()
        assert self.service("SubState") == "running"

    def start_afresh(self):
        """As after a boot."""
        self.guest.run("systemctl", "stop", "bofl-agent")
        self.guest.run("rm", "-rf", "/run/bofl-saved")
        self.set_limits(self.own)
        self.guest.run("systemctl", "reset-failed")
        self.guest.run("systemctl", "start", "bofl-agent")

    @contextlib.contextmanager
    def for_one_test(self):
        if self.service("ActiveState") != "active" or any(self.limits(one) != pair for one, pair in self.own.items()):
            self.start_afresh()
        yield self
        self.guest.hang_up()
        self.kernel_requests()
        self.set_online(True)
        self.guest.write(f"{HARDWARE}/millidegrees", 48_000)
        self.guest.write(f"{HARDWARE}/overshoot_khz", 0)
        print(journal := self.guest.run("journalctl", "--quiet", "--cursor-file=/tmp/cursor", "--unit=bofl-agent"))
        assert "Traceback" not in journal


@pytest.fixture(scope="class")
def jetson_hardware(guest):
    guest.run("insmod", "/test/hardware.ko")
    guest.run("insmod", "/test/ina3221.ko")
    guest.put(NEW_CHIP, "ina3221 0x40")
    # 5000 mV in steps of 8, and 10 mV in steps of 40 uV across the default 10 mOhm, which is 1 A: 5 W.
    guest.sense(0x40, 2, [625 << 3])
    guest.sense(0x40, 1, [steps << 3 for steps in range(248, 253)])
    guest.put("/etc/bofl/board.toml", 'title = "Test board"\ntotal_rails = ["VDD_IN"]')
    yield
    guest.run("systemctl", "stop", "bofl-agent")
    guest.run("rm", "-rf", "/etc/bofl/board.toml", "/run/bofl-saved")
    guest.run("rmmod", "hardware", "ina3221")


@pytest.fixture(scope="class")
def pc_hardware(guest):
    guest.run("insmod", "/test/hardware.ko", "pstate=1")
    guest.run("insmod", "/test/ina2xx.ko")
    guest.put(NEW_CHIP, "ina226 0x41")
    guest.sense(0x41, 3, range(3190, 3211))  # in steps of 6.25 mW at the default 10 mOhm: 20 W, or 40 at 5 mOhm
    guest.put("/etc/bofl/agent.toml", '[meter]\nkind = "hwmon"\nsensor = "0-0041"\nshunt_ohms = 0.005')
    yield
    guest.run("systemctl", "stop", "bofl-agent")
    guest.run("rm", "-rf", "/etc/bofl/agent.toml", "/run/bofl-saved")
    guest.run("rmmod", "hardware", "ina2xx")


@pytest.fixture
def jetson(guest, jetson_hardware):
    with Machine(guest, {**dict.fromkeys(CLUSTERS, OWN), f"{GPU}/": OWN_GPU}).for_one_test() as machine:
        yield machine


@pytest.fixture
def pc(guest, pc_hardware):
    with Machine(guest, dict.fromkeys(CORES, OWN_PC)).for_one_test() as machine:
        yield machine


def compare_with_emulator(machine, prefix, rates, **kind):
    """Make the same random requests of the kernel and of the emulator: listed, between entries, and out of range."""
    emulated = LimitedClock(rates, machine.own[prefix], itertools.count().__next__, old_kernel=False, **kind)
    draw, requests = random.Random(0), {"floor": 0, "cap": 0}
    for _ in range(80):
        rate = draw.choice([draw.choice(rates), draw.randrange(rates[0] // 2, rates[-1] * 11 // 10)])
        if (name := draw.choice(["min", "max", *(requests if kind["cpufreq"] else ())])) in requests:
            requests[name] = draw.choice([0, rate])
            emulated.floor, emulated.cap = requests["floor"], requests["cap"] or rates[-1]
            machine.kernel_requests(**requests)
        else:
            emulated.write(name, rate)
            machine.guest.write(f"{prefix}{name}_freq", rate)
        machine.wait_for_limits({prefix: (emulated.read("min"), emulated.read("max"))})
    machine.kernel_requests()
    machine.set_limits(machine.own)
    return emulated


def test_with_no_cpufreq_and_no_meter_the_service_starts_and_times_a_round(guest):
    guest.run("systemctl", "start", "bofl-agent")
    guest.ask("begin", task="t", passes=1, policy="max", hurry=False)
    summary = guest.ask("end", done=0)
    guest.hang_up()
    guest.run("systemctl", "stop", "bofl-agent")
    assert (summary["seconds"] > 0, summary["joules"], summary["paced"]) == (True, None, False)


class TestJetson:
    def test_the_doctor_finds_the_levels_under_the_owners_caps_and_the_ina3221s_watts(self, jetson):
        report = json.loads(jetson.guest.run(BOFL, "doctor", "--json"))
        assert report["levels"] == {
            "cpu": [1000 * khz for khz in CPU_KHZ if khz <= OWN[1]],
            "gpu": GPU_HZ[:-1],
            "emc": [204e6, 665.6e6, 2133e6, 3199e6],
        }
        assert (report["power_watts"], report["problems"]) == (pytest.approx(5, rel=0.01), [])

    def test_each_knob_obeys_the_service_and_goes_back(self, jetson):
        jetson.hold(cpu=345_600_000, gpu=666_666_666, emc=665_600_000)
        jetson.wait_for_limits(dict.fromkeys(CLUSTERS, (345_600, 345_600)))
        wait_for(lambda: jetson.look()["current"] == {"cpu": 345_600_000, "gpu": 666_666_666, "emc": 665_600_000})
        assert [jetson.look()[key] for key in ("mismatches", "reason")] == [{}, None]
        jetson.end_round()
        jetson.wait_for_limits(jetson.own)
        memory = ("clk/emc/rate", "clk/emc/mrq_rate_locked", "bwmgr/bwmgr_halt")
        assert [jetson.guest.read(f"{BPMP}/{name}") for name in memory] == ["2133000000", "0", "0"]

    def test_a_users_training_is_pinned_and_its_energy_is_the_sensors(self, jetson):
        report = jetson.train("max")
        assert (report["paced"], OWN[1] in report["floors"]) == (True, True)
        assert report["joules"] == pytest.approx(5 * report["seconds"], rel=0.25)
        jetson.wait_for_limits(jetson.own)

    def test_a_cap_of_the_kernels_during_the_restore_leaves_no_pin_behind_it(self, jetson):
        jetson.hold(cpu=960_000_000)
        jetson.kernel_requests(cap=806_400)
        wait_for(lambda: jetson.limits(CLUSTERS[1])[1] == 806_400)
        jetson.end_round()
        jetson.kernel_requests()
        jetson.wait_for_limits(jetson.own)

    @pytest.mark.parametrize("requests", [{"cap": 1_344_000}, {"floor": 1_190_400}], ids=["cap", "floor"])
    def test_a_limit_of_the_kernels_during_the_save_is_not_kept_as_the_owners(self, jetson, requests):
        jetson.kernel_requests(**requests)
        jetson.wait_for_limits(dict.fromkeys(CLUSTERS, (requests.get("floor", OWN[0]), requests.get("cap", OWN[1]))))
        jetson.hold(cpu=960_000_000)
        jetson.kernel_requests()
        jetson.end_round()
        jetson.wait_for_limits(jetson.own)

    def test_a_cluster_that_is_offline_at_the_restore_stops_no_agent_and_gets_its_limits_back(self, jetson):
        jetson.hold(cpu=960_000_000)
        jetson.set_online(False)
        jetson.kill_agent()
        assert "policy2 is offline and still pinned" in " ".join(jetson.guest.status()["problems"])
        jetson.hold(cpu=345_600_000)
        jetson.wait_for_limits({CLUSTERS[0]: (345_600, 345_600)})
        jetson.end_round()
        assert jetson.guest.read(f"{CPU}/online") == "0-1"
        jetson.set_online(True)
        jetson.wait_for_limits(jetson.own)

    def test_a_cluster_that_a_power_mode_took_offline_does_not_come_back_pinned(self, jetson):
        jetson.hold(cpu=960_000_000)
        jetson.set_online(False)
        jetson.guest.run("mkdir", "-p", "/var/lib/nvpmodel")
        jetson.guest.put("/var/lib/nvpmodel/status", "pmode:0003")
        jetson.end_round()
        jetson.set_online(True)
        jetson.wait_for_limits(jetson.own)

    def test_an_agent_killed_under_a_cap_and_started_under_it_still_knows_the_owners_limits(self, jetson):
        jetson.hold(cpu=960_000_000)
        jetson.kernel_requests(cap=422_400)  # below the owner's minimum too
        wait_for(lambda: jetson.limits(CLUSTERS[1])[1] == 422_400)
        jetson.kill_agent()
        jetson.hold(cpu=345_600_000)
        jetson.end_round()
        jetson.kernel_requests()
        jetson.wait_for_limits(jetson.own)

    def test_a_pin_that_the_thermal_governor_caps_is_reported_and_undone(self, jetson):
        jetson.hold(gpu=816_000_000)
        jetson.guest.write(f"{HARDWARE}/millidegrees", 85_000)
        jetson.wait_for_limits({f"{GPU}/": (510_000_000, 510_000_000)})
        assert "devfreq-17000000.gpu is capping" in wait_for(lambda: jetson.look()["reason"])
        jetson.end_round()
        jetson.guest.write(f"{HARDWARE}/millidegrees", 48_000)
        jetson.wait_for_limits(jetson.own)

    @pytest.mark.parametrize("moment", ["before the round", "over the pin"])
    def test_caps_that_the_owner_tightens_stay(self, jetson, moment):
        tighter = {CLUSTERS[0]: (OWN[0], 806_400), CLUSTERS[1]: OWN, f"{GPU}/": (OWN_GPU[0], 510_000_000)}
        if moment == "before the round":
            jetson.set_limits(tighter)
        jetson.hold(cpu=960_000_000)
        if moment == "over the pin":
            jetson.guest.run("sh", "-c", f"echo 806400 >{CLUSTERS[0]}max_freq; echo 510000000 >{GPU}/max_freq")
            wait_for(lambda: jetson.limits(CLUSTERS[0])[1] >= 806_400)
        jetson.end_round()
        jetson.wait_for_limits(tighter)
        jetson.set_limits(jetson.own)

    def test_a_cap_between_two_rates_that_the_owner_sets_under_a_pin_is_not_rounded_up(self, jetson):
        jetson.hold(cpu=1_344_000_000)
        jetson.guest.write(f"{CLUSTERS[0]}max_freq", 900_000)
        wait_for(lambda: jetson.limits(CLUSTERS[0])[1] < 1_344_000)
        jetson.end_round()
        jetson.wait_for_limits({CLUSTERS[0]: (OWN[0], 883_200)})
        jetson.set_limits(jetson.own)

    def test_the_emulators_cpufreq_shows_what_the_kernels_does(self, jetson):
        emulated = compare_with_emulator(jetson, CLUSTERS[1], CPU_KHZ, cpufreq=True)
        jetson.set_online(False)
        emulated.online = False
        for source, name in ((jetson.guest, f"{CLUSTERS[1]}max_freq"), (emulated, "max")):
            with pytest.raises(OSError, match="busy"):
                source.read(name)
            with pytest.raises(OSError, match="busy"):
                source.write(name, 960_000)

    def test_the_emulators_devfreq_shows_what_the_kernels_does_and_runs_as_fast(self, jetson):
        emulated = compare_with_emulator(jetson, f"{GPU}/", GPU_HZ, cpufreq=False)
        emulated.demands["training"] = GPU_HZ[-1]
        for limit, hz in (("min", GPU_HZ[0]), ("max", 900_000_000)):
            emulated.write(limit, hz)
            jetson.guest.write(f"{GPU}/{limit}_freq", hz)
        assert int(jetson.guest.read(f"{GPU}/cur_freq")) == emulated.rate("training") == 816_000_000
        jetson.set_limits(jetson.own)


class TestPc:
    def test_a_driver_with_no_table_is_pinned_and_its_top_level_releases_it(self, pc):
        levels = pc.guest.status()["levels"]
        assert (list(levels), levels["cpu"][0], levels["cpu"][-1]) == (["cpu"], 400e6, 4000e6)
        pc.hold(cpu=levels["cpu"][3])
        pc.wait_for_limits(dict.fromkeys(CORES, (levels["cpu"][3] // 1000,) * 2))
        pc.setting = {"cpu_hz": levels["cpu"][-1]}
        assert pc.look()["reason"] is None
        pc.wait_for_limits(pc.own)
        pc.end_round()

    def test_a_busy_core_that_runs_above_a_cap_which_reads_back_is_found_out(self, pc):
        pc.guest.run("systemd-run", "--unit=load", "taskset", "-c", 1, "sh", "-c", "while :; do :; done")
        pc.hold(cpu=400_000_000)
        pc.guest.write(f"{HARDWARE}/overshoot_khz", 3_000_000)
        try:
            wait_for(lambda: not pc.guest.status()["pinned"], 120)
        finally:
            pc.guest.run("systemctl", "stop", "load")
        reason = pc.guest.ask("hold", settings=[])["reason"]
        assert reason == "the cpu clock is left alone: it runs at 3400 MHz when set to 400"
        pc.end_round()
        pc.wait_for_limits(pc.own)

    def test_a_cap_for_as_long_as_turbo_is_off_is_not_kept_as_the_owners(self, pc):
        pc.kernel_requests(cap=2_100_000)
        pc.wait_for_limits(dict.fromkeys(CORES, (OWN_PC[0], 2_100_000)))
        for _ in range(2):
            pc.hold()
            pc.wait_for_limits(dict.fromkeys(CORES, (2_100_000, 2_100_000)))
            pc.end_round()
        pc.kernel_requests()
        pc.wait_for_limits(pc.own)

    def test_the_emulators_driver_with_no_table_shows_what_the_kernels_does(self, pc):
        compare_with_emulator(pc, CORES[2], range(400_000, 4_700_001, 100_000), cpufreq=True, listed=False)

    def test_a_users_adaptive_training_has_the_ina226s_energy_by_the_owners_shunt(self, pc):
        report = pc.train("adaptive")
        assert (report["paced"], report["joules"]) == (True, pytest.approx(40 * report["seconds"], rel=0.25))
        pc.wait_for_limits(pc.own)
