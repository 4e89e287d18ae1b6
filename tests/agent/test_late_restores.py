"""What a killed agent left, and cannot be put back yet, keeps no agent from starting, and goes back while it idles."""

import bofl
from benchmarks.agents import wait_for
from driver_rigs import CPU, GPU
from rigs import put


def kill_under_a_pin(agent, tree):
    with bofl.Round(batches=5, deadline=60, policy="max"):
        assert tree.at_top
        agent.stop()


def test_a_cluster_that_is_offline_is_named_and_restored_when_it_returns(start_agent, agent, tree):
    online = tree.path(f"{CPU}/policy4/affected_cpus").read_text().strip()
    kill_under_a_pin(agent, tree)
    put(tree.root, f"{CPU}/policy4", affected_cpus="")
    agent = start_agent("--root", tree.root)
    assert agent.status()["problems"] == [f"{CPU}/policy4 is offline and still pinned, and is restored when it returns"]
    put(tree.root, f"{CPU}/policy4", affected_cpus=online)
    wait_for(lambda: tree.untouched and not agent.status()["problems"])


def test_a_restore_that_fails_at_the_start_is_reported_and_tried_again(start_agent, agent, tree, tmp_path):
    kill_under_a_pin(agent, tree)
    tree.path(GPU).rename(tmp_path / "gpu")
    agent = start_agent("--root", tree.root)
    wait_for(lambda: "gpu/max_freq: No such file" in " ".join(agent.status()["problems"]))
    (tmp_path / "gpu").rename(tree.path(GPU))
    wait_for(lambda: tree.untouched and not agent.status()["saved_settings"])
