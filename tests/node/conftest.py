"""`Starter` with real processes, and in Flower's place a script that runs an app's `handle` and saves what it gives."""

import itertools
import json
import os
import subprocess
import textwrap

import psutil
import pytest

from benchmarks.agents import wait_for
from bofl.testbed.processes import Children
from rigs import TRAINING_PYTHON

SUPEREXEC = """
import json, sys
from bofl.node.superexec import Starter
starter = Starter()
for line in sys.stdin:
    starter.start(*json.loads(line))
    print(flush=True)
"""
CLIENTAPP = """
import json, os, sys
import flower

if __name__ == "__main__":
    sys.path.insert(0, sys.argv[1])
    try:
        import app
        result = app.handle(json.loads(sys.argv[2]))
    except Exception as error:
        result = repr(error)
    with open(sys.argv[3] + ".draft", "w") as stream:
        json.dump(result, stream)
    os.rename(sys.argv[3] + ".draft", sys.argv[3])
    sys.exit()
"""
# A library has this line, so that `warm` can tell whether it was imported by another process than the message's.
NOTES_ITS_IMPORTER = "import os as _os; importer = _os.getpid(); warm = lambda: importer != _os.getpid()\n"


class Node:
    def __init__(self, folder, children):
        self.folder, self._results = folder, (folder / f"result-{count}" for count in itertools.count())
        self.library("flower")
        self.write("bin/flwr-clientapp", f"#!{TRAINING_PYTHON}{CLIENTAPP}").chmod(0o700)
        path = os.pathsep.join([str(folder / "site-packages"), str(folder / "editable")])
        self.env = {**os.environ, "PATH": f"{folder}/bin:{os.environ['PATH']}", "PYTHONPATH": path}
        self.env["PYTHONDONTWRITEBYTECODE"] = "1"  # which would hide a change within one second
        self._children, self.superexec = children, None

    def write(self, name, text):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def library(self, name, text=""):
        return self.write(f"site-packages/{name}.py", NOTES_ITS_IMPORTER + textwrap.dedent(text))

    def app(self, text, name="app"):
        self.write(f"{name}/app.py", text)

    def start(self, content=None, *flags, run=1, app="app"):
        """Start a message, and return the file that its result will be in."""
        if self.superexec is None:
            with (self.folder / "log").open("w") as log:
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log, "text": True}
                command = [TRAINING_PYTHON, "-c", SUPEREXEC]
                self.superexec = self._children.spawn(command, env=self.env, cwd=self.folder, **pipes)
        result = next(self._results)
        command = ["flwr-clientapp", str(self.folder / app), json.dumps(content), str(result), *flags]
        print(json.dumps([run, command]), file=self.superexec.stdin, flush=True)
        while (line := self.superexec.stdout.readline()) != "\n":
            assert line, self.log
        return result

    def send(self, *arguments, **options):
        """A message's result, once its process has gone and the fork server has nothing more to do."""
        result = self.start(*arguments, **options)
        self.settle()
        return json.loads(result.read_text()) if result.exists() else None

    def settle(self):
        wait_for(lambda: self._idle() and self._idle(), 120)

    def _idle(self):
        try:
            return all(_awaits_a_message(one) for one in self.family())
        except (psutil.Error, OSError):
            return False

    def family(self):
        descendants = psutil.Process(self.superexec.pid).children(recursive=True)
        return [one for one in descendants if one.status() != "zombie" or one.num_threads() > 1]

    @property
    def log(self):
        return (self.folder / "log").read_text()


def _awaits_a_message(process):
    """Only a fork server holds three sockets and sleeps with no child, or two once it has stopped learning."""
    sockets = sum(os.readlink(one.path).startswith("socket:") for one in os.scandir(f"/proc/{process.pid}/fd"))
    return sockets > 1 and process.status() == "sleeping" and not process.children()


@pytest.fixture
def node(tmp_path):
    with Children({}) as children:
        yield (node := Node(tmp_path, children))
    assert "Traceback" not in node.log, node.log
