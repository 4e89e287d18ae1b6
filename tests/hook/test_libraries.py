"""Other libraries treat a paced loader as they would the plain one, whichever of the two wraps first."""

import io
from collections.abc import Sized

import lightning
import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState
from opacus import PrivacyEngine
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from tqdm import tqdm

import bofl

pytestmark = pytest.mark.filterwarnings("ignore")


def with_accelerate(model, optimizer, loader):
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()
    accelerator = Accelerator(gradient_accumulation_steps=2, cpu=True)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)

    def step(x):
        with accelerator.accumulate(model):
            accelerator.backward(model(x).square().mean())
            optimizer.step()
            optimizer.zero_grad()

    return loader, step


def plain_step(model, optimizer, backward=torch.Tensor.backward):
    def step(x):
        optimizer.zero_grad()
        backward(model(x).square().sum())
        optimizer.step()

    return step


def with_opacus(model, optimizer, loader):
    model, optimizer, loader = PrivacyEngine().make_private(
        module=model, optimizer=optimizer, data_loader=loader, noise_multiplier=1.0, max_grad_norm=1.0
    )
    return loader, plain_step(model, optimizer)


def with_fabric(model, optimizer, loader):
    fabric = lightning.Fabric(accelerator="cpu")
    return fabric.setup_dataloaders(loader), plain_step(*fabric.setup(model, optimizer), fabric.backward)


def train(library, before=lambda loader: loader, after=lambda loader: loader):
    torch.manual_seed(0)
    model = nn.Linear(4, 2)
    loader = DataLoader(TensorDataset(torch.randn(40, 4)), batch_size=8, shuffle=True)
    loader, step = library(model, torch.optim.SGD(model.parameters(), 0.1), before(loader))
    loader = after(loader)
    for _ in range(2):
        for (x,) in loader:
            step(x)
    return nn.utils.parameters_to_vector(model.parameters()).tolist(), torch.get_rng_state().tolist()


@pytest.mark.parametrize(("library", "rebuilds"), [(with_accelerate, True), (with_opacus, True), (with_fabric, False)])
def test_the_weights_are_the_same_and_a_rebuilt_loader_is_named_once(agent, warnings_of_bofl, library, rebuilds):
    def pace(loader):
        return bofl.paced(loader, epochs=2, deadline=600)

    plain = train(library)
    assert (train(library, after=pace), warnings_of_bofl()) == (plain, [])
    assert train(library, before=pace) == train(library, before=pace) == plain
    assert ["call bofl.paced last" in line for line in warnings_of_bofl()] == [True] * rebuilds
    assert [task["rounds"] for task in agent.status()["tasks"]] == [1 if rebuilds else 3]


def test_lightning_can_rebuild_a_subclass_with_a_sampler_of_its_own():
    from lightning.pytorch.utilities.data import _update_dataloader

    class Tagged(DataLoader):
        def __init__(self, tag, *values, **named):
            self.tag = tag
            super().__init__(*values, **named)

    rebuilt = _update_dataloader(bofl.paced(Tagged("mine", range(9), batch_size=2)), sampler=[8, 7])
    assert (type(rebuilt), rebuilt.tag, [batch.tolist() for batch in rebuilt]) == (Tagged, "mine", [[8, 7]])


def test_it_has_only_the_special_methods_of_the_loader():
    stream, rows = bofl.paced(iter([1, 2, 3])), bofl.paced([1, 2, 3])
    assert (isinstance(stream, Sized), isinstance(rows, list), hasattr(rows, "__next__")) == (False, True, False)
    assert (next(stream), next(stream), stream.report.batches, rows[1]) == (1, 2, 2, 2)


@pytest.mark.parametrize("epochs", [1, 2])
def test_a_pass_without_gradients_is_an_evaluation_and_no_epoch(agent, tree, warnings_of_bofl, epochs):
    loader = bofl.paced(range(10), epochs, deadline=600)
    for _ in range(epochs):
        with torch.no_grad():
            list(loader)
        assert {tree.at_top for _ in loader} == {True}
    assert (loader.report.batches, loader.report.reason, warnings_of_bofl()) == (10 * epochs, None, [])
    assert [task["rounds"] for task in agent.status()["tasks"]] == [1]


def test_next_does_not_rewind_a_loader_that_is_its_own_iterator():
    class Rewinding:
        taken = 0

        def __iter__(self):
            self.taken = 0
            return self

        def __next__(self):
            self.taken += 1
            return self.taken

    own = Rewinding()
    assert [next(bofl.paced(own, batches=1)) for _ in range(3)] == [1, 2, 3]


def test_a_loader_that_is_a_context_manager_stays_paced_inside_it():
    with bofl.paced(bar := tqdm(range(3), file=io.StringIO())) as loader:
        next(iter(loader))
    assert (loader.report.batches, bar.disable) == (1, True)
