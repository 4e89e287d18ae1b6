"""Reports samples, rounds, spans, Flower's handlers and Pareto fronts to the collector."""

import contextlib
import dataclasses
import socket
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil

from bofl import protocol
from bofl.hook.arguments import SWEEP_POLICY
from bofl.pacing.planner import lower_hull, pareto_front
from bofl.telemetry.channel import LARGEST_MESSAGE_BYTES, Endpoint
from bofl.telemetry.sender import Sender
from bofl.telemetry.spool import Spool, boot_clock
from bofl_agent.config import Config
from bofl_agent.profiles import Task
from bofl_agent.sample_energy import SampleEnergy
from bofl_agent.transfers import TransferFinder
from bofl_agent.workers import Worker
from bofl_sysfs import Device

LAST_PUSH_SECONDS = 2.0
ROUNDS_BETWEEN_FRONTS, MOST_POINTS = 10, 500  # once the search is over
LONGEST_GAP = 4  # intervals between samples; after a longer one, a reading says nothing of the time before it
_NOT_SAMPLED = "the board is no longer sampled: see the log, and restart the agent"


class Telemetry:
    """Spools records to disk and sends them through the relay, in threads: the event loop waits for neither."""

    def __init__(self, endpoint: Endpoint, device: Device, state_dir: Path, config: Config) -> None:
        self._endpoint, self._name = endpoint, config.name or socket.gethostname()
        boot_id = boot_clock()
        self._spool = Spool(state_dir / "spool", boot_id, config.spool_megabytes)
        self._relay = Worker("relay", config.search_user, LARGEST_MESSAGE_BYTES, **dataclasses.asdict(endpoint))
        about = {"name": self._name, "device": device.name, "emulated": device.emulated}
        about["machine"] = uuid.uuid5(uuid.UUID(boot_id), str(state_dir.resolve())).hex
        self._sender = Sender(self._spool, self._relay.exchange, about, time.monotonic)
        self._writer = ThreadPoolExecutor(max_workers=1, thread_name_prefix="spool")
        self._monitor = Monitor(device, config.sample_seconds, self._spool.append)
        self.follow = self._monitor.follow  # names the client whose memory is sampled
        self._sender.start()

    @property
    def lag_seconds(self) -> float:
        """The power sensor's time constant, for which the samples' energy is corrected."""
        return self._monitor.energy.lag_seconds

    @lag_seconds.setter
    def lag_seconds(self, seconds: float) -> None:
        self._monitor.energy.lag_seconds = seconds

    def record(self, kind: str, fields: dict[str, Any]) -> None:
        self._writer.submit(self._spool.append, {"kind": kind, "at": time.monotonic(), **fields})

    def record_front(self, task: Task, phase_before: str | None) -> None:
        """Report what the task has measured, after a round that began in `phase_before`."""
        header, searched = task.header, phase_before == task.pacer.phase == "exploitation"
        due = header.policy != SWEEP_POLICY and not (searched and header.totals.rounds % ROUNDS_BETWEEN_FRONTS)
        if not due or len(costs := task.pacer.costs) < 2:
            return
        front, hull = pareto_front(costs), lower_hull(costs)
        points = [
            {"knobs": setting.columns(), **cost._asdict(), "on_front": setting in front, "on_hull": setting in hull}
            for setting, cost in costs.items()
        ]
        origin = f", first measured on {header.measured_on:.80}" if header.measured_on else ""
        label = header.task[: protocol.LONGEST_NAME - len(origin)] + origin
        self.record("front", {"task": label, "policy": header.policy, "points": points[:MOST_POINTS]})

    def status(self) -> dict[str, Any]:
        return {
            "address": self._endpoint.address,
            "keyed": bool(self._endpoint.secret_key),
            "name": self._name,
            "waiting_bytes": self._spool.waiting_bytes,
        }

    def problems(self) -> list[str]:
        problems = [*self._spool.problems.copy().values(), *filter(None, [self._sender.problem])]
        return problems if self._monitor.is_alive() else [*problems, _NOT_SAMPLED]

    def close(self) -> None:
        self._monitor.stop()
        self._writer.shutdown()
        self._sender.stop(LAST_PUSH_SECONDS)
        self._relay.stop()


class Monitor(threading.Thread):
    """Passes a sample of the device and the machine's load to `record` every `seconds`. What is unknown is None.

    A burst of network traffic follows its samples, as a span of transfer.
    """

    def __init__(self, device: Device, seconds: float, record: Callable[[dict[str, Any]], None]) -> None:
        super().__init__(name="monitor", daemon=True)
        self._device, self._seconds, self._record = device, seconds, record
        self._cores = psutil.cpu_count() or 1
        self._client: psutil.Process | None = None
        self.energy, self._transfers = SampleEnergy(), TransferFinder()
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
        sampled_at, stopping = time.monotonic(), False
        while not stopping:
            stopping = self._stopping.wait(self._seconds - (time.monotonic() - sampled_at) % self._seconds)
            figures = {**self._hardware(), **self._host()}
            seconds, sampled_at = (now := time.monotonic()) - sampled_at, now
            covered = seconds if figures["watts"] and seconds < LONGEST_GAP * self._seconds + 1 else 0.0
            sample = {"kind": "sample", "at": round(now, 4), "seconds": round(covered, 4), **figures}
            for ready in [*self.energy.take(sample), *(self.energy.release() if stopping else ())]:
                self._record(ready)
            self._record_transfer(self._transfers.add(now, figures["sent_bytes"] + figures["received_bytes"]))
        self._record_transfer(self._transfers.end_burst())

    def _record_transfer(self, burst: tuple[float, float] | None) -> None:
        if burst:
            began_at, ended_at = burst
            self._record({"kind": "span", "at": ended_at, "seconds": ended_at - began_at, "stage": "transfer"})

    def _hardware(self) -> dict[str, Any]:
        device = self._device
        rails = {name: round(watts, 3) for name, watts in device.rail_watts().items() if watts is not None}
        whole = device.total_rails and rails.keys() >= {*device.total_rails}  # a read takes time, so none is repeated
        watts = round(sum(rails[name] for name in device.total_rails), 3) if whole else device.watts()
        return {
            "watts": watts if watts and watts > 0 else None,
            "rails": rails,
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
