"""From options to a running agent: its config, its device, and the locks that keep a second agent out."""

import argparse
import asyncio
import contextlib
import fcntl
import functools
import grp
import logging
import os
import pwd
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from bofl import protocol
from bofl.telemetry.channel import Endpoint, EndpointError
from bofl_agent.config import Config, StartError, read_config, with_window
from bofl_agent.systemd import start_logging
from bofl_sysfs import BoardError, Files, RealFiles, SavedSettings, discover

_log = logging.getLogger(__name__)
FAILURES = (BoardError, EndpointError, StartError)
STATE_DIR = Path("/var/lib/bofl")
BOARD_LOCK = Path("/run/bofl/board.lock")
# In memory, so that no round waits for the disk, and outside the folder that clients' containers mount.
SAVED_DIR = Path("/run/bofl-saved")
TRY_EMULATED = "to try pacing without a board, pass --emulate orin-nano"


def restore(options: argparse.Namespace) -> None:
    """Put back what a killed agent left pinned.

    It needs neither a known board nor a sound config, and loads little, since it runs after every stop.
    """
    start_logging("info")
    try:
        config = read_config(options.config)
    except StartError as error:
        _log.warning("%s", error)
        config = Config()
    files, restored = RealFiles(options.root), False
    state_dir = options.state_dir or Path(config.state_dir or STATE_DIR)
    # The first release saved in the state folder. That comes last, since a failing disk must not hold up the rest.
    folders = [one for one in dict.fromkeys([_saved_dir(files, state_dir), state_dir]) if one.exists()]
    if folders and not options.emulate:
        _claim_board(files)
        for folder in folders:
            _claim_folder(files, folder)
            restored |= SavedSettings(files, folder).restore()
    print("restored the board's settings" if restored else "nothing to restore")


def run(options: argparse.Namespace) -> None:
    """Serve rounds until the agent is told to stop."""
    from bofl_agent.actuator import Actuator
    from bofl_agent.schedule import ReportSchedule
    from bofl_agent.server import Companion, serve
    from bofl_sysfs.meters.owners import use_meter

    # The installed agent's file is not for an emulated board, which would take its socket and its state.
    config = Config() if options.emulate and not options.config else read_config(options.config)
    config = with_window(config, options.window)
    start_logging(config.log_level)
    _check_accounts(config)
    collector = Endpoint.named(config.collector) if config.collector else None
    files: Files = RealFiles(options.root)
    new_schedule: Callable[..., ReportSchedule] = ReportSchedule
    companions: list[Companion] = []
    if options.emulate:
        from bofl.lab.emulation import Emulation
        from bofl_agent.emulated_clients import EmulatedSchedule, follow_host_load

        files = emulator = Emulation.parse(options.emulate).start()
        new_schedule = functools.partial(EmulatedSchedule, emulator)
        companions.append(functools.partial(follow_host_load, emulator))
    socket = options.socket or Path(config.socket or protocol.socket_path())
    with contextlib.ExitStack() as cleanup:
        state_dir = options.state_dir or config.state_dir
        if state_dir is None and options.emulate:
            state_dir = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="bofl-"))
        state_dir = Path(state_dir or STATE_DIR)
        _claim_board(files)
        _claim_folder(files, state_dir)
        _hold_lock(files, Path(f"{socket}.lock"), f"the socket {socket}")
        if (saved_dir := _saved_dir(files, state_dir)) != state_dir:
            _claim_folder(files, saved_dir)
            SavedSettings(files, state_dir).restore()  # what the first release may have left there
        device = discover(files, emulated=bool(options.emulate))
        cleanup.enter_context(use_meter(device, config.meter, config.search_user))
        actuator = Actuator(device, saved_dir, config.floors_hz)
        counts = ", ".join(f"{len(knob.levels)} {knob.name}" for knob in actuator.space.knobs)
        _log.info("%s, with %s levels", actuator.title, counts or "no")
        for problem in actuator.problems:
            _log.warning("%s", problem)
        if device.mode != "paces":
            _log.warning("%s%s", device.outlook(), f"; {TRY_EMULATED}" if device.mode == "times" else "")
        asyncio.run(serve(actuator, socket, state_dir, config, collector, new_schedule, companions))


def _check_accounts(config: Config) -> None:
    try:
        usable = os.geteuid() != 0 or pwd.getpwnam(config.search_user).pw_uid != 0
    except KeyError:
        usable = False
    if not usable:
        raise StartError(f"search_user = {config.search_user!r} must name a user other than root")
    try:
        grp.getgrnam(config.group)
    except KeyError:
        if config.group != Config().group:  # without the default one, the socket is its owner's alone
            raise StartError(f"group = {config.group!r} names no group on this machine") from None


def _saved_dir(files: Files, state_dir: Path) -> Path:
    """Where the board's own settings are kept. Any board but this machine's leaves /run alone."""
    return SAVED_DIR if files.is_this_machine else state_dir


def _claim_board(files: Files) -> None:
    if isinstance(files, RealFiles):
        if not files.root.is_dir():
            raise StartError(f"--root {files.root} is not a folder")
        # The real board's lock is a file that only root can open, so that no user can keep the agent out.
        _hold_lock(files, BOARD_LOCK if files.is_this_machine else files.root, "this board")


def _claim_folder(files: Files, folder: Path) -> None:
    with _explaining(files, folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Whoever can write there chooses what is written to the clocks.
        if (facts := folder.stat()).st_uid != os.geteuid() or facts.st_mode & 0o022:
            raise StartError(f"the state folder {folder} must belong to this user, and be writable by no other")
    _hold_lock(files, folder / "state.lock", f"the state folder {folder}")


def _hold_lock(files: Files, path: Path, what: str) -> None:
    """Lock a folder, or a file that is made if need be. The kernel drops the lock when the agent dies."""
    with _explaining(files, path):
        path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
        flags = os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
        try:
            fcntl.flock(os.open(path, flags, 0o600), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StartError(f"another agent is already running with {what}: stop it first") from None


@contextlib.contextmanager
def _explaining(files: Files, path: Path) -> Iterator[None]:
    """Turn an error in using `path` into one that names the fix."""
    try:
        yield
    except OSError as error:
        as_root = f"run the agent as root, or, {TRY_EMULATED}"
        fix = as_root if files.is_this_machine else "pass a --socket and --state-dir that you may write"
        raise StartError(f"cannot use {error.filename or path}: {error.strerror}; {fix}") from error
