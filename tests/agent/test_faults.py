"""One seeded run of each fault that `scripts/results faults` draws a thousand of."""

import pytest

from rigs import needs_fuse


@needs_fuse
@pytest.mark.parametrize("lane", [0, 1, 2])
def test_after_any_fault_training_has_finished_and_the_board_is_as_it_was(lane):
    from benchmarks.faults import KINDS, run_faults, trained_profile

    board, kinds = ("tx2", "orin-nano", "thor")[lane], list(KINDS)[lane::3]
    outcomes = run_faults(board, trained_profile(board), kinds, seed=lane)
    assert [(kind, failure) for kind, _, failure in outcomes] == [(kind, None) for kind in kinds]


@needs_fuse
def test_a_nanos_memory_is_released_though_the_agent_is_killed_or_a_write_fails():
    from benchmarks.faults import run_faults, trained_profile

    kinds = ["The agent is killed between two writes", "A write fails", "The agent is killed"]
    outcomes = run_faults("nano", trained_profile("nano"), kinds, seed=0)
    assert [failure for _, _, failure in outcomes] == [None] * len(kinds)
