"""What the agent says to systemd: that it is ready, that it is alive, and how grave each line of its log is."""

import asyncio
import contextlib
import logging
import os
import socket

PRIORITIES = {logging.INFO: 6, logging.WARNING: 4}  # syslog's; anything graver is 3
PINGS_IN_A_TIMEOUT = 3


class JournalFormatter(logging.Formatter):
    """Begins each line with its priority, as the journal reads it."""

    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(f"<{PRIORITIES.get(record.levelno, 3)}>{line}" for line in super().format(record).split("\n"))


def start_logging(level: str) -> None:
    handler, stream = logging.StreamHandler(), os.fstat(2)
    in_journal = os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
    handler.setFormatter(JournalFormatter() if in_journal else logging.Formatter("%(levelname)s: %(message)s"))
    logging.basicConfig(level=level.upper(), handlers=[handler])


async def report_alive() -> None:
    """Ping the watchdog from the main loop, so that an agent that hangs is killed and its clocks are put back."""
    _notify("READY=1")
    while microseconds := int(os.environ.get("WATCHDOG_USEC", 0)):
        _notify("WATCHDOG=1")
        await asyncio.sleep(microseconds / 1e6 / PINGS_IN_A_TIMEOUT)
    await asyncio.Event().wait()


def _notify(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(state.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)
