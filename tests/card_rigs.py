"""The agent on a PC with two cards, in virtual time, with clients whose true costs are known."""

import functools
from dataclasses import dataclass

from bofl_agent.actuator import Actuator
from bofl_agent.agent import Agent
from bofl_agent.config import Config
from bofl_agent.round import Round, RoundRequest
from bofl_agent.sampler import MeterFollower
from bofl_sysfs import discover
from bofl_sysfs.bundle import RecordedFiles
from bofl_sysfs.emulator import emulate
from bofl_sysfs.emulator.card import EmulatedCard, lay_out_card
from bofl_sysfs.meters.card import Step

TICK, TOP_MHZ, RESTING_WATTS, HOST_WATTS, CORE_WATTS = 0.1, 2100, 15.0, 30.0, 12.0
RAPL = "/sys/class/powercap/intel-rapl:0/energy_uj"


def batch_seconds(mhz):
    return 0.025 * (1 + TOP_MHZ / mhz)


def card_watts(mhz):
    return 40 + 260 * (mhz / TOP_MHZ) ** 3


@dataclass
class Client:
    round: Round
    cards: list[int]
    done: float = 0.0
    summary: dict | None = None


class TwoCards(RecordedFiles):
    """The machine's files, with its agent. `now` stands in for the monotonic clock."""

    def __init__(self):
        host = emulate("pc")
        contents = {path: text for path, text in host.contents.items() if "powercap" not in path}
        contents |= {RAPL: "0", RAPL.replace("energy_uj", "name"): "package-0"}
        for index in range(2):
            contents |= lay_out_card(index, memory_mhz=[7501])
        super().__init__(contents)
        self.now, self.clients, self.host_joules, self.card_joules = 1000.0, [], 0.0, [0.0, 0.0]
        self.foreign_watts = [0.0, 0.0]  # of other people's work
        self.cards = [
            EmulatedCard(f"/nvml/{name}", contents, lambda: "training", None, functools.partial(self._joules, index))
            for index, name in enumerate(self.names("/nvml"))
        ]
        for card in self.cards:
            card.clocks["gpu"].demands["training"] = TOP_MHZ
        self.readers = {path: read for card in self.cards for path, read in card.readers.items() if "power" not in path}
        self.readers[RAPL] = lambda: round(1e6 * self.host_joules)
        self.writers = {path: write for card in self.cards for path, write in card.writers.items()}

    def read(self, path):
        return str(self.readers[path]()) if path in self.readers else super().read(path)

    def write(self, path, value):
        self.writers[path](value) if path in self.writers else self.contents.update({path: str(value)})

    def start_agent(self, folder):
        self.agent = Agent(Actuator(discover(self), folder, {}), folder, Config(window_seconds=1.0), None)
        for card in self.agent.actuator.device.cards:  # these counters have no steps, and virtual time no threads
            card.meter.latest_step = lambda meter=card.meter: Step(self.now, meter.joules())
        self._follower = MeterFollower(lambda: self.agent.sampled)
        self.rest()

    def rest(self):
        """For long enough to show the idle power."""
        for _ in range(7):
            self._tick(1.0)

    def uuid(self, index):
        return self.read(f"/nvml/{self.names('/nvml')[index]}/uuids")

    def locks(self):
        return [card.clocks["gpu"].locked_mhz for card in self.cards]

    def begin(self, cards, named=True, **fields):
        """A round of 600 minibatches on these cards. Unless they are `named`, only NVML knows of them."""
        pid = 100 + len(self.clients)
        for index in cards:
            self.cards[index].pids.add(pid)
        asked = {"pid": pid, "uid": 0, "task": "t", "batches": 600, "seconds": 60, "passes": 1, **fields}
        asked["cards"] = [self.uuid(index) for index in cards] if named else None
        request = RoundRequest(**{**dict.fromkeys(RoundRequest._fields), **asked})
        self.clients.append(client := Client(self.agent.begin_round(request), cards))
        self.agent.scheduler.update()
        return client

    def run(self, seconds):
        """Returns the locks after each tick."""
        return [self._tick() for _ in range(round(seconds / TICK))]

    def _joules(self, index):
        return self.card_joules[index]

    def _tick(self, elapsed=TICK):
        self.now += elapsed
        running = [client for client in self.clients if not client.summary]
        rates = [card.clocks["gpu"].rate("training") for card in self.cards]
        self.host_joules += elapsed * (HOST_WATTS + CORE_WATTS * len(running))
        for index, mhz in enumerate(rates):
            busy = any(index in client.cards for client in running)
            self.card_joules[index] += elapsed * (
                (card_watts(mhz) if busy else RESTING_WATTS) + self.foreign_watts[index]
            )
        for client in running:
            seconds = batch_seconds(min((rates[index] for index in client.cards), default=TOP_MHZ))
            if client.round.request.evaluation:
                continue
            client.done += TICK / seconds
            done = min(int(client.done + 1e-6), client.round.declared)
            client.round.progress(self.now - max(0.0, client.done - done) * seconds, done)
        if reading := self._follower.read().reading:
            self.agent.add_reading(reading)
        self.agent.tick(reading and reading.watts)
        for client in running:
            if client.round.done == client.round.declared > 0:
                client.summary = self.agent.end_round(client.round, finished=True)
        return self.locks()
