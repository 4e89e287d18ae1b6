"""Runs in the guest, as root, and does what the tests ask over a virtual serial port: one JSON line each way."""

import ctypes
import fcntl
import json
import os
import random
import struct
import subprocess
import threading
import time
from pathlib import Path

from bofl import protocol
from bofl_sysfs import RealFiles

I2C_SLAVE_FORCE, I2C_SMBUS, I2C_SMBUS_WORD_DATA = 0x0706, 0x0720, 3
protocol.PATIENCE_SECONDS = 120  # the processor is emulated
files, connections = RealFiles(), []


def run(*words):
    done = subprocess.run(list(map(str, words)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done.returncode, done.stdout.strip()


def ask(kind, fields):
    """Over one connection to the agent, which stays open until `hang_up`."""
    if not connections:
        connections.append(protocol.Connection(protocol.socket_path()))
    return connections[0].ask(kind, **fields)


def hang_up():
    while connections:
        connections.pop().close()


def sense(address, register, words):
    """Keep setting a register of i2c-stub to one of `words`, since the agent distrusts a sensor that never moves."""

    def set_register():
        data = ctypes.create_string_buffer(struct.pack(">H", random.choice(words)), 34)  # high byte first, as INAs send
        fcntl.ioctl(bus, I2C_SMBUS, struct.pack("BBIP", 0, register, I2C_SMBUS_WORD_DATA, ctypes.addressof(data)))

    def keep_setting():
        while len(words) > 1:
            time.sleep(0.2)
            set_register()

    fcntl.ioctl(bus := os.open("/dev/i2c-0", os.O_RDWR), I2C_SLAVE_FORCE, address)
    set_register()
    threading.Thread(target=keep_setting, daemon=True).start()


CALLS = {
    "read": files.read,
    "write": files.write,
    "put": lambda path, text: Path(path).write_text(text),
    "run": run,
    "ask": ask,
    "sense": sense,
    "hang_up": hang_up,
    "status": lambda: protocol.ask_once(protocol.socket_path(), "status"),
}

with next(Path("/dev").glob("vport*")).open("r+b", buffering=0) as port:
    reply = {"result": "ready"}
    while True:
        text = json.dumps(reply).encode() + b"\n"
        while text:
            text = text[port.write(text) :]
        request = b""
        while not request.endswith(b"\n"):
            request += port.read(4096)
        name, *arguments = json.loads(request)
        try:
            reply = {"result": CALLS[name](*arguments)}
        except Exception as error:
            reply = {"error": repr(error), "errno": getattr(error, "errno", None)}
