"""The model's arithmetic on an NVIDIA GPU. It needs only the driver, which compiles multiply.ptx for the GPU."""

from __future__ import annotations

import ctypes
import math
import os
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

NO_GPU = (34, 100)  # CUDA_ERROR_STUB_LIBRARY and CUDA_ERROR_NO_DEVICE
BLOCK_THREADS = 256  # the usual size; a matrix's columns are a multiple of it, or fewer
FLOAT_BYTES = 4


class CudaError(Exception):
    """The driver refused a call, or the GPU's results are wrong."""


class Matrix(NamedTuple):
    """Floats in the GPU's memory. The strides are the bytes from one row to the next, and from one column."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def T(self) -> Matrix:
        return Matrix(self.address, self.shape[::-1], self.strides[::-1])


class Cuda:
    """CUDA's first device, for the thread that made this. Its memory is freed when the process ends."""

    @classmethod
    def open(cls) -> Cuda | None:
        """None on a machine with no NVIDIA GPU."""
        os.environ["CUDA_CACHE_DISABLE"] = "1"  # or the driver leaves root's files in a home folder
        try:
            driver = ctypes.CDLL("libcuda.so.1")
        except OSError:
            return None
        return None if driver.cuInit(0) in NO_GPU else cls(driver)

    def __init__(self, driver: Any) -> None:
        self._driver, self._kernel = driver, c_void_p()
        device, context, module, name = c_int(), c_void_p(), c_void_p(), ctypes.create_string_buffer(256)
        self._call("cuInit", 0)
        self._call("cuDeviceGet", byref(device), 0)
        self._call("cuDeviceGetName", name, len(name), device)
        self._call("cuDevicePrimaryCtxRetain", byref(context), device)
        self._call("cuCtxSetCurrent", context)
        self._call("cuModuleLoadData", byref(module), (resources.files(__package__) / "multiply.ptx").read_bytes())
        self._call("cuModuleGetFunction", byref(self._kernel), module, b"multiply")
        self.name = f"the GPU ({name.value.decode(errors='replace')})"

    def store(self, values: NDArray[np.float32]) -> Matrix:
        address, size = c_uint64(), c_size_t(values.nbytes)
        self._call("cuMemAlloc_v2", byref(address), size)
        self._call("cuMemcpyHtoD_v2", address, c_void_p(values.ctypes.data), size)
        return Matrix(address.value, values.shape, (values.shape[1] * FLOAT_BYTES, FLOAT_BYTES))

    def fetch(self, matrix: Matrix) -> NDArray[np.float32]:
        values = np.empty(matrix.shape, np.float32)
        self._call("cuMemcpyDtoH_v2", c_void_p(values.ctypes.data), c_uint64(matrix.address), c_size_t(values.nbytes))
        return values

    def multiply(
        self, out: Matrix, a: Matrix, b: Matrix, scale: float, base: Matrix | None, relu: bool, gate: Matrix | None
    ) -> None:
        arguments: list[Any] = [c_uint64(one.address if one else 0) for one in (out, a, b, base, gate)]
        arguments += [*map(c_uint32, (*a.strides, *b.strides, a.shape[1]))]
        arguments += [c_float(scale), c_float(0 if relu else -math.inf)]
        pointers = (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        (rows, columns), threads = out.shape, min(BLOCK_THREADS, out.shape[1])
        self._call("cuLaunchKernel", self._kernel, rows, columns // threads, 1, threads, 1, 1, 0, None, pointers, None)

    def wait(self) -> None:
        self._call("cuCtxSynchronize")

    def _call(self, function: str, *arguments: object) -> None:
        if code := getattr(self._driver, function)(*arguments):
            self._driver.cuGetErrorName(code, byref(name := c_char_p()))
            raise CudaError(f"{function} gave {name.value.decode() if name.value else f'error {code}'}")
