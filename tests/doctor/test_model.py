"""The built-in model trains, and its CUDA kernel does what NumPy does. No test here runs on a GPU."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

from bofl.doctor import model
from bofl.doctor.model import Cpu, Model, cuda
from libcuda import Libcuda
from rigs import REPOSITORY


@pytest.mark.parametrize("batch", [8, 32])
def test_the_loss_falls_at_every_step(batch):
    trained, losses = Model(Cpu(), batch, width=64), []
    for _ in range(100):
        trained.step()
        losses.append(trained.loss())
    assert losses == sorted(set(losses), reverse=True)


@pytest.mark.parametrize(("relu", "with_base", "with_gate"), [(1, 0, 0), (0, 1, 0), (0, 0, 1)])
def test_the_kernel_multiplies_transposed_matrices_in_several_blocks(monkeypatch, relu, with_base, with_gate):
    monkeypatch.setattr(cuda, "BLOCK_THREADS", 2)
    gpu, random = cuda.Cuda(Libcuda()), np.random.default_rng(0)
    a, b, base, gate = (random.standard_normal(shape, np.float32) for shape in [(5, 3), (4, 5), (3, 4), (3, 4)])
    out, extras = gpu.store(base * 0), [gpu.store(base) if with_base else None, gpu.store(gate) if with_gate else None]
    gpu.multiply(out, gpu.store(a).T, gpu.store(b).T, -0.5, extras[0], relu, extras[1])
    expected = with_base * base - 0.5 * a.T @ b.T
    assert gpu.fetch(out) == pytest.approx(expected * ((expected if relu else gate if with_gate else 1) > 0), abs=1e-5)


def test_a_gpu_is_used_only_if_it_trains_as_numpy_does():
    model.check(gpu := cuda.Cuda(Libcuda()), width=4)
    assert str(Model(gpu, 8, 4)) == "two layers of 4 units, in minibatches of 8, on the GPU (Acme 9000)"
    with pytest.raises(cuda.CudaError, match="it computed a loss of"):
        model.check(cuda.Cuda(Libcuda(lambda ptx: ptx.replace("max.f32", "add.f32"))), width=4)


@pytest.mark.parametrize(
    ("errors", "problems"),
    [
        ({"cuInit": 100}, []),
        (
            {"cuMemAlloc_v2": 2},
            ["the model was trained on the CPU, since CUDA failed: cuMemAlloc_v2 gave CUDA_ERROR_OUT_OF_MEMORY"],
        ),
    ],
)
def test_without_a_working_gpu_the_cpu_trains(monkeypatch, errors, problems):
    driver = Libcuda(**errors)
    monkeypatch.setenv("CUDA_CACHE_DISABLE", "0")
    monkeypatch.setattr(ctypes, "CDLL", lambda name: driver)
    trained, found = model.best_model(use_gpu=True)
    assert (trained.engine.name, found) == ("the CPU", problems)


@pytest.mark.skipif(not shutil.which("ptxas"), reason="it needs ptxas, from the CUDA toolkit")
def test_nvidias_assembler_takes_the_kernel(tmp_path):
    source = REPOSITORY / "bofl/doctor/model/multiply.ptx"
    result = subprocess.run(["ptxas", "-arch=sm_87", "-o", tmp_path / "cubin", source], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
