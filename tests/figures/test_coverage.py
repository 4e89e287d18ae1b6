import pytest

from bofl.figures.coverage import Coverage, in_words, is_covers


@pytest.mark.parametrize(
    ("covers", "words"),
    [
        ("wall", "the whole machine at the wall"),
        ("package+card", "the processor package and a card"),
        ("board+rack+card", "the board, rack and a card"),
        (None, "an unknown part of the machine"),
    ],
)
def test_what_a_meter_covers_in_words(covers, words):
    assert in_words(covers) == words


@pytest.mark.parametrize("value", [None, 3, "", "board+", "Board", "board, wall", "board\n", "card+" * 99 + "card"])
def test_what_is_not_one_figures_covers(value):
    assert not is_covers(value)


def test_a_total_over_like_meters_covers_what_they_do():
    total = Coverage.of(["board", "board"])
    assert (total.covers, total.unlike, total.sentence()) == ("board", False, "Energy covers the board.")


def test_a_total_says_that_its_meters_are_unlike_and_names_what_it_leaves_out():
    total = Coverage.of(["package+card", "board", "board"], ["vm"])
    assert (total.covers, total.unlike) == ("board, package+card", True)
    assert total.sentence() == (
        "Energy is a sum over unlike meters (2 for the board; 1 for the processor package and a card),"
        " and leaves out vm, whose energy is unknown."
    )
    assert "leaves out 0, 1, 2, 3, 4 and 95 more," in Coverage.of(["board"], range(100)).sentence()


def test_a_meter_that_does_not_say_what_it_covers_is_not_taken_for_its_neighbours():
    assert (Coverage.of([None]).covers, Coverage.of([None, "board"]).covers) == (None, "board, unknown")
    assert Coverage.of(["board, wall", "wall"]).meters == (("board", 1), ("wall", 2))
    assert Coverage.of([], ["vm"]).sentence("power") == "No power was measured."
