"""A small model for `bofl doctor --exercise` and `bofl proof` to train: two layers, fitted to random data by SGD.

The installed agent's PyTorch has no CUDA, and takes a Raspberry Pi many seconds to import. So a training step is five
calls of one matrix operation, which NumPy runs on the CPU, and `cuda` on an NVIDIA GPU with only its driver.
"""

import time
import timeit
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from bofl.doctor.model.cuda import Cuda, CudaError

WIDTH = 512  # of the input, the hidden layer and the output
BATCHES = [2**power for power in range(3, 15)]  # from what suits a Pi Zero to what keeps a data centre's card busy
LEAST_STEP_SECONDS = 0.005  # so that the arithmetic, and not Python, sets the speed
Array = NDArray[np.float32]


class Engine(Protocol):
    """What does the arithmetic. Its matrices have `.T`, as NumPy's do."""

    name: str

    def store(self, values: Array) -> Any: ...

    def fetch(self, matrix: Any) -> Array: ...

    def multiply(self, out: Any, a: Any, b: Any, scale: float, base: Any, relu: bool, gate: Any) -> None:
        """Set `out` to base + scale * a @ b: with `relu` at least 0, and 0 wherever a `gate` is not positive."""

    def wait(self) -> None:
        """Return once all that has been asked is done."""


class Cpu:
    """NumPy, whose BLAS uses every core."""

    name = "the CPU"

    def store(self, values: Array) -> Array:
        return values.copy()

    fetch = store

    def multiply(self, out: Array, a: Array, b: Array, scale: float, base: Any, relu: bool, gate: Any) -> None:
        np.add(np.float32(scale) * (a @ b), 0 if base is None else base, out=out)
        if relu or gate is not None:
            out *= (out if relu else gate) > 0

    def wait(self) -> None:
        pass


class Model:
    """The model, one minibatch of `batch` samples, and the engine that holds them."""

    def __init__(self, engine: Engine, batch: int, width: int = WIDTH) -> None:
        random = np.random.default_rng(0)

        def normal(rows: int, spread: float) -> Any:
            return engine.store(np.float32(spread) * random.standard_normal((rows, width), np.float32))

        self.engine, self.batch, self._width = engine, batch, width
        self._first, self._second = normal(width, 1), normal(width, width**-0.5)
        self._inputs, self._targets = normal(batch, width**-0.5), normal(batch, 1)
        self._hidden, self._errors, self._hidden_errors = (normal(batch, 0) for _ in range(3))

    def __str__(self) -> str:
        return f"two layers of {self._width} units, in minibatches of {self.batch}, on {self.engine.name}"

    def step(self) -> None:
        """Train on the minibatch, and return when that is done."""
        multiply, rate = self.engine.multiply, 1 / (self._width * self.batch)  # a quarter of where SGD could diverge
        multiply(self._hidden, self._inputs, self._first, 1, None, True, None)
        multiply(self._errors, self._hidden, self._second, -1, self._targets, False, None)
        multiply(self._hidden_errors, self._errors, self._second.T, 1, None, False, self._hidden)
        multiply(self._second, self._hidden.T, self._errors, rate, self._second, False, None)
        multiply(self._first, self._inputs.T, self._hidden_errors, rate, self._first, False, None)
        self.engine.wait()

    def loss(self) -> float:
        """The mean squared error in the last step."""
        return float(np.mean(self.engine.fetch(self._errors) ** 2))


def best_model(use_gpu: bool) -> tuple[Model, list[str]]:
    """A model of the right size for this machine, on its GPU if that can be used, and the problem if it cannot."""
    try:
        if use_gpu and (cuda := Cuda.open()):
            check(cuda)
            return _sized(cuda), []
    except CudaError as error:
        return _sized(Cpu()), [f"the model was trained on the CPU, since CUDA failed: {error}"]
    return _sized(Cpu()), []


def check(engine: Engine, width: int = WIDTH) -> None:
    """Raise CudaError unless the engine trains as NumPy does."""
    models = [Model(one, BATCHES[0], width) for one in (engine, Cpu())]
    for model in 2 * models:
        model.step()
    loss, expected = (model.loss() for model in models)
    if not np.isclose(loss, expected, rtol=1e-3):  # sums in another order differ by far less
        raise CudaError(f"it computed a loss of {loss:g}, and NumPy {expected:g}")


def _sized(engine: Engine) -> Model:
    for batch in BATCHES:
        model = Model(engine, batch)
        if min(timeit.repeat(model.step, timer=time.monotonic, repeat=5, number=1)) >= LEAST_STEP_SECONDS:
            break
    return model
