"""`bofl node`: Flower's SuperNode, with the imports of its ClientApp kept warm. Python 3.8, with no dependencies.

Flower starts a new Python for every message. Here only a run's first message starts cold. Once it has imported Flower
it splits off a fork server, which imports each library that the message goes on to import. Later messages are forks of
that server, and load the app's own code anew.

    SuperNode (supernode)                   starts Flower's SuperExec with our hook in it
      SuperExec (superexec)                 decides how each message starts, and is the parent of all below
        a run's first message (message)     reports its imports (imports)
        the run's fork server (forkserver)  repeats them (preload), as far as that is safe (hazards, files)
        each later message (message)        gets fresh random state (seeds), and reports further imports

They talk over socket pairs, which have no address.
"""

from __future__ import annotations

import sys


def say(text: str) -> None:
    """Add a line to the node's log."""
    print(f"bofl node: {text}", file=sys.stderr, flush=True)
