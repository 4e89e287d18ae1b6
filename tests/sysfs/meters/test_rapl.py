import errno

import pytest

from bofl_sysfs import BoardError
from bofl_sysfs.bundle import RecordedFiles
from bofl_sysfs.meters import host, rapl
from bofl_sysfs.meters.card import CardCounter
from bofl_sysfs.meters.choice import MeterChoice
from rigs import put

RANGE = 65_532_610_987
LAPTOP = {  # the name of each zone, and what it gains in a second
    "intel-rapl:0": ("package-0", 3_780_000),
    "intel-rapl:0:0": ("core", 840_000),
    "intel-rapl:0:1": ("uncore", 210_000),
    "intel-rapl:1": ("psys", 9_610_000),
    "intel-rapl-mmio:0": ("package-0", 3_780_000),
}


def count(files, microjoules, zone="intel-rapl:0", **more):
    put(files.root, f"{rapl.POWERCAP}/{zone}", energy_uj=microjoules, **more)


def watts_of(zones, find, files, clock):
    """Zones that gain alike show one count."""
    for zone, (name, gain) in zones.items():
        count(files, 7 * gain, zone, name=name, max_energy_range_uj=RANGE)
    (read := find(files).reader())()
    for zone, (_, gain) in zones.items():
        count(files, 8 * gain, zone)
    clock.now += 1
    return read().watts


def packages(files):
    (meter,) = host.find_meters(files)
    return meter


def follow(files, microjoules, **more):
    count(files, microjoules, name="package-0", **more)
    (read := packages(files).reader())()
    return read


@pytest.mark.parametrize(
    ("find", "watts", "covers"), [(packages, 3.78, "package"), (rapl.platform_meter, 9.61, "board")]
)
def test_zones_that_overlap_are_counted_once(files, clock, find, watts, covers):
    assert (watts_of(LAPTOP, find, files, clock), find(files).covers) == (pytest.approx(watts), covers)


def test_every_socket_and_its_memory_are_added(files, clock):
    zones = {
        "intel-rapl:0": ("package-0", 90_000_000),
        "intel-rapl:0:0": ("dram", 8_000_000),
        "intel-rapl:1": ("package-1", 90_000_000),
        "intel-rapl:1:0": ("dram", 0),  # as on processors that list the zone and never count in it
    }
    assert watts_of(zones, packages, files, clock) == pytest.approx(188)


@pytest.mark.parametrize(("second_die", "watts"), [(172_000_000, 172), (28_000_000, 200)])
def test_dies_that_mirror_one_count_are_counted_once_and_others_each(files, clock, second_die, watts):
    zones = {"intel-rapl:0": ("package-0-die-0", 172_000_000), "intel-rapl:1": ("package-0-die-1", second_die)}
    assert watts_of(zones, packages, files, clock) == pytest.approx(watts)


def test_a_count_that_wraps_loses_nothing(files, clock):
    read = follow(files, RANGE - 100_000_000, max_energy_range_uj=RANGE)
    count(files, 180_000_000)
    clock.now += 1
    assert read().watts == pytest.approx(280)


@pytest.mark.parametrize("more", [{}, {"max_energy_range_uj": RANGE}])
def test_a_count_that_falls_without_a_range_or_far_from_its_end_makes_that_interval_unknown(files, clock, more):
    read = follow(files, 4_000_000_000, **more)
    count(files, 10_000)
    clock.now += 1
    with pytest.raises(BoardError, match=r"the last 1.0 s is unknown"):
        read()
    count(files, 5_010_000)
    clock.now += 1
    assert read() == pytest.approx((5, 102, 1))


def test_a_reading_stands_for_all_the_time_since_the_last(files, clock):
    read = follow(files, 1_000_000)
    count(files, 1_003_000)
    clock.now += 0.01
    assert read() is None
    count(files, 286_000_000)
    clock.now += 14.99
    assert (reading := read()).watts * reading.seconds == pytest.approx(285)


def test_after_a_rest_in_which_it_may_have_gone_round_it_starts_afresh(files, clock):
    read = follow(files, 1_000_000, max_energy_range_uj=RANGE)
    count(files, 2_000_000)
    clock.now += 234
    assert read() is None
    count(files, 282_000_000)
    clock.now += 1
    assert read() == pytest.approx((280, 335, 1))


@pytest.mark.parametrize(("rated_uw", "missed_watts"), [(6e6, 10), (65e6, 42.2), (0, 110)])
def test_the_allowance_follows_the_packages_rating_and_is_high_without_one(files, rated_uw, missed_watts):
    count(files, 1, name="package-0", constraint_0_max_power_uw=int(rated_uw))
    assert packages(files).missed_watts == pytest.approx(missed_watts, abs=0.11)


def test_a_user_who_may_not_read_it_is_told_who_may():
    zone = f"{rapl.POWERCAP}/intel-rapl:0"
    with pytest.raises(BoardError, match="only root may read RAPL"):
        packages(RecordedFiles({f"{zone}/name": "package-0", f"{zone}/energy_uj": errno.EACCES})).check()


@pytest.mark.parametrize("name", ["energy_uj", "energy_mj"])
def test_a_counter_that_reads_but_never_counts_is_no_meter_until_it_does(files, clock, name):
    folder = f"{rapl.POWERCAP}/intel-rapl:0"
    choice, card = MeterChoice(), CardCounter(files, folder)

    def pick():
        return choice.pick(lambda: host.find_meters(files) if name == "energy_uj" else [card], "add a plug")

    put(files.root, folder, name="package-0", **{name: 5})
    pick()
    for _ in range(2):
        clock.now += 3
        with pytest.raises(BoardError, match="does not count; add a plug"):
            pick()
    put(files.root, folder, **{name: 6})
    assert pick().counts
