import pytest

from bofl.cli.output import results_folder
from rigs import command

QUICK = ["experiment", "--policies", "max", "--seeds", 1, "--rounds", 1]


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("options", [[], ["--out", "bofl-experiment"]])
def test_a_second_experiment_keeps_the_first_and_takes_its_place(tmp_path, options):
    out = tmp_path / "bofl-experiment"
    command("bofl", *QUICK, *options, "--ratios", 1.5, cwd=tmp_path, check=True)
    first = files(out)
    second = command("bofl", *QUICK, *options, "--ratios", 2.5, cwd=tmp_path, check=True)
    assert files(out / "earlier/1") == first
    assert "2.5,max" in (out / "summary.csv").read_text()
    assert "now in bofl-experiment/earlier/1" in second.stderr


def test_each_run_is_kept_whole_and_the_users_own_files_stay(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for run in ("first", "second", "third"):
        with results_folder(tmp_path, ["logs", "run.db*"]):
            (tmp_path / "logs").mkdir()
            for name in ("logs/agent.log", "run.db", "run.db-wal"):
                (tmp_path / name).write_text(run)
    for folder, run in (("earlier/1", "first"), ("earlier/2", "second"), (".", "third")):
        assert (
            (tmp_path / folder / "logs/agent.log").read_text() == (tmp_path / folder / "run.db-wal").read_text() == run
        )
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "message"), [([], "another run is writing to"), (["none.json"], "cannot read none.json")]
)
def test_a_run_that_is_refused_moves_nothing(tmp_path, options, message):
    with results_folder(tmp_path, []):
        (tmp_path / "summary.csv").write_text("under way")
        result = command("bofl", *QUICK, "--out", tmp_path, *options)
    assert (result.returncode, message in result.stderr) == (1, True), result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["summary.csv"]
