"""The records that agents and Flower servers send. `at` is when a record's `seconds` ended, on the sender's clock.

The bounds keep out whatever a database would refuse, since one such record would hold up all that follow it.
"""

import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from bofl.figures import MOST_WATTS
from bofl.figures.coverage import COVERS
from bofl.protocol import JOB_ID, LARGEST_COUNT
from bofl.telemetry import LARGEST_PROVENANCE_BYTES, LONGEST_METRIC_TEXT, MOST_METRICS
from bofl.testbed import version_1

Name = Annotated[str, Meta(pattern=r"^[^\x00-\x1f]{1,200}\Z")]
Words = Annotated[str, Meta(pattern=r"^[^\x00]{0,4000}\Z")]
JobId = Annotated[str, Meta(pattern=rf"^{JOB_ID}\Z")]
Figure = Annotated[float, Meta(ge=-1e12, le=1e12)]
Amount = Annotated[float, Meta(ge=0, le=1e12)]
Seconds = Annotated[float, Meta(ge=0, le=1e8)]
Watts = Annotated[float, Meta(gt=0, le=MOST_WATTS)]
Count = Annotated[int, Meta(ge=0, le=2**62)]
RoundNumber = Annotated[int, Meta(ge=0, le=LARGEST_COUNT)]
Bytes = Annotated[int, Meta(ge=0, le=10**12)]  # of one message, so that their sums fit too
Covers = Annotated[str, Meta(pattern=rf"^{COVERS}\Z")]
Handler = Literal["train", "evaluate"]
StageName = Annotated[str, Meta(pattern=r"^[ -~]{1,64}\Z")]
KnobColumn = Annotated[str, Meta(pattern=r"^[a-z][a-z0-9_]{0,31}_[a-z]{1,16}\Z")]  # name and unit, such as gpu_hz
Knobs = Annotated[dict[KnobColumn, Count | None], Meta(max_length=256)]
_MetricText = Annotated[str, Meta(max_length=LONGEST_METRIC_TEXT)]
Metrics = Annotated[dict[_MetricText, float | _MetricText], Meta(max_length=MOST_METRICS)]
DEEPEST_PROVENANCE = 20  # levels of objects and lists


def is_job_id(value: object) -> bool:
    return isinstance(value, str) and re.fullmatch(JOB_ID, value) is not None


def _check_provenance(provenance: dict[str, Any]) -> None:
    """Refuse free JSON that is too large or too deep for the pages that show it."""
    level: list[Any] = [provenance]
    for _ in range(DEEPEST_PROVENANCE):
        parts = (one.values() if isinstance(one, dict) else one for one in level)
        level = [one for part in parts for one in part if isinstance(one, dict | list)]
    if level or len(msgspec.json.encode(provenance)) > LARGEST_PROVENANCE_BYTES:
        raise ValueError("the provenance is too large or too deep")


class Header(Struct):
    """A push's first line. Without a stream, the push only asks for the time."""

    version: int
    name: Name
    device: Name | None = None  # None from a server
    emulated: bool = False
    machine: Name | None = None  # tells two boards of one name apart
    stream: Name | None = None
    first: Count = 0  # the number, in its stream, of the push's first record
    offset_seconds: Figure = 0.0  # from the sender's clock to the collector's


class _Record(Struct, tag_field="kind", tag=str.lower):
    """A record's `kind` is its class's name in lower case."""

    at: Figure


class Sample(_Record):
    """One reading of a board's power, knobs and load, and the `joules` of the `seconds` since the last.

    `covers` is None from a board with no meter. The agents that leave it out ran only on Jetsons.
    """

    seconds: Seconds
    knobs: Knobs
    watts: Watts | None = None
    joules: Amount | None = None
    rails: Annotated[dict[Name, Figure], Meta(max_length=32)] = {}
    cpu_percent: Amount | None = None
    gpu_percent: Amount | None = None
    celsius: Figure | None = None
    memory_bytes: Count | None = None
    client_bytes: Count | None = None
    sent_bytes: Count | None = None
    received_bytes: Count | None = None
    covers: Covers | None = version_1.COVERS


class StageCost(Struct):
    """The time and energy of one stage of a `Training`, from an agent that sends no spans."""

    seconds: Figure
    joules: Figure | None = None


class Training(_Record):
    """A round as the board's agent saw it. Its baselines are for the same work, with no waiting added."""

    seconds: Seconds
    policy: Name
    batches: Count
    paced: bool
    late: bool
    stage: Handler = "train"
    task: Name | None = None
    job: JobId | None = None
    round: RoundNumber | None = None
    phase: Name | None = None
    reason: Words | None = None
    deadline: Figure | None = None
    joules: Amount | None = None
    top_joules: Amount | None = None
    governors_joules: Amount | None = None
    top_seconds: Figure | None = None
    governors_seconds: Figure | None = None
    idle_watts: Watts | None = None
    stages: Annotated[dict[StageName, StageCost], Meta(max_length=32)] | None = None
    covers: Covers | None = version_1.COVERS  # as in `Sample`


class Span(_Record):
    """A stretch of a board's time in one stage."""

    seconds: Seconds
    stage: Literal["start-up", "loading", "training", "validation", "wrap-up", "evaluation", "transfer", "search"]
    job: JobId | None = None
    round: RoundNumber | None = None


class Stage(_Record):
    """One call of a Flower handler on a board."""

    seconds: Seconds
    job: JobId
    round: RoundNumber
    node: Name
    stage: Handler
    returned: bool = True  # False if it raised, or its process died
    client: Count | None = None
    examples: Figure | None = None
    loss: Figure | None = None
    accuracy: Figure | None = None


class Point(Struct):
    """What a minibatch costs at one setting, and whether that is on the Pareto front and on its convex hull."""

    knobs: Knobs
    seconds: Amount
    joules: Amount
    on_front: bool
    on_hull: bool


class Front(_Record):
    """The settings that have been measured for a task."""

    task: Name
    policy: Name
    points: Annotated[list[Point], Meta(max_length=1000)]


class About(_Record):
    """What a board runs, at its agent's start and whenever that has changed."""

    power_mode: Name | None = None
    software: Name | None = None


class Stop(_Record):
    """The last record of an agent that was stopped, as against one that was killed or cut off."""


class Job(_Record):
    """The start of a job's server, for the first time or again."""

    job: JobId
    name: Words
    settings: Annotated[dict[Name, Words], Meta(max_length=32)]
    provenance: dict[str, Any] = {}

    def __post_init__(self) -> None:
        _check_provenance(self.provenance)


class Launch(_Record):
    """How `bofl launch` made a job, at its start and whenever it is resumed."""

    job: JobId
    name: Words
    provenance: dict[str, Any]

    def __post_init__(self) -> None:
        _check_provenance(self.provenance)


class Host(_Record):
    """Where the launcher has put one of a job's nodes."""

    job: JobId
    node: Name
    facts: dict[str, Any]
    client: Count | None = None
    board: Name | None = None

    def __post_init__(self) -> None:
        _check_provenance(self.facts)


class Event(_Record):
    """Something that befell a job, such as the loss of a node."""

    job: JobId
    what: Name
    text: Words
    board: Name | None = None


class Alive(_Record):
    """A server's sign of life."""

    job: JobId


class Step(_Record):
    """A part of the server's round."""

    seconds: Seconds
    job: JobId
    round: RoundNumber
    name: Name
    accuracy: Figure | None = None
    metrics: Metrics = {}  # that it returned


class Reply(_Record):
    """The metrics in a node's reply."""

    job: JobId
    round: RoundNumber
    stage: Handler
    node: Name
    metrics: Metrics


class Round(_Record):
    """A round as the server saw it. Of the nodes `chosen`, it left out the updates of those `lost`."""

    seconds: Seconds
    job: JobId
    round: RoundNumber
    chosen: Annotated[int, Meta(ge=0, le=10**9)]
    lost: Annotated[int, Meta(ge=0, le=10**9)]
    past_deadline: Annotated[int, Meta(ge=0, le=10**9)] | None = None  # replies, used or not
    deadline: Figure | None = None
    accuracy: Figure | None = None


class Message(_Record):
    """A message to a node, and what came of it. A late reply has it sent again."""

    job: JobId
    round: RoundNumber
    stage: Handler
    node: Name
    outcome: Name
    seconds: Seconds | None = None  # from the send to the reply's arrival, whenever `at` is
    download_bytes: Bytes | None = None
    upload_bytes: Bytes | None = None
    late: bool | None = None  # the reply had not come when it was due
    reason: Words | None = None  # why it was not used
    codec: Name | None = None


class Totals(_Record):
    """The job so far, as `strategy.report.total` has it. Amounts without the prefix job_ are the training's."""

    job: JobId
    job_saving_governors_percent: Figure | None = None
    job_saving_top_percent: Figure | None = None
    training_saving_governors_percent: Figure | None = None
    training_saving_top_percent: Figure | None = None
    job_joules: Figure | None = None
    job_governors_joules: Figure | None = None
    job_top_joules: Figure | None = None
    job_seconds: Figure | None = None
    job_governors_seconds: Figure | None = None
    job_top_seconds: Figure | None = None
    joules: Figure | None = None
    governors_joules: Figure | None = None
    top_joules: Figure | None = None
    measured_share: Figure | None = None  # of `job_joules`; the rest is time at idle power
    nodes: Count | None = None
    unmeasured_nodes: Count | None = None
    note: Words | None = None
    covers: Words | None = None  # these two as `Coverage` lists them
    job_covers: Words | None = None


class End(_Record):
    """The end of a job."""

    job: JobId
    outcome: Literal["ended", "failed", "stopped"]
    reason: Words | None = None


BoardRecord = Sample | Training | Span | Stage | Front | About | Stop
InRound = Step | Reply | Message | Round
ServerRecord = Job | Launch | Host | Event | Alive | InRound | Totals | End
INVALID = (msgspec.MsgspecError, ValueError, RecursionError)  # what the readers below raise
read_header = msgspec.json.Decoder(Header).decode
read_server_record = msgspec.json.Decoder(ServerRecord).decode
_read_board_record = msgspec.json.Decoder(BoardRecord).decode


def read_board_record(line: bytes) -> Any:
    """A `BoardRecord` of any version. Only its shape tells which, since a new agent also empties an old spool."""
    try:
        return _read_board_record(line)
    except msgspec.ValidationError:
        return msgspec.convert(version_1.record(msgspec.json.decode(line)), BoardRecord)
