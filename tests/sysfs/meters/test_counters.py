"""Energy counters, and sums of meters."""

import pytest

from bofl_sysfs import BoardError
from bofl_sysfs.meters import Counter, FileMeter, MeterSum, Reading
from rigs import put


class Count(Counter):
    def __init__(self, name="card", covers="card", missed_watts=0.0):
        self.name, self.covers, self.missed_watts, self.count = name, covers, missed_watts, 50.0

    def joules(self):
        if self.count is None:
            raise BoardError("it is gone")
        return self.count


def after(clock, seconds, read, counter, count):
    clock.now, counter.count = clock.now + seconds, count
    return read()


def test_each_reader_gets_the_mean_since_its_own_last_reading(clock):
    often, seldom = (counter := Count()).reader(), counter.reader()
    assert (often(), seldom()) == (None, None)
    assert after(clock, 1, often, counter, 60) == (10, 101, 1)
    assert (after(clock, 1, often, counter, 90), seldom()) == ((30, 102, 1), (20, 102, 2))


def test_a_count_that_has_not_moved_or_a_moment_is_nothing_new_and_loses_nothing(clock):
    (read := (counter := Count()).reader())()
    assert (after(clock, 0.01, read, counter, 50), after(clock, 0.01, read, counter, 51)) == (None, None)
    assert after(clock, 0.98, read, counter, 60) == pytest.approx((10, 101, 1))


def test_a_failed_read_loses_no_energy(clock):
    (read := (counter := Count()).reader())()
    with pytest.raises(BoardError, match="gone"):
        after(clock, 5, read, counter, None)
    assert after(clock, 5, read, counter, 150) == (10, 110, 10)


def test_a_count_that_stands_still_has_failed_and_its_time_is_never_given_a_power(clock):
    (read := (counter := Count()).reader())()
    with pytest.raises(BoardError, match="the card does not count"):
        after(clock, 60, read, counter, 50)
    assert (after(clock, 1, read, counter, 60), after(clock, 1, read, counter, 70)) == (None, (10, 162, 1))


@pytest.mark.parametrize("count", [3, 1e6])
def test_a_count_that_starts_anew_or_leaps_spoils_one_interval(clock, count):
    (read := (counter := Count()).reader())()
    with pytest.raises(BoardError, match="unknown"):
        after(clock, 1, read, counter, count)
    assert after(clock, 1, read, counter, count + 10) == (10, 102, 1)


def test_a_sum_covers_its_parts_and_misses_what_the_widest_does():
    package = Count("RAPL", "package", missed_watts=260)
    total = MeterSum([Count(missed_watts=100), Count(missed_watts=100), package])
    assert (total.name, total.covers, total.missed_watts, total.counts) == ("card + RAPL", "package+card", 260, True)


def test_a_sum_waits_for_its_slowest_counter_and_keeps_what_the_others_counted(clock):
    (read := MeterSum([quick := Count(), slow := Count()]).reader())()
    assert after(clock, 0.5, read, quick, 60) is None
    slow.count = 150
    assert after(clock, 0.5, read, quick, 80) == (130, 101, 1)


def test_a_sum_of_counters_that_step_at_different_moments_leaves_no_time_out_unless_one_of_them_does():
    def stepping(*spans):
        meter, readings = Count(), (Reading(10.0, until, until - since) for since, until in spans)
        meter.reader = lambda: readings.__next__
        return meter

    package = stepping((0, 3), (3, 6), (6, 9), (9, 12))
    read = MeterSum([package, stepping((0, 2), (2, 6), (6, 8), (10, 12))]).reader()
    assert [read()[1:] for _ in range(4)] == [(3, 2), (6, 3), (9, 3), (12, 2)]


def test_a_sum_with_a_failed_part_is_unknown_and_not_the_rest(clock, tmp_path, files):
    put(tmp_path, "/card", watts=100)
    total = MeterSum([package := Count(), FileMeter(files, "card", ["/card/watts"], 1)])
    (read := total.reader())()
    assert (total.counts, after(clock, 1, read, package, 60).watts) == (False, 110)
    put(tmp_path, "/card", watts=0)
    with pytest.raises(BoardError, match="0 W"):
        after(clock, 1, read, package, 70)
