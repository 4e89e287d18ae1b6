"""flower-digits: the model, the data, and plain training and testing loops."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

TRAIN_IMAGES = 1440  # the other 357 are the test set
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


class Net(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(
            nn.Conv2d(1, 16, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(32 * 4 * 4, 10),
        )


def seed_torch(*parts: int) -> None:
    """Make what torch draws next depend on these numbers alone, so that a repeated round comes out the same."""
    torch.manual_seed(int(np.random.SeedSequence(parts).generate_state(1)[0]))


def load_data(partition_id: int, num_partitions: int, batch_size: int) -> tuple[DataLoader, DataLoader]:
    """One node's share of the training set and of the test set."""
    pixels, labels = map(torch.as_tensor, load_digits(return_X_y=True))
    images = pixels.float().view(-1, 1, 8, 8) / 8 - 1
    order = torch.randperm(len(images), generator=torch.Generator().manual_seed(0))
    train_rows, test_rows = (rows[partition_id::num_partitions] for rows in order.split(TRAIN_IMAGES))
    return (
        DataLoader(TensorDataset(images[train_rows], labels[train_rows]), batch_size, shuffle=True),
        DataLoader(TensorDataset(images[test_rows], labels[test_rows]), batch_size),
    )


def train(net: nn.Module, trainloader: Iterable, epochs: int, learning_rate: float) -> float:
    """Train the model, and return the mean loss."""
    net.to(DEVICE).train()
    optimizer = torch.optim.SGD(net.parameters(), lr=learning_rate, momentum=0.9)
    losses = []
    for _ in range(epochs):
        for images, labels in trainloader:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(net(images.to(DEVICE)), labels.to(DEVICE))
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return sum(losses) / len(losses)


@torch.no_grad()
def test(net: nn.Module, testloader: DataLoader) -> float:
    """Return the accuracy, from 0 to 1."""
    net.to(DEVICE).eval()
    correct = sum((net(images.to(DEVICE)).argmax(1).cpu() == labels).sum().item() for images, labels in testloader)
    return correct / len(testloader.dataset)
