"""A card's locks go back however the agent ends, and its meter never takes silence for no energy."""

import errno
import json
import time

import pytest

from bofl_sysfs import BoardError, KnobError, SavedSettings, discover
from bofl_sysfs.bundle import RecordedFiles, write_bundle
from bofl_sysfs.emulator import emulate
from bofl_sysfs.emulator.card import lay_out_card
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


def test_a_counter_that_has_not_stepped_yet_lengthens_the_window_and_is_never_no_energy(monkeypatch):
    files, readings = RecordedFiles(lay_out_card()), []
    read = card_meter(files, CARD).reader()
    for now, millijoules in [(0.0, 7000), (0.015, 7000), (0.09, 7000), (0.2, 37000)]:
        monkeypatch.setattr(time, "monotonic", lambda now=now: now)
        files.contents[f"{CARD}/energy_mj"] = str(millijoules)
        readings.append(read())
    assert readings == [None, None, None, pytest.approx((150, 0.2, 0.2))]


def test_a_bundle_holds_a_card_without_its_uuid_or_its_users(pc, tmp_path):
    write_bundle(pc, bundle := tmp_path / "bundle.json")
    names = {path.rpartition("/")[2] for path in json.loads(bundle.read_text())["files"] if path.startswith(CARD)}
    assert ("energy_mj" in names, names & {"uuids", "pids"}, "GPU-" in bundle.read_text()) == (True, set(), False)
    assert discover(emulate(str(bundle))).levels == discover(pc).levels
