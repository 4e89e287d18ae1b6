import pytest

from benchmarks.agents import wait_for
from bofl_sysfs.meters.external import NoReadingError
from bofl_sysfs.meters.external.command import Command


def script(text, period_seconds=600):
    return Command(["sh", "-c", text], period_seconds)


def test_a_command_that_prints_once_is_run_for_each_reading(tmp_path):
    command = script(f"echo >> {tmp_path}/runs; echo; echo $(wc -l < {tmp_path}/runs).5 W")
    assert [command.watts(b"") for _ in range(3)] == [1.5, 2.5, 3.5]


def test_a_command_that_goes_on_printing_gives_the_mean_since_the_last_reading(tmp_path):
    command = script(f"echo 1; until [ -e {tmp_path}/go ]; do sleep 0.01; done; echo 10; echo 30")
    assert command.watts(b"") == 1
    (tmp_path / "go").touch()
    wait_for(lambda: command._run.status == 0)
    assert command.watts(b"") == 20


def test_what_it_printed_during_a_rest_is_dropped(tmp_path):
    command = script(f"echo 1; until [ -e {tmp_path}/go ]; do sleep 0.01; done; rm {tmp_path}/go; echo 9", 0)
    assert command.watts(b"") == 1
    (tmp_path / "go").touch()
    wait_for(lambda: command._run.status == 0)
    assert command.watts(b"") == 1
    (tmp_path / "go").touch()
    wait_for(lambda: command._run.status == 0)


def test_the_password_is_its_input_and_the_agents_environment_is_kept_from_it(monkeypatch):
    monkeypatch.setenv("TOKEN", "9")
    assert script('read password; echo "$password$TOKEN"').watts(b"42") == 42


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (script("exit 3"), "ended with status 3, and printed no watts"),
        (script("cat"), "not a number of watts"),
        (script("echo nan"), "not a number of watts"),
        (script("echo 52000"), "not a number of watts"),
        (script("printf %0500d 7"), "not a number of watts"),
        (Command(["/no/such/program"], 1), "cannot be started: No such file"),
    ],
)
def test_a_command_that_fails_is_explained_and_never_quoted(command, cause):
    with pytest.raises(NoReadingError, match=cause) as error:
        command.watts(b"secret")
    assert "secret" not in str(error.value)
