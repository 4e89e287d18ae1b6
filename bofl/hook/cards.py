"""Names the NVIDIA cards that this process computes on, without starting CUDA or touching its work.

CUDA's driver is asked, which serves every framework. It has applied CUDA_VISIBLE_DEVICES and a container's view, so no
index is ever taken for the machine's own.
"""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any

from bofl import protocol

DRIVER = "libcuda.so.1"


def cards_in_use() -> list[str]:
    """Their UUIDs. With none, the agent looks for the process on each card."""
    with contextlib.suppress(Exception):
        return _uuids_in_use()[: protocol.MOST_CARDS]
    return []


def _uuids_in_use() -> list[str]:
    import ctypes

    cuda, count = ctypes.CDLL(DRIVER, mode=os.RTLD_NOLOAD), ctypes.c_int()  # it fails unless it is loaded already
    if cuda.cuDeviceGetCount(ctypes.byref(count)):  # and this fails until CUDA has started
        return []
    uuids, with_context = [], []
    for index in range(count.value):
        device, flags, active, uuid = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int(), ctypes.create_string_buffer(16)
        if cuda.cuDeviceGet(ctypes.byref(device), index) or cuda.cuDeviceGetUuid(uuid, device):
            return []
        uuids.append(uuid.raw.hex())
        if not cuda.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active)) and active.value:
            with_context.append(index)
    torch = sys.modules.get("torch")
    indices = _torchs_devices(torch, count.value) if torch and torch.cuda.is_initialized() else []
    return [uuids[index] for index in indices or with_context]


def _torchs_devices(torch: Any, count: int) -> list[int]:
    """Those that hold its tensors, since it often leaves a context on the first one too."""
    distributed = torch.distributed
    if distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1:
        return list(range(count))  # ranks wait for each other, so no one's card can be paced by itself
    return [index for index in range(count) if torch.cuda.memory_reserved(index)]
