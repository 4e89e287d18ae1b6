"""Samples the device's power and clocks and the machine's load, for the collector."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Any

import psutil

from bofl.pacing.sensor import SENSOR_LAG_SECONDS
from bofl_agent.sample_energy import SampleEnergy
from bofl_agent.sampler import MeterFollower, traits
from bofl_agent.transfers import TransferFinder
from bofl_sysfs import Device
from bofl_sysfs.meters import Meter, Reading
from bofl_sysfs.meters.ina import RailSum

LONGEST_GAP = 4  # intervals between samples; after a longer one, a reading says nothing of the time before it
NEW_VALUE_POLL_SECONDS = 0.2  # while a slow meter has nothing new; well within the time for which a value is fresh
MOST_RAILS = 32  # that the collector takes


class Monitor(threading.Thread):
    """Passes a sample to `record` every `seconds`, or as often as a slower meter has a value. What is unknown is None.

    A burst of network traffic follows its samples, as a span of transfer.
    """

    def __init__(self, device: Device, seconds: float, record: Callable[[dict[str, Any]], None]) -> None:
        super().__init__(name="monitor", daemon=True)
        self._device, self._seconds, self._record = device, seconds, record
        self._cores = psutil.cpu_count() or 1
        self._client: psutil.Process | None = None
        self.lag_seconds = SENSOR_LAG_SECONDS
        self._follower = MeterFollower(lambda: device.meter_choice.latest)
        self._meter: Meter | None = None  # whose readings `_energy` takes
        self._energy, self._transfers = SampleEnergy(), TransferFinder()
        self._stopping = threading.Event()
        self.start()

    def follow(self, pid: int) -> None:
        """Sample this process's memory from now on."""
        with contextlib.suppress(psutil.Error):
            self._client = psutil.Process(pid)

    def stop(self) -> None:
        """Stop after one last sample, which covers the time up to now."""
        self._stopping.set()
        self.join(1.0)

    def run(self) -> None:
        psutil.cpu_percent()  # each call reports on the time since the last
        self._follower.read()  # as does each reading of a counter
        sampled_at, stopping = time.monotonic(), False
        while not stopping:
            stopping = self._stopping.wait(self._seconds - (time.monotonic() - sampled_at) % self._seconds)
            rails = self._device.rail_watts()
            reading = self._read_power(rails)
            figures = {**self._hardware(rails), **self._host()}
            now = time.monotonic()
            at = max(sampled_at, reading.at) if reading and traits(self._meter).averages else now
            power, sampled_at = self._power(reading, at - sampled_at), at
            self._record_sample({"kind": "sample", "at": round(at, 4), **power, **figures})
            self._record_transfer(self._transfers.add(now, figures["sent_bytes"] + figures["received_bytes"]))
        self._release_samples()
        self._record_transfer(self._transfers.end_burst())

    def _read_power(self, rails: dict[str, float | None]) -> Reading | None:
        """The next new reading. Reading a rail takes milliseconds, so a total of `rails` is not read again."""
        if isinstance(meter := self._device.meter_choice.latest, RailSum):
            self._use(meter)
            parts = [watts for name in meter.rail_names if (watts := rails.get(name)) is not None]
            whole = len(parts) == len(meter.rail_names) and sum(parts) > 0
            return Reading(sum(parts), time.monotonic()) if whole else None
        while (outcome := self._follower.read()).pending and not self._stopping.wait(NEW_VALUE_POLL_SECONDS):
            pass
        self._use(self._follower.meter)
        return outcome.reading

    def _use(self, meter: Meter | None) -> None:
        """Another meter's readings are not to be compared with those before."""
        if meter is not self._meter:
            self._release_samples()
            self._meter, self._energy = meter, SampleEnergy(traits(meter))

    def _power(self, reading: Reading | None, seconds: float) -> dict[str, Any]:
        """A sample's power, and how much of the `seconds` since the last one it stands for."""
        if not (reading and self._meter):
            return {"seconds": 0.0, "watts": None, "covers": self._meter and self._meter.covers}
        if self._meter.counts:
            seconds = reading.seconds
        elif seconds >= LONGEST_GAP * max(self._seconds, self._meter.period_seconds) + 1:
            seconds = 0.0
        return {"seconds": round(seconds, 4), "watts": round(reading.watts, 3), "covers": self._meter.covers}

    def _record_sample(self, sample: dict[str, Any]) -> None:
        self._energy.lag_seconds = self.lag_seconds
        for ready in self._energy.take(sample):
            self._record(ready)

    def _release_samples(self) -> None:
        for ready in self._energy.release():
            self._record(ready)

    def _record_transfer(self, burst: tuple[float, float] | None) -> None:
        if burst:
            began_at, ended_at = burst
            self._record({"kind": "span", "at": ended_at, "seconds": ended_at - began_at, "stage": "transfer"})

    def _hardware(self, rails: dict[str, float | None]) -> dict[str, Any]:
        device, known = self._device, [(name, round(watts, 3)) for name, watts in rails.items() if watts is not None]
        return {
            "rails": dict(known[:MOST_RAILS]),
            "knobs": {f"{name}_{device.units[name]}": level for name, level in device.current_levels().items()},
            "gpu_percent": device.gpu_percent(),
            "celsius": device.throttling.hottest_celsius(),
        }

    def _host(self) -> dict[str, Any]:
        links = [link for name, link in psutil.net_io_counters(pernic=True).items() if name != "lo"]
        memory, client, client_bytes = psutil.virtual_memory(), self._client, None
        try:
            client_bytes = client and (client.memory_info().rss or None)
        except psutil.Error:
            self._client = None
        return {
            "cpu_percent": round(self._cores * psutil.cpu_percent(), 1),
            "memory_bytes": memory.total - memory.available,
            "client_bytes": client_bytes,
            "sent_bytes": sum(link.bytes_sent for link in links),
            "received_bytes": sum(link.bytes_recv for link in links),
        }
