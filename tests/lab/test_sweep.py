"""What `bofl sweep` leaves beside its table."""

import sys

from bofl.tables import read_table
from rigs import command

TRAIN = [sys.executable, "-c", "import bofl; print('loss 0.5', flush=True); list(bofl.paced(range(200), deadline=9))"]


def test_a_table_with_notes_is_kept_before_it_is_added_to_and_so_is_the_trainings_output(
    emulated_agent, quick_table, tmp_path
):
    top = ",".join(map(str, max(read_table(quick_table))))
    (out := tmp_path / "t.csv").write_text(text := f"cpu,gpu,emc,seconds,joules,note\n{top},0.02,0.5,fan on full\n")
    for sample in (2, 3):
        command("bofl", "sweep", "--resume", "--sample", sample, "--out", out, "--", *TRAIN, check=True)
    assert ([path.read_text() for path in tmp_path.glob("t.earlier-*.csv")], len(read_table(out))) == ([text], 3)
    assert (tmp_path / "t.csv.logs/training.log").read_text().count("loss 0.5") >= 2
