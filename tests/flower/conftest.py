import contextlib

import pytest


@pytest.fixture(autouse=True)
def _in_a_run(monkeypatch):
    """Flower 1.42 makes messages only inside a task."""
    with contextlib.suppress(ImportError):
        from flwr.supercore.task_identity import TaskIdentity

        for name in ("_task_id", "_run_id", "_node_id"):
            monkeypatch.setattr(TaskIdentity, name, 1)
