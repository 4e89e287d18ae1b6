"""Waits for queued work. CUDA, JAX and TensorFlow run behind Python, so a step is done only once they catch up."""

from __future__ import annotations

import contextlib
import sys
import threading
from typing import Any


def wait_for_devices() -> None:
    """It starts no framework and no device that the caller does not use."""
    for name, wait in (("torch", _wait_for_cuda), ("jax", _wait_for_jax), ("tensorflow", _wait_for_tensorflow)):
        if (framework := sys.modules.get(name)) is not None:
            # A step that failed on the device fails again where the loop uses its result.
            with contextlib.suppress(Exception):
                wait(framework)


def _wait_for_cuda(torch: Any) -> None:
    cuda = torch.cuda
    if not cuda.is_initialized() or cuda.is_current_stream_capturing():
        return
    # A wait for a whole device breaks a graph's capture even in another thread, where it cannot be seen.
    alone, count = threading.active_count() == 1, cuda.device_count()
    for device in range(count):
        if count == 1 or cuda.memory_reserved(device):
            if alone:
                cuda.synchronize(device)
            else:
                cuda.current_stream(device).synchronize()


def _wait_for_jax(jax: Any) -> None:
    if sys.modules["jax._src.xla_bridge"].backends_are_initialized():
        for array in jax.live_arrays():
            if not array.is_deleted():
                array.block_until_ready()


def _wait_for_tensorflow(tensorflow: Any) -> None:
    context = sys.modules["tensorflow.python.eager.context"].context_safe()
    if context is not None and context._initialized and tensorflow.executing_eagerly():
        tensorflow.test.experimental.sync_devices()
