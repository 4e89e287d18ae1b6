"""A PostgreSQL server of its own, with its default settings, on loopback. The tests use it too."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from bofl.testbed.launch.machine import LOOPBACK, free_ports

_INITDB = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=shutil.which("initdb"))
PROGRAMS = Path(_INITDB).parent if _INITDB else None


@contextlib.contextmanager
def server() -> Iterator[Callable[..., str]]:
    """Gives a function that makes an empty database, in an encoding, and returns its URL."""
    with tempfile.TemporaryDirectory(prefix="bofl-pg-") as folder:
        port, user = next(free_ports(1)), "nobody" if os.geteuid() == 0 else None
        shutil.chown(folder, user or os.geteuid())

        def run(program: str, *arguments: str) -> None:
            subprocess.run(
                [f"{PROGRAMS}/{program}", *arguments], user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL
            )

        def database(encoding: str = "UTF8") -> str:
            name = f"d{uuid.uuid4().hex}"
            run("createdb", "-h", LOOPBACK, "-p", str(port), "-U", "bofl", "-E", encoding, "-T", "template0", name)
            return f"postgresql://bofl:secret@{LOOPBACK}:{port}/{name}"

        run("initdb", "-D", "data", "-U", "bofl", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
        run("pg_ctl", "-D", "data", "-w", "-l", "log", "-o", f"-h {LOOPBACK} -p {port} -k {folder}", "start")
        try:
            yield database
        finally:
            run("pg_ctl", "-D", "data", "-m", "immediate", "stop")
