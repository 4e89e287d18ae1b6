"""A folder of keys: the collector's own, the web token, and a file for each board and server that may report."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import re
import secrets
import time
from pathlib import Path
from typing import NamedTuple

import zmq

from bofl.telemetry.channel import Endpoint, EndpointError, split_address
from bofl.testbed.errors import TestbedError
from bofl.testbed.launch.machine import EVERY_INTERFACE

OWN_FILE, TOKEN_FILE = "collector.secret", "web.token"
ROLES = ("boards", "servers")
SERVER_KEY = "server"  # the name of the one that every folder gets
NAME = re.compile(r"\w[\w.@+ -]{0,99}")
SHORTEST_TOKEN = 16
LISTING_SECONDS = 1.0  # after which a key that was added or deleted counts
# Only a look at every file shows one that was overwritten. With thousands, that may take so much time, or be so old.
MOST_TIME_SHARE, LONGEST_UNLISTED_SECONDS = 0.01, 30.0


class Holder(NamedTuple):
    """Whose a key is: one of `ROLES`, and the name of its file."""

    role: str
    name: str


class Keys:
    """The keys in a folder that `Keys.make` has made."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            own = json.loads((folder / OWN_FILE).read_text())
            self.address, self._public_key, self.secret_key = own["address"], own["public_key"], own["secret_key"]
            self.token = (folder / TOKEN_FILE).read_text().strip()
        except FileNotFoundError as error:
            raise TestbedError(
                f"{error.filename} is missing: make keys with `bofl keys {folder} --address HOST`"
            ) from None
        except (ValueError, LookupError, TypeError):
            raise TestbedError(
                f"{folder / OWN_FILE} is damaged: put a copy back, or make keys in a new folder"
            ) from None
        self.host, self.port = split_address(self.address)
        if len(self.token) < SHORTEST_TOKEN:
            raise TestbedError(f"{folder / TOKEN_FILE} must hold a token of {SHORTEST_TOKEN} characters or more")
        self._holders: dict[str, Holder] = {}
        self._files: dict[tuple[str, int], str | None] = {}  # by path and time of change
        self._looked_at, self._list_at, self._folders_changed_at = -LISTING_SECONDS, 0.0, list[int]()

    @classmethod
    def make(cls, folder: Path, address: str) -> Keys:
        """Make the collector's key and the token. `address` is where boards will reach the collector."""
        split_address(address)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (folder / TOKEN_FILE).exists():
            _write_secret(folder / TOKEN_FILE, secrets.token_urlsafe(24))
        public, secret = (key.decode() for key in zmq.curve_keypair())
        _write_secret(folder / OWN_FILE, json.dumps({"address": address, "public_key": public, "secret_key": secret}))
        return cls(folder)

    def issue(self, role: str, name: str) -> Path:
        """The key file of a board or a server, which is made unless it exists."""
        if not NAME.fullmatch(name):
            raise TestbedError(f"{name!r} cannot name a key: use up to 100 letters, digits, spaces and any of ._@+-")
        path = self.folder / role / f"{name}.key"
        if not path.exists():
            path.parent.mkdir(mode=0o700, exist_ok=True)
            endpoint = Endpoint(self.address, self._public_key, *(key.decode() for key in zmq.curve_keypair()))
            _write_secret(path, json.dumps(dataclasses.asdict(endpoint), indent=2))
        return path

    def host_for(self, listening_on: str) -> str:
        """The name by which others reach a collector that listens there."""
        return self.host if listening_on in EVERY_INTERFACE else listening_on

    def holder_of(self, public_key: str) -> Holder | None:
        if (now := time.monotonic()) > self._looked_at + LISTING_SECONDS:
            changed_at = [path.stat().st_mtime_ns for role in ROLES for path in self.folder.glob(role)]
            if changed_at != self._folders_changed_at or now > self._list_at:
                self._list()
                self._list_at = now + min((time.monotonic() - now) / MOST_TIME_SHARE, LONGEST_UNLISTED_SECONDS)
            self._looked_at, self._folders_changed_at = time.monotonic(), changed_at
        return self._holders.get(public_key)

    def _list(self) -> None:
        holders, files = {}, {}
        for role in ROLES:
            for path in (self.folder / role).glob("*.key"):
                with contextlib.suppress(OSError, EndpointError):
                    version = (str(path), path.stat().st_mtime_ns)
                    files[version] = key = self._files.get(version) or Endpoint.named(str(path)).public_key
                    holders[key or ""] = Holder(role, path.stem)
        self._holders, self._files = holders, files


def _write_secret(path: Path, text: str) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as stream:
        stream.write(text + "\n")
