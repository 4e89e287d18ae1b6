"""The search worker's process: a request on each line of its input, and an answer on each line of its output."""

from __future__ import annotations

import json
import os
import signal
import sys

from bofl_agent.children import leave_root

LOWEST_PRIORITY = 19


def main(user_name: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the agent ends it, and so does the end of its input
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # an answer for an agent that was killed ends it quietly
    os.nice(LOWEST_PRIORITY)
    leave_root(user_name, _rehearse)
    from bofl.pacing.search import search  # last, since importing torch is most of the work

    for line in sys.stdin:
        print(json.dumps(search(json.loads(line))), flush=True)


def _rehearse() -> None:
    from bofl.pacing.search import rehearse

    rehearse()


if __name__ == "__main__":
    main(sys.argv[1])
