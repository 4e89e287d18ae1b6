"""`Paced(checkpoint=...)`: saves a job after each round, and lets a restarted one go on from there.

Flower's loops always count from round 1, and strategies use the number. So a restarted loop does run from round 1, and
`steps` answers for the strategy in the rounds that were saved: it chooses no node, and returns what the strategy did.
`job` decides when to save, and puts everything back before the first new step. It takes the strategy's attributes
from `state`, the loop's from `configs`, the report's rows from `past_rounds`, and the job's settings from `identity`.
`values` turns these into JSON and raw bytes, and `folder` keeps the files.
"""

from bofl.flower.checkpoint.folder import CheckpointError, saved_round

__all__ = ["CheckpointError", "saved_round"]
