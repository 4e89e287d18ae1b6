"""Sends the records of agents and of Flower servers to a collector: a spool on disk, and a thread that empties it.

It runs on Python 3.8, and only the channel needs pyzmq.
"""

MOST_METRICS, LONGEST_METRIC_TEXT = 256, 100  # in one reply or evaluation, and of a name or value; so a push has room
LARGEST_PROVENANCE_BYTES = 200_000
LAUNCH_MARK = "BOFL_LAUNCH"  # a variable of every process under `bofl launch`
