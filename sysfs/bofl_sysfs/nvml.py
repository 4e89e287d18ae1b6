"""NVIDIA's cards as files, such as /nvml/0000:01:00.0/energy_mj, each backed by a call of NVML.

So a bundle, a copy under --root and the emulator hold a card like any other hardware, and saved settings name its locks
as they name any file. NVML is loaded at the first use, and only where NVIDIA's driver is.
"""

import errno
import functools
import os
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

NVML, DRIVER = "/nvml", "/proc/driver/nvidia"
JETSON = "/etc/nv_tegra_release"  # a Jetson can have that driver, for its display or for a GPU that is no card
UNLOCKED = 0  # written to a lock's file, it releases the clock. Those files cannot be read: NVML has no getter.
_LOCKS = {
    "gpu_lock_mhz": ("nvmlDeviceSetGpuLockedClocks", "nvmlDeviceResetGpuLockedClocks"),
    "mem_lock_mhz": ("nvmlDeviceSetMemoryLockedClocks", "nvmlDeviceResetMemoryLockedClocks"),
}
_ERRNOS = {  # by NVML's code; any other is EIO
    3: errno.ENOTSUP,  # NOT_SUPPORTED
    4: errno.EPERM,  # NO_PERMISSION
    6: errno.ENOENT,  # NOT_FOUND
    13: errno.ENOTSUP,  # FUNCTION_NOT_FOUND: the driver is older than the call
    15: errno.ENODEV,  # GPU_IS_LOST
}


def names(folder: str) -> list[str]:
    """The cards' folders, or the files in one. Raises OSError if NVML does not start."""
    if folder == NVML:
        return sorted(_call(_handles))
    return sorted([*_READERS, *_LOCKS]) if folder.removeprefix(f"{NVML}/") in _call(_handles) else []


def read(path: str) -> str:
    """Raises OSError, with NVML's own words."""
    if path == f"{NVML}/count":
        return str(len(_call(_handles)))
    handle, name = _card_and_file(path)
    if name not in _READERS:
        raise OSError(errno.EACCES if name in _LOCKS else errno.ENOENT, "NVML does not tell")
    value = _call(_READERS[name], handle)
    return " ".join(map(str, value)) if isinstance(value, list) else str(value)


def write(path: str, mhz: int) -> None:
    """Lock or release a clock. Raises OSError, with NVML's own words."""
    handle, name = _card_and_file(path)
    if name not in _LOCKS:
        raise OSError(errno.EACCES, "it is no lock")
    lock, release = _LOCKS[name]
    _call(lambda nvml: getattr(nvml, release)(handle) if mhz == UNLOCKED else getattr(nvml, lock)(handle, mhz, mhz))


def _card_and_file(path: str) -> tuple[Any, str]:
    address, _, name = path.removeprefix(f"{NVML}/").partition("/")
    if (handle := _call(_handles).get(address)) is None:
        raise OSError(errno.ENOENT, "NVML finds no such card")
    return handle, name


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    nvml = _bindings()
    try:
        return function(nvml, *arguments)
    except nvml.NVMLError as error:
        raise OSError(_ERRNOS.get(error.value, errno.EIO), f"NVML says: {error}") from None


@functools.cache
def _bindings() -> ModuleType:
    if not os.path.isdir(DRIVER) or os.path.exists(JETSON):
        raise OSError(errno.ENODEV, "NVIDIA's driver for cards is not loaded")
    try:
        import pynvml
    except ImportError:
        raise OSError(errno.ELIBACC, "nvidia-ml-py is not installed; it comes with BoFL's agent extra") from None
    module: ModuleType = pynvml
    return module


@functools.cache
def _handles(nvml: Any) -> dict[str, Any]:
    """By PCI address, since NVML's indices shift with the cards that a process may see. NVML stays open for good."""
    nvml.nvmlInit()
    handles = {}
    for index in range(nvml.nvmlDeviceGetCount()):
        try:
            pci = nvml.nvmlDeviceGetPciInfo(handle := nvml.nvmlDeviceGetHandleByIndex(index))
        except nvml.NVMLError:  # one card that is lost or forbidden must not hide the others
            continue
        handles[f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"] = handle
    return handles


def _mig_instances(nvml: Any, card: Any) -> Iterator[Any]:
    for index in range(_unless_refused(nvml, nvml.nvmlDeviceGetMaxMigDeviceCount, card) or 0):
        if instance := _unless_refused(nvml, nvml.nvmlDeviceGetMigDeviceHandleByIndex, card, index):
            yield instance


def _unless_refused(nvml: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except nvml.NVMLError:
        return None


def _gpu_rates(nvml: Any, card: Any) -> Any:
    """Those that go with the memory's top rate, which are the most."""
    memory_rates = nvml.nvmlDeviceGetSupportedMemoryClocks(card)
    return memory_rates and nvml.nvmlDeviceGetSupportedGraphicsClocks(card, max(memory_rates))


def _event_reasons(nvml: Any, card: Any) -> Any:
    """Drivers before 535 have only the call's earlier name, and CUDA 14's are to have only its later one."""
    reasons = _unless_refused(nvml, nvml.nvmlDeviceGetCurrentClocksEventReasons, card)
    return nvml.nvmlDeviceGetCurrentClocksThrottleReasons(card) if reasons is None else reasons


_READERS: dict[str, Callable[[Any, Any], object]] = {
    "name": lambda nvml, card: nvml.nvmlDeviceGetName(card),
    "architecture": lambda nvml, card: nvml.nvmlDeviceGetArchitecture(card),
    "uuids": lambda nvml, card: [nvml.nvmlDeviceGetUUID(one) for one in (card, *_mig_instances(nvml, card))],
    "pids": lambda nvml, card: [process.pid for process in nvml.nvmlDeviceGetComputeRunningProcesses(card)],
    "gpu_rates_mhz": _gpu_rates,
    "mem_rates_mhz": lambda nvml, card: nvml.nvmlDeviceGetSupportedMemoryClocks(card),
    "gpu_mhz": lambda nvml, card: nvml.nvmlDeviceGetClockInfo(card, nvml.NVML_CLOCK_GRAPHICS),
    "mem_mhz": lambda nvml, card: nvml.nvmlDeviceGetClockInfo(card, nvml.NVML_CLOCK_MEM),
    "event_reasons": _event_reasons,
    "energy_mj": lambda nvml, card: nvml.nvmlDeviceGetTotalEnergyConsumption(card),
    "power_mw": lambda nvml, card: nvml.nvmlDeviceGetPowerUsage(card),
    "busy_percent": lambda nvml, card: nvml.nvmlDeviceGetUtilizationRates(card).gpu,
}
