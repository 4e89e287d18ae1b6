"""`bofl.coreset.select` on real gradients: its cost beside FasterPAM's, its gradient's error, its time and memory."""

from __future__ import annotations

import concurrent.futures
import multiprocessing
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import kmedoids
import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import nn

from benchmarks.jobs import FASHION_MNIST
from benchmarks.targets import Scoreboard
from bofl.coreset import LastLayer, select
from bofl.lab.fedcore.images import read_idx
from bofl.lab.fedcore.synthetic import Synthetic

SIZES, BATCH = (5_000, 50_000), 50
RANDOM_SUBSETS = 20


def selection(scores: Scoreboard) -> None:
    torch.set_num_threads(1)
    pixels, labels = (
        torch.tensor(read_idx(FASHION_MNIST, name)) for name in ("train-images-idx3", "train-labels-idx1")
    )
    images, labels = pixels.flatten(1) / 127.5 - 1, labels.long()
    trained = {count: _second_epoch(images[:count], labels[:count]) for count in SIZES}
    model, layer = trained[SIZES[0]]
    ratios = list(_cost_ratios(layer))
    rows = [
        [
            f"Cost above FasterPAM's on {len(ratios)} inputs: mean, worst",
            f"{np.mean(ratios):.2f}%, {scores.at_most(max(ratios), 2.0)}",
        ]
    ]
    for share in (0.01, 0.1, 0.3):
        ours, at_random = _gradient_errors(
            model, images[: SIZES[0]], labels[: SIZES[0]], layer, round(share * SIZES[0])
        )
        words = f"Error of the whole model's gradient on {share:.0%} of the samples, and a random subset's"
        rows.append([words, scores.check(ours < at_random, f"{ours:.2f} ({at_random:.2f})")])
    cases = [
        (f"{count:,} samples in ten classes", layer.features, layer.labels) for count, (_, layer) in trained.items()
    ]
    for name, features, classes in [*cases, (f"{SIZES[1]:,} in one class", cases[1][1], None)]:
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, added, whole = pool.submit(_measure, features, classes).result()
        memory = f"{added:.0f} MB, {scores.at_most(whole, 1000, '{:.0f} MB')}"
        rows.append([f"A tenth of {name}: time, memory added, the process's peak", f"{seconds:.1f} s, {memory}"])
    scores.table("Selection", ["Figure", "Measured"], rows)


def _second_epoch(images: torch.Tensor, labels: torch.Tensor) -> tuple[nn.Module, LastLayer]:
    """Gradients as in a job under way."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(images.shape[1], 256), nn.ReLU(), nn.Linear(256, 10))
    optimiser = torch.optim.SGD(model.parameters(), 0.02)
    for layer in (LastLayer(model), LastLayer(model)):
        with layer.watching():
            for rows in torch.arange(len(images)).split(BATCH):  # type: ignore[no-untyped-call]
                layer.expect(rows.tolist())
                optimiser.zero_grad()
                nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()  # type: ignore[no-untyped-call]
                optimiser.step()
    return model, layer


def _cost_ratios(layer: LastLayer) -> Iterator[float]:
    inputs, errors = layer.features
    gradients = np.einsum("ni,nj->nij", inputs, errors).reshape(len(inputs), -1)
    synthetic = max(Synthetic().clients, key=lambda data: len(data.labels)).inputs
    blobs = np.random.default_rng(0).normal(size=(2000, 2)) + 6 * np.random.default_rng(1).integers(0, 5, (2000, 2))
    sets = [
        ((inputs[rows], errors[rows]), gradients[rows]) for rows in (layer.labels == 0, layer.labels == 6, slice(3000))
    ]
    for features, points in [*sets, *((one, one) for one in (synthetic[:200], synthetic[:4000], blobs))]:
        distances = cdist(points, points)
        for size in (3, len(points) // 50, len(points) // 10, len(points) // 2):
            ours = distances[select(features, None, size).rows].min(axis=0).sum()
            yield 100 * (ours / kmedoids.fasterpam(distances, size, random_state=0, n_cpu=1).loss - 1)


def _gradient_errors(
    model: nn.Module, images: torch.Tensor, labels: torch.Tensor, layer: LastLayer, size: int
) -> tuple[float, float]:
    """As shares of the full gradient's length, at the weights that the next epoch starts from."""

    def gradient(rows: Any, weights: Any) -> torch.Tensor:
        losses = nn.functional.cross_entropy(model(images[rows]), labels[rows], reduction="none")
        loss = losses @ torch.tensor(weights / weights.sum()).float()
        return nn.utils.parameters_to_vector(torch.autograd.grad(loss, list(model.parameters())))

    def error(rows: Any, weights: Any) -> float:
        return float((gradient(rows, weights) - full).norm() / full.norm())

    full, draw = gradient(slice(None), np.ones(len(images))), np.random.default_rng(0)
    subsets = [error(draw.permutation(len(images))[:size], np.ones(size)) for _ in range(RANDOM_SUBSETS)]
    return error(*select(layer.features, layer.labels, size)), float(np.mean(subsets))


def _measure(features: Any, labels: Any) -> tuple[float, float, float]:
    def megabytes(name: str) -> float:
        return int(Path("/proc/self/status").read_text().partition(f"{name}:")[2].split()[0]) * 1024 / 1e6

    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    before, began = megabytes("VmRSS"), time.process_time()
    select(features, labels, len(features[0]) // 10)
    return time.process_time() - began, megabytes("VmHWM") - before, megabytes("VmHWM")
