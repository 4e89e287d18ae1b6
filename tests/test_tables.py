import pytest

from bofl.tables import TableError, read_full_table, read_table, write_table
from rigs import formula_table

ROW = '"729600,306000000,204000000": '


def test_a_table_comes_back_as_it_was_written_however_it_was_saved(tmp_path):
    table, path = formula_table(every=4), tmp_path / "table.json"
    write_table(path, table)
    text = path.read_text().replace(", ", ",\r\n")
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        path.write_text(text, encoding)
        assert read_full_table(path) == table


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cpu,gpu", "not JSON"),
        ("[" * 10**5, "not JSON"),
        (" " * 2**25, "too large"),
        ("[]", "must be a JSON object"),
        ('{"ddls": [1, 2]}', "'ddls' is not of the form"),
        ("{" + ROW + "[1]}", "not of the form"),
        ("{" + ROW + '"12"}', "not of the form"),
        ("{" + ROW + "[1, NaN]}", "above 0"),
        ("{" + ROW + "[0, 1]}", "above 0"),
        ('{"729,306,204": [1, 1]}', "in kHz"),
        ("{" + ROW + "[1, 1], " + ROW + "[1, 2]}", "two different rows"),
    ],
    ids=range(11),
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "table.json").write_text(text)
    with pytest.raises(TableError, match=message):
        read_table(tmp_path / "table.json")


def test_a_table_with_holes_cannot_stand_in_for_a_board(tmp_path):
    write_table(tmp_path / "table.json", dict(list(formula_table(every=4).items())[1:]))
    with pytest.raises(TableError, match="95 of the 96 combinations"):
        read_full_table(tmp_path / "table.json")
