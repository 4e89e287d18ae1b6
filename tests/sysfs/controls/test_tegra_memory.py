"""The memory clock, whose lock can hang a board at a low rate, and on a Nano counts references."""

import errno
import json

import pytest

from bofl_sysfs import SavedSettings, discover
from bofl_sysfs.bundle import write_bundle
from bofl_sysfs.emulator import emulate
from driver_rigs import BOOT_ID, pin

OVERRIDE = "/sys/kernel/debug/clk/override.emc"
STATE, REQUEST = f"{OVERRIDE}/clk_state", f"{OVERRIDE}/clk_update_rate"
BPMP = "/sys/kernel/debug/bpmp/debug"
LOCK, RATE = f"{BPMP}/clk/emc/mrq_rate_locked", f"{BPMP}/clk/emc/rate"
LOW, TOP = 204_000_000, 1_600_000_000


def pin_and_restore(files, folder, *rates):
    board, saved = discover(files), SavedSettings(files, folder)
    saved.save(board)
    for hz in rates:
        pin(board, saved, {"emc": hz})
        assert (files.true_clocks(busy=False)["emc"], board.mismatches({"emc": hz})) == (hz, {})
    assert SavedSettings(files, folder).restore()  # as another process would


def rates_under_load(files):
    """A list that gains the true rate after each write from now on."""
    rates, write = [], files.write

    def watched(path, value):
        write(path, value)
        rates.append(files.true_clocks(busy=True)["emc"])

    files.write = watched
    return rates


def leave_saved(files, folder, settings):
    files.set(BOOT_ID, "b")
    record = {"version": 1, "boot_id": "b", "mode": 0, "settings": settings}
    (folder / "saved-settings.json").write_text(json.dumps(record))


def tx2_idling_at(hz, folder):
    real = emulate("tx2")
    real.set(f"{BPMP}/emc/possible_rates", "40800 68000 102000 204000 408000 1600000 1866000 (kHz)")
    write_bundle(real, folder / "tx2.json")
    files = emulate(str(folder / "tx2.json"))
    (emc,) = files.clocks["emc"]
    emc.rates = [rate for rate in emc.rates if rate >= hz]
    return files


@pytest.mark.parametrize("as_the_service", [False, True])
@pytest.mark.parametrize(("references", "own_hz"), [(0, LOW), (1, TOP), (2, TOP), (1, LOW)])
def test_a_nano_keeps_the_references_and_the_rate_that_it_had(references, own_hz, as_the_service, tmp_path):
    files = emulate("nano")
    for _ in range(references):  # as each run of jetson_clocks does
        files.write(STATE, 1)
        files.write(REQUEST, own_hz)
    if as_the_service:  # the file's mode is 0200, and the service lacks CAP_DAC_OVERRIDE
        files.set(REQUEST, errno.EACCES)
    pin_and_restore(files, tmp_path, TOP, LOW, TOP, LOW, TOP)
    assert (files.clocks["emc"][0].references, files.true_clocks(busy=False)["emc"]) == (references, own_hz)


def test_a_nano_is_never_locked_at_the_rate_that_was_last_asked_for(tmp_path):
    files = emulate("nano")
    files.write(REQUEST, LOW)
    rates = rates_under_load(files)
    pin_and_restore(files, tmp_path, TOP)
    assert set(rates) == {TOP}


@pytest.mark.parametrize(
    ("settings", "locked"),
    [({REQUEST: TOP, STATE: 0}, "0"), ({STATE: 0}, "0"), ({REQUEST: 1, STATE: 1}, "1")],
)
def test_what_the_first_release_saved_on_a_nano_is_put_back_safely(settings, locked, tmp_path):
    """It took a reference at every pin, and could save the lock's state as the rate."""
    files = emulate("nano")
    leave_saved(files, tmp_path, settings)
    for _ in range(40):
        files.write(STATE, 1)
        files.write(REQUEST, TOP)
    rates = rates_under_load(files)
    assert SavedSettings(files, tmp_path).restore()
    assert (files.read(STATE), files.clocks["emc"][0].references) == (locked, 40 * int(locked))
    assert LOW not in rates


@pytest.mark.parametrize("idle_hz", [68_000_000, LOW])
@pytest.mark.parametrize("saved_by", ["this release", "the first release"])
def test_a_low_rate_that_an_idle_board_showed_is_not_locked_on_the_way_back(idle_hz, saved_by, tmp_path):
    files = tx2_idling_at(idle_hz, tmp_path)
    board, saved = discover(files), SavedSettings(files, tmp_path)
    if saved_by == "this release":
        saved.save(board)
        saved.record_writes(board.values_for({"emc": TOP}))
    else:
        leave_saved(files, tmp_path, {RATE: idle_hz, LOCK: 0})
    board.pin({"emc": TOP})
    rates = rates_under_load(files)
    assert saved.restore()
    assert (files.read(LOCK), set(rates)) == ("0", {1_600_000_000})  # unlocked, and following the load
