"""A machine's NVIDIA cards: their knobs and meters for its platform, and who computes on each for the agent."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence

from bofl_sysfs.controls.card_lock import CardLock, Clock
from bofl_sysfs.device import DeviceKnob
from bofl_sysfs.files import BoardError, Files, read_numbers, read_text
from bofl_sysfs.meters import Meter
from bofl_sysfs.meters.card import card_meter
from bofl_sysfs.nvml import DRIVER, NVML

_ADDRESS = r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.0"
BUNDLE_PATTERNS = (f"{NVML}/{_ADDRESS}/(?!uuids|pids|.*_lock_mhz).*",)  # a UUID is a serial number
# Each halves the clock or worse. The power limit and the driver's own thermal control trim it all the time under load,
# so they are part of a setting's cost.
SLOWDOWNS = {0x40: "too hot", 0x80: "braked by its power supply", 0x8: "slowed by its own protection"}
_HIDDEN = (
    "; a sandbox must allow /dev/nvidiactl and the groups char-nvidia and char-nvidia-frontend: "
    "run scripts/install again, or give the container the card"
)


class Card:
    """The card in `folder`. The names of its knobs end in `suffix`, which tells it from the machine's other cards."""

    def __init__(self, files: Files, folder: str, suffix: str) -> None:
        self._files, self.folder, self.address = files, folder, folder.rpartition("/")[2]  # on the PCI bus
        self.title = read_text(files, f"{folder}/name") or "NVIDIA card"
        self.meter = card_meter(files, folder)
        self.knob_names: dict[Clock, str] = {"gpu": f"gpu{suffix}", "mem": f"mem{suffix}"}

    def find_knobs(self) -> Iterator[DeviceKnob]:
        """Most cards have no choice of memory rates, so that is no problem to report."""
        graphics, memory = (CardLock(self._files, self.folder, clock) for clock in self.knob_names)
        yield DeviceKnob(self.knob_names["gpu"], "hz", "accelerator", [graphics], f"the {self.title} lists no rates")
        with contextlib.suppress(BoardError):
            if len(memory.levels) > 1:
                yield DeviceKnob(self.knob_names["mem"], "hz", "memory", [memory])

    def answers_to(self, uuid: str) -> bool:
        """Whether its UUID, or that of one of its MIG instances, begins so."""
        own = (read_text(self._files, f"{self.folder}/uuids") or "").split()
        return bool(digits := _digits(uuid)) and any(_digits(one).startswith(digits) for one in own)

    def computes_for(self, pid: int) -> bool:
        return pid in read_numbers(self._files, f"{self.folder}/pids")

    def slowdown(self) -> str | None:
        """The sign that the card is throttling."""
        reasons = sum(read_numbers(self._files, f"{self.folder}/event_reasons"))
        return next((f"the {self.title} is {state}" for bit, state in SLOWDOWNS.items() if reasons & bit), None)

    def busy_percent(self) -> int | None:
        return max(read_numbers(self._files, f"{self.folder}/busy_percent"), default=None)


def find_cards(files: Files, known: Sequence[Card] = ()) -> Sequence[Card]:
    """The cards that NVML shows, in the order of their PCI addresses. The `known` ones are kept if they are those."""
    folders = [f"{NVML}/{name}" for name in files.names(NVML) if re.fullmatch(_ADDRESS, name)]
    if folders == [card.folder for card in known]:
        return known
    return [Card(files, folder, str(index) if len(folders) > 1 else "") for index, folder in enumerate(folders)]


def knobs(files: Files, cards: Sequence[Card]) -> list[DeviceKnob]:
    """Every card's knobs. Where the driver has a card and NVML shows none, one knob without a control says why."""
    if cards or not (listed := files.names(f"{DRIVER}/gpus")):
        return [knob for card in cards for knob in card.find_knobs()]
    try:
        cause = f"NVML finds {files.read(f'{NVML}/count')} cards where the driver lists {len(listed)}{_HIDDEN}"
    except OSError as error:
        cause = f"the machine has an NVIDIA card, but NVML does not start ({error.strerror}); try nvidia-smi{_HIDDEN}"
    return [DeviceKnob("gpu", "hz", "accelerator", [], cause)]


def meters(cards: Sequence[Card]) -> list[Meter]:
    return [card.meter for card in cards if card.meter]


def control_at(files: Files, address: str) -> CardLock | None:
    """The lock that saved settings name, even if its card has gone."""
    if match := re.fullmatch(rf"({NVML}/{_ADDRESS})/(gpu|mem)_lock_mhz", address):
        return CardLock(files, match[1], "gpu" if match[2] == "gpu" else "mem")
    return None


def busy_percent(cards: Sequence[Card]) -> float | None:
    """Of the busiest card."""
    return max((percent for card in cards if (percent := card.busy_percent()) is not None), default=None)


def named(cards: Sequence[Card], uuids: Iterable[str]) -> list[Card]:
    """The cards with these UUIDs. As in CUDA, the start of one will do if only one card has it."""
    matches = [[card for card in cards if card.answers_to(uuid)] for uuid in uuids]
    return [card for card in cards if [card] in matches]


def _digits(uuid: str) -> str:
    """Without "GPU-" or "MIG-", and without the instance that drivers before 470 add after their card's UUID."""
    return re.sub(r"^(mig-)?(gpu-)?|-|/.*", "", uuid.strip().lower())
