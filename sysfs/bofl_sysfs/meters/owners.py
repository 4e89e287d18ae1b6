"""Opens the meter that a device's owner has chosen. A plug or a command is read by a child process without root."""

import contextlib
import json
import os
import pwd
from collections.abc import Iterator
from typing import Any

from bofl_sysfs.device import Device
from bofl_sysfs.files import BoardError, Files
from bofl_sysfs.meters import Meter, hwmon, rapl
from bofl_sysfs.meters.battery import Battery
from bofl_sysfs.meters.choice import MeterChoice
from bofl_sysfs.meters.polled import PolledMeter
from bofl_sysfs.meters.settings import MeterSettings
from bofl_sysfs.worker import ChildWorker

NAMES = {"tasmota": "Tasmota plug", "shelly": "Shelly plug", "command": "meter's command"}
LARGEST_REPLY_BYTES, LONGEST_PASSWORD_BYTES = 4096, 256


class _MeterWorker(ChildWorker):
    module = "bofl_sysfs.meters.external"


class ExternalMeter(PolledMeter):
    """A plug or a command. The password goes from its file to the child through their socket, and nowhere else."""

    keeps_trying = True

    def __init__(self, settings: MeterSettings, user: str) -> None:
        super().__init__()
        self.name, self.covers = NAMES[settings.kind], settings.covers
        self.period_seconds = settings.period_seconds or self.period_seconds
        self.missed_watts = 0.0 if self.covers in ("wall", "board") else rapl.UNRATED_MISSED_WATTS
        self._password_file, user = settings.password_file, _unprivileged(settings.run_as or user)
        options: dict[str, Any] = {"address": settings.address, "channel": settings.channel, "login": settings.user}
        if settings.kind == "command":
            options = {"command": settings.command, "period_seconds": self.period_seconds}
        self._worker = _MeterWorker(settings.kind, user, LARGEST_REPLY_BYTES, **options)

    def fetch(self) -> float:
        password = _read_password(self._password_file) if self._password_file else b""  # anew, in case it was mended
        try:
            reply = json.loads(self._worker.exchange(password, self.silent_seconds))
        except TimeoutError:
            raise BoardError(f"the {self.name} has not answered for {self.silent_seconds:g} s") from None
        except OSError as error:
            raise BoardError(f"the {self.name} cannot be read: {error}") from None
        if isinstance(reply, str):
            raise BoardError(f"the {self.name} {reply}")
        return float(reply)

    def close(self) -> None:
        super().close()
        self._worker.close()


@contextlib.contextmanager
def use_meter(device: Device, settings: MeterSettings, user: str = "nobody") -> Iterator[None]:
    """Give the device the owner's meter and allowance. While that meter fails, the device has none and says why."""
    with contextlib.ExitStack() as cleanup:
        if settings.kind in NAMES:
            meter = cleanup.enter_context(open_meter(settings, device.files, user))
            device.meter_choice = MeterChoice(lambda: [meter], settings.missed_watts)
            device.meter_choice.follow(meter)  # even if it is not yet switched on
        elif settings.kind != "auto":
            device.meter_choice = MeterChoice(lambda: [_local_meter(settings, device.files)], settings.missed_watts)
        elif settings.missed_watts is not None:
            device.meter_choice = MeterChoice(None, settings.missed_watts)
        if settings != MeterSettings():
            device.refresh()
        yield


@contextlib.contextmanager
def open_meter(settings: MeterSettings, files: Files, user: str = "nobody") -> Iterator[Meter]:
    """A meter of any kind but "auto", to read beside a device's own. Raises BoardError if there can be none."""
    if settings.kind in NAMES:
        with contextlib.closing(ExternalMeter(settings, user)) as meter:
            yield meter
    else:
        yield _local_meter(settings, files)


def _local_meter(settings: MeterSettings, files: Files) -> Meter:
    if settings.kind == "hwmon":
        return hwmon.chosen_meter(files, settings.sensor, settings.shunt_ohms)
    if settings.kind == "psys":
        return rapl.platform_meter(files)
    if settings.kind == "battery":
        battery = Battery(files)
        battery.period_seconds = settings.period_seconds or battery.period_seconds
        return battery
    raise BoardError("no meter has been chosen")


def _unprivileged(user: str) -> str:
    with contextlib.suppress(KeyError):
        if os.geteuid() != 0 or pwd.getpwnam(user).pw_uid != 0:
            return user
    raise BoardError(f"the meter cannot be read as {user!r}: that must be a user of this machine, other than root")


def _read_password(path: str) -> bytes:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as stream:
            if os.fstat(stream.fileno()).st_mode & 0o007:
                raise BoardError(f"any user can get at the password in {path}: run chmod 600 on it")
            password = (stream.read(LONGEST_PASSWORD_BYTES + 2) or b"").rstrip(b"\r\n")
    except OSError as error:  # the path is not shown, in case the password itself was given in its place
        raise BoardError(f"cannot read the meter's password_file: {error.strerror}") from None
    if not 0 < len(password) <= LONGEST_PASSWORD_BYTES or b"\n" in password:
        raise BoardError(f"{path} must hold the password alone, on one line of up to {LONGEST_PASSWORD_BYTES} bytes")
    return password
