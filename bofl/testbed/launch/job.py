"""A job, as its file describes it. docs/launch.md explains each key."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, Field, StrictBool, ValidationError, WrapValidator, field_validator

from bofl.flower.deadlines import MOST_SLACK
from bofl.hook.arguments import POLICIES
from bofl.protocol import LONGEST_SECONDS
from bofl.telemetry.channel import DEFAULT_WEB_PORT
from bofl.testbed.launch.machine import LOOPBACK

MOST_EMULATED = 64  # each is three processes, and a fourth for each message
MOST_RESTARTS, LARGEST_SEED = 100, 2**31 - 1
OFF = "none"  # the value of `select` or `compress` that turns off the app's own
_YES, _NO = ("true", "yes", "on"), ("false", "no", "off", OFF)


def _expected(words: str) -> WrapValidator:
    """Make any fault in a value one error, which asks for it in these words."""

    def validate(value: object, check: Callable[[object], object]) -> object:
        try:
            checked = check(value)
        except ValidationError:
            raise ValueError(words) from None
        if isinstance(value, bool) and checked is not value:  # pydantic takes true for the number 1
            raise ValueError(words)
        return checked

    return WrapValidator(validate)


Line = Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$"), _expected("one line of text")]
Text = Annotated[str, Field(pattern=r"^[^\x00]*$"), _expected("text")]
Name = Annotated[str, Field(pattern=r"^[^\x00-\x1f]{1,80}$"), _expected("a line of up to 80 characters")]
Key = Annotated[str, Field(pattern=r"^[\w.-]+$"), _expected("a key of letters, digits and any of ._-")]
Value = Annotated[bool | int | float | Text, _expected("text, a number, true or false")]
Port = Annotated[int, Field(ge=1, le=65535), _expected("a port from 1 to 65535")]
Count = Annotated[int, Field(ge=1, le=MOST_EMULATED), _expected(f"a whole number from 1 to {MOST_EMULATED}")]
Seconds = Annotated[float, Field(gt=0, le=LONGEST_SECONDS), _expected("seconds")]
Deadline = Literal["auto"] | Seconds | Annotated[list[Seconds], Field(min_length=1)]
Policy = Literal[POLICIES]  # type: ignore[valid-type]
Selector = Literal["energy", "none"]
Codec = Literal["int8", "topk", "auto", "none"]


class Board(BaseModel, extra="forbid"):
    """Where a node runs: on an emulated board, or over SSH on a real one."""

    emulate: Line | None = None
    ssh: Line | None = None
    name: Name | None = None
    count: Count = 1
    python: Line = "python3"
    ssh_options: list[Annotated[Line | int, _expected("one word for ssh")]] = []
    node_config: dict[Key, Value] = {}
    env: dict[Key, Value] = {}


class Commands(BaseModel, extra="forbid"):
    """The shell commands of an app that runs under `start_server` and `start_client`."""

    server: Text
    client: Text
    port: Port | None = None


class Collector(BaseModel, extra="forbid"):
    """The options of the `bofl collector` that the job reports to."""

    database: Line | None = None
    host: Line = LOOPBACK
    port: Port | None = None
    web_port: Port = DEFAULT_WEB_PORT
    keys: Line | None = None


class SweepPlace(BaseModel):
    """Where a job stands in its sweep. A case is one value for each swept key, and is run `repeats` times."""

    name: str = ""
    case: dict[str, Any] = {}
    cases: list[dict[str, Any]] = [{}]
    repeat: int = 0
    repeats: int = 1
    baseline: dict[str, Any] | None = None  # the case that this one is compared with


class Job(BaseModel, extra="forbid"):
    """One run of a Flower app on some boards."""

    app: Line
    boards: Annotated[list[Board], Field(min_length=1)]
    standby: list[Board] = []
    name: Name | None = None
    commands: Commands | None = None
    config: dict[Key, Value] = {}
    env: dict[Key, Value] = {}
    policy: Annotated[Policy | None, _expected(f"one of {', '.join(get_args(Policy))}")] = None
    deadline: Annotated[Deadline | None, _expected("auto, seconds above 0, or a list of seconds by round")] = None
    slack: Annotated[float | None, Field(ge=0, le=MOST_SLACK), _expected(f"a number from 0 to {MOST_SLACK:g}")] = None
    stragglers: Annotated[float | None, Field(gt=0, lt=1), _expected("a share above 0 and below 1")] = None
    select: Annotated[Selector | None, _expected("energy or none")] = None
    compress: Annotated[Codec | None, _expected(f"one of {', '.join(get_args(Codec))}")] = None
    checkpoint: Annotated[StrictBool | Line, _expected("true, false or a folder")] = True
    restarts: Annotated[int, Field(ge=0, le=MOST_RESTARTS), _expected(f"a whole number from 0 to {MOST_RESTARTS}")] = 3
    seed: Annotated[int | None, Field(ge=0, le=LARGEST_SEED), _expected(f"a whole number up to {LARGEST_SEED}")] = None
    collector: Collector = Collector()
    sweep: SweepPlace = SweepPlace()  # made from the file's sweep, repeats and baseline

    @field_validator("policy", "deadline", mode="before")
    @classmethod
    def _in_any_case(cls, value: object) -> object:
        return value.strip().lower() if isinstance(value, str) else value

    @field_validator("select", "compress", mode="before")
    @classmethod
    def _or_off(cls, value: object) -> object:
        word = str(value).strip().lower()
        return None if value is None else OFF if word in _NO else word

    @field_validator("checkpoint", mode="before")
    @classmethod
    def _or_a_word(cls, value: object) -> object:
        """Nobody who writes "no" wants a folder of that name."""
        word = str(value).strip().lower()
        return word in _YES if word in _YES + _NO else value

    @property
    def pacing(self) -> dict[str, Any]:
        """What takes the place of the app's own arguments to `Paced`."""
        keys = {"policy", "deadline", "slack", "stragglers", "select", "compress"}
        given = self.model_dump(include=keys, exclude_none=True)
        return {key: None if value == OFF else value for key, value in given.items()}

    def checkpoint_in(self, job_folder: Path) -> Path | None:
        """The folder of this job's checkpoints. One that the file names holds a folder for each job."""
        if isinstance(self.checkpoint, str):
            return Path(self.checkpoint, job_folder.name)
        return job_folder / "checkpoint" if self.checkpoint else None
