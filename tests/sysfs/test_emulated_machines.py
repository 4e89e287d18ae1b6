"""The emulated Pi and PCs, as the real driver sees them."""

import csv
import time
from itertools import product

import numpy as np
import pytest

from bofl.lab.emulation import Emulation
from bofl.lab.replay import Instruments, Replay, Work
from bofl.pacing import Pacer, Setting, Space
from bofl.pacing.sensor import MeterTraits
from bofl.tables.formulas import formula_table
from bofl_sysfs import BoardError, discover
from bofl_sysfs.bundle import write_bundle
from bofl_sysfs.emulator import emulate
from bofl_sysfs.meters.card import CardCounter, Step
from driver_rigs import CPU
from rigs import MEASUREMENTS, needs_measurements

MHZ = 1_000_000


@pytest.fixture
def clock(monkeypatch):
    """The time of the emulator and of the meters, which only the test moves."""

    def now():
        return now.seconds

    now.seconds = 0.0
    monkeypatch.setattr(time, "monotonic", now)
    monkeypatch.setattr(CardCounter, "latest_step", lambda counter: Step(now(), counter.joules()))  # with no thread
    return now


@pytest.mark.parametrize(
    ("name", "covers", "ends_mhz"),
    [
        ("pi5", "board", {"cpu": (1500, 2400)}),
        ("pc", "package", {"cpu": (800, 4100)}),
        ("pc-gpu", "package+card", {"cpu": (800, 4100), "gpu": (435, 1740), "mem": (5001, 7251)}),
    ],
)
def test_each_is_found_with_its_knobs_and_meter_and_again_from_its_bundle(name, covers, ends_mhz, tmp_path):
    write_bundle(emulate(name), tmp_path / "bundle.json")
    for files in (emulate(name), emulate(str(tmp_path / "bundle.json"))):
        device = discover(files)
        assert (device.name, device.problems, device.meter.covers) == (Emulation(name, "").device_name(), [], covers)
        assert {knob: (hz[0] // MHZ, hz[-1] // MHZ) for knob, hz in device.levels.items()} == ends_mhz
        at_top = files.physics.batch_seconds()
        device.pin({knob: hz[0] for knob, hz in device.levels.items()})
        assert files.physics.batch_seconds() > 1.4 * at_top


@pytest.mark.parametrize("name", ["pc", "pc-gpu"])
def test_the_counters_give_the_true_energy_across_a_wrap_and_the_wall_sees_more(name, clock):
    files, counter = emulate(name, clock=clock), "/sys/class/powercap/intel-rapl:0/energy_uj"
    read, first, joules = discover(files).meter.reader(), int(files.read(counter)), 0.0
    files.start_load().allow(1000)
    read()
    for clock.seconds in np.arange(1, 21) * 0.5 + 1e-6:
        joules += 0.5 * read().watts
    assert int(files.read(counter)) < first
    assert joules == pytest.approx(files.physics.joules, rel=1e-3)
    assert files.wall_joules() > 1.1 * joules + 10 * 25


def test_a_pis_rails_add_up_to_less_than_its_input(clock):
    files = emulate("pi5", clock=clock)
    files.start_load().allow(1000)
    clock.seconds = 10
    watts = np.mean([discover(files).meter.fetch() for _ in range(20)])
    assert watts == pytest.approx(files.physics.joules / 10, rel=0.02)
    assert files.wall_joules() / 10 == pytest.approx(1.1451 * watts + 0.5879, rel=0.02)


def test_a_pis_lowest_listed_rates_and_its_throttling_show_only_in_the_firmware(clock):
    files = emulate("pi5", clock=clock)

    def rates_mhz(khz):
        for limit in ("min", "max", "min"):
            files.write(f"{CPU}/policy0/scaling_{limit}_freq", khz)
        true_hz = int(files.read("/dev/vcio/measure_clock arm").partition("=")[2])
        return int(files.read(f"{CPU}/policy0/scaling_cur_freq")) // 1000, true_hz // MHZ

    assert rates_mhz(1_200_000) == (1200, 1500)
    files.heat(True)
    assert (rates_mhz(2_400_000), files.read("/dev/vcio/get_throttled")) == ((2400, 1500), "throttled=0x60006")


@pytest.mark.parametrize(
    ("name", "columns", "knobs", "covers"),
    [
        ("pc-gpu", ["gpu_hz"], ["gpu"], "card"),
        ("pc-gpu", ["mem_hz", "cpu_hz", "gpu_hz"], ["cpu", "gpu", "mem"], "package+card"),
        ("pc", ["cpu_hz", "cpu_little_hz", "gpu_hz", "emc_hz"], ["cpu", "cpu_little", "gpu", "mem"], "package"),
        ("pi5", ["cpu_hz"], ["cpu"], "board"),
    ],
)
def test_a_table_gives_a_machine_its_own_knobs(name, columns, knobs, covers):
    rates = [1600 * MHZ, 2000 * MHZ]
    settings = [Setting.from_columns(dict(zip(columns, one, strict=True))) for one in product(*[rates] * len(columns))]
    files = emulate(name, {setting: (1.0 + place, 50.0) for place, setting in enumerate(settings)})
    device = discover(files)
    assert (device.levels, device.meter.covers) == (dict.fromkeys(knobs, rates), covers)
    device.pin({**dict.fromkeys(knobs, rates[0]), columns[0].removesuffix("_hz"): rates[1]})
    assert files.physics.batch_seconds() == 1.0 + len(settings) // 2


@pytest.mark.parametrize(("name", "message"), [("pc@36", "only a Jetson has an L4T"), ("pi4", "pc, pc-gpu, pi5")])
def test_what_cannot_be_emulated_is_named(name, message):
    with pytest.raises(BoardError, match=message):
        emulate(name)


@needs_measurements
def test_the_cards_formula_follows_the_a40_that_it_was_fitted_to():
    with (MEASUREMENTS.parent / "devices/a40__train-bloom-stage.csv").open() as stream:
        measured = {int(row["gpu_hz"]): (float(row["seconds"]), float(row["joules"])) for row in csv.DictReader(stream)}
    table = formula_table("pc-gpu", "vit")
    seconds, joules = np.array([table[max(table).replace(gpu=hz)] for hz in measured]).T
    true_seconds, true_joules = np.array(list(measured.values())).T
    host_watts = 8 + 22
    assert np.sqrt(np.mean(np.log(4 * seconds / true_seconds) ** 2)) < 0.014
    assert np.sqrt(np.mean(np.log((joules / seconds - host_watts) * true_seconds / true_joules) ** 2)) < 0.034


def loss_at_the_wall(name, allowance):
    """In percent against top clocks, for the last of some rounds with time to spare, paced by the machine's meter."""
    device, table = discover(machine := emulate(name)), formula_table(name, "vit")
    space = Space.of({name: device.usable_levels(knob, None) for name, knob in device.knobs.items()})
    meter = MeterTraits(missed_watts=device.meter.missed_watts * allowance)
    replay, top = Replay(table, Pacer(space, meter=meter), Instruments(meter=meter)), table[space.top]
    batches = round(30 / top.seconds)
    last = [replay.run(Work([1.0] * batches, 150.0)) for _ in range(5)][-1]
    at_top = batches * top.seconds * machine.wall_watts(top.joules / top.seconds)
    return 100 * (last.seconds * machine.wall_watts(last.joules / last.seconds) / at_top - 1)


@pytest.mark.parametrize("name", ["pi5", "pc", "pc-gpu"])
def test_the_default_allowance_stretches_no_round_at_a_true_loss(name):
    assert loss_at_the_wall(name, allowance=True) < -3


def test_without_the_allowance_a_pc_would_be_slowed_at_a_true_loss():
    assert loss_at_the_wall("pc", allowance=False) > 3
