import re

import pytest

from bofl import protocol
from bofl_agent.config import Config, StartError, read_config, with_window
from bofl_sysfs.meters.settings import METER_KEYS
from rigs import REPOSITORY, command, needs_root


def test_the_shipped_file_shows_every_key_at_its_default(tmp_path):
    shipped, path = REPOSITORY / "systemd/agent.toml", tmp_path / "agent.toml"
    assert read_config(shipped) == Config()
    path.write_text(re.sub(r"(?m)^#(?=\w+ =)", "", shipped.read_text()))
    assert read_config(path) == Config(socket=protocol.DEFAULT_SOCKET, state_dir="/var/lib/bofl")
    assert all(
        re.search(rf"(?m)^#*\[?{key}\b", shipped.read_text()) for key in (*Config.__struct_fields__, *METER_KEYS)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sockett = 1", "no key 'sockett'; did you mean socket"),
        ("[floors]\ngpu = 1", r"no key 'gpu' in \[floors\]; did you mean gpu_mhz"),
        ('[floors]\ngpu_mhz = "fast"', "floors.gpu_mhz is not valid: expected MHz from 0 to 10,000, not 'fast'"),
        ("[floors]\ngpu_mhz = 612000000", "floors.gpu_mhz is not valid"),
        ("[floors]\nGPU_Hz = 1", "did you mean gpu_mhz"),
        ('[floors]\nname = "orin-1"', "no key 'name' in .floors.; it belongs above that line"),
        ("floors = 5", "floors is not valid: expected a table"),
        ("spool_megabytes = true", "spool_megabytes is not valid: expected a number from 1 to 4096"),
        ("window_seconds = nan", "window_seconds is not valid"),
        ('socket = "agent.sock"', "socket is not valid: expected an absolute path"),
        ('log_level = "loud"', "log_level is not valid.*'loud'"),
        ('meter = "shelly"', "agent.toml: meter must be a table"),
        ("missed_watts = 30", r"no key 'missed_watts'; it belongs under \[meter\]"),
        ("[floors]\nmissed_watts = 30", r"it belongs under \[meter\]"),
        ('[meter]\nname = "pi-1"', "no key 'name' in .meter.; it belongs above that line"),
        ("group = bofl", "not TOML.*line 1"),
    ],
)
def test_a_wrong_key_or_value_is_named(tmp_path, text, message):
    (tmp_path / "agent.toml").write_text(text)
    with pytest.raises(StartError, match=message):
        read_config(tmp_path / "agent.toml")


def test_any_knob_takes_a_floor_and_the_option_outranks_the_files_window(tmp_path):
    (tmp_path / "agent.toml").write_text("window_seconds = 9\n[floors]\ncpu_big_mhz = 1036.8\nemc_mhz = 0")
    config = read_config(tmp_path / "agent.toml")
    assert config.floors_hz == {"cpu_big": 1_036_800_000, "emc": 0}
    assert [with_window(config, seconds).window_seconds for seconds in (None, 2)] == [9, 2]
    with pytest.raises(StartError, match="--window is not valid: expected seconds from 1 to 3600"):
        with_window(config, 0.5)


@pytest.mark.parametrize("line", ["group = 'no-such-group'", pytest.param("search_user = 'root'", marks=needs_root)])
def test_an_account_that_will_not_do_stops_the_start(tmp_path, line):
    (tmp_path / "agent.toml").write_text(line)
    assert line in command("bofl-agent", "--emulate", "tx2", "--config", tmp_path / "agent.toml", timeout=60).stderr


def test_restore_works_though_the_config_has_been_spoilt(agent, tree, short_dir):
    with agent.connect() as connection:
        connection.ask("begin", task="t", batches=9, seconds=60, passes=1, hurry=False)
        agent.stop()
    (short_dir / "agent.toml").write_text("[")
    assert (tree.at_top, command("bofl-agent", "restore", *agent.options).returncode, tree.untouched) == (True, 0, True)


def test_a_state_folder_that_others_may_write_is_refused(tmp_path, short_dir):
    short_dir.chmod(0o777)
    assert (
        "writable by no other" in command("bofl-agent", "--emulate", "tx2", "--state-dir", short_dir, timeout=60).stderr
    )
