"""A checkpoint's folder as users and disks leave it."""

import collections
import json
import logging
import os
import pathlib
import shutil
import subprocess
import sys
import threading
import zipfile

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Context, MetricRecord, RecordDict
from flwr.common import ndarrays_to_parameters
from flwr.server import strategy as older
from flwr.serverapp import strategy

from bofl.flower import Paced
from bofl.flower.checkpoint import CheckpointError, saved_round, values
from flower.checkpoint.broken_jobs import Grid, fit, older_options, start

FORMAT_1 = pathlib.Path(__file__).with_name("format_1")


def adam(folder, **options):
    return Paced(strategy.FedAdam(**options), checkpoint=folder)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def unbroken():
    return pytest.approx(start(strategy.FedAdam()))


def test_only_the_last_two_rounds_are_kept_and_the_model_is_written_once_a_round(tmp_path):
    (tmp_path / "round-1.zip").write_text("the user's own")
    start(adam(tmp_path), size=20_000)
    sizes = {name: len(data) for name, data in contents(tmp_path).items()}
    ends = ("3-evaluated", "3", "4-evaluated", "4")
    assert sorted(sizes) == ["checkpoint.lock", *(f"round-00000{end}.zip" for end in ends), "round-1.zip"]
    assert sizes["round-000004-evaluated.zip"] < 20_000 * 8 < sizes["round-000004.zip"] / 4
    assert (saved_round(tmp_path), saved_round(tmp_path / "absent")) == (4, 0)
    assert (tmp_path / "round-000004.zip").stat().st_mode & 0o077 == 0


def flip_a_bit(data):
    at = data.rindex(b"\x93NUMPY") + 130 if b"\x93NUMPY" in data else len(data) // 3
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("name", "damage", "first_sent"),
    [
        ("round-000003-evaluated.zip", lambda data: data[:-30], ("evaluate", 3)),
        ("round-000003-evaluated.zip", lambda data: b"", ("evaluate", 3)),
        ("round-000003.zip", flip_a_bit, ("train", 3)),
        ("round-000003.zip", None, ("train", 3)),
    ],
    ids=["cut short", "empty", "one bit", "deleted"],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(name, damage, first_sent, tmp_path, unbroken, caplog):
    start(adam(tmp_path), Grid(("train", 4)))
    path, grid = tmp_path / name, Grid()
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    (tmp_path / "checkpoint.draft").write_text("what a kill during a save leaves")
    assert (start(adam(tmp_path), grid), grid.sent[0]) == (unbroken, first_sent)
    assert "BoFL passes over damaged checkpoints" in caplog.text


def test_a_job_does_not_begin_anew_over_checkpoints_that_are_all_damaged(tmp_path):
    start(adam(tmp_path), rounds=1)
    for path in tmp_path.glob("*.zip"):
        path.write_bytes(path.read_bytes()[:100])
    before = contents(tmp_path)
    with pytest.raises(CheckpointError, match=r"every checkpoint in .* is damaged: round-000001-evaluated.zip \("):
        start(adam(tmp_path))
    assert contents(tmp_path) == before


def test_a_full_disk_costs_only_checkpoints(tmp_path, unbroken, caplog):
    def fill_the_disk(stage, round_):
        saved.append(saved_round(tmp_path))
        if round_ in (2, 3):
            (tmp_path / "checkpoint.draft").symlink_to("/dev/full")

    saved = []
    with caplog.at_level(logging.INFO):
        assert start(adam(tmp_path), Grid(before=fill_the_disk)) == unbroken
    assert saved == [0, 1, 1, 1, 1, 1, 1, 4]
    assert (caplog.text.count("No space left"), caplog.text.count("saves checkpoints again, from round 4")) == (1, 1)
    assert start(adam(tmp_path), Grid(("train", 1))) == unbroken


def test_a_fault_in_the_users_state_dict_costs_only_checkpoints(tmp_path, unbroken, caplog):
    class Faulty(strategy.FedAdam):
        load_state_dict = None

        def state_dict(self):
            raise KeyError("step")

    assert start(Paced(Faulty(), checkpoint=tmp_path)) == unbroken
    assert caplog.text.count("the job goes on without: KeyError('step')") == 1


def in_a_run(run_config, *args, **kwargs):
    """As under a ServerApp, whose function has the context."""
    context = Context(1, 0, {}, RecordDict(), run_config)
    return start(*args, **kwargs), context


OTHERS = {
    "its strategy is FedAdam, and this job's is FedYogi": lambda at: start(Paced(strategy.FedYogi(), checkpoint=at)),
    r"array 0 was float64 \[3\] and is float64 \[5\]": lambda at: start(adam(at), size=5),
    "FedAdam's eta was 0.1 and is 0.2": lambda at: start(adam(at, eta=0.2)),
    "train_config's lr was absent and is 0.5": lambda at: start(adam(at), train_config=ConfigRecord({"lr": 0.5})),
    "run_config's seed was absent and is 1": lambda at: in_a_run({"seed": 1, "num-server-rounds": 4}, adam(at)),
    "Paced's deadline was 'auto' and is 9": lambda at: start(Paced(strategy.FedAdam(), 9, checkpoint=at)),
    "Paced's compress was None and is 'int8'": lambda at: start(
        Paced(strategy.FedAdam(), compress="int8", checkpoint=at)
    ),
    "its model is another": lambda at: fit(Paced(older.FedAdam(**older_options()), checkpoint=at)),
    "is of round 2, and this job has only 1": lambda at: start(adam(at), rounds=1),
}


def test_another_job_is_refused_and_changes_nothing(tmp_path, unbroken):
    start(adam(tmp_path), Grid(("train", 3)))
    before = contents(tmp_path)
    for words, other in OTHERS.items():
        with pytest.raises(CheckpointError, match=words):
            other(tmp_path)
    assert contents(tmp_path) == before
    assert start(adam(tmp_path, min_available_nodes=3)) == unbroken


def test_an_older_job_with_fewer_rounds_is_refused(tmp_path):
    fit(Paced(older.FedAvg(**older_options()), checkpoint=tmp_path), rounds=2)
    with pytest.raises(CheckpointError, match="is of round 2, and this job has only 1"):
        fit(Paced(older.FedAvg(**older_options()), checkpoint=tmp_path), rounds=1)


def test_the_launchers_id_says_which_job_it_is(tmp_path, monkeypatch):
    monkeypatch.setenv("BOFL_JOB", "one")
    start(adam(tmp_path), Grid(("train", 2)), train_config=ConfigRecord({"began": "10:00"}))
    start(adam(tmp_path), grid := Grid(("train", 3)), train_config=ConfigRecord({"began": "10:05"}))
    assert grid.sent[0] == ("train", 2)
    monkeypatch.setenv("BOFL_JOB", "two")
    with pytest.raises(CheckpointError, match="its job is one, and this one is two"):
        start(adam(tmp_path))


def test_a_folder_serves_one_running_job_and_is_free_once_that_is_killed(tmp_path, unbroken):
    hold = "from bofl.flower.checkpoint.folder import *; import sys; f = Folder(Path(sys.argv[1])); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", hold, tmp_path], **pipes) as other:
        other.stdout.readline()
        with pytest.raises(CheckpointError, match="another job that still runs"):
            start(adam(tmp_path))
        other.kill()

    def start_another(stage, round_):
        def refused():
            with pytest.raises(CheckpointError, match="another job that still runs"):
                start(adam(tmp_path))
            refusals.append(round_)

        (thread := threading.Thread(target=refused)).start()
        thread.join()

    refusals = []
    assert (start(adam(tmp_path), Grid(before=start_another)), len(refusals)) == (unbroken, 8)


def test_a_relative_folder_stays_where_it_was_when_paced_was_made(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paced = adam("runs/one")
    monkeypatch.chdir(tmp_path.parent)
    start(paced, rounds=1)
    assert saved_round(tmp_path / "runs/one") == 1


def test_what_is_no_folder_is_refused_before_any_training(tmp_path):
    for wrong in (True, "", 3):
        with pytest.raises(ValueError, match="is not the path of a folder"):
            adam(wrong)
    (tmp_path / "model.pt").touch()
    with pytest.raises(CheckpointError, match="is not a folder that can be written"):
        start(adam(tmp_path / "model.pt"), Grid(("train", 1)))


def test_a_checkpoint_of_format_1_goes_on(tmp_path, unbroken):
    """It was written by `start(adam(folder), Grid(("train", 3)))`. Never write it anew: add one for a later format."""
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    assert (start(paced := adam(tmp_path), grid := Grid()), grid.sent[0]) == (unbroken, ("train", 3))
    assert [(row.round, row.outcome) for row in paced.report[::4]] == [(round_, "used") for round_ in (1, 2, 3, 4)]


def test_a_later_format_is_not_taken_for_damage(tmp_path):
    start(adam(tmp_path), rounds=1)
    with zipfile.ZipFile(tmp_path / "round-000002.zip", "w") as archive:
        archive.writestr("checkpoint.json", '{"format": 2}')
    with pytest.raises(CheckpointError, match="has format 2, of a later BoFL"):
        start(adam(tmp_path))


def through_json(value):
    blobs = {}
    return values.decode(json.loads(json.dumps(values.encode(value, blobs))), blobs)


def test_values_come_back_with_their_types():
    arrays = [np.arange(6, dtype=">i2").reshape(2, 3).T, np.zeros((0, 2)), np.array(1.5), np.array(["é"])]
    plain = [
        2**70,
        float("inf"),
        "\ud800",
        (1, [2]),
        {1, 2},
        {(1, 2): {"type": b"\0"}},
        bytearray(2),
        pathlib.Path("a"),
    ]
    kept = [collections.deque([1], 3), collections.defaultdict(list, a=[1]), collections.Counter("aab")]
    records = [MetricRecord({"a": [1.0]}), ConfigRecord({"b": b"x"}), ndarrays_to_parameters(arrays[:1])]
    for value in (*arrays, np.float32(0.1), np.float64(0.1), np.bool_(1), *plain, *kept, *records):
        assert repr(through_json(value)) == repr(value)
    assert through_json(record := ArrayRecord(arrays[:3])) == record
    assert through_json(arrays[0]).flags.writeable
    (loop := []).append(loop)
    for value in (loop, np.array([None]), os.stat("/"), np.ma.masked_array([1])):
        with pytest.raises(values.UnsavableError):
            values.encode(value, {})


def test_an_optimiser_of_torch_on_the_server_goes_on(tmp_path, caplog):
    torch = pytest.importorskip("torch")

    class Stepped(strategy.FedAvg):
        def __init__(self):
            super().__init__()
            self.model = torch.nn.ParameterList([torch.zeros(3)])
            self.optimiser, self.coarse = (
                torch.optim.Adam(self.model.parameters(), 0.1),
                torch.zeros((), dtype=torch.bfloat16),
            )

        def aggregate_train(self, server_round, replies):
            self.coarse += torch.rand(())
            self.model[0].grad = torch.full((3,), float(self.coarse))
            self.optimiser.step()
            return ArrayRecord([self.model[0].detach().numpy()]), None

    def run(wrap, grid=None):
        torch.manual_seed(0)
        return start(wrap(Stepped()), grid)

    for grid in (Grid(("train", 3)), None):
        result = run(lambda own: Paced(own, checkpoint=tmp_path), grid)
    assert (result, "lack" in caplog.text) == (pytest.approx(run(lambda plain: plain)), False)
