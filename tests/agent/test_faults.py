"""One seeded run of each fault that `scripts/results faults` draws a thousand of."""

import pytest

from rigs import needs_fuse


@needs_fuse
@pytest.mark.parametrize("lane", [0, 1, 2])
def test_after_any_fault_training_has_finished_and_the_board_is_as_it_was(lane):
    from benchmarks.faults import kinds_for, run_faults, trained_profile

    board = ("tx2", "orin-nano", "thor")[lane]
    kinds = kinds_for(board)[lane::3]
    outcomes = run_faults(board, trained_profile(board), kinds, seed=lane)
    assert [(kind, failure) for kind, _, failure in outcomes] == [(kind, None) for kind in kinds]


@needs_fuse
def test_a_nanos_memory_is_released_though_the_agent_is_killed_or_a_write_fails():
    from benchmarks.faults import run_faults, trained_profile

    kinds = ["The agent is killed between two writes", "A write fails", "The agent is killed"]
    outcomes = run_faults("nano", trained_profile("nano"), kinds, seed=0)
    assert [failure for _, _, failure in outcomes] == [None] * len(kinds)


@needs_fuse
def test_a_cards_lock_outlives_a_killed_agent_and_is_then_released():
    from benchmarks.faults import CARD_LOCKED, run_faults, trained_profile

    assert run_faults("pc-gpu", trained_profile("pc-gpu"), [CARD_LOCKED], seed=0) == [(CARD_LOCKED, None, None)]
