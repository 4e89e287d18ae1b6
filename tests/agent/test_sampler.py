import asyncio
import threading

from bofl_agent.sampler import MeterSampler
from bofl_sysfs import BoardError
from bofl_sysfs.meters import Meter, Reading


class Scripted(Meter):
    """A counter whose reads give the `steps` in turn: watts, None for nothing new, an error, or an event to hang on."""

    name, counts = "meter", True

    def __init__(self, *steps):
        self.steps = list(steps)

    def watts(self):
        raise AssertionError("the sampler must not wait for a value")

    def reader(self):
        return self._step

    def _step(self):
        step = self.steps.pop(0) if self.steps else None
        if isinstance(step, Exception):
            raise step
        if isinstance(step, threading.Event):
            step.wait()
            return None
        return step and Reading(step, 0.0, 0.1)


def sample(find_meter, until, wants_ticks=True):
    """Wake a sampler once, and run it until `until(readings, ticks)`."""
    readings, ticks = [], []

    async def run():
        sampler = MeterSampler(find_meter, readings.append, lambda watts: ticks.append(watts) or wants_ticks)
        task = asyncio.create_task(sampler.run())
        sampler.wake()
        while not until(readings, ticks):
            await asyncio.sleep(0.01)
        task.cancel()
        return sampler

    failure = asyncio.run(run()).meter_failure
    return [reading.watts for reading in readings], ticks, failure


def test_only_new_readings_are_passed_on_and_a_meter_that_failed_comes_back():
    meter = Scripted(5.0, None, BoardError("busy"), 7.0)
    readings, ticks, failure = sample(lambda: meter, lambda readings, _: len(readings) == 2)
    assert (readings, list(filter(None, ticks)), None in ticks, failure) == ([5, 7], [5, 7], True, None)


def test_the_ticks_come_with_no_meter():
    readings, ticks, failure = sample(lambda: None, lambda _, ticks: len(ticks) >= 2)
    assert (readings, any(ticks), failure) == ([], False, None)


def test_the_ticks_come_while_a_read_hangs_and_the_last_failure_is_told():
    meter = Scripted(BoardError("gone"), threading.Event())
    seen = []

    def hung_for_two_ticks(_, ticks):
        seen.extend([] if meter.steps else [len(ticks)])
        return seen and seen[-1] >= seen[0] + 2

    readings, ticks, failure = sample(lambda: meter, hung_for_two_ticks)
    assert (readings, any(ticks), failure) == ([], False, "gone")


def test_one_wake_lasts_until_a_slow_meter_has_a_value():
    meter = Scripted(None, None, 5.0)
    assert sample(lambda: meter, lambda readings, _: readings, wants_ticks=False)[0] == [5]
