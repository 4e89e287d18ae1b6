import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from torch import nn

import bofl
from bofl.coreset import LastLayer, select
from rigs import REPOSITORY


@given(
    labels=st.lists(st.integers(0, 5), min_size=1, max_size=40),
    size=st.integers(1, 50),
    levels=st.sampled_from([1, 2, 1000]),
    seconds=st.sampled_from([0, 60]),
)
def test_any_classes_and_any_size_give_that_many_distinct_samples_that_stand_for_all(labels, size, levels, seconds):
    labels = np.array(labels)
    features = np.random.default_rng(size).integers(0, levels, (len(labels), 2))  # with few levels, many are alike
    rows, weights = select(features, labels, size, seconds=seconds)
    assert len(set(rows)) == len(rows) == min(size, len(labels))
    assert (weights.sum(), weights.min() >= 1) == (pytest.approx(len(labels)), True)
    for label in set(labels) if size >= len(set(labels)) else ():
        assert weights[labels[rows] == label].sum() == pytest.approx(sum(labels == label))


@pytest.mark.parametrize("size", [1, 2, 4])
def test_it_finds_the_best_medoids_of_a_small_set_whatever_its_offset_and_scale(size):
    points = np.random.default_rng(size).normal(size=(18, 3))
    distances = cdist(points, points)
    best = min(distances[list(rows)].min(axis=0).sum() for rows in itertools.combinations(range(18), size))
    for features in (points, 1e25 * points, 1e4 + points):
        rows, weights = select(features, None, size)
        assert distances[rows].min(axis=0).sum() == pytest.approx(best)
        assert weights.tolist() == np.bincount(distances[rows].argmin(axis=0)).tolist()


def test_two_factors_stand_for_their_outer_product():
    one, other = np.random.default_rng(0).normal(size=(2, 60, 4))
    whole = np.einsum("ni,nj->nij", one, other).reshape(60, -1)
    assert sorted(select((one, other), None, 6).rows) == sorted(select(whole, None, 6).rows)


@pytest.mark.parametrize(
    ("features", "labels", "size"),
    [
        ([[1.0], [np.nan]], None, 1),
        ([1.0, 2.0], None, 1),
        ([[1.0]], [0, 1], 1),
        ([[1.0]], None, 0),
        (np.ones((0, 2)), None, 1),
    ],
)
def test_bad_input_is_refused(features, labels, size):
    with pytest.raises(ValueError, match=r"features|size"):
        select(features, labels, size)


class HeadFirst(nn.Module):
    """Its last layer is neither the last defined nor the last thing that runs."""

    def __init__(self):
        super().__init__()
        self.head, self.body = nn.Linear(300, 3), nn.Linear(12, 300)

    def forward(self, x):
        return self.head(self.body(x).relu_()).log_softmax(dim=1)


def binary(scores, labels, **options):
    return nn.functional.binary_cross_entropy_with_logits(scores[:, 0], labels.float(), **options)


MODELS = {
    "linear": (lambda: nn.Linear(12, 3), nn.functional.cross_entropy, 3),
    "head first, log softmax": (HeadFirst, nn.functional.nll_loss, 3),
    "one logit": (lambda: nn.Sequential(nn.Linear(12, 8), nn.Tanh(), nn.Linear(8, 1)), binary, 2),
    "convolutional head": (
        lambda: nn.Sequential(
            *(nn.Unflatten(1, (3, 2, 2)), nn.Conv2d(3, 8, 1), nn.ReLU(), nn.Conv2d(8, 3, 1)),
            *(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        ),
        nn.functional.cross_entropy,
        3,
    ),
}


def gradient(model, loss):
    return nn.utils.parameters_to_vector(torch.autograd.grad(loss, list(model.parameters())))


@pytest.mark.parametrize(("make", "loss", "classes"), MODELS.values(), ids=MODELS)
def test_for_any_classifier_a_coresets_gradient_is_nearer_the_full_one_than_a_random_subsets(make, loss, classes):
    torch.manual_seed(0)
    model, labels = make(), torch.randint(classes, (600,))
    inputs = 2 * torch.randn(30, 12)[10 * labels + torch.randint(10, (600,))] + 0.3 * torch.randn(600, 12)
    with LastLayer(model).watching() as layer:
        for rows in torch.arange(600).split(64):
            layer.expect(rows.tolist())
            loss(model(inputs[rows]), labels[rows]).backward()
        assert (layer.indices, layer.labels.tolist()) == (list(range(600)), labels.tolist())
        rows, weights = select(layer.features, layer.labels, 40)
        layer.expect(rows, weights.tolist())
        ours = gradient(model, loss(model(inputs[rows]), labels[rows]))
    by_hand = loss(model(inputs[rows]), labels[rows], reduction="none") @ torch.tensor(weights / 600).float()
    assert torch.allclose(ours, gradient(model, by_hand), atol=1e-6)
    full = gradient(model, loss(model(inputs), labels))
    subsets = [gradient(model, loss(model(inputs[rows]), labels[rows])) for rows in torch.randperm(600).split(40)]
    assert (ours - full).norm() < 0.6 * np.median([(one - full).norm() for one in subsets])


def test_the_recipe_for_a_loop_of_ones_own_runs_as_printed():
    torch.manual_seed(0)
    model, sizes = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2)), []

    def train_step(inputs, labels):
        nn.functional.cross_entropy(model(inputs), labels).backward()
        sizes.append(len(labels))

    data = {"inputs": torch.randn(320, 4), "labels": torch.randint(2, (320,))}
    names = {"bofl": bofl, "torch": torch, "model": model, "train_step": train_step, **data}
    exec((REPOSITORY / "docs/coresets.md").read_text().split("```python")[-1].partition("```")[0], names)
    assert (sizes, names["weights"].sum()) == ([32] * 14, 320)
