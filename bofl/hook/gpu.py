"""CUDA runs ahead of Python, so a step is done only once the GPU has caught up."""

import sys


def wait_for_gpu() -> None:
    """Neither torch nor CUDA is started for a caller that does not use them."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda is not None and cuda.is_initialized():
        cuda.synchronize()
