"""The image task, with a small CNN, and the IDX files that it is read from."""

import gzip
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from bofl.coreset import Coreset, LastLayer, select
from bofl.lab.fedcore.task import CLASSES, CLIENTS, Data, Learner
from bofl.pacing.space import Array
from bofl.testbed.errors import TestbedError


class Images:
    """MNIST or Fashion-MNIST at half size. Each client has two classes, and a log-normal number of images."""

    epochs, batch_size, rounds, rate = 5, 16, 60, 0.03
    MEDIAN_IMAGES, LEAST_IMAGES, MOST_IMAGES, TEST_SHARE = 50, 30, 1500, 0.5

    def __init__(self, folder: Path) -> None:
        self.title = f"a small CNN on {folder.resolve().name}"
        pixels, labels = (read_idx(folder, name) for name in ("train-images-idx3", "train-labels-idx1"))
        images = nn.functional.avg_pool2d(torch.tensor(pixels[:, None]) / 127.5 - 1, 2)
        draw, self.clients, tests = np.random.default_rng(0), list[Data](), list[Data]()
        pools = [draw.permutation(np.flatnonzero(labels == label)).tolist() for label in range(CLASSES)]
        sizes = np.minimum(self.MOST_IMAGES, self.LEAST_IMAGES + self.MEDIAN_IMAGES * draw.lognormal(0, 1.8, CLIENTS))
        for client, size in enumerate(sizes.astype(int)):
            own = (client % CLASSES, (client + 1 + client // CLASSES) % CLASSES)
            for parts, count in ((self.clients, size), (tests, int(self.TEST_SHARE * size))):
                if min(len(pools[label]) for label in own) < count:
                    raise TestbedError(f"{folder} has too few images in one of the classes 0 to 9")
                rows = [pools[own[number % 2]].pop() for number in range(count)]
                parts.append(Data(images[rows], torch.tensor(labels[rows]).long()))
        self._test = Data(*map(torch.cat, zip(*tests, strict=True)))
        self._side = images.shape[-1]

    def first_weights(self, seed: int) -> Array:
        torch.manual_seed(seed)
        return _flat(self._model(None))

    def learner(self, client: int, weights: Array, proximal: float) -> Learner:
        return _Network(self.clients[client], self._model(weights), self.rate, proximal)

    def select(self, client: int, features: Any, labels: Array, size: int, seed: int) -> Coreset:
        return select(features, labels, size, seed=seed)

    def accuracy(self, weights: Array) -> float:
        with torch.no_grad():
            return float((self._model(weights)(self._test.inputs).argmax(dim=1) == self._test.labels).float().mean())

    def _model(self, weights: Array | None) -> nn.Module:
        convolutions = [nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 16, 3, stride=2, padding=1), nn.ReLU()]
        model = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(16 * ((self._side + 1) // 2) ** 2, CLASSES))
        if weights is not None:
            nn.utils.vector_to_parameters(torch.tensor(weights, dtype=torch.float32), model.parameters())
        return model


class _Network:
    """The `Learner` of the image task."""

    def __init__(self, data: Data, model: nn.Module, rate: float, proximal: float) -> None:
        self._data, self._model, self._rate, self._proximal = data, model, rate, proximal
        self._parameters = list(model.parameters())
        self._start, self.layer = [one.detach().clone() for one in self._parameters], LastLayer(model)

    def step(self, rows: Sequence[int]) -> None:
        index = torch.tensor(rows)
        loss = nn.functional.cross_entropy(self._model(self._data.inputs[index]), self._data.labels[index])
        gradients = torch.autograd.grad(loss, self._parameters)
        with torch.no_grad():
            for parameter, gradient, start in zip(self._parameters, gradients, self._start, strict=True):
                if self._proximal:
                    gradient += self._proximal * (parameter - start)
                parameter.sub_(gradient, alpha=self._rate)

    def weights(self) -> Array:
        return _flat(self._model)


def _flat(model: nn.Module) -> Array:
    return nn.utils.parameters_to_vector(model.parameters()).detach().numpy()


def read_idx(folder: Path, name: str) -> Any:
    """The array in an IDX file such as "train-labels-idx1", packed or not."""
    path = folder / f"{name}-ubyte"
    if not (packed := path.with_suffix(".gz")).exists() and not path.exists():
        raise TestbedError(f"there is no {packed}: name synthetic, or a folder with MNIST's or Fashion-MNIST's files")
    try:
        data = gzip.decompress(packed.read_bytes()) if packed.exists() else path.read_bytes()
        shape = np.frombuffer(data, ">u4", data[3], 4)
        return np.frombuffer(data, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)
    except (gzip.BadGzipFile, EOFError, IndexError, ValueError):
        raise TestbedError(f"{path} is not a whole IDX file") from None
