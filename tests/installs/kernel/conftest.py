"""Boots Debian's kernel under QEMU, once for all these tests. The guest has no network, and writes no host file."""

import json
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from rigs import lacks

HERE = Path(__file__).parent
PACKAGES = ("busybox-static", "kmod", "linux-headers-amd64", "linux-source", "make", "qemu-system-x86", "systemd")


class Guest:
    """The other end of guest.py. It has `read` and `write`, as a device's files do."""

    def __init__(self, qemu, console):
        self._qemu, self._console = qemu, console
        self._reply()

    def read(self, path):
        return self._call("read", path)

    def write(self, path, value):
        self._call("write", path, value)

    def put(self, path, text):
        self._call("put", path, text)

    def run(self, *words, status=0):
        returned, output = self._call("run", *words)
        assert status in (None, returned), output
        return output

    def ask(self, kind, **fields):
        return self._call("ask", kind, fields)

    def hang_up(self):
        self._call("hang_up")

    def sense(self, address, register, words):
        self._call("sense", address, register, list(words))

    def status(self):
        return self._call("status")

    def _call(self, *words):
        print(json.dumps(words), file=self._qemu.stdin, flush=True)
        return self._reply()

    def _reply(self):
        line = self._qemu.stdout.readline()
        assert line, f"the guest has stopped:\n{self._console.read_text()}"
        if "error" in (reply := json.loads(line)):
            raise OSError(reply["errno"], reply["error"])
        return reply["result"]


@pytest.fixture(scope="session")
def guest(tmp_path_factory):
    if os.uname().machine != "x86_64":
        pytest.skip("the guest runs this machine's own programs, on a kernel for x86-64")
    if not shutil.which("dpkg") or subprocess.run(["dpkg", "--status", *PACKAGES], capture_output=True).returncode:
        lacks(f"Debian 12's {', '.join(PACKAGES)}")
    if Path("/usr/bin/python3").resolve().name != f"python{sysconfig.get_python_version()}":
        lacks("an environment with the version of /usr/bin/python3, since the guest borrows its libraries")
    folder = tmp_path_factory.mktemp("kernel")
    subprocess.run([HERE / "build", folder], check=True)
    shares = {"usr": "/usr", "libraries": sysconfig.get_path("platlib")}
    command = [
        *(
            "qemu-system-x86_64",
            "-accel",
            "tcg,thread=single",
            "-cpu",
            "Nehalem",
            "-smp",
            "4",
            "-m",
            "1536",
            "-nic",
            "none",
        ),
        *("-nodefaults", "-display", "none", "-no-reboot", "-serial", "file:console"),
        *("-kernel", "vmlinuz", "-initrd", "initramfs"),
        *("-append", "console=ttyS0 quiet panic=-1 oops=panic mitigations=off no_timer_check nosoftlockup"),
        *("-chardev", "stdio,id=tests,signal=off"),
        *("-device", "virtio-serial", "-device", "virtserialport,chardev=tests"),
    ]
    for tag, path in shares.items():
        command += ["-virtfs", f"local,path={path},mount_tag={tag},security_model=none,readonly=on,multidevs=remap"]
    with subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as qemu:
        try:
            yield Guest(qemu, folder / "console")
        finally:
            qemu.kill()
