"""The tasks by name."""

from __future__ import annotations

import functools
from pathlib import Path

from bofl.lab.fedcore.images import Images
from bofl.lab.fedcore.synthetic import Synthetic
from bofl.lab.fedcore.task import Task


@functools.cache
def load_task(name: str) -> Task:
    """By the name "synthetic", or a folder of IDX files."""
    return Synthetic() if name.lower() == "synthetic" else Images(Path(name))
