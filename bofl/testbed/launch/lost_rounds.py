"""Says why a job's rounds brought no update, from what the collector has recorded."""

import itertools

from bofl.testbed.store import Row

IN_A_ROW = 3  # rounds with no update that get a warning; a stall can cost two, since the next message waits behind it


def explain(job: Row, *, still_running: bool = False) -> str | None:
    """What went wrong, if the job lost every update of several rounds in a row, or ended without ever having one."""
    rounds = _lost_rounds(job, still_running)
    if not rounds:
        return None
    first, last = rounds[0], rounds[-1]
    which = f"round {first['round']}" if first is last else f"rounds {first['round']} to {last['round']}"
    # The earliest that a board has reported on, since later ones also waited behind it.
    row = next((one for one in rounds if one.get("quickest_lost") and one["sent_at"]), first)
    if not _waited_out(job, row):
        waited = "" if row["reply_seconds"] is None else f" within {row['reply_seconds']:.1f} s"
        return f"Every update of {which} was lost. In round {row['round']} each node failed or went silent{waited}."
    if handler := row.get("quickest_lost"):
        began, ended = (handler[name] - row["sent_at"] for name in ("began_at", "ended_at"))
        times = f"the quickest board, {handler['board']}, began {began:.1f} s after the send and ended at {ended:.1f} s"
        if ended < row["deadline"]:
            times += ", so the rest went on its reply's way back"
    else:
        times = f"no board had reported its end {job['seen_at'] - row['began_at']:.1f} s after the round began"
    return (
        f"Every update of {which} was lost. Round {row['round']} had a deadline of {row['deadline']:.1f} s, "
        f"and {times}. Give the job a longer deadline, or deadline: auto."
    )


def has_failed(job: Row) -> bool:
    """Whether a job whose server is gone lost such rounds, and never got over that or did not end well."""
    last = [row for row in job.get("by_round", ()) if row["chosen"]][-IN_A_ROW:]
    return bool(explain(job)) and (job.get("outcome") != "ended" or all(row["lost"] == row["chosen"] for row in last))


def is_starved(job: Row) -> bool:
    """Whether it lost such rounds, and its latest too. An app may well raise then."""
    return bool(explain(job)) and job["by_round"][-1]["lost"] == job["by_round"][-1]["chosen"]


def deadline_was_too_short(job: Row) -> bool:
    """Whether the job failed for its deadline, and not for a fault of its app."""
    return is_starved(job) and _waited_out(job, _lost_rounds(job, still_running=False)[0])


def _lost_rounds(job: Row, still_running: bool) -> list[Row]:
    """The longest run of rounds with no update, if it is long enough to tell of."""
    rounds = [row for row in job.get("by_round", ()) if row["chosen"]]
    runs = (list(run) for lost, run in itertools.groupby(rounds, lambda row: row["lost"] == row["chosen"]) if lost)
    longest = max(runs, key=len, default=[])
    return longest if len(longest) >= IN_A_ROW or (longest == rounds and not still_running) else []


def _waited_out(job: Row, row: Row) -> bool:
    """Whether the round ended at a deadline after which replies are left out."""
    firm = job["settings"].get("deadline") != "auto" or "stragglers" in job["settings"]
    return bool(firm and row["deadline"] and (row["reply_seconds"] or 0.0) >= row["deadline"])
