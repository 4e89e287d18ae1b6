"""The search worker's process: a request on each line of its input, and an answer on each line of its output."""

from __future__ import annotations

import json
import os
import pwd
import signal
import sys

LOWEST_PRIORITY = 19


def main(user_name: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the agent ends it, and so does the end of its input
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # an answer for an agent that was killed ends it quietly
    os.nice(LOWEST_PRIORITY)
    if os.geteuid() == 0:
        _leave_root(pwd.getpwnam(user_name))
    from bofl.pacing.search import search  # last, since importing torch is most of the work

    for line in sys.stdin:
        print(json.dumps(search(json.loads(line))), flush=True)


def _leave_root(user: pwd.struct_passwd) -> None:
    os.setgroups([])
    os.setgid(user.pw_gid)
    folders = [folder for folder in sys.path if os.path.isdir(folder)]
    os.seteuid(user.pw_uid)
    readable = all(os.access(folder, os.R_OK | os.X_OK, effective_ids=True) for folder in folders)
    os.seteuid(0)
    if not readable:  # a Python under /root: all its code is loaded first, and still no request is read as root
        from bofl.pacing.search import rehearse

        rehearse()
    os.setuid(user.pw_uid)


if __name__ == "__main__":
    main(sys.argv[1])
