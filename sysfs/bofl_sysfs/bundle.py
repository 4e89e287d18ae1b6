"""A bundle: the device's files that the driver looks at, in one JSON file, for bug reports and the emulator."""

import contextlib
import errno
import json
import re
from pathlib import Path

from bofl_sysfs.files import BoardError, Files, failure, read_text
from bofl_sysfs.platforms import discover, platforms

FORMAT, VERSION = "bofl-bundle", 1
LARGEST_BYTES = 2**22
# Paths that tell of the machine or its owner are left out, whatever a platform reads or asks for. A wireless mouse's
# battery is named after its address.
PRIVATE_PATH = re.compile(r"(?i)serial|uuid|machine-id|hostname|password|agent\.toml|^/proc/\d|([0-9a-f]{2}[:_]){5}")
PRIVATE_LINE = re.compile(r"(?im)^serial\s*:.*")  # as in an ARM board's /proc/cpuinfo
Contents = dict[str, str | int]  # by path: the text, or the number of the error that a read gave


class RecordedFiles:
    """Read-only `Files` that hold what a bundle recorded."""

    is_this_machine = False

    def __init__(self, contents: Contents) -> None:
        self.contents = contents

    def read(self, path: str) -> str:
        if isinstance(value := self.contents.get(path, errno.ENOENT), int):
            raise failure(value)
        return value

    def write(self, path: str, value: int) -> None:
        raise failure(errno.EROFS)

    def names(self, folder: str) -> list[str]:
        prefix = folder.rstrip("/") + "/"
        return sorted({path[len(prefix) :].split("/")[0] for path in self.contents if path.startswith(prefix)})


class _RecordingFiles(RecordedFiles):
    """Reads through to a device's `files`, and records each that exists."""

    def __init__(self, files: Files) -> None:
        super().__init__({})
        self._files = files

    def read(self, path: str) -> str:
        try:
            self.contents[path] = self._files.read(path)
        except OSError as error:
            if error.errno != errno.ENOENT:
                self.contents[path] = error.errno or 0
        return super().read(path)

    def names(self, folder: str) -> list[str]:
        return self._files.names(folder)


def write_bundle(files: Files, path: Path) -> None:
    """Record what the driver reads, and what any platform's `bundle_patterns` match, in case none knows the device."""
    recording = _RecordingFiles(files)
    with contextlib.suppress(BoardError):
        discover(recording)
    for pattern in (pattern for platform in platforms().values() for pattern in platform.bundle_patterns):
        _read_matches(recording, "", pattern.split("/")[1:])
    public = {
        name: PRIVATE_LINE.sub("", value) if isinstance(value, str) else value
        for name, value in recording.contents.items()
        if not PRIVATE_PATH.search(name)
    }
    path.write_text(json.dumps({"format": FORMAT, "version": VERSION, "files": public}, indent=1) + "\n")


def read_bundle(path: Path) -> Contents:
    try:
        with path.open("rb") as stream:
            bundle = json.loads(stream.read(LARGEST_BYTES))
        if (bundle["format"], bundle["version"]) != (FORMAT, VERSION):
            raise ValueError(f"this release reads version {VERSION}")
        if not all(isinstance(value, (str, int)) for value in bundle["files"].values()):
            raise ValueError("a file's entry is neither text nor a number")
    except OSError as error:
        raise BoardError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise BoardError(f"{path} is not a bundle from bofl doctor --bundle: {error}") from None
    return dict(bundle["files"])


def _read_matches(files: Files, path: str, parts: list[str]) -> None:
    if not parts:
        read_text(files, path)
        return
    for name in [parts[0]] if len(parts) > 1 and re.fullmatch(r"[\w-]+", parts[0]) else files.names(path):
        if re.fullmatch(parts[0], name):
            _read_matches(files, f"{path}/{name}", parts[1:])
