"""A task's default name stays the same from round to round, and differs between workloads."""

import weakref

import numpy as np
import pytest
import torch
from opacus.data_loader import DPDataLoader
from torch import nn
from torch.utils.data import BatchSampler, DataLoader, TensorDataset
from tqdm import tqdm

import bofl
from bofl.hook import naming

DATA = TensorDataset(torch.randn(640, 4))


@pytest.mark.parametrize(
    ("batch", "loader", "name"),
    [
        ((np.zeros((7, 3, 28, 28)), np.zeros(7)), DataLoader(DATA, 10), "batch=10x3x28x28"),
        ({"text": ["a"], "input_ids": np.zeros((4, 57))}, [], "batch=4"),
        ([np.zeros((57, 4))], DataLoader(DATA, 4), "batch=4"),
        (np.zeros(3), DataLoader(DATA, batch_sampler=BatchSampler(range(9), 10, False)), "batch=10"),
        *((np.zeros((size, 4)), [], "batch=64") for size in (56, 70, 79)),
        *((np.zeros((2, 3, 8, width)), [], "batch=2x3x8x128") for width in (101, 140)),
        (object(), [], None),
        ([], [], None),
    ],
)
def test_it_leaves_out_what_changes_from_batch_to_batch(batch, loader, name):
    assert naming.batch_name(batch, loader) == name


def test_it_is_the_same_in_every_round_of_poisson_sampling():
    torch.manual_seed(0)
    sizes, names = set(), set()
    for _ in range(12):
        loader = bofl.paced(DPDataLoader(DATA, sample_rate=0.07))  # batches of about 45, halfway between 32 and 64
        sizes.add(len(list(loader)[0][0]))  # noqa: RUF015
        names.add(loader.report.task)
    assert (min(sizes) < 45 < max(sizes), names) == (True, {"tests batch=32"})


class Client:
    def __init__(self, model):
        self.teacher, self.model = nn.Linear(50, 50), model

    def fit(self):
        loader = bofl.paced(DataLoader(DATA, 64))
        for (x,) in tqdm(loader, disable=True):
            self.model(x)
        return loader.report.task


def steps(model):
    with bofl.Round(1) as pace:
        model(torch.zeros(4))
    return pace.report.task


def test_two_models_in_one_script_have_two_names():
    small, large = nn.Linear(4, 2), nn.Linear(4, 20)
    first, second = bofl.paced(DataLoader(DATA, 64)), bofl.paced(DataLoader(DATA, 64))
    for (x,) in first:
        small(x)
    for (x,) in second:
        large(x)
    names = ["tests weights=10 batch=64", "tests weights=100 batch=64"]
    assert [first.report.task, second.report.task] == [Client(small).fit(), Client(large).fit()] == names
    assert (steps(small), steps(large)) == ("tests weights=10", "tests weights=100")


def test_looking_for_the_model_neither_keeps_nor_disturbs_the_loops_variables():
    def frees():
        large = torch.zeros(9)
        alive = weakref.ref(large)
        for _ in bofl.paced([1, 2]):
            pass
        del large
        return alive() is None

    def keeps(rate=0.1):
        options = locals()
        for _ in bofl.paced([1, 2]):
            pass
        return options["rate"]

    assert (frees(), keeps()) == (True, 0.1)
