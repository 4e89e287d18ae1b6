"""The owner's own limits come back, whatever the kernel's requests hid. tests/installs tries a real one."""

import errno
import itertools
import json
import time

import pytest

from bofl_sysfs import BoardError, KnobError, SavedSettings, discover, own_limits
from bofl_sysfs.emulator import emulate
from driver_rigs import CPU, GPU, pin

OWN, PIN = (729_600, 1_497_600), 960_000  # the cap is below the top rate, so that lifting it is no way out
MIN, MAX = (f"{CPU}/policy4/scaling_{end}_freq" for end in ("min", "max"))


class Board:
    """An Orin Nano whose second cluster has limits of the owner's, and whose agent has just started."""

    def __init__(self, folder, own=OWN):
        self.files, self.folder = emulate("orin-nano"), folder
        self.cluster = self.files.clocks["cpu"][1]
        self.set_by_hand(*own)
        self.restart()

    def restart(self):
        self.saved = SavedSettings(self.files, self.folder)
        self.saved.restore()
        self.saved.observe(discover(self.files))

    def set_by_hand(self, lower=None, upper=None):
        for path, khz in {MAX: upper, MIN: lower}.items():
            if khz:
                self.files.write(path, khz)
        time.sleep(0.005)

    def pin(self, khz=PIN):
        self.saved.save(device := discover(self.files))
        pin(device, self.saved, {"cpu": 1000 * khz})
        time.sleep(0.005)

    def set_online(self, online):
        self.cluster.online = online
        self.files.set(f"{CPU}/policy4/affected_cpus", "4 5" if online else errno.EBUSY)
        self.files.set("/sys/devices/system/cpu/online", "0-5" if online else "0-3")

    def limits_once_the_kernel_lets_go(self):
        self.cluster.floor, self.cluster.cap = 0, self.cluster.rates[-1]
        time.sleep(0.005)
        return int(self.files.read(MIN)), int(self.files.read(MAX))

    def writes(self):
        """A list that gains each write from now on."""
        writes, write = [], self.files.write
        self.files.write = lambda *what: (writes.append(what), write(*what))
        return writes


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(own_limits, "LOOKS", 5)  # the emulator's lag is exactly 3 ms, however busy the machine


@pytest.fixture
def board(tmp_path):
    return Board(tmp_path)


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("cap", [806_400, 422_400])  # the second is below the owner's minimum too
def test_a_cap_of_the_kernels_during_the_restore_leaves_no_pin_behind_it(board, cap, killed):
    board.pin()
    board.cluster.cap = cap
    board.restart() if killed else board.saved.restore()
    assert (board.limits_once_the_kernel_lets_go(), board.saved.path.exists()) == (OWN, False)


@pytest.mark.parametrize("restarted", [False, True])
@pytest.mark.parametrize(("floor", "cap"), [(0, 1_344_000), (1_190_400, 9e6), (1_190_400, 1_344_000), (0, 422_400)])
def test_a_cap_or_floor_of_the_kernels_during_the_save_is_not_kept_as_the_owners(board, floor, cap, restarted):
    board.cluster.floor, board.cluster.cap = floor, cap
    if restarted:
        board.restart()
    for _ in range(2):
        board.pin(422_400)
        board.saved.restore()
    assert board.limits_once_the_kernel_lets_go() == OWN


def test_a_floor_that_ends_while_a_cap_is_probed_is_not_kept_as_the_owners(board):
    def end_the_floor(*what):
        board.cluster.floor = 0
        write(*what)

    board.cluster.floor, board.cluster.cap = 1_190_400, 1_344_000
    write, board.files.write = board.files.write, end_the_floor
    board.pin()
    board.saved.restore()
    assert board.limits_once_the_kernel_lets_go() == OWN


def test_a_cap_one_rate_below_the_owners_that_ends_just_before_its_probe_is_not_kept(board, monkeypatch):
    def end_the_cap(limits, probes, *more):
        if probes:
            board.cluster.cap = board.cluster.rates[-1]
        return ask(limits, probes, *more)

    board.cluster.cap, ask = 1_420_800, own_limits.OwnLimits.ask
    monkeypatch.setattr(own_limits.OwnLimits, "ask", end_the_cap)
    board.pin()
    board.saved.restore()
    assert board.limits_once_the_kernel_lets_go() == OWN


def test_limits_that_were_never_seen_come_from_the_power_mode_and_else_allow_every_rate(tmp_path):
    table = "< PARAM TYPE=CLOCK NAME=C4 >\nMAX_FREQ /cpu4/cpufreq/x\n< POWER_MODEL ID=0 >\nC4 MIN_FREQ 729600\n"
    for name, mode, expected in (("a", table + "C4 MAX_FREQ 1497600", OWN), ("b", "", (115_200, 1_728_000))):
        (folder := tmp_path / name).mkdir()
        board = Board(folder)
        (folder / "own-limits.json").unlink()
        board.files.set("/etc/nvpmodel.conf", mode)
        board.cluster.floor, board.cluster.cap = 1_190_400, 1_344_000
        board.restart()
        board.pin()
        board.saved.restore()
        assert board.limits_once_the_kernel_lets_go() == expected


def test_limits_that_the_owner_tightens_between_rounds_are_kept_and_probed_once_by_one_rate(board):
    board.set_by_hand(806_400, 1_344_000)
    writes = board.writes()
    for _ in range(2):
        board.pin()
        board.saved.restore()
    assert [khz for path, khz in writes if path == MAX and khz > 1_344_000] == [1_420_800]
    assert board.limits_once_the_kernel_lets_go() == (806_400, 1_344_000)


def test_the_owner_can_choose_the_very_cap_that_the_kernel_had(board):
    board.cluster.cap = 1_344_000
    board.pin()
    board.saved.restore()
    board.limits_once_the_kernel_lets_go()
    board.set_by_hand(upper=1_344_000)
    board.pin()
    board.saved.restore()
    assert board.limits_once_the_kernel_lets_go() == (OWN[0], 1_344_000)


def test_a_pin_at_the_kernels_cap_is_gone_from_the_files_when_the_restore_returns(board):
    board.cluster.cap = 1_344_000
    board.pin(1_344_000)
    board.cluster.floor, board.cluster.cap = 0, board.cluster.rates[-1]
    board.files.write(MIN, OWN[0])  # so that only the upper limit is left to wait for
    time.sleep(0.005)
    board.saved.restore()
    assert int(board.files.read(MAX)) == OWN[1]


def test_a_restore_that_is_tried_again_probes_no_limit_that_is_already_back(board):
    for khz in (PIN, 422_400, 345_600):  # so that the journal holds only pins
        board.pin(khz)
    del board.files.writers[f"{CPU}/policy0/scaling_max_freq"]
    writes = board.writes()
    for _ in range(2):
        with pytest.raises(BoardError, match="policy0"):
            board.saved.restore()
    assert {khz for path, khz in writes if path in (MIN, MAX)} == set(OWN)


@pytest.mark.parametrize("write_number", range(1, 7))
def test_a_power_mode_chosen_between_two_writes_of_a_restore_keeps_its_caps(board, write_number):
    def choose_mode_before_one_write(*what):
        if next(count) == write_number:
            board.files.set_power_mode(2, {"cpu": 1_267_200_000})
        write(*what)

    board.pin()
    board.files.write(f"{CPU}/policy0/scaling_max_freq", 806_400)  # by hand, so that the restore probes
    time.sleep(0.005)
    count, write, board.files.write = itertools.count(1), board.files.write, choose_mode_before_one_write
    board.saved.restore()
    caps = [board.limits_once_the_kernel_lets_go()[1], int(board.files.read(f"{CPU}/policy0/scaling_max_freq"))]
    assert (next(count) > write_number, caps) == (True, [1_267_200] * 2)


def test_a_power_modes_own_cap_is_never_probed(tmp_path):
    board = Board(tmp_path, own=(None, None))
    board.files.set_power_mode(1, {"cpu": 1_500_000_000, "gpu": 612_000_000})
    time.sleep(0.005)
    writes = board.writes()
    board.saved.save(discover(board.files))
    assert writes == []


@pytest.mark.parametrize("hot", [False, True])
@pytest.mark.parametrize(
    ("by_hand", "expected"),
    [
        ((None, 806_400), (OWN[0], 806_400)),
        ((None, 850_000), (OWN[0], 806_400)),
        ((1_728_000, 1_728_000),) * 2,
        ((345_600, None), (345_600, OWN[1])),
    ],
)
def test_limits_that_the_owner_sets_over_a_pin_are_kept(board, by_hand, expected, hot):
    board.pin()
    board.files.set("/sys/class/thermal/cooling_device0/cur_state", "1" if hot else "0")
    board.set_by_hand(*by_hand)
    board.saved.restore()
    assert board.limits_once_the_kernel_lets_go() == expected


def test_a_cap_for_heat_that_lifts_during_the_probe_is_not_taken_for_the_owners(board):
    board.pin(1_344_000)
    board.files.heat(True)
    write = board.files.write
    board.files.write = lambda *what: (board.files.heat(False), write(*what))
    board.saved.restore()
    assert board.limits_once_the_kernel_lets_go() == OWN


@pytest.mark.parametrize(("first", "then"), [(9e6, 806_400), (422_400, 9e6)], ids=["comes", "goes"])
def test_a_cap_that_comes_or_goes_while_another_is_probed_leaves_nothing_behind(board, first, then):
    def move_cap_at_the_probe(path, khz):
        write(path, khz)
        if (path, khz) == (MAX.replace("policy4", "policy0"), 1_728_000):  # the end of that cluster's probe
            board.cluster.cap = then

    board.pin()
    board.files.clocks["cpu"][0].cap, board.cluster.cap = 806_400, first
    write, board.files.write = board.files.write, move_cap_at_the_probe
    board.saved.restore()
    assert (board.cluster.cap, board.limits_once_the_kernel_lets_go()) == (then, OWN)


@pytest.mark.parametrize("whose", ["owner's", "kernel's"])
def test_an_agent_killed_in_a_probe_leaves_it_to_the_next(board, whose):
    class KilledError(BaseException):
        pass

    def die_after(path, khz):
        write(path, khz)
        raise KilledError

    board.set_by_hand(upper=1_344_000) if whose == "owner's" else setattr(board.cluster, "cap", 1_344_000)
    write, board.files.write = board.files.write, die_after
    with pytest.raises(KilledError):
        board.pin()
    board.files.write = write
    time.sleep(0.005)
    board.restart()
    assert board.limits_once_the_kernel_lets_go() == (OWN[0], 1_344_000 if whose == "owner's" else OWN[1])


def test_a_limit_that_refuses_its_probe_costs_only_its_own_knob(board):
    del board.files.writers[MAX]
    with pytest.raises(KnobError, match=r"the cpu clock is left alone: cannot write \d+ to \S+policy4"):
        board.pin()
    assert (board.saved.path.exists(), board.saved.is_behind) == (False, False)


def test_a_gpus_limits_come_back_from_behind_the_kernels_too(board):
    (gpu,) = board.files.clocks["gpu"]
    board.files.write(f"{GPU}/max_freq", 918_000_000)
    board.restart()
    gpu.floor, gpu.cap = 510_000_000, 816_000_000
    board.saved.save(device := discover(board.files))
    pin(device, board.saved, {"gpu": 714_000_000})
    gpu.cap = 612_000_000
    board.saved.restore()
    gpu.floor, gpu.cap = 0, gpu.rates[-1]
    assert [board.files.read(f"{GPU}/{end}_freq") for end in ("min", "max")] == ["306000000", "918000000"]


@pytest.mark.parametrize("restarted", [False, True])
@pytest.mark.parametrize("mode_changed", [False, True])
def test_a_cluster_that_is_offline_at_the_restore_gets_its_limits_when_it_returns(board, mode_changed, restarted):
    board.pin()
    if mode_changed:  # to one that has the cluster offline, and so says nothing of it
        board.files.set("/var/lib/nvpmodel/status", "pmode:0003")
    board.set_online(False)
    assert board.saved.restore()
    if restarted:
        board.restart()
    board.pin(345_600)  # the others are paced meanwhile
    assert (board.saved.catch_up(), board.saved.waiting) == (False, [f"{CPU}/policy4"])
    board.set_online(True)
    assert (board.saved.catch_up(), board.files.read(f"{CPU}/policy0/scaling_max_freq")) == (True, "345600")
    assert (board.limits_once_the_kernel_lets_go(), board.saved.is_behind) == (OWN, False)
    assert not list(board.folder.glob("offline-*"))


def test_a_cluster_that_returns_just_before_a_save_does_not_have_its_old_pin_saved(board):
    board.pin()
    board.set_online(False)
    board.saved.restore()
    board.set_online(True)
    board.pin(345_600)
    board.saved.restore()
    assert board.limits_once_the_kernel_lets_go() == OWN


def test_a_cluster_that_a_power_mode_brings_back_keeps_that_modes_limits(board):
    board.pin()
    board.set_online(False)
    board.saved.restore()
    board.set_online(True)
    board.files.set_power_mode(2, {"cpu": 1000 * PIN})
    time.sleep(0.005)
    board.saved.catch_up()
    assert board.limits_once_the_kernel_lets_go() == (115_200, PIN)


def test_an_offline_cluster_stays_in_the_saved_settings_if_it_cannot_have_a_file_of_its_own(board):
    board.pin()
    board.set_online(False)
    (board.folder / "offline-policy4.json").symlink_to("nowhere")
    (board.folder / ".offline-policy4.json.draft").symlink_to("/dev/full")
    with pytest.raises(BoardError, match="No space left"):
        board.saved.restore()
    board.set_online(True)
    assert (board.saved.restore(), board.limits_once_the_kernel_lets_go()) == (True, OWN)


@pytest.mark.parametrize("record", [{"probes": {"/sys/power/max_freq": [1, 2]}, "known": {}}, {"known": [1]}, {}])
def test_a_record_of_limits_that_is_damaged_or_names_another_file_writes_nothing(board, record):
    boot_id = board.files.read(own_limits.BOOT_ID)
    (board.folder / "own-limits.json").write_text(json.dumps({**record, "boot_id": boot_id}))
    writes = board.writes()
    board.restart()
    assert (writes, board.saved.is_behind) == ([], False)
