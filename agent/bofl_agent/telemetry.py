"""Reports samples, rounds, spans, Flower's handlers and Pareto fronts to the collector."""

import dataclasses
import socket
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bofl import protocol
from bofl.hook.arguments import SWEEP_POLICY
from bofl.pacing.planner import lower_hull, pareto_front
from bofl.telemetry.channel import LARGEST_MESSAGE_BYTES, Endpoint
from bofl.telemetry.sender import Sender
from bofl.telemetry.spool import Spool, boot_clock
from bofl_agent.config import Config
from bofl_agent.monitor import Monitor
from bofl_agent.profiles import Task
from bofl_agent.workers import Worker
from bofl_sysfs import Device

LAST_PUSH_SECONDS = 2.0
ROUNDS_BETWEEN_FRONTS, MOST_POINTS = 10, 500  # once the search is over
_FACTS = ("power_mode", "software")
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
        self._device, self._facts = device, dict[str, str | None]()
        self._writer.submit(self._describe)
        self._monitor = Monitor(device, config.sample_seconds, self._spool.append)
        self.follow = self._monitor.follow  # names the client whose memory is sampled
        self._sender.start()

    @property
    def lag_seconds(self) -> float:
        """The power sensor's time constant, for which the samples' energy is corrected."""
        return self._monitor.lag_seconds

    @lag_seconds.setter
    def lag_seconds(self, seconds: float) -> None:
        self._monitor.lag_seconds = seconds

    def record(self, kind: str, fields: dict[str, Any]) -> None:
        if kind == "training":
            self._writer.submit(self._describe)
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
        self.record("stop", {})
        self._writer.shutdown()
        self._sender.stop(LAST_PUSH_SECONDS)
        self._relay.stop()

    def _describe(self) -> None:
        """Report the power mode and the software, if they are new."""
        told = self._device.facts()
        facts = {name: protocol.plain_text(told.get(name) or "")[: protocol.LONGEST_NAME] or None for name in _FACTS}
        if facts != self._facts:
            self._facts = facts
            self._spool.append({"kind": "about", "at": time.monotonic(), **facts})
