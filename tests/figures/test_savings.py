import pytest

from bofl.figures.savings import Saving, board_joules, job_saving, training_saving


def test_the_trainings_saving_is_over_the_trainings_whose_baseline_is_known():
    assert training_saving([(75, None, 100), (90, 120, 200), (None, 50, 50)]) == pytest.approx((25, 45))


def test_the_jobs_saving_is_unknown_against_a_baseline_that_one_board_lacks():
    assert job_saving([(75, None, 100), (90, 120, 200)]) == (None, pytest.approx(45))
    assert job_saving([]) == (None, None)


def test_a_board_idles_for_the_rest_of_the_job():
    assert board_joules(job_seconds=50, known_seconds=20, known_joules=360, idle_watts=4) == 480


def test_a_saving_in_words_and_in_columns():
    assert str(Saving(None, -0.01)) == "unknown against the governors, 0.0% against top clocks"
    assert Saving(1, 2).columns("job") == {"job_saving_governors_percent": 1, "job_saving_top_percent": 2}
