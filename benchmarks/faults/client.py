"""client.py PACE_FILE TASK BATCHES DEADLINE: one round through the real hook, which then prints its report."""

import dataclasses
import json
import sys
import time
from pathlib import Path

import bofl

pace_file, task, batches, deadline = sys.argv[1:]
loader = bofl.paced(range(int(batches)), deadline=float(deadline), task=task)
began_at = time.monotonic()
for number in loader:
    if number % 10 == 0:
        seconds = float(Path(pace_file).read_text())
    time.sleep(seconds)
assert loader.report
print(json.dumps({**dataclasses.asdict(loader.report), "began_at": began_at}))
