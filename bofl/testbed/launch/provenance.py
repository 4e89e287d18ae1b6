"""What a job keeps so that its figures can be traced and repeated: its config, its code, its software and boards."""

import hashlib
import json
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from bofl.testbed.launch import machine, redaction
from bofl.testbed.launch.deployment import Node
from bofl.testbed.launch.job import Job
from bofl.testbed.launch.jobfile import app_config
from bofl.testbed.processes import output_of

FILE = "job.json"  # in a job's folder


def of_job(job: Job, sweep_id: str, code: Mapping[str, str]) -> dict[str, Any]:
    """All but the boards' facts. `code` is from `AppFolder.code`."""
    digest = hashlib.sha256(json.dumps(sorted(code.items())).encode()).hexdigest()
    return {
        "sweep": {"id": sweep_id, **job.sweep.model_dump(), "seed": job.seed},
        "config": redaction.without_secrets(app_config(job)),
        "job": redaction.shown(job),
        "app": {"folder": job.app, "sha256": digest, **_commit(Path(job.app), code)},
        "server": machine.software(),
    }


def of_board(node: Node, socket: Path, standby: bool) -> dict[str, Any]:
    """A board's kind, power mode and software. An emulated one, whose agent has that `socket`, has the server's."""
    facts = node.real.facts if node.real else machine.agent_facts(str(socket))
    about = {**facts.get("board", {}), **facts.get("software", {}), "standby": standby}
    return {"node": node.name, "client": node.partition, "board": name_of(node), "facts": about}


def name_of(node: Node) -> str | None:
    """What the collector calls the board."""
    return (node.real.facts.get("collector") or {}).get("name") if node.real else node.board.name


def _commit(folder: Path, code: Collection[str]) -> dict[str, Any]:
    """The app's commit, and whether it has `changed` since. A repository that merely lies around it does not count."""

    def git(*words: str) -> list[str]:
        return list(filter(None, output_of(["git", "-C", folder, *words], {}).decode(errors="replace").split("\0")))

    tracked = set(git("ls-files", "-z")) if shutil.which("git") else set()
    if tracked.isdisjoint(code) or not (head := git("rev-parse", "--verify", "--quiet", "HEAD")):
        return {"commit": None, "changed": None}
    changed = git("diff", "--name-only", "-z", "HEAD", "--", ".") or not tracked.issuperset(code)
    return {"commit": head[0].strip(), "changed": bool(changed)}
