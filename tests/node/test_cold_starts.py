"""Whatever would differ from a cold start is started cold, and the log says why."""

import os
import signal
import sys

import pytest

from benchmarks.agents import wait_for
from bofl.node.superexec import MOST_FORK_SERVERS

IMPORTS_THREE = """
import before
{setup}
import library, after
def handle(_):
    return [one.warm() for one in (before, library, after)], getattr(library, "value", None)
"""


def three_libraries(node, library="", setup=""):
    node.library("before")
    node.library("after")
    node.app(IMPORTS_THREE.format(setup=setup))
    return node.library("library", library)


@pytest.mark.parametrize(
    ("library", "setup", "reason"),
    [
        ("import threading, time; threading.Thread(target=time.sleep, args=[9], daemon=True).start()", "", "a thread"),
        ("device = open('/dev/zero')", "", "leaves /dev/zero open"),
        ("import mmap; counter = mmap.mmap(-1, 8)", "", "shares memory"),
        ("import subprocess; helper = subprocess.Popen(['sleep', '0.3'])", "", "starts a process"),
        ("import signal; signal.signal(signal.SIGTERM, print)", "", "handles SIGTERM"),
        ("import random; random.seed(1); value = random.random()", "", "generator of random"),
        ("import random; value = random.random()", "import random; random.seed(1)", "generator of random"),
        ("import numpy.random as r; r.seed(1); value = r.random()", "", "generator of numpy.random"),
        ("import os; value = os.getenv('MODE')", "import os; os.environ['MODE'] = 'a'", "the app sets MODE"),
        ("import os; value = os.environ.copy().get('MODE')", "import os; os.environ['MODE'] = 'a'", "sets MODE"),
        ("import numpy", "import os; os.environ['OPENBLAS_NUM_THREADS'] = '1'", "sets OPENBLAS_NUM_THREADS"),
        ("import os; value = os.getcwd()", "import os; os.chdir('/')", "moved to the folder /"),
        ("import shadowed; value = shadowed.value", "", "the app's own"),
        ("import helpers", "", "not an installed library"),
        ("import builtins; value = builtins.flag", "import builtins; builtins.flag = 1", "fails without the app"),
        ("import os, sys; 'app' in sys.modules or os._exit(1)", "", "ended the fork server"),
    ],
    ids=lambda value: value[-24:],
)
def test_imports_stay_warm_only_up_to_one_that_a_fork_would_not_get_right(node, library, setup, reason):
    three_libraries(node, library, setup)
    node.library("shadowed", "value = 'installed'")
    node.write("app/shadowed.py", "value = 'own'")
    node.write("editable/helpers.py", "")
    (_, cold_value), later = node.send(), node.send()
    assert later == [[True, False, False], cold_value]
    assert node.log.count("library, and what the app imports after it, start cold") == 1
    assert reason in node.log


def test_a_variable_that_no_library_reads_or_that_a_library_sets_keeps_nothing_cold(node):
    three_libraries(node, "import os; value = os.getenv('THEIRS')", "import os; os.environ['OURS'] = '1'")
    node.library("before", "import os; os.environ['THEIRS'] = 'a'")
    assert [node.send(), node.send()] == [[[False] * 3, "a"], [[True] * 3, "a"]]


def test_a_folder_that_a_library_adds_to_the_path_is_not_taken_for_the_apps(node):
    three_libraries(node, "import vendored")
    node.library("before", "import os, sys; sys.path.append(os.path.dirname(__file__) + '/vendor')")
    node.library("vendor/vendored")
    assert [node.send()[0], node.send()[0]] == [[False] * 3, [True] * 3]


def test_a_librarys_finder_that_asks_all_the_others_works(node):
    three_libraries(node)
    node.library(
        "before",
        """
        import sys
        class Finder:
            def find_spec(self, *what):
                return next(filter(None, (one.find_spec(*what) for one in sys.meta_path if one is not self)), None)
        sys.meta_path.insert(0, Finder())
        """,
    )
    assert [node.send()[0], node.send()[0]] == [[False] * 3, [True] * 3]


@pytest.mark.parametrize("name", ["site-packages/library.py", "settings", "site-packages/optional.py"])
def test_a_change_on_disk_starts_one_message_cold(node, name):
    three_libraries(
        node,
        """
        import importlib.util
        value = 2 if importlib.util.find_spec("optional") else open("settings").read().count("value")
        """,
    )
    node.write("settings", "value")
    assert [node.send(), node.send()] == [[[False] * 3, 1], [[True] * 3, 1]]
    with (node.folder / name).open("a") as stream:
        stream.write("value = 2")
    assert [node.send(), node.send()] == [[[False] * 3, 2], [[True] * 3, 2]]
    assert f"this message starts cold: {node.folder / name} has changed" in node.log


def test_a_file_that_keeps_changing_ends_the_attempts(node):
    three_libraries(node, "value = open('count').read()")
    for count in range(MOST_FORK_SERVERS + 2):
        node.write("count", "x" * count)
        assert node.send() == [[False] * 3, "x" * count]
    assert (node.family(), node.log.count("this run's messages start cold")) == ([], 1)


def test_another_run_shares_nothing_and_frees_the_memory_of_the_last(node):
    three_libraries(node, "value = 'installed'")
    node.app("import library\ndef handle(_): return library.value", name="other")
    node.write("other/library.py", "value = 'own'")
    node.send()
    (server,) = node.family()
    assert [node.send(run=2, app="other") for _ in range(2)] == ["own"] * 2
    wait_for(lambda: server not in node.family())
    assert [node.send()[0], node.send()[0]] == [[False] * 3, [True] * 3]


def test_a_fork_server_that_was_killed_costs_one_cold_start_and_no_message(node):
    three_libraries(node)
    node.send()
    node.family()[0].kill()
    node.settle()
    assert [node.send()[0], node.send()[0]] == [[False] * 3, [True] * 3]
    assert "starts cold: the fork server has ended" in node.log


def test_an_import_that_hangs_in_the_fork_server_holds_a_message_up_only_for_a_while(node):
    three_libraries(node, "import sys, time; 'app' in sys.modules or (open('hung', 'w').close(), time.sleep(600))")
    node.library("flower", "import bofl.node.forkserver as server; server.PATIENCE_SECONDS = 0.2")
    node.start()
    wait_for((node.folder / "hung").exists)
    assert node.send()[0] == [True, False, False]
    assert "kept a message waiting" in node.log


def test_after_a_warm_message_has_crashed_the_run_stays_cold(node):
    three_libraries(node, setup=f"import os\nif before.warm(): os.kill(os.getpid(), {signal.SIGABRT:d})")
    assert [node.send() for _ in range(4)] == [[[False] * 3, None], None, *[[[False] * 3, None]] * 2]
    assert "a warm one crashed with SIGABRT" in node.log


@pytest.mark.parametrize("cause", ["dependencies of its own", "another Python", "importing Flower leaves"])
def test_a_whole_run_starts_cold_and_says_so_once(node, cause):
    three_libraries(node)
    flags = ["--allow-runtime-dependency-installation"] if "dependencies" in cause else []
    if "Python" in cause:
        (python := node.folder / "bin/python").symlink_to(os.path.realpath(sys.executable))
        script = node.folder / "bin/flwr-clientapp"
        script.write_text(f"#!{python}\n" + script.read_text().partition("\n")[2])
    if "Flower" in cause:
        node.library("flower", "device = open('/dev/zero')")
    assert [node.send(None, *flags)[0] for _ in range(3)] == [[False] * 3] * 3
    assert (node.log.count("this run's messages start cold"), cause in node.log, node.family()) == (1, True, [])
