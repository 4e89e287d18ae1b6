"""The search worker's process: a request on each line of its input, and an answer on each line of its output."""

from __future__ import annotations

import json
import os
import signal
import sys

LOWEST_PRIORITY = 19


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the agent ends it, and so does the end of its input
    os.nice(LOWEST_PRIORITY)
    from bofl.pacing.search import search  # after `nice`, since importing torch is most of the work

    for line in sys.stdin:
        print(json.dumps(search(json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
