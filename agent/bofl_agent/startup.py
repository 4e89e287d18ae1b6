"""From options to a running agent: the board's files, the folders and the locks."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import logging
import tempfile
from pathlib import Path

from bofl.tables import TableError, read_full_table
from bofl_agent.lock import StartError, hold_lock
from bofl_agent.pins import Pins
from bofl_agent.server import serve
from bofl_sysfs import BoardError, Files, RealFiles, SavedSettings, discover, profiles
from bofl_sysfs.emulator import EmulatedBoard, board_levels, formula_workload

_log = logging.getLogger(__name__)
FAILURES = (BoardError, StartError, TableError)
STATE_DIR = Path("/var/lib/bofl")
BOARD_LOCK = Path("/run/bofl/board.lock")
DEFAULT_WORKLOAD = "vit"


def run(options: argparse.Namespace) -> None:
    files: Files = _emulated_board(options.emulate) if options.emulate else RealFiles(options.root)
    try:
        discover(files)  # before anything is made on a machine that is no Jetson
    except BoardError as error:
        raise StartError(f"{error}; to try BoFL without a board, pass --emulate orin-nano") from error
    with contextlib.ExitStack() as cleanup:
        state_dir = options.state_dir or (
            Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="bofl-"))) if options.emulate else STATE_DIR
        )
        _claim(options, state_dir)
        if options.action == "restore":
            print(
                "restored the board's settings" if SavedSettings(files, state_dir).restore() else "nothing to restore"
            )
            return
        pins = Pins(files, state_dir)
        counts = ", ".join(f"{len(rates)} {domain}" for domain, rates in pins.levels.items())
        _log.info("%s%s, with %s levels", pins.board.profile.title, " (emulated)" * bool(options.emulate), counts)
        for problem in pins.board.problems:
            _log.warning("%s", problem)
        asyncio.run(serve(pins, options.socket, options.window))


def _emulated_board(spec: str) -> EmulatedBoard:
    name, _, workload = spec.partition(":")
    profile = profiles.board_profile(name)
    if "." in workload or "/" in workload:
        return EmulatedBoard(profile, dict(read_full_table(Path(workload)).items()))
    return EmulatedBoard(profile, formula_workload(workload or DEFAULT_WORKLOAD, profile, board_levels(profile)))


def _claim(options: argparse.Namespace, state_dir: Path) -> None:
    try:
        if not options.emulate:
            # The real board's lock is a file that only root can open, so that no user can keep the agent out.
            real = options.root.resolve() == Path("/")
            if real:
                BOARD_LOCK.parent.mkdir(mode=0o755, exist_ok=True)
            hold_lock(BOARD_LOCK if real else options.root, "this board")
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        hold_lock(state_dir / "state.lock", f"the state folder {state_dir}")
        if options.action != "restore":
            options.socket.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
            hold_lock(Path(f"{options.socket}.lock"), f"the socket {options.socket}")
    except OSError as error:
        fix = "pass a --socket and --state-dir that you may write" if options.emulate else "run the agent as root"
        raise StartError(f"cannot use {error.filename}: {error.strerror}; {fix}") from error
