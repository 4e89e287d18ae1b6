"""A card's locks go back however the agent ends, and its meter never takes silence for no energy."""

import errno
import itertools
import json
from types import SimpleNamespace

import pytest

from benchmarks.agents import wait_for
from bofl_sysfs import BoardError, KnobError, SavedSettings, discover
from bofl_sysfs.bundle import RecordedFiles, write_bundle
from bofl_sysfs.emulator import emulate
from bofl_sysfs.emulator.card import lay_out_card
from bofl_sysfs.meters import card
from bofl_sysfs.meters.card import card_meter
from driver_rigs import pin

CARD = "/nvml/0000:01:00.0"
LOCK = f"{CARD}/gpu_lock_mhz"


@pytest.fixture
def pc():
    return emulate("pc-gpu")


def locks(pc):
    return {name: clock.locked_mhz for name, clock in pc.cards[0].clocks.items()}


def saved_and_pinned(pc, folder, **places):
    (saved := SavedSettings(pc, folder)).save(device := discover(pc))
    pin(device, saved, {name: device.levels[name][place] for name, place in places.items()})
    return device, saved


def test_a_cards_hundred_rates_are_thinned_and_those_of_a_card_at_rest_left_out(pc):
    levels = discover(pc).levels
    assert (len(levels["gpu"]), levels["gpu"][0], levels["gpu"][-1]) == (15, 435e6, 1740e6)
    assert levels["mem"] == [5001e6, 7251e6]


def test_after_a_kill_the_agents_lock_is_released_and_the_owners_is_kept(pc, tmp_path):
    pc.cards[0].clocks["mem"].lock(5001)
    saved_and_pinned(pc, tmp_path, gpu=0, mem=-1)
    assert locks(pc) == {"gpu": 435, "mem": 5001}
    assert SavedSettings(pc, tmp_path).restore()
    assert locks(pc) == {"gpu": 0, "mem": 5001}


def test_without_the_journal_every_saved_lock_is_released(pc, tmp_path):
    saved_and_pinned(pc, tmp_path, gpu=0, mem=0)
    (tmp_path / "written.json").unlink()
    SavedSettings(pc, tmp_path).restore()
    assert locks(pc) == {"gpu": 0, "mem": 0}


@pytest.mark.parametrize(("refusal", "tried_again"), [(errno.ENOTSUP, False), (errno.EPERM, True)])
def test_a_card_that_refuses_its_lock_leaves_nothing_to_restore(pc, tmp_path, refusal, tried_again):
    pc.cards[0].clocks["gpu"].refusal = refusal
    with pytest.raises(KnobError, match="the gpu clock is left alone: the card refuses"):
        saved_and_pinned(pc, tmp_path, gpu=0)
    assert SavedSettings(pc, tmp_path).restore()
    assert ("gpu" in discover(pc).knobs) == tried_again


@pytest.mark.parametrize("refusal", [errno.EPERM, errno.ENOENT, errno.EIO], ids=["denied", "hidden", "failed"])
def test_a_lock_that_cannot_be_released_stays_saved_until_it_can(pc, tmp_path, refusal):
    device, saved = saved_and_pinned(pc, tmp_path, gpu=0)
    pc.cards[0].clocks["gpu"].refusal = refusal
    with pytest.raises(KnobError):
        pin(device, saved, {"gpu": device.levels["gpu"][1]})
    with pytest.raises(BoardError, match=f"cannot release {LOCK}"):
        saved.restore()
    pc.cards[0].clocks["gpu"].refusal = None
    assert (saved.restore(), locks(pc)["gpu"]) == (True, 0)


def test_a_card_that_has_fallen_off_the_bus_keeps_nothing_else_pinned(pc, tmp_path):
    _, saved = saved_and_pinned(pc, tmp_path, cpu=0, gpu=0)
    pc.cards[0].clocks["gpu"].refusal = errno.ENODEV
    assert (saved.restore(), saved.path.exists()) == (True, False)
    assert pc.true_clocks(busy=True)["cpu"] > 800e6


def test_only_a_card_that_runs_above_its_lock_is_off_its_pin(pc, tmp_path):
    device, _ = saved_and_pinned(pc, tmp_path, gpu=7)
    setting = {"gpu": device.levels["gpu"][7]}
    pc.set(f"{CARD}/gpu_mhz", "210")
    assert device.mismatches(setting) == {}
    pc.set(f"{CARD}/gpu_mhz", "1740")
    assert "runs at 1740 MHz" in device.mismatches(setting)["gpu"]


def test_a_card_without_a_counter_is_read_by_its_power():
    files = RecordedFiles({**lay_out_card(), f"{CARD}/energy_mj": errno.ENOTSUP, f"{CARD}/power_mw": "150000"})
    meter = card_meter(files, CARD)
    assert (meter.reader()().watts, meter.counts, meter.covers) == (150, False, "card")


@pytest.mark.parametrize("step_seconds", [0.02, 0.096, 0.1])
def test_a_counter_that_moves_in_steps_is_timed_at_them_and_is_never_no_energy(monkeypatch, step_seconds):
    counter, now = card_meter(RecordedFiles(lay_out_card()), CARD), [0.0]
    clock = SimpleNamespace(monotonic=lambda: now[0], sleep=lambda seconds: now.append(now.pop() + seconds))
    monkeypatch.setattr(card, "time", clock)
    counter.joules = lambda: 150 * step_seconds * (now[0] // step_seconds)
    steps = []
    for _ in range(50):
        steps.append(counter.next_step())
        clock.sleep(0.983)
    watts = [(later.joules - one.joules) / (later.at - one.at) for one, later in itertools.pairwise(steps)]
    assert watts == pytest.approx([150] * 49, rel=0.01)
    counter.joules = lambda: 7.0
    with pytest.raises(BoardError, match="does not count"):
        counter.next_step()


def test_each_reader_of_a_counter_gets_the_mean_between_its_steps_until_the_card_is_lost(pc):
    counter, readings = discover(pc).cards[0].meter, []
    for read in (counter.reader(), counter.reader()):
        readings.append(wait_for(read))
    resting_watts = float(pc.read(f"{CARD}/power_mw")) / 1000
    assert [one.watts for one in readings] == pytest.approx([resting_watts] * 2, rel=0.5)  # on a loaded machine too
    pc.set(f"{CARD}/energy_mj", errno.ENODEV)
    with pytest.raises(BoardError, match="No such device"):
        wait_for(lambda: read() and None)


@pytest.mark.parametrize("joules", [5.0, 9e9], ids=["driver reloaded", "misread"])
def test_a_count_that_jumps_is_no_reading(joules):
    counter, steps = card_meter(RecordedFiles(lay_out_card()), CARD), [(0, 900), (1, joules), (2, joules + 150)]
    counter.latest_step = lambda: card.Step(*steps.pop(0))
    read = counter.reader()
    assert read() is None
    with pytest.raises(BoardError, match=r"jumped, so the energy of the last 1\.0 s is unknown"):
        read()
    assert read() == (150, 2, 1)


def test_a_bundle_holds_a_card_without_its_uuid_or_its_users(pc, tmp_path):
    write_bundle(pc, bundle := tmp_path / "bundle.json")
    names = {path.rpartition("/")[2] for path in json.loads(bundle.read_text())["files"] if path.startswith(CARD)}
    assert ("energy_mj" in names, names & {"uuids", "pids"}, "GPU-" in bundle.read_text()) == (True, set(), False)
    assert discover(emulate(str(bundle))).levels == discover(pc).levels
