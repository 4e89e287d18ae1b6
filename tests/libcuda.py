"""Stands in for NVIDIA's driver. Its functions are called through C, and it interprets the kernel's PTX."""

import ctypes
import itertools
import operator
import re
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint32, c_uint64, c_void_p

TYPES = {"u64": c_uint64, "u32": c_uint32, "f32": c_float}
ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "max": max}
ARITHMETIC |= dict.fromkeys(["mad", "fma"], lambda a, b, c: a * b + c) | dict.fromkeys(["mov", "cvt"], lambda a: a)
ERROR_NAME = b"CUDA_ERROR_OUT_OF_MEMORY"
SIGNATURES = {  # as in cuda.h
    "cuInit": [c_uint],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetName": [c_void_p, c_int, c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(c_void_p), c_int],
    "cuCtxSetCurrent": [c_void_p],
    "cuModuleLoadData": [POINTER(c_void_p), c_char_p],
    "cuModuleGetFunction": [POINTER(c_void_p), c_void_p, c_char_p],
    "cuMemAlloc_v2": [POINTER(c_uint64), c_size_t],
    "cuMemcpyHtoD_v2": [c_uint64, c_void_p, c_size_t],
    "cuMemcpyDtoH_v2": [c_void_p, c_uint64, c_size_t],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p), c_void_p],
    "cuCtxSynchronize": [],
    "cuGetErrorName": [c_int, POINTER(c_char_p)],
}


class Libcuda:
    """`errors` gives the code with which a function fails. `edit` changes the PTX before it runs."""

    def __init__(self, edit=lambda ptx: ptx, **errors):
        self._edit, self._buffers = edit, []
        for name, types in SIGNATURES.items():
            body = getattr(self, f"_{name}", lambda *_: None)
            function = CFUNCTYPE(c_int, *types)(
                lambda *args, name=name, body=body: errors.get(name) or body(*args) or 0
            )
            # As in a real library, the caller's arguments are converted with no knowledge of their types.
            setattr(self, name, ctypes.cast(function, type(ctypes.CDLL(None).abs)))

    def _cuGetErrorName(self, code, name):
        name[0] = ERROR_NAME

    def _cuDeviceGetName(self, name, size, device):
        ctypes.memmove(name, b"Acme 9000\0", 10)

    def _cuMemAlloc_v2(self, address, size):
        self._buffers.append(ctypes.create_string_buffer(size))
        address[0] = ctypes.addressof(self._buffers[-1])

    def _cuMemcpyHtoD_v2(self, target, source, size):
        ctypes.memmove(target, source, size)

    _cuMemcpyDtoH_v2 = _cuMemcpyHtoD_v2

    def _cuModuleLoadData(self, module, image):
        head, body = re.sub("//.*", "", self._edit(image.decode())).split("{")
        self._parameters = re.findall(r"\.param \.(\w+) (\w+)", head)
        self._lines = [re.findall(r"[^\s,\[\]]+", line) for line in re.split("[;:]", body) if ".reg" not in line]

    def _cuLaunchKernel(self, kernel, rows, blocks, _z, threads, _y, _depth, _shared, _stream, pointers, _extra):
        given = {name: TYPES[kind].from_address(pointers[n]).value for n, (kind, name) in enumerate(self._parameters)}
        for ids in itertools.product(range(rows), range(blocks), range(threads)):
            special = dict(zip(["%ctaid.x", "%ctaid.y", "%tid.x"], ids, strict=True))
            self._run({**given, **special, "%ntid.x": threads, "%nctaid.y": blocks})

    def _run(self, values):
        at = 0
        while (words := self._lines[at]) != ["ret"]:
            at += 1
            if words[0].startswith("@"):
                words = words[1:] if values[words[0][1:]] else ["skipped"]
            if len(words) == 1:
                continue
            (name, *kinds), target = words[0].split("."), words[1]
            sources = [values[word] if word in values else float(word) for word in words[2:]]
            if name == "bra":
                at = self._lines.index([target])
            elif name == "st":
                c_float.from_address(int(values[target])).value = sources[0]
            elif name == "ld":
                values[target] = sources[0] if "param" in kinds else c_float.from_address(int(sources[0])).value
            else:
                values[target] = (getattr(operator, kinds[0]) if name == "setp" else ARITHMETIC[name])(*sources)
