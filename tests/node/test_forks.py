"""A warm message's process is like a cold one, but for the time that its imports take."""

import json
import os
import signal
from pathlib import Path

import psutil

from benchmarks.agents import wait_for

DESCRIBES_ITS_PROCESS = """
import os, signal, sys, time, threading
import library
calls = []

def handle(_):
    calls.append(1)
    library.state.append(1)
    inherited = [fd for fd in range(3, 64) if os.path.exists(f"/proc/self/fd/{fd}") and os.get_inheritable(fd)]
    handlers = [repr(signal.getsignal(one)) for one in signal.Signals]
    alike = [calls, library.state, os.getppid(), os.getpgrp(), os.getcwd(), dict(os.environ), sys.path, sys.argv[0]]
    alike += [inherited, handlers, threading.current_thread().name, sys.modules["__main__"].__file__]
    with open("/proc/self/stat") as stat:
        created = int(stat.read().rpartition(")")[2].split()[19]) / os.sysconf("SC_CLK_TCK")
    os.environ["LEFT_BEHIND"] = "1"
    os.chdir("/")
    return {"warm": library.warm(), "pid": os.getpid(), "created": created, "alike": alike}
"""


def test_each_message_has_a_new_process_that_is_like_one_started_plainly(node):
    node.library("library", "state = []")
    node.app(DESCRIBES_ITS_PROCESS)
    plain = node.send(None, "--allow-runtime-dependency-installation", run=0)
    first, second = node.send(), node.send()
    asked_at = float(Path("/proc/uptime").read_text().split()[0])
    third = node.send()
    assert [one["warm"] for one in (plain, first, second, third)] == [False, False, True, True]
    assert len({one["pid"] for one in (first, second, third)}) == 3
    assert third["created"] >= asked_at - 0.01
    assert first["alike"] == second["alike"] == third["alike"] == plain["alike"]
    assert third["alike"][:3] == [[1], [1], node.superexec.pid]


def test_lazy_imports_are_learnt_from_any_message_and_the_apps_own_code_never(node):
    node.library("framework", "def optimiser():\n    import lazy\n    return lazy")
    for name in ("lazy", "metrics", "sought"):
        node.library(name)
    node.write("editable/helpers.py", "import os; importer = os.getpid()")
    node.app("""
        import importlib.util, os, sys, framework, helpers
        def handle(kind):
            importlib.util.find_spec("sought")
            module = framework.optimiser() if kind == "train" else __import__("metrics")
            return [module.warm(), helpers.importer == os.getpid(), "sought" in sys.modules]
    """)
    results = [node.send(kind) for kind in ("train", "train", "evaluate", "evaluate")]
    assert results == [[warm, True, False] for warm in (False, True, False, True)]


def test_random_state_is_fresh_unless_it_is_seeded_and_then_the_numbers_are_those_of_a_cold_start(node):
    node.library(
        "library",
        """
        import random, numpy, torch
        random.random(), numpy.random.random()
        free = [random.Random(), numpy.random.default_rng(), numpy.random.RandomState()]
        fixed = [random.Random(1), numpy.random.default_rng(2**127), numpy.random.RandomState(1)]
        """,
    )
    node.app("""
        import os, random, tempfile, uuid, library, numpy, torch
        def draws():
            return [random.random(), numpy.random.normal(), torch.rand(1, dtype=torch.float64).item()]
        free = [*draws(), *(one.random() for one in library.free), library.free[1].spawn(1)[0].random()]
        free += [str(uuid.uuid4()), tempfile.mktemp()]
        random.seed(0), numpy.random.seed(0), torch.manual_seed(0)
        def handle(_):
            torch.set_num_threads(2)  # a pool of threads that was inherited would hang
            matrix = torch.rand(300, 300)
            product = float((matrix @ matrix).sum()) + float((matrix.numpy() @ matrix.numpy()).sum())
            return library.warm(), free, [*draws(), *(one.random() for one in library.fixed), product]
    """)
    node.env["OMP_NUM_THREADS"] = "2"
    warm, free, fixed = zip(*(node.send() for _ in range(3)), strict=True)
    assert warm == (False, True, True), node.log
    assert [len(set(values)) for values in zip(*free, strict=True)] == [3] * 9
    assert fixed[0] == fixed[1] == fixed[2]


def test_what_an_app_leaves_for_its_exit_is_done_and_a_librarys_temporary_folder_stays(node):
    node.library(
        "library", "import atexit, tempfile; folder = tempfile.TemporaryDirectory(); atexit.register(folder.cleanup)"
    )
    node.app("""
        import atexit, os, threading, time, library
        unclosed = open("notes", "a")
        class Writer:
            def __del__(self, open=open):
                with open("finalised", "a") as stream:
                    stream.write("x")
        writer = Writer()
        def handle(_):
            atexit.register(unclosed.write, "exit ")
            threading.Thread(target=lambda: (time.sleep(0.1), unclosed.write("thread "))).start()
            return library.warm(), os.path.isdir(library.folder.name), library.folder.name
    """)
    results = [node.send() for _ in range(3)]
    assert [one[:2] for one in results] == [[False, True], [True, True], [True, True]]
    assert [(node.folder / name).read_text() for name in ("notes", "finalised")] == ["thread exit " * 3, "xxx"]
    node.superexec.kill()
    wait_for(lambda: not os.path.exists(results[-1][2]))


def test_a_warm_message_takes_signals_and_gives_its_exit_status(node):
    node.app("""
        import os, signal, sys, time
        def handle(_):
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
            open(f"up-{os.getpid()}", "w").close()
            time.sleep(60)
    """)
    for _ in range(2):
        node.start()
        mark = wait_for(lambda: next(node.folder.glob("up-*"), None))
        mark.unlink()
        (process := psutil.Process(int(mark.name[3:]))).send_signal(signal.SIGTERM)
        node.settle()
        assert int(Path(f"/proc/{process.pid}/stat").read_text().split()[-1]) == 7 << 8


def test_messages_may_overlap(node):
    node.library("library")
    node.app("""
        import os, time, library
        def handle(waits):
            while waits and not os.path.exists("go"):
                time.sleep(0.01)
            return library.warm()
    """)
    node.send(False)
    waiting, quick = node.start(True), node.start(False)
    wait_for(quick.exists)
    (node.folder / "go").touch()
    wait_for(waiting.exists)
    assert [json.loads(one.read_text()) for one in (waiting, quick)] == [True, True]


def test_the_fork_server_has_no_address_and_ends_with_superexec(node):
    node.app("def handle(_): pass")
    node.send()
    (server,) = node.family()
    assert {(one.family.name, one.laddr) for one in server.net_connections("all")} == {("AF_UNIX", "")}
    node.superexec.kill()
    wait_for(lambda: not server.is_running() or server.status() == "zombie")
