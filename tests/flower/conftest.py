import ast
import contextlib
import threading

import pytest


@pytest.fixture(autouse=True)
def _in_a_run(monkeypatch):
    """Flower 1.42 makes messages only inside a task."""
    with contextlib.suppress(ImportError):
        from flwr.supercore.task_identity import TaskIdentity

        for name in ("_task_id", "_run_id", "_node_id"):
            monkeypatch.setattr(TaskIdentity, name, 1)


@pytest.fixture(autouse=True)
def _one_parser_at_a_time(monkeypatch):
    """Clients are threads. NumPy parses each array's header, and Python 3.11.7's parser can fail in two at once."""
    parse, turn = ast.parse, threading.RLock()

    def in_turn(*args, **kwargs):
        with turn:
            return parse(*args, **kwargs)

    monkeypatch.setattr(ast, "parse", in_turn)
