"""Names this board for a Flower server, which must know it again after a restart or a reboot."""

import contextlib
import hashlib
from pathlib import Path

# Boards whose cards were cloned share a machine id, so the serial number is part of it too.
SOURCES = ("/etc/machine-id", "/sys/firmware/devicetree/base/serial-number", "/sys/class/dmi/id/product_uuid")


def board_id(name: str) -> str:
    """A hash that reveals none of its sources. `name` tells apart the agents of one machine, such as emulated ones."""
    digest = hashlib.sha256(b"bofl board\0" + name.encode(errors="replace"))
    for source in SOURCES:
        with contextlib.suppress(OSError):
            digest.update(b"\0" + Path(source).read_bytes())
    return digest.hexdigest()[:16]
