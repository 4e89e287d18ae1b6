"""Runs the recipes in docs/trainers.md as they are printed."""

import re

import lightning
import pytest
import torch
import transformers
from torch.utils.data import DataLoader

from rigs import REPOSITORY

pytestmark = pytest.mark.filterwarnings("ignore")


def run_recipe(heading, **names):
    page = (REPOSITORY / "docs/trainers.md").read_text()
    exec(re.search(f"## {heading}\n.*?```python\n(.*?)```", page, re.DOTALL)[1], names)
    return names["pace"].report


@pytest.fixture(autouse=True)
def _scratch_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch):
        return self.layer(batch).square().mean()

    def validation_step(self, batch):
        return self.training_step(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


def test_lightning_counts_minibatches(emulated_agent):
    loader = DataLoader(torch.randn(44, 4), batch_size=4)
    report = run_recipe("Lightning", model=Regression(), train_loader=loader, val_loader=loader)
    assert (report.batches, report.paced, report.met, report.reason) == (3 * 11, True, True, None)


def test_hugging_face_counts_optimiser_steps(emulated_agent):
    config = transformers.BertConfig(
        vocab_size=9, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
    )
    arguments = transformers.TrainingArguments(
        num_train_epochs=2, per_device_train_batch_size=2, gradient_accumulation_steps=4, report_to=[]
    )
    dataset = [{"input_ids": [n % 9] * 5, "labels": n % 2} for n in range(40)]
    model = transformers.BertForSequenceClassification(config)
    report = run_recipe("Hugging Face's Trainer", model=model, training_args=arguments, train_dataset=dataset)
    assert (report.batches, report.paced, report.met, report.reason) == (2 * 5, True, True, None)
