"""The state of a board and of a job, with its reason in words."""

from bofl.telemetry.sender import ALIVE_SECONDS, LONGEST_SAMPLE_SECONDS, PUSH_SECONDS
from bofl.testbed.store import Row

BOARD_STATES = ("reporting", "catching up", "stopped", "silent", "unknown")
BOARD_SILENCE_SECONDS = 5 * PUSH_SECONDS  # and two of its samples
JOB_SILENCE_SECONDS = 4 * ALIVE_SECONDS
LONGEST_START_SECONDS = 1800.0  # of a launch, which may install an app on every board before its server starts
_STALLED = "The collector is storing nothing, so its state is not known."
_QUIET_SINCE = f":now - {BOARD_SILENCE_SECONDS} - 2 * COALESCE(sample_seconds, {LONGEST_SAMPLE_SECONDS})"
# Of a row of `boards`, given `board_clock`. It is SQL so that a large fleet is counted and filtered where it lies.
BOARD_STATE = f"""CASE WHEN stopped_at IS NOT NULL THEN 'stopped' WHEN seen_at < {_QUIET_SINCE} THEN :unheard
    WHEN COALESCE(sampled_at, 0) < {_QUIET_SINCE} THEN 'catching up' ELSE 'reporting' END"""


def board_clock(now: float, stalled: bool) -> dict[str, object]:
    """The parameters of BOARD_STATE."""
    return {"now": now, "unheard": "unknown" if stalled else "silent"}


def board_state_reason(board: Row, now: float) -> str | None:
    match board["state"]:
        case "stopped":
            return f"Its agent was stopped {duration(now - board['stopped_at'])} ago."
        case "silent":
            return f"Nothing has come for {duration(now - board['seen_at'])}: it is off or cut off, or its agent died."
        case "catching up" if board["sampled_at"]:
            return f"It is sending earlier records. Its latest sample is {duration(now - board['sampled_at'])} old."
        case "catching up":
            return "It has sent no sample yet."
    return _STALLED if board["state"] == "unknown" else None


def job_state(job: Row, now: float, stalled: bool) -> Row:
    """The `state` and `state_reason` of a row of `jobs`, to which `served_at` adds when its server last started."""
    seconds, starting = now - job["seen_at"], (job["outcome_at"] or 0.0) > (job["served_at"] or 0.0)
    if job["outcome"]:
        state, reason = job["outcome"], job["reason"]
    elif seconds < (LONGEST_START_SECONDS if starting else JOB_SILENCE_SECONDS):
        state, reason = ("starting", "Its server has not reported yet.") if starting else ("running", None)
    elif stalled:
        state, reason = "unknown", _STALLED
    else:
        state, reason = "silent", f"Nothing has come for {duration(seconds)}: its server was killed or is cut off."
    return {"state": state, "state_reason": reason}


def duration(seconds: float) -> str:
    """A time in the largest unit of which it has two."""
    units = (("days", 86_400), ("h", 3600), ("min", 60))
    name, size = next((unit for unit in units if seconds >= 2 * unit[1]), ("s", 1))
    return f"{max(0.0, seconds) / size:.0f} {name}"
