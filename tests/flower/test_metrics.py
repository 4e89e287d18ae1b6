import pytest

from bofl.flower import metrics


@pytest.mark.parametrize(
    ("kind", "other", "wanted"),
    [
        ("accuracy", "train_acc", "val_acc"),
        ("accuracy", "trainingAccuracy", "meanAcc"),
        ("accuracy", "top5_acc", "top1_acc"),
        ("accuracy", "val/acc@5", "val/acc@1"),
        ("accuracy", "acc5", "acc1"),
        ("accuracy", "acc", "accuracy"),
        ("accuracy", "accuracy_std", "train_accuracy"),
        ("accuracy", "test_accuracy", "Accuracy"),
        ("examples", "val_examples", "num-examples"),
    ],
)
def test_the_figure_that_an_app_means_is_found_whatever_the_order(kind, other, wanted):
    assert metrics.find({other: 0.9, wanted: 0.6}, kind) == metrics.find({wanted: 0.6, other: 0.9}, kind) == 0.6


def test_a_spread_or_a_text_is_no_accuracy():
    assert metrics.find({"acc_std": 0.1, "accuracy": "high", "accumulation": 4}, "accuracy") is None
