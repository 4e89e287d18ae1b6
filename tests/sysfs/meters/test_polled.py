"""Meters that are slow or hang: nobody waits for them, and they never give an old value."""

import contextlib
import queue
import threading

import pytest

from benchmarks.agents import wait_for
from bofl_sysfs import BoardError
from bofl_sysfs.meters import Meter, choice, polled


class Fed(polled.PolledMeter):
    """Each fetch hangs until the test gives it a value or an error."""

    name, period_seconds = "plug", 0.01

    def __init__(self):
        super().__init__()
        self.answers, self.fetches = queue.Queue(), 0

    def fetch(self):
        self.fetches += 1
        if isinstance(answer := self.answers.get(), Exception):
            raise answer
        return answer


@pytest.fixture
def meter(monkeypatch):
    monkeypatch.setattr(polled, "SILENT_SECONDS", 600)
    monkeypatch.setattr(polled, "FRESH_SECONDS", 600)
    yield (meter := Fed())
    meter.close()
    meter.answers.put(1)


def outcome(read):
    try:
        return (reading := read()) and reading.watts
    except BoardError as error:
        return str(error)


def test_each_reader_gets_each_value_once_without_waiting_even_if_it_is_the_same(meter):
    first, second = meter.reader(), meter.reader()
    assert first() is None
    for _ in range(2):
        meter.answers.put(7.0)
        assert (wait_for(first).watts, second().watts, first(), second()) == (7, 7, None, None)


def test_a_value_from_before_a_rest_is_not_handed_out(meter, monkeypatch):
    meter.answers.put(7.0)
    meter.check()
    monkeypatch.setattr(polled, "FRESH_SECONDS", -meter.period_seconds)
    assert meter.reader()() is None


def test_one_lost_request_is_no_failure(meter):
    read = meter.reader()
    meter.answers.put(7.0)
    wait_for(read)
    meter.answers.put(BoardError("lost"))
    wait_for(lambda: meter.fetches == 3)
    assert (read(), meter.check()) == (None, None)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [(BoardError("lost"), "lost"), (0.0, "reads 0 W"), (KeyError(), "KeyError"), (None, "answered")],
)
def test_a_meter_that_dies_or_hangs_is_unknown_until_it_comes_back(meter, monkeypatch, answer, cause):
    read = meter.reader()
    meter.answers.put(7.0)
    wait_for(read)
    if answer is not None:
        meter.answers.put(answer)
    monkeypatch.setattr(polled, "SILENT_SECONDS", 0)
    wait_for(lambda: cause in (outcome(read) or ""))
    monkeypatch.setattr(polled, "SILENT_SECONDS", 600)
    meter.answers.put(8.0)
    wait_for(lambda: outcome(read) == 8)


def test_a_meter_that_nobody_reads_is_left_in_peace(meter, monkeypatch):
    meter.fetch, before = lambda: 7.0, set(threading.enumerate())
    meter.check()
    (thread,) = [one for one in set(threading.enumerate()) - before if one.name == "meter"]
    monkeypatch.setattr(polled, "SILENT_SECONDS", 0)
    thread.join()
    assert meter.watts() == 7


def test_a_meter_that_was_tried_in_vain_leaves_no_thread(meter):
    meter.period_seconds, before = 6000, set(threading.enumerate())
    meter.answers.put(BoardError("plugged in"))
    with pytest.raises(BoardError, match="plugged in"):
        meter.check()
    wait_for(lambda: not [one for one in set(threading.enumerate()) - before if one.name == "meter"])


class Sensor(Meter):
    name = "sensor"

    def __init__(self):
        self.answers, self.value = threading.Event(), 5.0
        self.answers.set()

    def watts(self):
        self.answers.wait()
        return self.value


def test_a_device_keeps_its_meter_while_that_works_and_gives_each_the_owners_allowance(monkeypatch):
    monkeypatch.setattr(choice, "PATIENCE_SECONDS", 600)
    best, other, chooser = Sensor(), Sensor(), choice.MeterChoice(missed_watts=3)
    picked = []
    for values in [(0, 5), (5, 5), (5, 0)]:
        best.value, other.value = values
        picked.append(chooser.pick(lambda: [best, other], ""))
    assert (picked, best.missed_watts, other.missed_watts) == ([other, other, best], 3, 3)


def test_a_sensor_that_hangs_does_not_hold_up_a_round(monkeypatch):
    def pick():
        with contextlib.suppress(BoardError):
            return chooser.pick(lambda: [sensor], "")

    monkeypatch.setattr(choice, "PATIENCE_SECONDS", 0.01)
    sensor, chooser = Sensor(), choice.MeterChoice()
    pick()
    sensor.answers.clear()
    assert (pick(), pick()) == (sensor, sensor)
    sensor.value = 0
    sensor.answers.set()
    wait_for(lambda: pick() is None)
